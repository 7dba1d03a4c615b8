"""Conversions of f16 by the processor's instructions, beside those with integers."""

import numpy as np
import pytest
from targets.emulation import emulate
from targets.loops import one_kernel
from targets.processors import assembly, undefined_symbols

from terrazzo.compiler.processors import named_target
from terrazzo.lowering.small_floats import emulate_small_floats
from terrazzo.passes.target import attach_target
from terrazzo.runtime import open_device
from terrazzo.support import Error
from terrazzo.targets.cpu import build

COUNT = 2**16
HALVES = np.arange(COUNT, dtype="u2").view("f2")


def conversions(lanes, target):
    """Widens each f16, and narrows as many f32. With no lanes, they are scalars."""
    small, wide = (f"vector<{lanes}x{each}>" if lanes else each for each in ("f16", "f32"))

    def access(verb, buffer, type):
        element = "f16" if type == small else "f32"
        text = f"{verb} %{buffer}[%i] : memref<{COUNT}x{element}>"
        return f"vector.{text}, {type}" if lanes else f"memref.{text}"

    body = f"""
    %count = arith.constant {COUNT} : index
    %step = arith.constant {lanes or 1} : index
    scf.for %i = %0 to %count step %step {{
      %h = {access("load", "halves", small)}
      %f = {access("load", "floats", wide)}
      %w = arith.extf %h : {small} to {wide}
      %n = arith.truncf %f : {wide} to {small}
      {access("store %w,", "widened", wide)}
      {access("store %n,", "narrowed", small)}
    }}"""
    halves, floats = f"{COUNT}xf16", f"{COUNT}xf32"
    module = one_kernel(
        {"halves": halves, "floats": floats}, {"widened": floats, "narrowed": halves}, body
    )
    attach_target(module, target)
    emulate_small_floats(module)
    return module


@pytest.fixture(scope="module")
def samples():
    """The arguments, which hold ties and NaNs with payloads, and what integers make of them."""
    rng, cpu = np.random.default_rng(0), open_device("cpu")
    nudges = rng.choice(np.array([0, 0xFFF, 0x1000, 0x1001, 0x8000], "u4"), COUNT)
    arguments = HALVES, (HALVES.astype("f4").view("u4") + nudges).view("f4")
    plain = named_target("x86-64")
    return arguments, [*map(np.asarray, cpu.load(build(conversions(4, plain), plain))(*arguments))]


def assert_same_bits(results, expected):
    """But that a signalling NaN becomes quiet as it widens."""
    widened, narrowed = map(np.asarray, results)
    quiet = np.where(np.isnan(HALVES), np.uint32(1 << 22), np.uint32(0))
    np.testing.assert_array_equal(widened.view("u4") | quiet, expected[0].view("u4") | quiet)
    np.testing.assert_array_equal(narrowed.view("u2"), expected[1].view("u2"))


@pytest.mark.parametrize("lanes", [0, 1, 2, 4, 16, 32])
def test_this_processor_gives_the_same_bits(lanes, samples):
    cpu, (arguments, expected) = open_device("cpu"), samples
    code = build(conversions(lanes, cpu.target), cpu.target)
    assert_same_bits(cpu.load(code)(*arguments), expected)


@pytest.mark.parametrize(
    ("processor", "model"), [("x86-64-v3", "Haswell"), ("aarch64", "cortex-a53")]
)
def test_emulated_processors_give_the_same_bits(processor, model, samples, tmp_path):
    target, (arguments, expected) = named_target(processor), samples
    results = emulate(conversions(8, target), target, model, arguments, expected, tmp_path)
    assert_same_bits(results, expected)


@pytest.mark.parametrize(
    ("processor", "lanes", "instructions"),
    [
        ("x86-64-v3", 8, "vcvtph2ps vcvtps2ph"),
        ("x86-64-v4", 16, "vcvtph2ps vcvtps2ph"),
        ("aarch64", 4, "fcvtl fcvtn"),
    ],
)
def test_a_register_takes_one_instruction(processor, lanes, instructions):
    target = named_target(processor)
    text = assembly(conversions(lanes, target), target)
    assert [text.count(name) for name in instructions.split()] == [1, 1]
    for count in (0, 1, 2, 64):
        assert not undefined_symbols(build(conversions(count, target), target).object_file)


def test_a_processor_without_the_instructions_refuses_code_that_has_them():
    module = conversions(8, named_target("x86-64-v3"))
    with pytest.raises(Error, match="f16 that this processor has no instruction to convert"):
        build(module, named_target("x86-64-v2"))
