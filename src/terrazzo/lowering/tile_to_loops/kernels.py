"""Turns a kernel into a function that finds its worker's tile, and runs each stage on it."""

import math
from typing import NamedTuple

from terrazzo import ir
from terrazzo.dialects import arith, gpu, scf, tile
from terrazzo.dialects.tile.schedules import Vectorized
from terrazzo.lowering.tile_to_loops.buffers import buffer_type
from terrazzo.lowering.tile_to_loops.control import KernelBody
from terrazzo.lowering.tile_to_loops.launching import coordinate, locate
from terrazzo.lowering.tile_to_loops.nest import Nest
from terrazzo.lowering.tile_to_loops.resuming import ResumableBody
from terrazzo.lowering.tile_to_loops.scalars import Scalars
from terrazzo.lowering.tile_to_loops.storage import Storage
from terrazzo.lowering.tile_to_loops.tiles import LocalMemory, Tile
from terrazzo.support.numbers import ceil_div
from terrazzo.support.sizes import Requirement, Size, most
from terrazzo.tiling.families import Family


class Launchable(NamedTuple):
    """A lowered kernel. It takes its arguments, `new_results`, `frames` and `scalars`."""

    name: str
    grid: tuple[Size, Size, Size]
    block: tuple[int, int, int]
    new_results: list[int]
    frames: list[ir.TensorType]
    scalars: list[Size]
    requirements: list[Requirement]
    is_resumable: bool  # Then its first frame is its status, which must start as zeros.


def lower_kernel(kernel: tile.Kernel, family: Family) -> Launchable:
    """Builds the `gpu.func` at the insertion point."""
    _check_scheduled(kernel, family)
    counts, batch = kernel.tile_counts, family.tiles_at_once(kernel)
    distribution = family.distribute(counts if batch == 1 else [ceil_div(math.prod(counts), batch)])
    target = family.target
    returned, storage = kernel.body.terminator.operands, Storage(kernel, target.threads > 1)
    new_results = [i for i in range(len(returned)) if i not in kernel.in_place]
    tensors = [*kernel.body.arguments, *(returned[i] for i in new_results)]
    name, block, frames = kernel.sym_name, (distribution.threads, 1, 1), storage.frames
    entry = ir.Block(map(buffer_type, [*ir.types_of(tensors), *frames]))
    buffers, scalars = list(entry.arguments), Scalars(entry)
    with ir.at_end(entry, kernel.location):
        number, has_tile = locate(Nest(entry, scalars), distribution)
        nest = Nest(scf.If(has_tile).then_block if has_tile else entry, scalars)
        memory = LocalMemory(nest, entry, family)
        thread = coordinate(nest, gpu.ThreadId, "x", target.threads)
        given = dict(zip(tensors, buffers, strict=False))
        first, length = nest.piece(number, batch, math.prod(counts)) if batch != 1 else (number, 1)
        with nest.loop(length) as offset:
            nest.floor = nest.depth  # Each tile has the same local memory.
            number = nest.clamped(first + offset, math.prod(counts)) if batch != 1 else number
            place = Tile(nest, target, memory, kernel.grid, kernel.tile or (), number, thread, {})
            storage.assign(place, given, buffers[len(tensors) :])
            body = ResumableBody if kernel.budget else KernelBody
            iterations = body(kernel, place, storage).build()
        if has_tile:
            nest.here(scf.Yield, [])
        gpu.Return()
    type = ir.FunctionType(ir.types_of(entry.arguments), ())
    gpu.Func(name, type, entry, kernel=True, known_block_size=block).location = kernel.location
    needs = family.check_lowered(kernel, iterations, memory.allocated)
    passed = new_results, frames, list(scalars.arguments)
    return Launchable(name, distribution.grid, block, *passed, needs, bool(kernel.budget))


def _check_scheduled(kernel: tile.Kernel, family: Family) -> None:
    if kernel.tile is None:
        raise kernel.error("has no tile; the pass choose-schedules gives it one")
    if kernel.has_loops and kernel.budget is None and family.budget(kernel):
        raise kernel.error("needs a budget for its loops; the pass choose-schedules gives it one")
    for stage in kernel.stages:
        if stage.schedule is None:
            raise stage.error("has no schedule; the pass choose-schedules gives it one")
        family.check_schedule(stage)


def lower_clearing(name: str, words: Size, family: Family) -> Launchable:
    """Builds a kernel that writes so many words of zeros."""
    type, body, zero = tile.flat_tensor(words, ir.i32), ir.Block(), ir.Block()
    with ir.at_end(zero):
        tile.Yield([arith.constant(0, ir.i32)])
    with ir.at_end(body):
        tile.Return(tile.Map((words,), [type], schedule=Vectorized(), body=zero).outputs)
    with ir.at_end(ir.Block()):
        kernel = tile.Kernel(name, ir.FunctionType((), (type,)), (words,), region=body)
    kernel.tile = (min(most(words), family.granularity.tile_points),)
    return lower_kernel(kernel, family)
