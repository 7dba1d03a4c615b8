"""Which leaves of a call are donated, and how a module says so."""

from collections.abc import Iterable

import jax

from terrazzo import ir
from terrazzo.frontends.jax.naming import as_module
from terrazzo.frontends.jax.statics import Arguments, Selection
from terrazzo.lowering.entry import main_function
from terrazzo.tiling.donation import set_donated


def donated_leaves(donated: Selection, dynamic: Arguments) -> list[bool]:
    args, kwargs = dynamic
    numbers, count = donated.numbers, len(args)
    flags = (
        tuple(n in numbers or n - count in numbers for n in range(count)),
        {name: name in donated.names for name in kwargs},
    )
    return jax.tree.leaves(jax.tree.broadcast(flags, dynamic))


def donating(given: ir.Operation | str, is_donated: Iterable[bool]) -> ir.Operation | str:
    """Marks the arguments of @main. Text with nothing to mark is not parsed."""
    if not (positions := [position for position, flag in enumerate(is_donated) if flag]):
        return given
    module = as_module(given)
    set_donated(main_function(module), positions)
    return module
