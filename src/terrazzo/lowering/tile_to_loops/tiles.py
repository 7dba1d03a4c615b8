"""The tile that a worker is running, and the memory that it has for it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from terrazzo import ir
from terrazzo.artifact import Target
from terrazzo.dialects import arith, gpu, memref, tile
from terrazzo.lowering.tile_to_loops.buffers import Buffer, buffer_type
from terrazzo.lowering.tile_to_loops.nest import Nest
from terrazzo.support.index import Index, unflatten
from terrazzo.support.numbers import ceil_div, power_of_two
from terrazzo.tiling import tuning
from terrazzo.tiling.buffers import bytes_of


class LocalMemory:
    """Allocates at the start of a kernel's function."""

    def __init__(self, nest: Nest, entry: ir.Block, threads: int) -> None:
        self.allocated = 0  # In bytes, without what is private.
        self._nest, self._entry, self._threads = nest, entry, threads
        self._staging: dict[tuple[int, ir.Type], Buffer] = {}

    def allocate(self, size: int, element: ir.Type) -> Buffer:
        """Memory that is the worker's own, and that its threads share."""
        self.allocated += size * ir.dtype_of(element).itemsize
        if self._threads == 1:
            return self.private(size, element)
        type, space = buffer_type(tile.flat_tensor(size, element)), gpu.address_space("workgroup")
        with self._at_entry():
            shared = memref.Alloc(ir.MemRefType(type.shape, type.element, memory_space=space))
        return Buffer(self._nest, shared.result, element)

    def private(self, size: int, element: ir.Type) -> Buffer:
        """Memory of one thread. Code generators keep it in registers where it is small."""
        with self._at_entry():
            memory = memref.Alloca(buffer_type(tile.flat_tensor(size, element)))
        return Buffer(self._nest, memory.result, element)

    def staging(self, size: int, element: ir.Type) -> Buffer:
        """Memory that holds nothing from one stage to the next, and so can serve them all."""
        if (size, element) not in self._staging:
            self._staging[size, element] = self.allocate(size, element)
        return self._staging[size, element]

    def _at_entry(self) -> ir.InsertionPoint:
        location = ir.current_insertion_point().location
        return ir.InsertionPoint(self._entry, self._entry.first, location)


@dataclass
class Tile:
    nest: Nest
    target: Target
    memory: LocalMemory
    grid: tuple[int, ...]
    sizes: tuple[int, ...]
    number: Index  # Tiles are counted in row-major order.
    thread: Index  # Which of the worker's threads this is.
    buffers: dict[ir.Value, Buffer]  # For whole tensors.
    locals: dict[ir.Value, Buffer] = field(default_factory=dict)  # For this tile's part of one.

    @cached_property
    def origin(self) -> list[Index]:
        counts = list(map(ceil_div, self.grid, self.sizes))
        return list(map(self.nest.start, unflatten(self.number, counts), self.sizes, self.grid))

    def absolute(self, position: Sequence[Index]) -> list[Index]:
        """Where a position in the tile is in the whole of a stage's space."""
        origin = self.origin
        return [*(a + b for a, b in zip(origin, position, strict=False)), *position[len(origin) :]]

    def extents_of(self, stage: tile.Stage) -> tuple[int, ...]:
        return self.sizes + stage.extents[len(self.sizes) :]

    def is_distant(self, load: tile.Load) -> bool:
        """Whether what it reads is likely to be outside the cache, and can be asked for early."""
        is_large = bytes_of(load.source) >= self.target.local_bytes // tuning.LOCAL_FRACTION
        return is_large and not load.symbols and load.source not in self.locals

    def later(self, tiles: Index) -> "Tile":
        """The tile so many after this one, which is likely to be the same worker's."""
        return replace(self, number=self.nest.named(self.number + tiles))

    def lanes_for(self, size: int) -> int:
        """For a plain pass over so many elements."""
        return power_of_two(size, max(self.target.vector_bytes // 4, 1))

    def uniform(self) -> "Tile":
        """The same worker, for a stage that is one for all the tiles."""
        return replace(self, grid=(), sizes=(), number=Index())

    @contextmanager
    def distributed(
        self, extents: Sequence[int], steps: Sequence[int] = ()
    ) -> Iterator[tuple[list[Index], ir.Value | None]]:
        """Visits the corner of each block of a box, with each of the worker's threads at another.

        Threads that are left over repeat the last point, and get a test that is false for them.
        """
        nest, threads, points = self.nest, self.target.threads, math.prod(extents)
        if threads == 1:
            with nest.sweep(extents, steps) as corner:
                yield corner, None
            return
        with nest.loop(ceil_div(points, threads)) as count:
            number, is_first = count * threads + self.thread, None
            if not number.is_within(points):
                is_first = nest.pure(arith.CmpI, "ult", *map(nest.compute, (number, Index(points))))
            yield unflatten(nest.clamped(number, points), extents), is_first
