"""An object file on emulated processors: it gives the right answer, or `ENOTSUP`."""

import errno
import subprocess
from dataclasses import replace

import pytest
from targets import emulation

import terrazzo
from terrazzo.compiler.processors import named_target
from terrazzo.targets.cpu.feature_check import checkable

SQUARE = """func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
  %0 = stablehlo.multiply %x, %x : tensor<64xf32>
  return %0 : tensor<64xf32>
}"""
CALLER = """#include "model.h"
int main(void) {
    float x[64] = {[63] = 3}, y[64] = {0};
    model_set_threads(1);
    int first = model_run(x, y), second = model_run(x, y);
    return first == second && y[63] == (first == ENOTSUP ? 0 : 9) ? first : 1;
}
"""


def link(target, folder):
    """A function that runs the program on one of QEMU's processors, and gives its status."""
    command = emulation.link(terrazzo.parse(SQUARE), target, CALLER, folder)
    return lambda cpu: subprocess.run(command(cpu), timeout=60).returncode


def arm_with(*features):
    return replace(named_target("aarch64"), model="neoverse-v2", features=features)


@pytest.mark.parametrize(
    ("target", "runs_on", "refused_on"),
    [
        (named_target("x86-64"), "qemu64 Haswell", ""),
        (named_target("x86-64-v2"), "Nehalem", "qemu64 Penryn Nehalem,-popcnt"),
        (
            named_target("x86-64-v3"),
            "Haswell EPYC",
            "qemu64 Nehalem IvyBridge Haswell,-fma Haswell,-bmi2 Haswell,-abm Haswell,-xsave"
            " Haswell,level=4",
        ),
        (named_target("x86-64-v4"), "", "qemu64 Haswell"),
        (named_target("aarch64"), "cortex-a53", ""),
        (arm_with("+neon", "+crc", "+aes"), "cortex-a53", ""),
        (arm_with("+neon", "+lse"), "cortex-a76", "cortex-a53"),
        (named_target("aarch64+dotprod"), "cortex-a76", "cortex-a53"),
        (named_target("aarch64+i8mm"), "max", "cortex-a76"),
        (named_target("haswell+avxvnniint8"), "", "Haswell"),
        (arm_with("+sve"), "a64fx", "cortex-a76"),
        (arm_with("+sve", "+sve2"), "max", "a64fx"),
    ],
)
def test_an_older_processor_gets_an_error(tmp_path, target, runs_on, refused_on):
    run = link(target, tmp_path)
    expected = dict.fromkeys(runs_on.split(), 0) | dict.fromkeys(refused_on.split(), errno.ENOTSUP)
    assert {cpu: run(cpu) for cpu in expected} == expected


def test_native_code_needs_no_feature_that_it_cannot_use(tmp_path):
    haswell = named_target("haswell")
    target = replace(haswell, features=(*haswell.features, "+sse4a", "+sgx", "-avx512f"))
    assert {"-sse4a", "+avx2", "-avx512f"} < {*checkable(target).features}
    assert link(target, tmp_path)("Haswell") == 0
