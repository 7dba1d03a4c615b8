"""Chooses each kernel's tile and each stage's schedule. What already has one keeps it."""

import math

from terrazzo import ir
from terrazzo.dialects import tile
from terrazzo.dialects.tile.blocks import Block, block_of
from terrazzo.dialects.tile.schedules import (
    Collapsed,
    Packed,
    RegisterBlock,
    SharedSlabs,
    Vectorized,
)
from terrazzo.support.numbers import ceil_div, even_size, round_up
from terrazzo.support.sizes import (
    Size,
    Symbolic,
    greatest,
    indicator,
    least,
    typical,
    typical_value,
)
from terrazzo.tiling import tuning
from terrazzo.tiling.costs import matmul_of
from terrazzo.tiling.families import Family, family_of
from terrazzo.tiling.families.base import points_each
from terrazzo.tiling.specimens import Values, is_symbolic, specimen
from terrazzo.tiling.variants import Regime, regimes


def choose_schedules(module: ir.Operation) -> None:
    """Gives each kernel a tile and its loops a budget, and each stage a schedule."""
    family, names = family_of(module), set(ir.SymbolTables().symbols(module))
    for kernel in module.find(tile.Kernel):
        is_free = kernel.tile is None and not any(stage.schedule for stage in kernel.stages)
        cases = (
            list(regimes(kernel))
            if is_free and family.has_symbolic_tiles and is_symbolic(kernel)
            else []
        )
        variants = [_variant(kernel, regime, family) for regime in cases]
        _schedule(kernel, family, typical_value)
        for variant in variants:
            if _choices(variant) != _choices(kernel) and variant.sym_name not in names:
                module.regions[0].block.insert(variant, kernel)


def _variant(kernel: tile.Kernel, regime: Regime, family: Family) -> tile.Kernel:
    variant = kernel.clone()
    _schedule(variant, family, regime.values)
    variant.sym_name = f"{kernel.sym_name}.{regime.name}"
    variant.replaces, variant.margin = kernel.sym_name, regime.margin
    return variant


def _choices(kernel: tile.Kernel) -> list[object]:
    """A variant that differs in no more than these is not worth its code."""
    return [
        (type(schedule), block_of(stage, schedule))
        for stage in kernel.stages
        if (schedule := stage.schedule) and stage.over
    ]


def _schedule(kernel: tile.Kernel, family: Family, values: Values) -> None:
    forced = [stage for stage in kernel.stages if stage.schedule is not None]
    for stage in forced:
        family.check_schedule(stage)
    if kernel.tile is None:
        pinned = _pinned_tile(kernel, family)
        kernel.tile = _choose_tile(kernel, family, values) if pinned is None else pinned
    for stage in forced:
        kernel.check_schedule(stage)
    with specimen(kernel, values):
        schedules = [s.schedule or family.schedule_in(kernel, s) for s in kernel.stages]
    for stage, schedule in zip(kernel.stages, schedules, strict=True):
        if isinstance(schedule, Collapsed) and _has_symbolic_rows(kernel, stage):
            schedule = Vectorized(schedule.lanes)  # Only the specimen's rows are sure to be short.
        stage.schedule = schedule
    if kernel.has_loops and kernel.budget is None:
        kernel.budget = family.budget(kernel)


def _has_symbolic_rows(kernel: tile.Kernel, stage: tile.Stage) -> bool:
    last = len(stage.shape) - 1
    return Symbolic in (type(stage.shape[last]), type(kernel.extents_of(stage)[last]))


def _pinned_tile(kernel: tile.Kernel, family: Family) -> tuple[int, ...] | None:
    pin = kernel.stages[0].pin
    if pin is None:
        return None
    if family.fits(kernel.ops, kernel.grid, sizes := pin[: len(kernel.grid)]):
        return sizes
    kernel.warn("the tile that is pinned here is too large for this device, and is ignored")
    return None


def _choose_tile(kernel: tile.Kernel, family: Family, values: Values) -> tuple[Size, ...]:
    """Grows the least tile, and then shrinks it until it fits."""
    if not kernel.grid:
        return ()
    with specimen(kernel, values):
        units, sizes = _least_tile(kernel, family)
        grown = _grown(kernel, units, sizes, family.tile_points(kernel))
        products = [s for s in kernel.tiled_stages if matmul_of(s)]
        blocks = [block_of(stage, family.expected(stage)) for stage in products]
    if family.has_symbolic_tiles and is_symbolic(kernel):
        if blocks or kernel.has_loops:
            block = blocks[-1] if blocks else Block(row=0)
            return _balanced(kernel, units, grown, block, family.target.workers)
        return _following_sizes(kernel, units, sizes, family)
    while not family.fits(kernel.ops, kernel.grid, grown) and math.prod(grown) > 1:
        largest = grown.index(max(grown))
        grown[largest] = ceil_div(grown[largest], 2) if kernel.may_overlap else 1
    return tuple(grown)


def _grown(kernel: tile.Kernel, units: list[int], start: list[Size], wanted: Size) -> list[Size]:
    """From its last axis to its first, until it has so many points."""
    sizes, may_overlap = list(start), kernel.may_overlap
    for axis, extent in reversed(list(enumerate(kernel.grid))):
        most = sizes[axis] * greatest(wanted // math.prod(sizes), 1)
        if isinstance(most, Symbolic) or isinstance(extent, Symbolic):
            is_long = typical(extent) > typical(most) and axis == 0
            sizes[axis] = most if is_long else greatest(least(most, extent), 1)
        elif may_overlap:
            sizes[axis] = even_size(extent, ceil_div(extent, most), units[axis])
        else:
            sizes[axis] = next(n for n in range(most, 0, -units[axis]) if extent % n == 0)
    return sizes


def _following_sizes(
    kernel: tile.Kernel, units: list[int], sizes: list[int], family: Family
) -> tuple[Size, ...]:
    """A tile of about the same work at any size: many short rows, or a few long ones."""
    if isinstance(each := points_each(kernel), Symbolic):
        sizes = [least(size, greatest(tuning.LONG_ROWS // each, 1)) for size in sizes]
    return tuple(_grown(kernel, units, sizes, family.granularity.tile_points // each))


def _balanced(
    kernel: tile.Kernel, units: list[int], sizes: list[int], block: Block, workers: int
) -> tuple[Size, ...]:
    """Even tiles of at most these sizes. Where they are few, each worker has as many as the next.

    The longer side is split further for that, since each tile reads all of the other factor.
    """
    grid = [greatest(extent, 1) for extent in kernel.grid]
    counts = list(map(ceil_div, grid, sizes))
    multiple = least(ceil_div(tuning.EVEN_ROUNDS * workers, math.prod(counts)), workers)
    sides = [axis for axis in (block.row, block.lane) if axis is not None and axis < len(grid)]
    shares = [multiple] * len(sides)
    if len(sides) == 2:
        rows, columns = (grid[axis] for axis in sides)
        is_tall = indicator(greatest(rows - columns - 1, block.width - columns))
        shares = [1 + (multiple - 1) * is_tall, multiple - (multiple - 1) * is_tall]
    tile = list(sizes)
    for axis, share in zip(sides, shares, strict=True):
        parts, unit = round_up(counts[axis], greatest(share, 1)), units[axis]
        even = ceil_div(ceil_div(grid[axis], unit), greatest(parts, 1))
        tile[axis] = unit * greatest(least(even, ceil_div(sizes[axis], unit)), 1)
    return tuple(
        size if Symbolic in (type(size), type(extent)) else min(size, extent)
        for size, extent in zip(tile, kernel.grid, strict=True)
    )


def _least_tile(kernel: tile.Kernel, family: Family) -> tuple[list[int], list[int]]:
    """What the tile's sizes should be multiples of, and the least that they should be."""
    rank = len(kernel.grid)
    schedules = {stage: family.expected(stage) for stage in kernel.tiled_stages}
    granules = {stage: family.granule(stage, each)[:rank] for stage, each in schedules.items()}
    sizes = units = [max(sizes) for sizes in zip(*granules.values(), strict=True)]
    for stage, schedule in schedules.items():
        if (wanted := family.least_tile(kernel, stage, schedule)) is None:
            continue
        if isinstance(schedule, RegisterBlock | Packed | SharedSlabs):
            # A contraction is most of its kernel's time, so the other stages give way.
            sizes, units = wanted, list(map(min, granules[stage], wanted))
        else:
            sizes = list(map(max, sizes, wanted))
    for stage in (stage for stage in schedules if stage.schedule is not None):
        sizes, units = (list(map(max, each, granules[stage])) for each in (sizes, units))
    return units, list(sizes)
