"""Gives every tensor of the host function a place. Those that never live at once share memory."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

from terrazzo import ir
from terrazzo.artifact import ALIGNMENT
from terrazzo.dialects import func, sizes, tile
from terrazzo.support.index import UNBOUNDED
from terrazzo.support.numbers import round_up
from terrazzo.support.sizes import Size, Symbolic, bounds_without, greatest, typical
from terrazzo.tiling.buffers import Lifetimes, bytes_in, bytes_of


@dataclass(eq=False)
class Allocation:
    size: Size
    start: int
    end: int
    offset: Size = 0  # In the workspace.
    result: int | None = None  # Or else, which of the function's results it is.


class MemoryPlan:
    """It relies on the copies that `insert-copies` adds."""

    def __init__(self, function: func.Func, frames: Mapping[str, Sequence[ir.TensorType]]) -> None:
        """`frames` are the buffers that each kernel needs for itself, while it runs."""
        self._measured = [op.symbol for op in function.body if isinstance(op, sizes.Measure)]
        self._lifetimes = lifetimes = Lifetimes(function.body, ir.SymbolTables())
        self._tensors = {
            life: Allocation(self.capacity(bytes_of(life.tensors[0])), life.start, life.end)
            for life in lifetimes.all
        }
        self.frames = {
            op: [Allocation(self.capacity(bytes_in(type)), *span) for type in frames[op.kernel]]
            for op, span in lifetimes.spans.items()
            if isinstance(op, tile.Launch)
        }
        for position, value in enumerate(function.body.terminator.operands):
            if value.shaped.size and value in lifetimes:  # Or else it is a donated argument.
                self.allocation_of(value).result = position
        temporary = [each for each in self._tensors.values() if each.result is None]
        temporary += (frame for each in self.frames.values() for frame in each)
        static = [each for each in temporary if not isinstance(each.size, Symbolic)]
        symbolic = [each for each in temporary if isinstance(each.size, Symbolic)]
        self.workspace_bytes = assign_slots(symbolic, assign_offsets(static))

    def capacity(self, size: Size) -> Size:
        """Memory is laid out before any data is seen, so a measured symbol counts as its bound."""
        return bounds_without(size, self._measured)[1] if self._measured else size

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


@dataclass(eq=False)
class _Slot:
    size: Size
    allocations: list[Allocation]


def assign_slots(allocations: list[Allocation], offset: int) -> Size:
    """Lays out those of symbolic size from an offset on, and returns where they end.

    Which gap one fits would depend on the call. So each takes a whole slot: the free one that it
    enlarges the least, and otherwise the smallest.
    """
    slots: list[_Slot] = []
    for new in sorted(allocations, key=lambda each: (each.start, -typical(each.size))):
        free = [slot for slot in slots if slot.allocations[-1].end < new.start]
        if not free:
            slots.append(_Slot(new.size, [new]))
            continue
        wanted = typical(new.size)
        slot = min(free, key=lambda s: (max(wanted - typical(s.size), 0), typical(s.size)))
        slot.allocations.append(new)
        if all(each.size != new.size for each in slot.allocations[:-1]):
            slot.size = greatest(slot.size, new.size)
    for slot in slots:
        offset = round_up(offset, ALIGNMENT)
        for each in slot.allocations:
            each.offset = offset
        offset += slot.size
    return offset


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
