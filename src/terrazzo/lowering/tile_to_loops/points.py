"""Runs a stage's scalar code at points of a tile, on vectors where the lanes differ."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple

from terrazzo import ir
from terrazzo.dialects import arith, tile
from terrazzo.dialects.tile.blocks import Block
from terrazzo.dialects.tile.structure import monoids_of, ops_behind
from terrazzo.lowering.tile_to_loops.buffers import Buffer, in_lanes, lane_integers
from terrazzo.lowering.tile_to_loops.nest import LANE, split_lanes
from terrazzo.lowering.tile_to_loops.tiles import Tile
from terrazzo.support.index import Index, flatten, variable

# In a block that transposes, the variable that counts its rows.
ROW = "row"


class Point(NamedTuple):
    """One vector of a block. Its position counts from the corner of the tile."""

    position: tuple[Index, ...]
    row: int = 0  # What `ROW` is.

    def then(self, other: "Point") -> "Point":
        return Point(self.position + other.position, self.row + other.row)


class StageCode:
    """One stage, in one tile."""

    def __init__(self, stage: tile.Stage, place: Tile, block: Block) -> None:
        self.stage, self.place, self.nest, self.block = stage, place, place.nest, block
        self.extents = place.extents_of(stage)
        self.shape = self.extents[: len(stage.shape)]
        self._needed: dict[tuple[ir.Value, ...], list[ir.Operation]] = {}
        self._squares: dict[tuple[Buffer, Index], list[ir.Value]] = {}

    def blocks(self) -> AbstractContextManager[tuple[list[Index], ir.Value | None]]:
        """Visits the corner of each block of results."""
        return self.place.distributed(self.shape, self.block.sizes(len(self.shape)))

    @cached_property
    def types(self) -> list[ir.Type]:
        """What holds one vector of each result."""
        return [in_lanes(element, self.block.lanes) for element in self.stage.elements]

    def points(self, corner: Sequence[Index], first_axis: int = 0) -> list[Point]:
        """The block's vectors, row by row, in the dimensions that `corner` has."""
        block, axes = self.block, range(first_axis, first_axis + len(corner))
        points = []
        for row in range(block.rows if block.row in axes else 1):
            for column in range(block.vectors if block.lane in axes else 1):
                along = variable(LANE, block.lanes) + column * block.lanes
                steps: dict[int | None, Index | int] = {
                    block.lane: along,
                    block.row: variable(ROW, block.rows) if block.transposes else row,
                }
                if block.collapses and block.lane is not None:
                    steps = {
                        block.lane: along // block.vectors,
                        block.lane + 1: along % block.vectors,
                    }
                pairs = zip(corner, axes, strict=True)
                position = tuple(start + steps.get(axis, 0) for start, axis in pairs)
                points.append(Point(position, row if block.transposes else 0))
        return points

    # --- Running scalar code ---

    def evaluate(
        self,
        values: Sequence[ir.Value],
        point: Point,
        given: Mapping[ir.Value, ir.Value] | None = None,
    ) -> list[ir.Value]:
        known = dict(given or {})
        for op in self._ops_behind(tuple(values)):
            if isinstance(op, tile.Access):
                known[op.results[0]] = self._access(op, point, known)
            else:
                known[op.results[0]] = self._arithmetic(op, [known[v] for v in op.operands])
        return [known[value] for value in values]

    def run(self, block: ir.Block, arguments: Sequence[ir.Value] = ()) -> list[ir.Value]:
        """What `init` or `combine` gives."""
        given = dict(zip(block.arguments, arguments, strict=True))
        return self.evaluate(block.terminator.operands, Point(()), given)

    def initial(self, stage: tile.Reduce) -> list[ir.Value]:
        """One vector of each result, before the reduction."""
        return list(map(self.nest.broadcast, self.run(stage.init), self.types))

    def identities(self) -> list[ir.Value]:
        """One vector for each result, which combining leaves as it is."""
        return [self.nest.constant(m.identity, self.types[0]) for m in monoids_of(self.stage)]

    def shares(self, points: Sequence[Point]) -> Iterator[tuple[Point, slice]]:
        """Each point, and where its results are in a list of those of all the points."""
        count = len(self.stage.outputs)
        return ((point, slice(i * count, (i + 1) * count)) for i, point in enumerate(points))

    def accesses_behind(self, value: ir.Value) -> list[tile.Access]:
        return [op for op in self._ops_behind((value,)) if isinstance(op, tile.Access)]

    def _ops_behind(self, values: tuple[ir.Value, ...]) -> list[ir.Operation]:
        if values not in self._needed:
            self._needed[values] = ops_behind(values)
        return self._needed[values]

    def _arithmetic(self, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
        like = next((v.type for v in operands if isinstance(v.type, ir.VectorType)), ir.index)
        operands = [self.nest.broadcast(operand, like) for operand in operands]
        type = ir.shaped_like(like, op.results[0].type)

        def build() -> ir.Value:
            copy = op.create(operands, [type], dict(op.attributes), location=op.location)
            return ir.insert(copy).results[0]

        return self.nest.shared((op.name, type, *operands, *op.attributes.items()), operands, build)

    def _access(self, op: tile.Access, point: Point, known: dict[ir.Value, ir.Value]) -> ir.Value:
        symbols = [variable(known[symbol]) for symbol in op.symbols]
        if isinstance(op, tile.Load):
            return self._load(op, point, symbols, known[op.mask] if op.mask else None)
        index = self._at_row(op.map.at(self.place.absolute(point.position), symbols), point)
        if isinstance(op, tile.Within):
            return self.within(index, op.extent)
        return self._resized(self._integer(index), op.results[0].type)

    def _integer(self, index: Index, reach: int = 0) -> ir.Value:
        if not split_lanes(index)[1].terms:
            return self.nest.compute(index)
        return self.nest.compute(index, lane_integers(index, self.block.lanes, reach))

    def _resized(self, value: ir.Value, new: ir.Type) -> ir.Value:
        old, type = ir.element_of(value.type), ir.shaped_like(value.type, new)
        if isinstance(old, ir.IntegerType) and isinstance(new, ir.IntegerType):
            kind = arith.ExtSI if old.width < new.width else arith.TruncI
            return value if old is new else self.nest.pure(kind, value, type)
        return self.nest.pure(arith.IndexCast, value, type)

    def within(self, index: Index, extent: int) -> ir.Value:
        if index.is_within(extent) or index.high < 0 or index.low >= extent:
            return self.nest.constant(index.is_within(extent), ir.i1)
        value = self._integer(index, extent)
        return self.nest.pure(arith.CmpI, "ult", value, self.nest.constant(extent, value.type))

    # --- Memory ---

    def _at_row(self, index: Index, point: Point) -> Index:
        return index.fix(ROW, point.row) if self.block.transposes else index

    def _load(
        self, op: tile.Load, point: Point, symbols: list[Index], mask: ir.Value | None
    ) -> ir.Value:
        local, rank = self.place.locals.get(op.source), len(self.place.sizes)
        buffer = local or self.place.buffers[op.source]
        if local and point.position:
            share = op.source.shaped.size // math.prod(self.place.grid)
            inside = op.map.at([Index()] * rank + list(point.position[rank:]), symbols)
            offset = flatten(point.position[:rank], self.place.sizes) * share + inside
        else:
            offset = op.map.at(self.place.absolute(point.position), symbols)
        if self.block.transposes and mask is None and offset.stride(ROW) == 1:
            stride, corner = offset.stride(LANE), offset.fix(ROW, 0).fix(LANE, 0)
            if stride is not None and stride not in (0, 1) and not split_lanes(corner)[1].terms:
                if (buffer, offset) not in self._squares:
                    self._squares[buffer, offset] = buffer.load_square(
                        corner, stride, self.block.lanes
                    )
                return self._squares[buffer, offset][point.row]
        return buffer.load(self._at_row(offset, point), self.block.lanes, mask)

    def store(self, values: Sequence[ir.Value], point: Point, lanes: int | None = None) -> None:
        """Writes a vector of each result that anything reads."""
        position = [self._at_row(index, point).fix(LANE, 0) for index in point.position]
        for output, value in zip(self.stage.outputs, values, strict=True):
            if local := self.place.locals.get(output):
                local.store(value, flatten(position, self.shape), lanes or self.block.lanes)
            if whole := self.place.buffers.get(output):
                offset = flatten(self.place.absolute(position), self.stage.shape)
                whole.store(value, offset, lanes or self.block.lanes)
