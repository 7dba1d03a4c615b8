"""Whether a program suits a device, and holds together. A driver checks none of this."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace

from terrazzo.artifact import Dispatch, Shader, Slice, VulkanCode
from terrazzo.artifact.code import steps_in
from terrazzo.runtime.array import Layout
from terrazzo.runtime.vulkan.adapter import Adapter
from terrazzo.support import Error

SPIRV_MAGIC = (0x07230203).to_bytes(4, "little")
OP_ENTRY_POINT = 15


def check_code(code: VulkanCode, adapter: Adapter) -> None:
    if missing := sorted(set(code.target.features) - {*adapter.features, *adapter.float_controls}):
        raise Error(f"the program needs features that {adapter.name} lacks: {', '.join(missing)}")
    if code.target.subgroup > (adapter.subgroup_size if adapter.has_shuffles else 1):
        raise Error(
            f"the program needs shuffles in subgroups of {code.target.subgroup},"
            f" which {adapter.name} lacks"
        )
    for shader in code.shaders:
        _check_shader(shader, adapter)
    sizes = buffer_sizes(code)
    for step in steps_in(code.plan):
        if isinstance(step, Dispatch):
            _check_dispatch(step, code.shaders, adapter)
            for part in step.buffers:
                _check_bounds(part, sizes)
        else:
            _check_bounds(replace(step.flag, size=1), sizes)


def buffer_sizes(code: VulkanCode) -> dict[tuple[str, int], int]:
    """By the space and index of a `Slice`: the workspace, constants, arguments and results."""
    sizes = {("workspace", 0): code.workspace_bytes, ("constants", 0): len(code.constants)}
    for space, types in ("argument", code.signature.arguments), ("result", code.signature.outputs):
        sizes |= {(space, i): Layout.of(array_type).nbytes for i, array_type in enumerate(types)}
    return sizes


def check_workgroup(name: str, block: Sequence[int], adapter: Adapter) -> None:
    limits, what = adapter.limits, "invocations in a workgroup"
    check_limit(name, math.prod(block), what, limits.maxComputeWorkGroupInvocations)
    for axis, size, limit in zip("xyz", block, limits.maxComputeWorkGroupSize, strict=False):
        check_limit(name, size, f"{what} along {axis}", limit)


def check_grid(name: str, groups: Sequence[int], adapter: Adapter) -> None:
    for count, limit in zip(groups, adapter.limits.maxComputeWorkGroupCount, strict=True):
        check_limit(name, count, "workgroups along an axis", limit)


def check_limit(name: str, count: int, what: str, limit: int) -> None:
    if count > limit:
        raise Error(f"{name} needs {count:,} {what}, and the device allows {limit:,}")


def _check_shader(shader: Shader, adapter: Adapter) -> None:
    if len(shader.binary) % 4 or not shader.binary.startswith(SPIRV_MAGIC):
        raise Error(f"the shader {shader.name} is not SPIR-V")
    if shader.name not in _entry_points(shader.binary):
        raise Error(f"the shader {shader.name!r} has no entry point of that name")
    check_workgroup(shader.name, shader.block, adapter)
    most_shared = adapter.limits.maxComputeSharedMemorySize
    check_limit(shader.name, shader.shared_bytes, "bytes of shared memory", most_shared)


def _entry_points(binary: bytes) -> Iterator[str]:
    """Each instruction starts with its opcode and its length in words, after a header of five."""
    start = 20
    while start < len(binary):
        opcode, words = struct.unpack_from("<HH", binary, start)
        if opcode == OP_ENTRY_POINT:
            name = binary[start + 12 : start + 4 * words].partition(b"\0")[0]
            yield name.decode(errors="replace")
        start += 4 * max(words, 1)


def _check_dispatch(dispatch: Dispatch, shaders: Sequence[Shader], adapter: Adapter) -> None:
    if dispatch.shader >= len(shaders):
        raise Error(f"the program's plan runs shader {dispatch.shader}, which is not there")
    shader = shaders[dispatch.shader]
    if len(dispatch.buffers) != len(shader.writes):
        raise Error(f"the program's plan gives {shader.name} the wrong number of buffers")
    check_grid(shader.name, dispatch.groups, adapter)


def _check_bounds(part: Slice, sizes: dict[tuple[str, int], int]) -> None:
    """Nothing checks an access through an address, so this is the last chance to."""
    if part.offset + part.size > sizes.get((part.space, part.index), -1):
        raise Error(f"the program's plan reaches outside its buffers, with {part}")
