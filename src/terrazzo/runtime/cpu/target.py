"""Describing this machine's processor to the compiler."""

import re
from collections.abc import Collection
from pathlib import Path

import llvmlite.binding as llvm

from terrazzo.artifact import Target
from terrazzo.runtime.machine import read_setting, usable_cores

L2_SIZE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
USUAL_L2_BYTES = 512 * 1024
CPU_INFO = Path("/proc/cpuinfo")
ARM_DOTS = {"asimddp": "+dotprod", "i8mm": "+i8mm"}  # By Linux's names.


def host_target() -> Target:
    # The absent features are listed too: a hypervisor may hide some that the model implies.
    listed = filter(None, llvm.get_host_cpu_features().flatten().split(","))
    triple = llvm.get_process_triple()
    features = tuple(sorted({*listed, *_arm_dots(triple)}))
    vector_bytes, registers = vector_unit(triple, features)
    return Target(
        kind="cpu",
        triple=triple,
        model=llvm.get_host_cpu_name(),
        features=features,
        workers=usable_cores(),
        vector_bytes=vector_bytes,
        registers=registers,
        local_bytes=int(read_setting(L2_SIZE, "0K").removesuffix("K")) * 1024 or USUAL_L2_BYTES,
    )


def _arm_dots(triple: str) -> list[str]:
    """LLVM takes these from the model's name, and need not list them."""
    if triple.startswith("arm64-apple"):
        return ["+dotprod"]
    words = read_setting(CPU_INFO, "").split() if triple.startswith("aarch64") else []
    return [feature for word, feature in ARM_DOTS.items() if word in words]


def architecture_of(target: Target) -> str:
    name = target.triple.partition("-")[0]
    return "aarch64" if name == "arm64" else name


def system_of(target: Target) -> str:
    """Such as "linux", "darwin" or "windows", with no version."""
    return re.split("[^a-z]", target.triple.split("-", 2)[-1])[0]


def vector_unit(triple: str, features: Collection[str]) -> tuple[int, int]:
    """The bytes in a vector register, and how many of those there are."""
    if triple.startswith(("aarch64", "arm64")):
        return 16, 32  # NEON
    if "+avx512f" in features:
        return 64, 32
    return (32 if "+avx" in features else 16), 16
