"""`terrazzo.compile`, which takes a program as MLIR or as a framework's own object."""

from __future__ import annotations

from typing import TYPE_CHECKING

from terrazzo.compiler import driver
from terrazzo.runtime import Program
from terrazzo.support.lazy import LazyModule
from terrazzo.support.precisions import Precision

if TYPE_CHECKING:
    from jax.export import Exported
    from jax.stages import Lowered
    from torch.export import ExportedProgram

    from terrazzo import ir
    from terrazzo.frontends.jax import stages
    from terrazzo.frontends.torch import exported
else:
    exported = LazyModule("terrazzo.frontends.torch.exported")
    stages = LazyModule("terrazzo.frontends.jax.stages")


def compile(
    module: ir.Operation | str | Lowered | Exported | ExportedProgram,
    device: str = "cpu",
    *,
    weights: Precision | None = None,
) -> Program:
    """The program that runs the module's @main on a device.

    `module` is MLIR text, what `parse` or `read` returns, JAX's `Lowered` or `Exported`, or
    PyTorch's `ExportedProgram`. It is left as it is. `device` is "cpu", "vulkan", "vulkan:N" or
    "reference". `weights` narrows the constants of products and lookups to "bf16", "int8" or
    "int4".
    """
    # By the names of its classes, so that no framework is imported for another's sake.
    packages = {kind.__module__.partition(".")[0] for kind in type(module).__mro__}
    if "jax" in packages:
        module = stages.module_of(module)
    elif "torch" in packages:
        module = exported.module_of_program(module)
    else:
        return driver.compile(module, device, weights=weights)  # type: ignore[arg-type]
    program = driver.compile(module, device, weights=weights)
    del module
    return driver.without_copies(program)
