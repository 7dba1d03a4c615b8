"""Packs the factors of a contraction on the CPU, a slab at a time."""

import math
from collections.abc import Iterator, Sequence

from terrazzo import ir
from terrazzo.dialects import arith, tile
from terrazzo.dialects.tile.blocks import Block
from terrazzo.dialects.tile.schedules import Packed
from terrazzo.dialects.tile.structure import Contraction, access_strides
from terrazzo.lowering.tile_to_loops.points import StageCode
from terrazzo.lowering.tile_to_loops.slabs import slab_depth
from terrazzo.lowering.tile_to_loops.tiles import Tile
from terrazzo.support.index import Index, flatten, unflatten
from terrazzo.support.index import strides as row_major
from terrazzo.support.numbers import ceil_div, power_of_two
from terrazzo.tiling import tuning


class Panels:
    """A slab of the right factor, in panels that are one block wide, in the order of reading."""

    def __init__(self, code: StageCode, contraction: Contraction, schedule: Packed) -> None:
        self._code, self._nest, self._block = code, code.nest, code.block
        self._contraction, self.count = contraction, schedule.panels
        self.width = min(self.count * code.block.width, code.shape[-1])
        self.depth = slab_depth(code.stage.over, schedule.depth)
        self._shape = (self.count, *self.depth, code.block.width)
        self._packed = code.place.memory.staging(math.prod(self._shape), code.stage.elements[0])
        strides = access_strides(code.stage)
        self._strides = {op: strides[op] for op in code.accesses_behind(contraction.right)}
        self._walk = self._merged_depth()
        self._is_crosswise = self._walk[-1] >= code.block.lanes > 1 and any(
            isinstance(op, tile.Load)
            and row[-1] == 1
            and row[contraction.column] not in (0, 1, None)
            for op, row in self._strides.items()
        )

    def _merged_depth(self) -> list[int]:
        """The slab's depth as one last dimension, if the factor lies that way, as a filter does."""
        over = self._code.stage.over
        is_one_run = all(
            row[-1] is not None and row[-len(over) :] == [row[-1] * n for n in row_major(over)]
            for row in self._strides.values()
        )
        return [*[1] * (len(over) - 1), math.prod(self.depth)] if is_one_run else self.depth

    def row(self, at: Sequence[Index]) -> list[ir.Value]:
        """The vectors of a panel, at one step of the sum."""
        start, lanes = flatten([*at, Index()], self._shape), self._block.lanes
        return [self._packed.load_now(start + n, lanes) for n in range(0, self._block.width, lanes)]

    def pack(self, corner: Sequence[Index]) -> None:
        """Copies the slab at a corner of the space, in the order in which it lies in memory."""
        nest, block, lanes = self._nest, self._block, self._block.lanes
        is_crosswise, last = self._is_crosswise, len(corner) - 1
        side = Block(block.lane, lanes, 1, last, lanes, transposes=True)
        code = StageCode(
            self._code.stage, self._code.place, side if is_crosswise else block._replace(rows=1)
        )
        columns = self.count, block.width // code.block.width
        extents = (*columns, *self._walk) if is_crosswise else (*self._walk, *columns)
        steps = [*[1] * (len(extents) - 1), code.block.rows]
        with nest.sweep(extents, steps) as at:
            (panel, column), at = (at[:2], at[2:]) if is_crosswise else (at[-2:], at[:-2])
            left = nest.start(panel, block.width, self.width) + column * lanes
            line = flatten([panel, *at, column * lanes], (self.count, *self._walk, block.width))
            for number, point in enumerate(code.points(_moved(corner, [left, *at]))):
                [value] = code.evaluate([self._contraction.right], point)
                self._packed.store(
                    value, line + number * (block.width if is_crosswise else lanes), lanes
                )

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
        self._pitch = (ceil_div(self._height, code.block.lanes) | 1) * code.block.lanes
        size = math.prod(depth) * self._pitch
        self._packed = code.place.memory.allocate(size, code.stage.elements[0])

    def pack(self, corner: Sequence[Index]) -> None:
        code, lanes = self._code, self._code.block.lanes
        steps = [*[1] * len(self._depth), lanes]
        with code.nest.sweep([*self._depth, self._height], steps) as (*at, row):
            position = _moved(corner, at)
            position[self._contraction.row] += row
            [value] = code.evaluate([self._contraction.left], code.points(position)[0])
            self._packed.store(value, flatten(at, self._depth) * self._pitch + row, lanes)

    def column(self, strip: Index, at: Sequence[Index]) -> Iterator[ir.Value]:
        """The elements of a strip, at one step of the sum."""
        first = self._code.nest.start(strip, self._rows, self._height)
        start = flatten(at, self._depth) * self._pitch + first
        return (self._packed.load_now(start + row, 1) for row in range(self._rows))


def _moved(corner: Sequence[Index], by: Sequence[Index]) -> list[Index]:
    """A corner, moved along its last dimensions."""
    kept = len(corner) - len(by)
    return [*corner[:kept], *(a + b for a, b in zip(corner[kept:], by, strict=True))]
