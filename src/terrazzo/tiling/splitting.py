"""Splits serial work that is too long for one worker."""

import math

from terrazzo import ir
from terrazzo.dialects import arith, tile
from terrazzo.dialects.tile.schedules import Streamed, Transposed
from terrazzo.dialects.tile.structure import monoids_of
from terrazzo.rewrite import RuleSet, m
from terrazzo.support.index import Index, unflatten, variable
from terrazzo.support.numbers import ceil_div
from terrazzo.tiling import spaces, tuning
from terrazzo.tiling.costs import matmul_of
from terrazzo.tiling.families import Family, family_of

RULES = RuleSet()


def split_reductions(module: ir.Operation) -> None:
    """Splits long reductions into parts that run side by side, and long updates into launches."""
    family = family_of(module)
    if any(_is_too_long(stage, family) for stage in spaces.free_stages(module)):
        spaces.rewrite_free_stages(module, spaces.RULES + RULES)
        spaces.simplify_spaces(module)


def _is_too_long(stage: tile.Stage, family: Family) -> bool:
    depth = math.prod(stage.over)
    if isinstance(stage, tile.Reduce):
        return depth > tuning.SHORTEST_PART and depth > _longest_part(stage, family)
    return family.longest_update is not None and depth > family.longest_update


def _longest_part(stage: tile.Reduce, family: Family) -> int:
    schedule, depth, target = family.expected(stage), math.prod(stage.over), family.target
    sizes, contraction = family.granule(stage, schedule), matmul_of(stage)
    points, chains = math.prod(sizes[: len(stage.shape)]), math.prod(sizes[len(stage.shape) :])
    if isinstance(schedule, Streamed):
        longest = 4 * tuning.LONGEST_CHAIN  # Each slab has a chain of its own.
        height = stage.shape[contraction.row] if contraction else 1
        points = min(schedule.span * height, stage.size)
    elif contraction:
        longest = family.granularity.longest_sum  # A CPU sums in slabs, which are shorter chains.
    else:
        longest = tuning.LONGEST_CHAIN * (1 if isinstance(schedule, Transposed) else chains)
        longest //= 4 if depth > longest else 1  # Once there are parts, more cost little.
        points = min(max(points, target.threads // chains), stage.size)
    wanted_parts = ceil_div(2 * target.workers, ceil_div(stage.size, points))
    least = max(ceil_div(family.granularity.smallest_part, points), tuning.SHORTEST_PART)
    shared = max(ceil_div(depth, wanted_parts), least)
    return min(longest, shared if 4 * shared <= depth else depth)


def _boundary(over: tuple[int, ...], longest: int) -> tuple[int, int]:
    """The dimension at which a part ends, and how much of that dimension a part takes."""
    axis = next(a for a in range(len(over)) if math.prod(over[a + 1 :]) <= longest)
    most = min(longest // math.prod(over[axis + 1 :]), over[axis])
    exact = (size for size in range(most, most // 4, -1) if over[axis] % size == 0)
    return axis, next(exact, most)


@RULES.rule(m.op(tile.Reduce))
def split_reduction(root: tile.Reduce) -> ir.Operation | None:
    """Split-K: each part is a run of the points, and the parts are combined in order."""
    longest = _longest_part(root, family_of(root))
    if math.prod(root.over) <= longest:
        return None
    axis, size = _boundary(root.over, longest)
    parts = (*root.over[:axis], ceil_div(root.over[axis], size))
    partial = _partial_results(root, parts, size)
    point = tile.dimensions([root.size, math.prod(parts)])
    body = ir.Block()
    with ir.at_end(body):
        offset = point[1] * root.size + point[0]
        tile.Yield([tile.Load.of(offset, tensor).result for tensor in partial.outputs])
    return tile.Reduce(
        (root.size,),
        ir.types_of(root.outputs),
        over=(math.prod(parts),),
        body=body,
        init=root.regions[1].take(),
        combine=root.regions[2].take(),
    )


def _partial_results(whole: tile.Reduce, parts: tuple[int, ...], size: int) -> tile.Reduce:
    shape, over = (*parts, *whole.shape), (size, *whole.over[len(parts) :])
    types = [tile.flat_tensor(math.prod(shape), element) for element in whole.elements]
    body, init, combine = (region.clone() for region in whole.regions)
    if monoids := monoids_of(whole):
        init = ir.Region(ir.Block())
        with ir.at_end(init.block):
            tile.Yield([arith.constant(monoid.identity, whole.elements[0]) for monoid in monoids])
    partial = tile.Reduce(shape, types, over=over, body=body, init=init, combine=combine)
    if whole.pin is not None:
        partial.pin = (1,) * len(parts) + whole.pin
    point = tile.dimensions(shape + over)
    *outer, part = point[: len(parts)]
    along = part * size + point[len(shape)]
    old = [*point[len(parts) : len(shape)], *outer, along, *point[len(shape) + 1 :]]
    partial.reindex(shape, over, old)
    if not along.is_within(extent := whole.over[len(parts) - 1]):
        _skip_outside(partial, along, extent)
    return partial


def _skip_outside(stage: tile.Reduce, index: Index, extent: int) -> None:
    """Past the end of the last part, nothing is read, and the initial values are combined."""
    assert stage.body.first is not None
    loads = [load for load in stage.loads if load.parent is stage.body]
    with ir.before(stage.body.first):
        inside = tile.Within.of(index, extent).result
    for load in loads:
        with ir.before(load):
            mask = arith.AndI(inside, load.mask).result if load.mask else inside
            load.replace(tile.Load(load.map, load.symbols, load.source, mask).results)
    end = stage.body.terminator
    with ir.before(end):
        pairs = zip(end.operands, ir.inline_block(stage.init, ()), strict=True)
        end.operands = [arith.Select(inside, value, init).result for value, init in pairs]


@RULES.rule(m.op(tile.Update))
def split_update(root: tile.Update) -> list[ir.Value] | None:
    """Each part reads where it starts from a tensor, so that the parts share one kernel."""
    depth, longest = math.prod(root.over), family_of(root).longest_update
    if longest is None or depth <= longest:
        return None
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


def _narrow_update(stage: tile.Update, first: ir.Value, count: int) -> None:
    assert stage.body.first is not None
    accesses = stage.accesses
    with ir.before(stage.body.first):
        start = arith.IndexCast(tile.Load.of(Index(), first).result, ir.index).result
    *parallel, step = tile.dimensions([*stage.shape, count])
    old = parallel + unflatten(variable(start) + step, stage.over)
    for access in accesses:
        access.move_to(access.index_at(old))
    stage.over = (count,)
