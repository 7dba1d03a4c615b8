"""Pieces of a stage's scalar code that several passes write."""

from collections.abc import Iterable

from terrazzo import ir
from terrazzo.dialects import arith
from terrazzo.dialects.tile.accesses import IndexValue, Load
from terrazzo.support.index import Index
from terrazzo.support.sizes import Size, Symbolic


def number_of(size: Size, type: ir.Type = ir.i32) -> ir.Value:
    if isinstance(size, Symbolic):
        return IndexValue.of(Index(size), type).result
    return arith.constant(size, type)


def both(first: ir.Value | None, second: ir.Value | None) -> ir.Value | None:
    """Of two masks, where None lets everything pass."""
    return arith.AndI(first, second).result if first and second else first or second


def mask_loads(loads: Iterable[Load], mask: ir.Value) -> None:
    for load in loads:
        with ir.before(load):
            load.replace(Load(load.map, load.symbols, load.source, both(mask, load.mask)).results)
