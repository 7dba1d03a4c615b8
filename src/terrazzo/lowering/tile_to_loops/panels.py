"""Packs the factors of a contraction on the CPU, a slab at a time."""

import math
from collections.abc import Iterator, Sequence

from terrazzo import ir
from terrazzo.dialects import arith, tile
from terrazzo.dialects.tile.blocks import Block
from terrazzo.dialects.tile.schedules import Packed
from terrazzo.dialects.tile.structure import Contraction, access_strides
from terrazzo.lowering.tile_to_loops.points import Point, StageCode
from terrazzo.lowering.tile_to_loops.slabs import slab_depth
from terrazzo.lowering.tile_to_loops.tiles import Tile
from terrazzo.support.index import Index, flatten, unflatten
from terrazzo.support.index import strides as row_major
from terrazzo.support.numbers import ceil_div, power_of_two
from terrazzo.support.sizes import Size, Symbolic
from terrazzo.tiling import tuning


class Panels:
    """A slab of the right factor, in panels that are one block wide, in the order of reading."""

    def __init__(self, code: StageCode, contraction: Contraction, schedule: Packed) -> None:
        self._code, self._nest, self._block = code, code.nest, code.block
        self._contraction, self.count = contraction, schedule.panels
        self.width = self.count * code.block.width
        if not isinstance(code.shape[-1], Symbolic):
            self.width = min(self.width, code.shape[-1])
        self.depth = slab_depth(code.stage.over, schedule.depth)
        self._shape = (self.count, *self.depth, code.block.width)
        self._packed = code.place.memory.staging(math.prod(self._shape), contraction.right.type)
        strides = access_strides(code.stage)
        self._strides = {op: strides[op] for op in code.accesses_behind(contraction.right)}
        self._walk = self._merged(self.depth)
        self._is_crosswise = self._walk[-1] >= code.block.lanes > 1 and any(
            isinstance(op, tile.Load)
            and row[-1] == 1
            and row[contraction.column] not in (0, 1, None)
            for op, row in self._strides.items()
        )

    def _merged(self, depth: Sequence[Size]) -> list[Size]:
        """The slab's depth as one last dimension, if the factor lies that way, as a filter does."""
        over = self._code.stage.over
        is_one_run = all(
            row[-1] is not None and row[-len(over) :] == [row[-1] * n for n in row_major(over)]
            for row in self._strides.values()
        )
        return [*[1] * (len(over) - 1), math.prod(depth)] if is_one_run else list(depth)

    def row(self, at: Sequence[Index]) -> list[ir.Value]:
        """The vectors of a panel, at one step of the sum."""
        start, lanes = flatten([*at, Index()], self._shape), self._block.lanes
        return [self._packed.load_now(start + n, lanes) for n in range(0, self._block.width, lanes)]

    def pack(self, corner: Sequence[Index], extents: Sequence[Size]) -> None:
        """Copies the slab at a corner of the space, in the order in which it lies in memory."""
        rank, block = len(self._code.shape), self._block
        width, walk = extents[rank - 1], self._merged(extents[rank:])
        if not self._is_crosswise:
            code = StageCode(self._code.stage, self._code.place, block._replace(rows=1))
            with self._nest.sweep(walk) as at:
                for panel, column, left in self._each_panel(width):
                    points = code.points(_moved(corner, [column, *at]), left=left)
                    self._copy(code, points, [panel, *at, Index()], block.lanes)
            return
        side = Block(block.lane, block.lanes, 1, len(corner) - 1, block.lanes, transposes=True)
        code = StageCode(self._code.stage, self._code.place, side)
        for panel, column, left in self._each_panel(width):
            with self._nest.sweep([block.vectors, *walk[:-1]]) as (vector, *at):
                offset = vector * block.lanes
                own = None if left is None else left - self._nest.as_size(offset)
                for row, is_square in code.squares(walk[-1]):
                    moved = _moved(corner, [column + offset, *at, row])
                    points = code.points(moved, left=own, has_rows=is_square)
                    self._copy(code, points, [panel, *at, row, offset], block.width)

    def _each_panel(self, width: Size) -> Iterator[tuple[Index, Index, Size | None]]:
        """The number of each, the column at which it begins, and its length if it may be short."""
        nest, step = self._nest, self._block.width
        if isinstance(width, Symbolic) and self._block.lanes > 1:
            yield from ((start // step, start, left) for start, left in nest.strips(width, step))
            return
        with nest.loop(
            ceil_div(width, step) if isinstance(width, Symbolic) else self.count
        ) as panel:
            yield panel, nest.start(panel, step, width), None

    def _copy(self, code: StageCode, points: list[Point], place: list[Index], pitch: int) -> None:
        start = flatten(place, (self.count, *self._walk, self._block.width))
        for number, point in enumerate(points):
            [value] = code.evaluate([self._contraction.right], point)
            self._packed.store(value, start + number * pitch, self._block.lanes)

    def prefetch(self, place: Tile, corner: Sequence[Index], step: Index, steps: int) -> None:
        """Asks for a slab's cache lines, evenly over so many steps, to spare packing the wait."""
        nest, load = self._nest, self._distant_load()
        if load is None:
            return
        extents = [self.width, *self._walk] if self._is_crosswise else [*self._walk, self.width]
        each = tuning.CACHE_LINE // ir.dtype_of(load.result.type).itemsize
        at_once = min(tuning.LINES_AT_ONCE, ceil_div(extents[-1], each))
        extents[-1] = ceil_div(extents[-1], each * at_once)
        if math.prod(extents) > steps:
            return
        period = power_of_two(steps // math.prod(extents))
        request = nest.named(step) // period
        rest = nest.compute(nest.named(step) % period)
        with nest.only_if(nest.pure(arith.CmpI, "eq", rest, nest.compute(Index()))):
            *at, along = unflatten(nest.clamped(request, math.prod(extents)), extents)
            at.append(along * (each * at_once))
            position = _moved(corner, at if self._is_crosswise else [at[-1], *at[:-1]])
            offset = load.map.at(place.absolute(position))
            for line in range(at_once):
                place.buffers[load.source].prefetch(offset + line * each)

    def _distant_load(self) -> tile.Load | None:
        """The load of the factor that is too large to be in the cache, if its lines are whole."""
        along = -1 if self._is_crosswise else self._contraction.column
        # The windows of a convolution come back to the same lines, and need no help.
        loads = (
            load
            for load, strides in self._strides.items()
            if isinstance(load, tile.Load)
            and strides[along] == 1
            and strides[self._contraction.column] != strides[-1]
        )
        return next(filter(self._code.place.is_distant, loads), None)


class Strips:
    """A slab of a left factor that lies transposed in memory, packed to use all of the cache.

    Where it is, all the steps of a strip would compete for the same few sets of the cache.
    """

    def __init__(self, code: StageCode, contraction: Contraction, depth: Sequence[int]) -> None:
        self._contraction, self._depth = contraction, depth
        self._code = StageCode(code.stage, code.place, Block(contraction.row, code.block.lanes))
        self._height, self._rows = code.shape[contraction.row], code.block.rows
        self._pitch = (ceil_div(self._height, code.block.lanes) // 2 * 2 + 1) * code.block.lanes
        size = math.prod(depth) * self._pitch
        self._packed = code.place.memory.allocate(size, contraction.left.type)

    def pack(self, corner: Sequence[Index], extents: Sequence[Size]) -> None:
        code, lanes = self._code, self._code.block.lanes
        with code.nest.sweep(extents[len(code.shape) :]) as at:
            for row, left in code.nest.strips(self._height, lanes):
                position = _moved(corner, at)
                position[self._contraction.row] += row
                [point] = code.points(position, left=left)
                [value] = code.evaluate([self._contraction.left], point)
                self._packed.store(value, flatten(at, self._depth) * self._pitch + row, lanes)

    def column(self, strip: Index, at: Sequence[Index]) -> Iterator[ir.Value]:
        """The elements of a strip, at one step of the sum."""
        nest, line = self._code.nest, flatten(at, self._depth) * self._pitch
        first = nest.start(strip, self._rows, self._height)
        rows = (nest.clamped(first + row, self._height) for row in range(self._rows))
        return (self._packed.load_now(line + row, 1) for row in rows)


def _moved(corner: Sequence[Index], by: Sequence[Index]) -> list[Index]:
    """A corner, moved along its last dimensions."""
    kept = len(corner) - len(by)
    return [*corner[:kept], *(a + b for a, b in zip(corner[kept:], by, strict=True))]
