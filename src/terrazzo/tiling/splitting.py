"""Splits serial work that is too long for one worker."""

import math
from collections.abc import Callable

from terrazzo import ir
from terrazzo.dialects import arith, scf, tile
from terrazzo.dialects.tile.schedules import Schedule, Streamed, Transposed
from terrazzo.dialects.tile.structure import factors_of, monoids_of
from terrazzo.rewrite import RuleSet, m
from terrazzo.support.index import Index, unflatten, variable
from terrazzo.support.numbers import ceil_div
from terrazzo.support.sizes import Size, Symbolic, at_most, greatest, least, most, typical
from terrazzo.tiling import spaces, tuning
from terrazzo.tiling.costs import matmul_of
from terrazzo.tiling.families import Family, family_of
from terrazzo.tiling.specimens import specimen
from terrazzo.tiling.variants import is_product

RULES = RuleSet()


def split_reductions(module: ir.Operation) -> None:
    """Splits long reductions into parts that run side by side, and long updates into launches."""
    family = family_of(module)
    if any(_is_too_long(stage, family) for stage in spaces.free_stages(module)):
        for stage in spaces.free_stages(module):
            if isinstance(stage, tile.Reduce):
                _split_symbolic(stage)
        spaces.rewrite_free_stages(module, spaces.RULES + RULES)
        spaces.simplify_spaces(module)


def _is_too_long(stage: tile.Stage, family: Family) -> bool:
    depth = most(math.prod(stage.over))
    if isinstance(stage, tile.Reduce):
        return depth > tuning.SHORTEST_PART and _longest_part(stage, family) is not None
    return family.longest_update is not None and depth > family.longest_update


def _longest_part(stage: tile.Reduce, family: Family) -> Size | None:
    """None if the reduction is best left whole."""
    depth, schedule = math.prod(stage.over), family.expected(stage)
    with specimen(stage):
        longest, points = _limits(stage, schedule, family, most(depth))
        wanted_parts = ceil_div(2 * family.target.workers, ceil_div(stage.size, points))
    shortest = max(ceil_div(family.granularity.smallest_part, points), tuning.SHORTEST_PART)
    shared = greatest(ceil_div(depth, wanted_parts), shortest)
    if not isinstance(depth, Symbolic):
        longest = min(longest, shared if 4 * shared <= depth else depth)
        return longest if longest < depth else None
    if wanted_parts > 1 and not matmul_of(stage) and most(depth) >= 4 * shortest:
        return least(shared, longest)
    has_deep_variant = family.has_symbolic_tiles and is_product(stage)
    is_accurate = has_deep_variant or family.sums_in_blocks(stage, schedule)
    return None if is_accurate or most(depth) <= longest else longest


def _limits(stage: tile.Reduce, schedule: Schedule, family: Family, depth: int) -> tuple[int, int]:
    """The most steps of one part, and how many results a worker takes at once."""
    sizes, contraction = family.granule(stage, schedule), matmul_of(stage)
    points, chains = math.prod(sizes[: len(stage.shape)]), math.prod(sizes[len(stage.shape) :])
    if isinstance(schedule, Streamed):
        height = stage.shape[contraction.row] if contraction else 1
        # Each slab has a chain of its own.
        return 4 * tuning.LONGEST_CHAIN, min(schedule.span * height, stage.size)
    if contraction:
        return family.granularity.longest_sum, points  # A CPU's slabs are shorter chains.
    longest = tuning.LONGEST_CHAIN * (1 if isinstance(schedule, Transposed) else chains)
    longest //= 4 if depth > longest else 1  # Once there are parts, more cost little.
    return longest, min(max(points, family.target.threads // chains), stage.size)


def _boundary(over: tuple[Size, ...], longest: Size) -> tuple[int, Size, Size]:
    """The dimension at which a part ends, how many parts it has, and how much of it each takes."""
    axis = next(a for a in range(len(over)) if most(math.prod(over[a + 1 :])) <= most(longest))
    extent, limit = over[axis], greatest(longest // max(most(math.prod(over[axis + 1 :])), 1), 1)
    if isinstance(extent, Symbolic) or isinstance(limit, Symbolic):
        count = greatest(ceil_div(extent, limit), 1)
        return axis, count, least(ceil_div(extent, count), most(limit))
    limit = min(limit, extent)
    size = next((size for size in range(limit, limit // 4, -1) if extent % size == 0), limit)
    return axis, ceil_div(extent, size), size


@RULES.rule(m.op(tile.Reduce))
def split_reduction(root: tile.Reduce) -> ir.Operation | None:
    return None if isinstance(math.prod(root.over), Symbolic) else _split(root)


def _split_symbolic(stage: tile.Reduce) -> None:
    """Only what combines the parts is split again: a part's own length is still a formula."""
    while isinstance(math.prod(stage.over), Symbolic):
        with ir.before(stage):
            if (combining := _split(stage)) is None:
                return
        stage.replace(combining.outputs)
        if typical(math.prod(combining.over)) <= tuning.SHORT_REDUCTION:
            return  # There are few parts as a rule.
        stage = combining


def _split(root: tile.Reduce) -> tile.Reduce | None:
    """Split-K: each part is a run of the points, and the parts are combined in order."""
    longest = _longest_part(root, family_of(root))
    if longest is None:
        return None
    axis, count, size = _boundary(root.over, longest)
    parts = (*root.over[:axis], count)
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
    _mask_loads(loads, inside)
    end = stage.body.terminator
    with ir.before(end):
        if isinstance(extent, Symbolic) and (product := end.operands[0].op) and factors_of(stage):
            # With zeros for its factors, it is still a contraction.
            with ir.before(product):
                zero = arith.constant(0, stage.elements[0])
                product.operands = [arith.Select(inside, v, zero).result for v in product.operands]
            return
        pairs = zip(end.operands, ir.inline_block(stage.init, ()), strict=True)
        end.operands = [arith.Select(inside, value, init).result for value, init in pairs]


def _mask_loads(loads: list[tile.Load], inside: ir.Value) -> None:
    for load in loads:
        with ir.before(load):
            masked = tile.Load(load.map, load.symbols, load.source, _both(inside, load.mask))
            load.replace(masked.results)


def _both(inside: ir.Value, mask: ir.Value | None) -> ir.Value:
    return arith.AndI(inside, mask).result if mask else inside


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
    _mask_loads([op for op in stage.loads if op.result not in start.op.operands], inside)
    with ir.before(place):
        tile.Place(place.map, place.symbols, place.values, _both(inside, place.mask))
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
