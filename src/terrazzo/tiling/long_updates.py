"""Splits an update with more steps than a shader may loop into several launches."""

import math
from collections.abc import Callable

from terrazzo import ir
from terrazzo.dialects import arith, scf, tile
from terrazzo.dialects.tile.building import both, mask_loads
from terrazzo.rewrite import RuleSet, m
from terrazzo.support.index import Index, unflatten, variable
from terrazzo.support.numbers import ceil_div
from terrazzo.support.sizes import Size, Symbolic, at_most, greatest, least
from terrazzo.tiling.families import family_of

RULES = RuleSet()


@RULES.rule(m.op(tile.Update))
def split_update(root: tile.Update) -> list[ir.Value] | None:
    """Each part reads where it starts from a tensor, so that the parts share one kernel."""
    depth, longest = math.prod(root.over), family_of(root).longest_update
    if longest is None or at_most(depth, longest):
        return None
    if isinstance(depth, Symbolic):
        return _update_in_loop(root, longest)
    if depth >= 2**31:
        raise root.error("has more updates than the 32-bit indices of a shader can count")
    targets = list(root.targets)
    for start in range(0, depth, longest):
        part = root.clone()
        part.operands = targets
        first = arith.constant(start, tile.flat_tensor(1, ir.i32))
        _narrow_update(ir.insert(part), first, min(longest, depth - start))
        targets = list(part.outputs)
    return targets


def _update_in_loop(stage: tile.Update, longest: int) -> list[ir.Value]:
    """The host runs as many even parts as the sizes of a call need."""
    depth = math.prod(stage.over)
    count = least(ceil_div(depth, greatest(ceil_div(depth, longest), 1)), longest)
    loop = scf.While([_scalar_stage(lambda: arith.constant(0, ir.i32)), *stage.targets])
    with ir.at_end(loop.before):
        first = loop.before.arguments[0]
        goes_on = _scalar_stage(lambda: tile.Within.of(_number_in(first), depth).result)
        scf.Condition(tile.Flag(goes_on).result, loop.before.arguments)
    with ir.at_end(loop.after):
        (first, *targets), part = loop.after.arguments, stage.clone()
        part.operands = targets
        along = _narrow_update(ir.insert(part), first, count)
        _drop_outside(part, along, depth)
        following = _scalar_stage(
            lambda: tile.IndexValue.of(_number_in(first) + count, ir.i32).result
        )
        scf.Yield([following, *part.outputs])
    return list(loop.outputs[1:])


def _scalar_stage(build: Callable[[], ir.Value]) -> ir.Value:
    body = ir.Block()
    with ir.at_end(body):
        tile.Yield([value := build()])
    return tile.Map((), [tile.flat_tensor(1, value.type)], body=body).outputs[0]


def _number_in(tensor: ir.Value) -> Index:
    return variable(arith.IndexCast(tile.Load.of(Index(), tensor).result, ir.index).result)


def _drop_outside(stage: tile.Update, index: Index, extent: Size) -> None:
    """Past the end of the last part, nothing is read or placed."""
    [start], place = (v.name for v in index.variables if isinstance(v.name, ir.Value)), stage.place
    assert isinstance(start, ir.Value) and start.op and start.op.next
    with ir.before(start.op.next):
        inside = tile.Within.of(index, extent).result
    mask_loads([op for op in stage.loads if op.result not in start.op.operands], inside)
    with ir.before(place):
        tile.Place(place.map, place.symbols, place.values, both(inside, place.mask))
    place.erase()


def _narrow_update(stage: tile.Update, first: ir.Value, count: Size) -> Index:
    """Gives the number of the step that each of its points is in the whole."""
    assert stage.body.first is not None
    accesses = stage.accesses
    with ir.before(stage.body.first):
        start = _number_in(first)
    *parallel, step = tile.dimensions([*stage.shape, count])
    old = parallel + unflatten(start + step, stage.over)
    for access in accesses:
        access.move_to(access.index_at(old))
    stage.over = (count,)
    return start + step
