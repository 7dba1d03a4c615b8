"""The table of back ends. It names their parts, so that each is imported only when it is used."""

from typing import NamedTuple

from terrazzo.artifact.target import Target
from terrazzo.support import Error


class Backend(NamedTuple):
    # The level at which its passes end, and what it calls its own text for `--emit`.
    level: str
    language: str
    passes: tuple[str, ...]  # From the level "loops" to its own.
    emitter: str  # Takes a module at its level and the target, and gives the code.
    printer: str  # Takes the same, and gives the text.
    runtime: str  # Takes the name of a device, and opens it.
    families: str  # Takes the target, and gives the family that answers the scheduler for it.


BACKENDS = {
    "cpu": Backend(
        level="loops",
        language="llvm",
        passes=(),
        emitter="terrazzo.targets.cpu:build",
        printer="terrazzo.targets.cpu:to_llvm",
        runtime="terrazzo.runtime.cpu.device:open_cpu",
        families="terrazzo.tiling.families:ThreadFamily",
    ),
    "vulkan": Backend(
        level="spirv",
        language="spirv",
        passes=("convert-gpu-to-spirv",),
        emitter="terrazzo.targets.vulkan:build",
        printer="terrazzo.targets.vulkan:to_text",
        runtime="terrazzo.runtime.vulkan.device:open_vulkan",
        families="terrazzo.tiling.families:shader_family",
    ),
}


def backend_of(target: Target) -> Backend:
    if target.kind not in BACKENDS:
        raise Error(f"unknown kind of target '{target.kind}': expected {' or '.join(BACKENDS)}")
    return BACKENDS[target.kind]
