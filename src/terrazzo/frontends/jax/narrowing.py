"""The option `weights` of `terrazzo.jit`, which makes constants of the arrays closed over."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from terrazzo import ir
from terrazzo.frontends.jax.naming import as_module
from terrazzo.lowering.entry import main_function, remove_arguments
from terrazzo.support.collector import collector_paused
from terrazzo.support.forking import COMPILER_LOCK
from terrazzo.support.lazy import LazyModule
from terrazzo.tensor import constant

if TYPE_CHECKING:
    from terrazzo.compiler import building
else:
    building = LazyModule("terrazzo.compiler.building")


def narrowed(given: ir.Operation | str, constants: Sequence[Any], weights: str) -> ir.Operation:
    """A module that holds the constants, from one that takes them as its first arguments.

    Each program rounds its weights anew, since to keep them would double their memory.
    """
    module, arrays = as_module(given), dict(enumerate(map(np.asarray, constants)))
    with COMPILER_LOCK, collector_paused():
        building.narrow_model(module, weights, arrays)
    main = main_function(module)
    with ir.before(next(iter(main.body))):
        for argument, array in zip(main.body.arguments, arrays.values(), strict=False):
            if argument.users:
                argument.replace_uses(constant(array, argument.shaped.element).value)
    remove_arguments(main, arrays)
    return module
