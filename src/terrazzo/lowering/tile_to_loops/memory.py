"""Gives every tensor of the host function a place. Those that never live at once share memory."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

from terrazzo import ir
from terrazzo.artifact import ALIGNMENT
from terrazzo.dialects import func, tile
from terrazzo.support.index import UNBOUNDED
from terrazzo.support.numbers import round_up
from terrazzo.tiling.buffers import Lifetimes, bytes_in, bytes_of


@dataclass(eq=False)
class Allocation:
    size: int
    start: int
    end: int
    offset: int = 0  # In the workspace.
    result: int | None = None  # Or else, which of the function's results it is.


class MemoryPlan:
    """It relies on the copies that `insert-copies` adds."""

    def __init__(self, function: func.Func, frames: Mapping[str, Sequence[ir.MemRefType]]) -> None:
        """`frames` are the buffers that each kernel needs for itself, while it runs."""
        self._lifetimes = lifetimes = Lifetimes(function.body, ir.SymbolTables())
        self._tensors = {
            life: Allocation(bytes_of(life.tensors[0]), life.start, life.end)
            for life in lifetimes.all
        }
        self.frames = {
            op: [Allocation(bytes_in(type), *span) for type in frames[op.kernel]]
            for op, span in lifetimes.spans.items()
            if isinstance(op, tile.Launch)
        }
        for position, value in enumerate(function.body.terminator.operands):
            if value.shaped.size:
                self.allocation_of(value).result = position
        temporary = [each for each in self._tensors.values() if each.result is None]
        temporary += (frame for each in self.frames.values() for frame in each)
        self.workspace_bytes = assign_offsets(temporary)

    def allocation_of(self, tensor: ir.Value) -> Allocation:
        return self._tensors[self._lifetimes.of(tensor)]


def assign_offsets(allocations: list[Allocation]) -> int:
    """Puts each in the first gap that it fits, and returns how many bytes all of them take."""
    gaps, total = [(0, UNBOUNDED)], 0  # The start and end of each, in order.
    live: list[tuple[int, int, int]] = []  # A heap of when each ends, and what it then frees.
    for new in sorted(allocations, key=lambda each: (each.start, -each.size)):
        while live and live[0][0] < new.start:
            _add_gap(gaps, *heappop(live)[1:])
        if size := round_up(new.size, ALIGNMENT):
            place = next(i for i, (start, end) in enumerate(gaps) if end - start >= size)
            new.offset, end = gaps[place]
            gaps[place : place + 1] = [(new.offset + size, end)] * (new.offset + size < end)
            heappush(live, (new.end, new.offset, new.offset + size))
            total = max(total, new.offset + new.size)
    return total


def _add_gap(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    """Joins it to the gaps that it touches."""
    first = last = bisect(gaps, (start, end))
    if first and gaps[first - 1][1] == start:
        first -= 1
        start = gaps[first][0]
    if gaps[last][0] == end:
        end = gaps[last][1]
        last += 1
    gaps[first:last] = [(start, end)]
