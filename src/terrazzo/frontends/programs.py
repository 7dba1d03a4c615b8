"""`terrazzo.compile`, which takes a program as MLIR or as a framework's own object."""

from __future__ import annotations

from typing import TYPE_CHECKING

from terrazzo.compiler import driver
from terrazzo.runtime import Program
from terrazzo.support.lazy import LazyModule

if TYPE_CHECKING:
    from jax.export import Exported
    from jax.stages import Lowered

    from terrazzo import ir
    from terrazzo.frontends.jax import stages
else:
    stages = LazyModule("terrazzo.frontends.jax.stages")


def compile(module: ir.Operation | str | Lowered | Exported, device: str = "cpu") -> Program:
    """The program that runs the module's @main on a device.

    `module` is MLIR text, what `parse` returns, or JAX's `Lowered` or `Exported`. It is left as it
    is. `device` is "cpu", "vulkan", "vulkan:N" or "reference".
    """
    is_from_jax = type(module).__module__.startswith("jax.")  # Others need not import JAX.
    mlir = stages.module_of(module) if is_from_jax else module
    return driver.compile(mlir, device)  # type: ignore[arg-type]
