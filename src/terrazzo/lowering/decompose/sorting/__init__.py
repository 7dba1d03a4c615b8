"""Rules for `sort` and `top_k`. They find where each result comes from, and then gather it.

An element's position breaks ties, which makes every sort stable.
"""

import math
from collections.abc import Callable, Sequence

from terrazzo import ir
from terrazzo.dialects import chlo
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import bit_width
from terrazzo.lowering.decompose.sorting.comparators import Comparator, rank_of
from terrazzo.lowering.decompose.sorting.network import sort_rows
from terrazzo.rewrite import RuleSet
from terrazzo.support.numbers import ceil_div, power_of_two
from terrazzo.support.sizes import greatest, is_below, least, typical
from terrazzo.tensor import Tensor, expands, iota, reduce, replaced, require, take_along, where

RULES = RuleSet()

# Unsigned integers in the wanted order, from one element of each input.
Ranks = Callable[[Sequence[Tensor]], Tensor]

# Picking groups first pays only where the row is long, and this many times what is wanted of it.
SHORTEST_GROUPED_ROW = 256
SMALLEST_GROUP = 4
LONGEST_ROW = 2**30
_U64 = ir.IntegerType(64, "u")


@expands(RULES, hlo.Sort)
def expand_sort(root: hlo.Sort, *inputs: Tensor) -> list[Tensor]:
    axis, shape, last = root.axis, inputs[0].shape, inputs[0].rank - 1
    rows = [_as_rows(root, x.move_axis(axis, last)) for x in inputs]
    comparator, count = Comparator(root.comparator), _used_length(root)
    if comparator.comparison:
        positions = _least(rows, comparator.ranks, count)
    else:
        positions = _by_comparator(rows, comparator).slice(1, 0, count)
    taken = (take_along(x, 1, positions).reshape((*replaced(shape, axis), count)) for x in rows)
    return [x.move_axis(last, axis).pad({axis: (0, shape[axis] - count)}) for x in taken]


@expands(RULES, chlo.TopK)
def expand_top_k(root: chlo.TopK, x: Tensor) -> list[Tensor]:
    rows = _as_rows(root, x)
    positions = _least([rows], lambda inputs: rank_of(inputs[0], is_descending=True), root.k)
    results = take_along(rows, 1, positions), positions
    return [result.reshape(root.values.shaped.shape) for result in results]


def _as_rows(op: ir.Operation, x: Tensor) -> Tensor:
    *batch, length = x.shape
    fault = f"cannot sort rows of more than {LONGEST_ROW} elements"
    if is_below(LONGEST_ROW, length):
        raise op.error(fault)
    require(LONGEST_ROW - length, fault)
    return x.reshape((math.prod(batch), length))


def _used_length(op: hlo.Sort) -> int:
    """How much of the start of each sorted row the program reads."""
    length = op.inputs[0].shaped.shape[op.axis]
    users = [user for output in op.outputs for user in output.users]
    limits = [u.limit_indices[op.axis] if isinstance(u, hlo.Slice) else length for u in users]
    return length if length in limits else greatest(least(1, length), *limits)


def _by_comparator(inputs: Sequence[Tensor], comparator: Comparator) -> Tensor:
    def precedes(one: Sequence[Tensor], other: Sequence[Tensor]) -> Tensor:
        """Asks only whether the later of the two overtakes, so both get the same answer."""
        is_later, pairs = one[-1] > other[-1], list(zip(one[:-1], other[:-1], strict=True))
        later = [where(is_later, a, b) for a, b in pairs]
        earlier = [where(is_later, b, a) for a, b in pairs]
        return comparator.holds(later, earlier, is_later.shape) == is_later

    return sort_rows([*comparator.keys(inputs), iota(inputs[0].shape, 1)], precedes)[-1]


def _by_rank(ranks: Tensor, positions: Tensor, count: int) -> Tensor:
    """The positions of the `count` least ranks of each row, in order."""
    is_narrow = bit_width(ranks.element) <= 32
    items = [ranks.to(_U64) << 32 | positions.to(_U64)] if is_narrow else [ranks, positions]
    return sort_rows(items, _is_less)[-1].slice(1, 0, count).to(ir.i32)


def _is_less(one: Sequence[Tensor], other: Sequence[Tensor]) -> Tensor:
    """In lexicographic order."""
    is_less = one[0] < other[0]
    return where(one[0] == other[0], _is_less(one[1:], other[1:]), is_less) if one[1:] else is_less


def _least(inputs: Sequence[Tensor], ranks: Ranks, count: int) -> Tensor:
    """The positions of the `count` least elements of each row, in order.

    Split a row into groups: those elements all lie in the `count` groups whose least is least. So
    two sorts of about sqrt(length * count) elements are enough.
    """
    rows, length = shape = inputs[0].shape
    size = power_of_two(max(math.isqrt(2 * max(typical(length), 0) // max(typical(count), 1)), 1))
    if size < SMALLEST_GROUP or typical(length) < SHORTEST_GROUPED_ROW:
        return _by_rank(ranks(inputs), iota(shape, 1), count)
    groups, every = ceil_div(length, size), ranks(inputs)
    last = (1 << bit_width(every.element)) - 1
    grouped = every.pad({1: (0, groups * size - length)}, last).reshape((rows, groups, size))
    members = rows, (kept := least(count, groups)), size
    chosen = _by_rank(reduce(grouped, [2], hlo.Minimum), iota((rows, groups), 1), kept)
    positions = chosen.broadcast(members, (0, 1)) * size + iota(members, 2)
    positions = positions.reshape((rows, kept * size))
    candidates = ranks([take_along(x, 1, positions) for x in inputs])
    return _by_rank(where(positions >= length, last, candidates), positions, count)
