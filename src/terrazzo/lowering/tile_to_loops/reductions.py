"""The loops of a reduction that one thread runs."""

import itertools
import math
from collections.abc import Iterator, Sequence

from terrazzo import ir
from terrazzo.dialects import arith, tile, vector
from terrazzo.dialects import math as math_ops
from terrazzo.dialects.tile.schedules import Streamed
from terrazzo.dialects.tile.structure import factors_of, monoids_of
from terrazzo.lowering.tile_to_loops.nest import Nest
from terrazzo.lowering.tile_to_loops.points import Point, StageCode
from terrazzo.lowering.tile_to_loops.slabs import Slabs, slab_depth
from terrazzo.support.index import Index
from terrazzo.support.numbers import ceil_div


def multiply_add(nest: Nest, left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
    left, right = nest.broadcast(left, total.type), nest.broadcast(right, total.type)
    if isinstance(ir.element_of(total.type), ir.FloatType):
        return nest.pure(math_ops.Fma, left, right, total)
    return nest.pure(arith.AddI, nest.pure(arith.MulI, left, right), total)


def accumulate(
    code: StageCode, stage: tile.Reduce, totals: Sequence[ir.Value], point: Point
) -> list[ir.Value]:
    if factors := factors_of(stage):
        left, right = code.evaluate(factors, point)
        return [multiply_add(code.nest, left, right, totals[0])]
    new = code.evaluate(stage.body.terminator.operands, point)
    return list(map(code.nest.broadcast, code.run(stage.combine, [*totals, *new]), code.types))


def lower_vertical(code: StageCode, stage: tile.Reduce, unroll: int) -> None:
    """Each lane has a result of its own, and takes its points in order."""
    with code.blocks() as (corner, _):
        points = code.points(corner)
        totals = code.initial(stage) * len(points)
        for step in _reduced_points(code, totals, unroll):
            for point, share in code.shares(points):
                totals[share] = accumulate(code, stage, totals[share], point.then(step))
        for point, share in code.shares(points):
            code.store(totals[share], point)


def lower_streamed(code: StageCode, stage: tile.Reduce, schedule: Streamed) -> None:
    """Reads a few long rows side by side, which the processor can fetch ahead by itself."""
    for step in Slabs(code, stage, schedule.span, slab_depth(stage.over, schedule.depth)).steps():
        for point, share in code.shares(step.points):
            step.totals[share] = accumulate(code, stage, step.totals[share], point.then(step.at))


def _reduced_points(code: StageCode, carried: list[ir.Value], unroll: int) -> Iterator[Point]:
    over = code.stage.over
    if math.prod(over) > unroll or (over and code.block.transposes):
        return serial_points(code, carried, unroll)
    return (Point(tuple(map(Index, at))) for at in itertools.product(*map(range, over)))


def serial_points(code: StageCode, carried: list[ir.Value], unroll: int) -> Iterator[Point]:
    """Opens the loops over a stage's serial dimensions, and gives the points of their bodies."""
    nest, over = code.nest, code.stage.over
    whole, rest = divmod(over[-1], unroll)
    with nest.sweep(over[:-1], carried=carried) as outer:
        if whole:
            with nest.loop(whole, carried) as count:
                if code.block.transposes:
                    yield from code.points([*outer, count * unroll], len(code.shape))
                else:
                    yield from (Point((*outer, count * unroll + n)) for n in range(unroll))
        if rest:
            with nest.loop(rest, carried) as count:
                yield Point((*outer, count + whole * unroll))


def lower_horizontal(code: StageCode, stage: tile.Reduce) -> None:
    """All the lanes work on one point, and are combined at the end."""
    nest, block, length = code.nest, code.block, stage.over[-1]
    with nest.sweep(code.shape) as position:
        totals, result = code.identities() * block.vectors, Point(tuple(position))
        with (
            nest.sweep(stage.over[:-1], carried=totals) as outer,
            nest.loop(ceil_div(length, block.width), totals) as count,
        ):
            start = nest.start(count, block.width, length)
            for step, share in code.shares(code.points([*outer, start], len(position))):
                new = accumulate(code, stage, totals[share], result.then(step))
                if length % block.width:
                    # The last step has shifted inwards, over points that are already in the totals.
                    is_new = code.within(step.position[-1] - count * block.width, length)
                    is_new = nest.broadcast(is_new, code.types[0])
                    pairs = zip(new, totals[share], strict=True)
                    new = [nest.pure(arith.Select, is_new, *pair) for pair in pairs]
                totals[share] = new
        each = enumerate(monoids_of(stage))
        totals = [combine_lanes(nest, m.kind, totals[i :: len(stage.outputs)]) for i, m in each]
        code.store(code.run(stage.combine, [*code.run(stage.init), *totals]), result, lanes=1)


def combine_lanes(nest: Nest, kind: type[ir.Operation], totals: Sequence[ir.Value]) -> ir.Value:
    total, *others = totals
    for other in others:
        total = nest.pure(kind, total, other)
    while isinstance(total.type, ir.VectorType):
        half = total.type.size // 2
        if half == 1:
            halves = [nest.pure(vector.Extract, total, (lane,)) for lane in (0, 1)]
        else:
            lanes = range(half), range(half, 2 * half)
            halves = [nest.pure(vector.Shuffle, total, total, tuple(mask)) for mask in lanes]
        total = nest.pure(kind, *halves)
    return total
