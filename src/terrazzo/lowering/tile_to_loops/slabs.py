"""The loops of a reduction that takes a slab of steps across many blocks, before the next slab.

So the CPU reads long runs of memory, while each block's results still gather in registers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from terrazzo import ir
from terrazzo.dialects import tile
from terrazzo.lowering.tile_to_loops.points import Point, StageCode
from terrazzo.lowering.tile_to_loops.tiles import Tile
from terrazzo.support.index import Index, flatten, unflatten
from terrazzo.support.numbers import ceil_div

Packer = Callable[[list[Index]], None]  # Takes the corner of a slab.


class Step(NamedTuple):
    """One step of the reduction, in one block."""

    points: list[Point]  # Of the block.
    totals: list[ir.Value]  # The results of each point in turn, to be replaced.
    at: Point  # In the serial dimensions.
    slab: list[Index]  # Its number along each dimension of the space.
    within: list[Index]  # The block's strip and panel in the slab, and then the step's place.


class Slabs:
    """A slab has all the tile's rows, `width` of its columns, and `depth` of each serial extent."""

    def __init__(self, code: StageCode, stage: tile.Reduce, width: int, depth: Sequence[int]):
        self._code, self._nest, self._stage, block = code, code.nest, stage, code.block
        self._rank, self._width, self._depth = len(code.shape), width, depth
        self._height = 1 if block.row is None else code.shape[block.row]
        sizes = {block.row: self._height, block.lane: width}
        self._sizes = [*(sizes.get(axis, 1) for axis in range(self._rank)), *depth]
        self._counts = list(map(ceil_div, code.extents, self._sizes))
        self._blocks = ceil_div(self._height, block.rows), ceil_div(width, block.width)
        self.space = (*self._blocks, *depth)  # Of `Step.within`.

    def steps(self, packers: Sequence[Packer] = ()) -> Iterator[Step]:
        """Opens all the loops. The packers run before each slab."""
        with self._nest.sweep(self._counts[: self._rank]) as outer:
            is_one = math.prod(self._counts[self._rank :]) == 1
            yield from (self._one_slab if is_one else self._several_slabs)(outer, packers)

    def following(self, slab: list[Index]) -> tuple[Tile, list[Index]]:
        """The next slab's tile and corner."""
        number = self._nest.named(flatten(slab, self._counts) + 1)
        tiles, *slab = unflatten(number, [1, *self._counts])
        return self._code.place.later(tiles), self._corner(slab)

    def _corner(self, slab: list[Index]) -> list[Index]:
        return list(map(self._nest.start, slab, self._sizes, self._code.extents))

    def _one_slab(self, outer: list[Index], packers: Sequence[Packer]) -> Iterator[Step]:
        slab = [*outer, *[Index()] * len(self._depth)]
        for pack in packers:
            pack(self._corner(slab))
        for block, points in self._each_block(outer):
            totals = self._code.initial(self._stage) * len(points)
            yield from self._each_step(slab, block, points, totals)
            for point, share in self._code.shares(points):
                self._code.store(totals[share], point)

    def _several_slabs(self, outer: list[Index], packers: Sequence[Packer]) -> Iterator[Step]:
        """Between slabs, the results wait by block and not by place, since blocks may overlap."""
        code, nest, stage, lanes = self._code, self._nest, self._stage, self._code.block.lanes
        initial = code.initial(stage) * code.block.rows * code.block.vectors
        shape = (math.prod(self._blocks), len(initial), lanes)
        waiting = code.place.memory.allocate(math.prod(shape), stage.elements[0])

        def offsets(block: Index) -> list[Index]:
            return [flatten([block, Index(i), Index()], shape) for i in range(len(initial))]

        with nest.loop(shape[0]) as number:
            for value, offset in zip(initial, offsets(number), strict=True):
                waiting.store(value, offset, lanes)
        with nest.sweep(self._counts[self._rank :]) as inner:
            for pack in packers:
                pack(self._corner(outer + inner))
            for block, points in self._each_block(outer):
                totals = code.identities() * len(points)
                yield from self._each_step(outer + inner, block, points, totals)
                places = offsets(flatten(block, self._blocks))
                for _, share in code.shares(points):
                    old = [waiting.load_now(offset, lanes) for offset in places[share]]
                    new = code.run(stage.combine, [*old, *totals[share]])
                    for total, offset in zip(new, places[share], strict=True):
                        waiting.store(total, offset, lanes)
        for block, points in self._each_block(outer):
            places = offsets(flatten(block, self._blocks))
            for point, share in code.shares(points):
                code.store([waiting.load_now(offset, lanes) for offset in places[share]], point)

    def _each_block(self, outer: list[Index]) -> Iterator[tuple[list[Index], list[Point]]]:
        nest, block, start = self._nest, self._code.block, self._corner(outer)
        with nest.sweep(self._blocks) as (strip, panel):
            if block.row is not None:
                start[block.row] += nest.start(strip, block.rows, self._height)
            start[-1] += nest.start(panel, block.width, self._width)
            yield [strip, panel], self._code.points(start)

    def _each_step(
        self, slab: list[Index], block: list[Index], points: list[Point], totals: list[ir.Value]
    ) -> Iterator[Step]:
        origin = self._corner(slab)[self._rank :]
        with ExitStack() as loops:
            # A slab that has shifted inwards skips what the one before it has covered.
            inside = [
                loops.enter_context(self._nest.loop(size, totals, number * size - start))
                for size, number, start in zip(self._depth, slab[self._rank :], origin, strict=True)
            ]
            at = Point(tuple(a + b for a, b in zip(origin, inside, strict=True)))
            yield Step(points, totals, at, slab, block + inside)


def slab_depth(over: Sequence[int], steps: int) -> list[int]:
    """The innermost part of the serial dimensions that has at most so many steps."""
    depth: list[int] = []
    for extent in reversed(over):
        depth.insert(0, ceil_div(extent, ceil_div(extent, max(steps, 1))))
        steps //= extent
    return depth
