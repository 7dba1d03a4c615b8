"""Finds a worker's tile from its place in a launch."""

from terrazzo import ir
from terrazzo.dialects import arith, gpu
from terrazzo.lowering.tile_to_loops.nest import Nest
from terrazzo.support.index import Index, flatten, unflatten, variable
from terrazzo.support.sizes import Size
from terrazzo.tiling.families import Distribution


def locate(nest: Nest, distribution: Distribution) -> tuple[Index, ir.Value | None]:
    """The number of the worker's tile, and the test that it has one where that is not sure."""
    (width, lines, _), counts, tiles = distribution.grid, distribution.counts, distribution.tiles
    line = coordinate(nest, gpu.BlockId, "y", lines)
    block = line * width + coordinate(nest, gpu.BlockId, "x", width)
    *row, along = unflatten(block, distribution.blocks)
    along = along * tiles + coordinate(nest, gpu.ThreadId, "x", tiles)
    tests = [
        nest.pure(arith.CmpI, "ult", nest.compute(index), nest.number(extent))
        for index, extent in zip([*row, along], counts, strict=True)
        if not index.is_within(extent)
    ]
    test = nest.pure(arith.AndI, *tests) if len(tests) > 1 else next(iter(tests), None)
    # Behind the test, each is within its extent.
    position = [
        index if index.is_within(extent) else variable(nest.compute(index), extent)
        for index, extent in zip([*row, along], counts, strict=True)
    ]
    return flatten(position, counts), test


def coordinate(nest: Nest, kind: type[gpu.Coordinate], axis: str, extent: Size) -> Index:
    return variable(nest.pure(kind, axis), extent) if extent != 1 else Index()
