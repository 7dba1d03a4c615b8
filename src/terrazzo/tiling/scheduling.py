"""Chooses each kernel's tile and each stage's schedule. What already has one keeps it."""

import math

from terrazzo import ir
from terrazzo.dialects import tile
from terrazzo.dialects.tile.schedules import Packed, RegisterBlock, SharedSlabs
from terrazzo.support.numbers import ceil_div, even_size
from terrazzo.tiling.families import Family, family_of


def choose_schedules(module: ir.Operation) -> None:
    """Gives each kernel a tile and its loops a budget, and each stage a schedule."""
    family = family_of(module)
    for kernel in module.find(tile.Kernel):
        forced = [stage for stage in kernel.stages if stage.schedule is not None]
        for stage in forced:
            family.check_schedule(stage)
        if kernel.tile is None:
            pinned = _pinned_tile(kernel, family)
            kernel.tile = _choose_tile(kernel, family) if pinned is None else pinned
        for stage in forced:
            kernel.check_schedule(stage)
        for stage in kernel.stages:
            stage.schedule = stage.schedule or family.schedule_in(kernel, stage)
        if kernel.has_loops and kernel.budget is None:
            kernel.budget = family.budget(kernel)


def _pinned_tile(kernel: tile.Kernel, family: Family) -> tuple[int, ...] | None:
    pin = kernel.stages[0].pin
    if pin is None:
        return None
    if family.fits(kernel.ops, kernel.grid, sizes := pin[: len(kernel.grid)]):
        return sizes
    kernel.warn("the tile that is pinned here is too large for this device, and is ignored")
    return None


def _choose_tile(kernel: tile.Kernel, family: Family) -> tuple[int, ...]:
    """Grows the least tile from its last axis to its first, and then shrinks it until it fits."""
    grid, may_overlap = kernel.grid, kernel.may_overlap
    if not grid:
        return ()
    (units, sizes), wanted = _least_tile(kernel, family), family.tile_points(kernel)
    for axis in reversed(range(len(grid))):
        most = sizes[axis] * max(wanted // math.prod(sizes), 1)
        if may_overlap:
            sizes[axis] = even_size(grid[axis], ceil_div(grid[axis], most), units[axis])
        else:
            sizes[axis] = next(n for n in range(most, 0, -units[axis]) if grid[axis] % n == 0)
    while not family.fits(kernel.ops, grid, sizes) and math.prod(sizes) > 1:
        largest = sizes.index(max(sizes))
        sizes[largest] = ceil_div(sizes[largest], 2) if may_overlap else 1
    return tuple(sizes)


def _least_tile(kernel: tile.Kernel, family: Family) -> tuple[list[int], list[int]]:
    """What the tile's sizes should be multiples of, and the least that they should be."""
    rank = len(kernel.grid)
    schedules = {stage: family.expected(stage) for stage in kernel.tiled_stages}
    granules = {stage: family.granule(stage, each)[:rank] for stage, each in schedules.items()}
    sizes = units = [max(sizes) for sizes in zip(*granules.values(), strict=True)]
    for stage, schedule in schedules.items():
        if (least := family.least_tile(kernel, stage, schedule)) is None:
            continue
        if isinstance(schedule, RegisterBlock | Packed | SharedSlabs):
            # A contraction is most of its kernel's time, so the other stages give way.
            sizes, units = least, list(map(min, granules[stage], least))
        else:
            sizes = list(map(max, sizes, least))
    for stage in (stage for stage in schedules if stage.schedule is not None):
        sizes, units = (list(map(max, each, granules[stage])) for each in (sizes, units))
    return units, list(sizes)
