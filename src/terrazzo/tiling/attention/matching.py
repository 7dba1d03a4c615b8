"""Finds a softmax between two products, however it was written.

Reshapes, transposes and broadcasts are index maps by now. So the maps that lead to the second
product are inlined into one expression of a row and a key, and its form is all that matters:

    sum over the keys of wrappers(exp(rate * (score - shifts))) * value

A score is any function of the first product, and the rate is a positive constant. The shifts do not
depend on the key, and a wrapper scales its operand or replaces it with 0. Both may use statistics
of the row, such as its maximum.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from terrazzo import ir
from terrazzo.dialects import arith, tile
from terrazzo.dialects import math as math_ops
from terrazzo.dialects.tile.structure import (
    contraction_of,
    dependences,
    dependences_in,
    factors_of,
    monoids_of,
    ops_behind,
)
from terrazzo.support.index import Index, flatten, unflatten
from terrazzo.support.sizes import Size, most, typical
from terrazzo.tiling import spaces, tuning
from terrazzo.tiling.inlining import Inliner

# A last block that overlaps the one before it changes none of these.
_IDEMPOTENT = arith.MaximumF, arith.MinimumF, arith.AndI, arith.OrI
# Within this factor of 1, a rate is an ordinary number of the sums' type.
_MOST_RATE = 1e9


class _Mismatch(Exception):
    """The stages are no attention, or their scores are needed elsewhere too."""


class Wrapper(NamedTuple):
    op: ir.Operation  # A multiplication, a division or a select.
    position: int  # Of the operand that it wraps.

    @property
    def other(self) -> ir.Value:
        """The factor, the divisor or the condition."""
        return self.op.operands[0 if isinstance(self.op, arith.Select) else 1 - self.position]


@dataclass(eq=False)
class Statistic:
    """A reduction over the keys."""

    stage: tile.Reduce
    offset: Index  # Of its result, for a row. That of the second product is for a column too.
    term: ir.Value
    load: ir.Value | None = None  # Where the expression reads it.
    sink: ir.Value | None = None  # A last term that is not a key's, and has no score in it.
    # The parts of the term of a sum of exponentials, or of a maximum of shifted scores. The
    # wrappers go from the inside out.
    shifts: list[ir.Value] = field(default_factory=list)
    wrappers: list[Wrapper] = field(default_factory=list)


@dataclass
class Attention:
    """Its values are those of one inlined expression, over the second product's space."""

    inliner: Inliner
    output: Statistic  # The second product.
    value: ir.Value  # Its other factor.
    rows: list[int]  # The axes of its shape that the weights vary along, with the queries' last.
    score: ir.Value
    rate: float
    products: list[tile.Load]  # What the score is made of.
    maximum: Statistic
    extremes: list[Statistic]  # The maximum, and any other that needs no rescaling.
    sums: list[Statistic]
    # Those, and any maximum of shifted scores. Each is after those that it uses.
    statistics: list[Statistic]
    axes: dict[ir.Value | ir.Operation, frozenset[int]]
    stages: set[ir.Operation]  # All that the scores flow through.

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.output.stage.shape

    @property
    def columns(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.rows]

    @property
    def keys(self) -> Size:
        return math.prod(self.output.stage.over)

    @property
    def carried(self) -> list[Statistic]:
        return self.extremes + self.sums

    def varies_with_key(self, value: ir.Value) -> bool:
        return len(self.shape) in self.axes[value]


def _is_maximum(stage: tile.Stage) -> bool:
    return [monoid.kind for monoid in monoids_of(stage)] == [arith.MaximumF]


def match_attention(stage: tile.Reduce) -> Attention | None:
    """Whoever gets a match must discard its inliner."""
    contraction = contraction_of(stage)
    if contraction is None or stage.pin is not None or stage.elements[0] not in (ir.f32, ir.f64):
        return None
    for weight, value in (contraction[:2], contraction[1::-1]):
        matcher = _Matcher(stage)
        try:
            found = matcher.match(weight, value)
        except _Mismatch:
            matcher.inliner.discard()
            continue
        if not _split_rows(found):
            return found
        matcher.inliner.discard()
        return match_attention(stage)
    return None


def _split_rows(found: Attention) -> bool:
    """Splits an axis such as that of batch and heads, if a mask depends on only a part of it."""
    stage, point = found.output.stage, tile.dimensions([*found.shape, found.keys])
    accesses = (op for op in ops_behind([found.score]) if isinstance(op, tile.Access))
    indices = [access.index_at(point) for access in accesses]
    for axis, extents in spaces.splits(indices, len(found.shape)):
        if axis != found.rows[-1] or typical(extents[1]) > tuning.FEW_ROWS:
            spaces.reshape(
                stage, (*stage.shape[:axis], *extents, *stage.shape[axis + 1 :]), stage.over
            )
            return True
    return False


def _unwidened(value: ir.Value) -> ir.Value:
    while isinstance(value.op, arith.ExtF):
        value = value.op.operands[0]
    return value


def _unconverted(value: ir.Value) -> ir.Value:
    while isinstance(value.op, arith.ExtF | arith.TruncF):
        value = value.op.operands[0]
    return value


def _scaled(op: ir.Operation | None) -> tuple[ir.Value, float] | None:
    """The operand and the factor, if the op scales by a positive constant."""
    if not isinstance(op, arith.MulF | arith.DivF):
        return None
    is_product = isinstance(op, arith.MulF)
    for operand, other in [op.operands, op.operands[::-1]] if is_product else [op.operands]:
        number = ir.constant_of(other)
        if isinstance(number, ir.FloatAttr) and 1 / _MOST_RATE < number.value < _MOST_RATE:
            return operand, number.value if is_product else 1 / number.value
    return None


class _Matcher:
    def __init__(self, stage: tile.Reduce) -> None:
        self._stage, self._keys = stage, math.prod(stage.over)
        self._point = tile.dimensions([*stage.shape, self._keys])
        self.inliner = Inliner(ir.Block(), lambda map: not map.pin)
        self._axes = dependences_in(self.inliner.block)
        self._statistics: dict[tile.Reduce, Statistic] = {}  # Each after those that it uses.
        self._scores = 0  # How many there are.

    def match(self, weight: ir.Value, value: ir.Value) -> Attention:
        stage, varying = self._stage, dependences(self._stage)
        axes = [axis for axis in range(len(stage.shape)) if axis in varying[weight]]
        queries = [axis for axis in axes if axis not in varying[value]]
        if most(math.prod(stage.shape[axis] for axis in queries)) <= tuning.FEW_ROWS:
            raise _Mismatch  # So few rows of scores take no more memory than the keys do.
        rows = [axis for axis in axes if axis not in queries] + queries
        self._scores = math.prod(stage.shape[axis] for axis in rows) * self._keys
        offset = flatten(self._point[:-1], stage.shape)
        output = Statistic(stage, offset, self._inline(stage, offset, weight, self._point[-1]))
        self._find_statistics(output.term)
        maxima = [each for each in self._statistics.values() if _is_maximum(each.stage)]
        maximum, *shifted = maxima or [self._missing_maximum(output.term, rows)]
        score = _unwidened(maximum.term)
        is_too_wide = score.type is ir.f64 and stage.elements[0] is not ir.f64
        if is_too_wide or not isinstance(score.type, ir.FloatType):
            raise _Mismatch
        loads = [op for op in ops_behind([score]) if isinstance(op, tile.Load)]
        products = list(filter(self._is_product, loads))
        stages = self._follow_scores(products, maximum.offset)
        statistics = [*self._statistics.values(), output]
        self._statistics[stage] = output
        sums = list(filter(self._is_sum, statistics))
        extremes = [each for each in statistics if each not in sums + shifted]
        for each in extremes:
            self._check_is_known(each.term)
        for each in shifted:
            each.shifts = self._shifts(each.term, score)
        rate, *others = {self._take_apart(each, score) for each in sums}
        if others or any(op not in products for op in self.inliner.block if self._is_product(op)):
            raise _Mismatch
        parts = score, rate, products, maximum, extremes, sums, statistics, self._axes, stages
        return Attention(self.inliner, output, value, rows, *parts)

    def _inline(self, stage: tile.Reduce, offset: Index, term: ir.Value, key: Index) -> ir.Value:
        point = unflatten(offset, stage.shape) + unflatten(key, stage.over)
        [value] = self.inliner.run([term], point)
        if len(list(self.inliner.block)) > tuning.PIECE_OPS:
            raise _Mismatch
        self._axes = dependences_in(self.inliner.block)
        return value

    def _varies_with_key(self, value: ir.Value) -> bool:
        return len(self._stage.shape) in self._axes[value]

    def _is_product(self, op: ir.Operation) -> bool:
        """Whether it reads a product that has one element for each score."""
        if not isinstance(op, tile.Load) or op.mask or op.symbols:
            return False
        stage = op.source.op
        if not isinstance(stage, tile.Reduce) or stage.parent is not self._stage.parent:
            return False
        is_whole = stage.size == self._scores and self._varies_with_key(op.result)
        return is_whole and stage.pin is None and factors_of(stage) is not None

    def _is_scored(self, value: ir.Value) -> bool:
        return any(map(self._is_product, ops_behind([value])))

    # --- Statistics ---

    def _find_statistics(self, value: ir.Value) -> None:
        for load in ops_behind([value]):
            if isinstance(load, tile.Load) and not self._varies_with_key(load.result):
                stage = load.source.op
                if isinstance(stage, tile.Reduce) and not load.mask and not load.symbols:
                    self._consider(stage, load.index_at(self._point), load.result)

    def _consider(self, stage: tile.Reduce, offset: Index, load: ir.Value | None) -> None:
        if known := self._statistics.get(stage):
            if known.offset != offset:
                raise _Mismatch
            known.load = known.load or load
            return
        sinks = math.prod(stage.over) - self._keys
        is_like = stage.size * self._keys == self._scores and sinks in (0, 1)
        if not is_like or len(monoids_of(stage)) != 1 or stage.pin is not None:
            return
        inline = partial(self._inline, stage, offset, stage.body.terminator.operands[0])
        if self._is_scored(term := inline(self._point[-1])):
            sink = inline(Index(self._keys)) if sinks else None
            for value in filter(None, (term, sink)):
                self._find_statistics(value)
            self._statistics[stage] = Statistic(stage, offset, term, load, sink)

    def _missing_maximum(self, weight: ir.Value, rows: list[int]) -> Statistic:
        """The loop needs a maximum even where the softmax has none. Its stage is in no block."""
        exponentials = [op for op in ops_behind([weight]) if isinstance(op, math_ops.Exp)]
        scores = [op.operands[0] for op in exponentials if self._is_scored(op.operands[0])]
        if not scores:
            raise _Mismatch
        type, shape = _unwidened(scores[0]).type, [self._stage.shape[axis] for axis in rows]
        init, combine = ir.Block(), ir.Block([type, type])
        with ir.at_end(init):
            tile.Yield([arith.constant(-math.inf, type)])
        with ir.at_end(combine):
            tile.Yield(arith.MaximumF(*combine.arguments).results)
        with ir.at_end(ir.Block()):
            stage = tile.Reduce((), [tile.flat_tensor(1, type)], init=init, combine=combine)
        offset = flatten([self._point[axis] for axis in rows], shape)
        maximum = Statistic(stage, offset, _unwidened(scores[0]))
        self._statistics = {stage: maximum, **self._statistics}
        return maximum

    def _follow_scores(self, products: list[tile.Load], offset: Index) -> set[ir.Operation]:
        """All that reads the scores must be part of the kernel, or they would be stored anyway.

        A sum that the weights do not use, as where the division comes last, lies as the maximum.
        """
        found = {load.source.op for load in products if load.source.op}
        pending = list(found)
        while pending:
            users = [user for output in pending.pop().results for user in output.users]
            for reader in (
                user.parent_op for user in users if user.parent is not self.inliner.block
            ):
                if isinstance(reader, tile.Reduce) and reader is not self._stage:
                    if reader not in self._statistics:
                        self._consider(reader, offset, None)
                    if reader not in self._statistics:
                        raise _Mismatch
                elif isinstance(reader, tile.Map) and reader in self.inliner.inlined:
                    pending += {reader} - found
                elif reader is not self._stage:
                    raise _Mismatch
                assert reader is not None
                found.add(reader)
        return found

    @staticmethod
    def _is_sum(statistic: Statistic) -> bool:
        [monoid] = monoids_of(statistic.stage)
        if monoid.kind is not arith.AddF and monoid.kind not in _IDEMPOTENT:
            raise _Mismatch
        return monoid.kind is arith.AddF

    def _check_is_known(self, value: ir.Value) -> None:
        """What the loop computes cannot wait for a statistic, which only its end gives."""
        sources = (op.source.op for op in ops_behind([value]) if isinstance(op, tile.Load))
        if any(source in self._statistics for source in sources):
            raise _Mismatch

    # --- Sums of exponentials ---

    def _take_apart(self, total: Statistic, score: ir.Value) -> float:
        """Fills in its wrappers and its shifts, and gives its rate."""
        if total.term.type is not self._stage.elements[0]:
            raise _Mismatch
        value = _unconverted(total.term)
        while not isinstance(value.op, math_ops.Exp):
            total.wrappers.insert(0, wrapper := self._wrapper(value.op))
            value = _unconverted(wrapper.op.operands[wrapper.position])
        exponent, rate = value.op.operands[0], 1.0
        if _unwidened(exponent) is not score:
            exponent, rate = _scaled(_unconverted(exponent).op) or (exponent, rate)
        total.shifts = self._shifts(exponent, score)
        return rate

    def _shifts(self, value: ir.Value, score: ir.Value) -> list[ir.Value]:
        """What is subtracted from the score to give the value, in order."""
        shifts: list[ir.Value] = []
        while _unwidened(value) is not score:
            shift = _unconverted(value).op
            if not isinstance(shift, arith.SubF) or self._varies_with_key(shift.operands[1]):
                raise _Mismatch
            value = shift.operands[0]
            shifts.insert(0, shift.operands[1])
        return shifts

    def _wrapper(self, op: ir.Operation | None) -> Wrapper:
        scored = [i for i, v in enumerate(op.operands if op else ()) if self._is_scored(v)]
        match op, scored:
            case (arith.MulF(), [position]) | (arith.DivF(), [0 as position]):
                pass
            case arith.Select(), [1 | 2 as position]:
                zero = ir.constant_of(op.operands[3 - position])
                if not isinstance(zero, ir.FloatAttr) or zero.value != 0:
                    raise _Mismatch
            case _:
                raise _Mismatch
        assert op is not None
        wrapper = Wrapper(op, position)
        if self._varies_with_key(wrapper.other):
            self._check_is_known(wrapper.other)
        return wrapper
