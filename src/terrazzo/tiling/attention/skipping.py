"""Finds the blocks of keys that a mask rules out, without computing any score.

A mask may be a select or a bias, with any number in it, so nothing is taken on trust. The largest
elements of the factors bound each product, and interval arithmetic carries that to the scores. A
block is ruled out where its highest possible score is so far below the row's least possible maximum
that its exponential is 0. So a row that is masked throughout skips nothing, and keeps its answer.
"""

import math
from collections.abc import Callable

from terrazzo import ir
from terrazzo.dialects import arith, tile
from terrazzo.dialects import math as math_ops
from terrazzo.dialects.tile.building import number_of
from terrazzo.dialects.tile.structure import dependences, factors_of, monoids_of, ops_behind
from terrazzo.support.index import Index, flatten
from terrazzo.support.numbers import ceil_div
from terrazzo.support.sizes import Size, Symbolic, greatest, least
from terrazzo.tiling import tuning
from terrazzo.tiling.attention.building import (
    ANY,
    MAXIMUM,
    Code,
    Stages,
    clamped,
    converted,
)
from terrazzo.tiling.attention.matching import Attention, Statistic

# Below minus these, an exponential is 0.
_UNDERFLOW: dict[ir.Type, float] = {ir.f32: 110.0, ir.f64: 750.0}
# Each of these never falls where an operand rises.
_RISING = arith.AddF, arith.MaximumF, arith.MinimumF, arith.ExtF, arith.TruncF, math_ops.Tanh

Interval = tuple[ir.Value, ir.Value]
# Builds the flag of a row, for the block whose number is given: an `i32` that is 0 to skip it.
Flag = Callable[[Code, Index], ir.Value]


def needed_blocks(attention: Attention, block: Size, count: Size) -> Flag | None:
    """Builds the stages that look at the mask, if there is one and the scores can be bounded."""
    scored, masks = _trace(attention)
    is_masked = any(map(attention.varies_with_key, masks))
    if not is_masked or not all(_can_bound(op, scored) for op in scored):
        return None
    if not all(_survives_skipping(each, attention) for each in attention.extremes):
        return None
    axes = [a for a in attention.rows if any(a in attention.axes[mask] for mask in masks)]
    bounds = _Bounds(attention, scored)
    floor = Stages(attention, axes).reduce(
        [attention.keys], MAXIMUM, lambda code: bounds.of(code, code.point[-1])[0]
    )
    return _flags(attention, axes, bounds, floor, block, count)


def _trace(attention: Attention) -> tuple[list[ir.Operation], list[ir.Value]]:
    """The ops from the products to the score, and the other values that those use."""
    scored: list[ir.Operation] = []
    for op in ops_behind([attention.score]):
        if op in attention.products or any(value.op in scored for value in op.operands):
            scored.append(op)
    used = (value for op in scored if op not in attention.products for value in op.operands)
    return scored, [value for value in used if value.op not in scored]


def _can_bound(op: ir.Operation, scored: list[ir.Operation]) -> bool:
    is_scored = [value.op in scored for value in op.operands]
    match op:
        case tile.Load(source=ir.Value(op=tile.Reduce() as product)):
            start = ir.constant_of(product.init.terminator.operands[0])
            return not any(is_scored) and isinstance(start, ir.FloatAttr) and start.value == 0
        case arith.Select():
            return not is_scored[0]
        case arith.MulF():
            return not all(is_scored)
        case arith.DivF():
            return not is_scored[1]
    return isinstance(op, (*_RISING, arith.SubF, arith.NegF))


def _survives_skipping(extreme: Statistic, attention: Attention) -> bool:
    """The maximum, or a test for a row of nothing but -inf, which its best block decides."""
    test, [monoid] = extreme.term.op, monoids_of(extreme.stage)
    if not isinstance(test, arith.CmpF) or test.operands[0] is not attention.score:
        return extreme is attention.maximum
    bound = ir.constant_of(test.operands[1])
    is_test = (monoid.kind, test.predicate) in ((arith.AndI, "oeq"), (arith.OrI, "une"))
    return is_test and isinstance(bound, ir.FloatAttr) and bound.value == -math.inf


def _flags(
    attention: Attention,
    axes: list[int],
    bounds: "_Bounds",
    floor: ir.Value,
    block: Size,
    count: Size,
) -> Flag:
    """One for each block and group of queries: few enough to take no memory to speak of."""
    keys, extents = attention.keys, attention.shape
    grouped = attention.rows[-1] if attention.rows[-1] in axes else None
    outer = [axis for axis in axes if axis != grouped]
    queries = 1 if grouped is None else extents[grouped]
    group = greatest(least(tuning.QUERIES_PER_FLAG, queries), 1)
    stages = Stages(attention, outer, ceil_div(queries, group), count)

    def inside(index: Index, extent: int) -> Index:
        """The last of the steps that an index takes shifts inwards."""
        if index.is_within(extent):
            return index
        return clamped(tile.IndexValue.of(index, ir.i32).result, extent)

    def is_needed(code: Code) -> ir.Value:
        groups, blocks, query, key = code.point[-4:]
        row = inside(groups * group, queries - group + 1) + query
        if grouped is not None:
            code.position[grouped] = row
        _, high = bounds.of(code, inside(blocks * block, keys - block + 1) + key)
        lowest = code.own(floor, len(outer), (row, queries))
        margin = arith.constant(_UNDERFLOW[high.type] / attention.rate, high.type)
        reaches = arith.CmpF("uge", high, arith.SubF(lowest, margin).result).result
        return arith.ExtUI(reaches, ir.i32).result

    flags = stages.reduce([group, block], ANY, is_needed)

    def flag(code: Code, number: Index) -> ir.Value:
        row = Index() if grouped is None else code.position[grouped] // group
        place = [*(code.position[axis] for axis in outer), row, number]
        return code.read(flags, flatten(place, stages.shape))

    return flag


class _Bounds:
    """Builds the stages that bound each product, and then the code that bounds a score."""

    def __init__(self, attention: Attention, scored: list[ir.Operation]) -> None:
        self._attention, self._scored = attention, scored
        self._limits = {load: self._limit(load.source.op) for load in attention.products}

    def _limit(self, product: ir.Operation | None) -> ir.Value:
        """The terms of the sum, times the largest of each factor, and twice that for rounding."""
        assert isinstance(product, tile.Reduce)
        largest = [self._largest(product, factor) for factor in factors_of(product) or ()]

        def limit(code: Code) -> list[ir.Value]:
            term = arith.MulF(*(code.own(each, 0) for each in largest)).result
            if isinstance(count := 2 * math.prod(product.over), Symbolic):
                return [arith.MulF(term, arith.SIToFP(number_of(count), term.type).result).result]
            return [arith.MulF(term, arith.constant(count, term.type)).result]

        return Stages(self._attention, ()).map(limit)[0]

    def _largest(self, product: tile.Reduce, factor: ir.Value) -> ir.Value:
        varying = dependences(product)[factor]
        over = [extent if axis in varying else 1 for axis, extent in enumerate(product.extents)]
        return Stages(self._attention, ()).reduce(
            over, MAXIMUM, lambda code: math_ops.AbsF(*code.run([factor], code.point)).result
        )

    def of(self, code: Code, key: Index) -> Interval:
        """The lowest and the highest that the score can be, at the code's row and a key."""
        known: dict[ir.Value, Interval] = {}
        for op in self._scored:
            if isinstance(op, tile.Load):
                limit = code.own(self._limits[op], 0)
                known[op.result] = arith.NegF(limit).result, limit
            else:
                operands = [known.get(v) or (code.at(v, key),) * 2 for v in op.operands]
                known[op.results[0]] = _interval(op, operands)
        low, high = known[self._attention.score]
        type = self._attention.output.term.type
        return converted(low, type), converted(high, type)


def _interval(op: ir.Operation, operands: list[Interval]) -> Interval:
    """Rounding never changes the order of two numbers, so the op's own arithmetic serves."""
    if isinstance(op, arith.SubF | arith.NegF):
        operands[-1] = operands[-1][::-1]
    types = ir.types_of(op.results)
    first, second = (
        ir.insert(op.create(ends, types, dict(op.attributes))).results[0]
        for ends in zip(*operands, strict=True)
    )
    scales = (ir.constant_of(value) for value in op.operands)
    is_positive = any(isinstance(scale, ir.FloatAttr) and scale.value > 0 for scale in scales)
    if isinstance(op, arith.MulF | arith.DivF) and not is_positive:
        return arith.MinimumF(first, second).result, arith.MaximumF(first, second).result
    return first, second
