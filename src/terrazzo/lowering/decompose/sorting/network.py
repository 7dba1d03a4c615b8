"""Sorts the rows of matrices with Batcher's merge exchange network.

It takes about log2(n)**2 / 2 passes, for any n. In each, every element meets the one at a fixed
distance, so a pass reads memory in order, and all the passes are one kernel in a loop.
"""

from collections.abc import Callable, Iterator, Sequence

from terrazzo import ir, tensor
from terrazzo.support.sizes import at_most, most, typical
from terrazzo.tensor import Size, Tensor, dynamic_slice, where

# Whether an item goes before another. An item is one element of each matrix, and no two tie.
Precedes = Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]

# Rows shorter than this fill vectors badly, so many of them are sorted side by side instead.
SHORT_ROW = 64


def sort_rows(matrices: Sequence[Tensor], precedes: Precedes) -> list[Tensor]:
    rows, length = matrices[0].shape
    if typical(length) >= min(typical(rows), SHORT_ROW):
        return _sort_along(1, matrices, precedes)
    columns = _sort_along(0, [x.transpose((1, 0)) for x in matrices], precedes)
    return [x.transpose((1, 0)) for x in columns]


def _passes(length: int) -> Iterator[tuple[int, int, int, int]]:
    """(distance, end, bit, match): each `i < end` with `i & bit == match` meets `i + distance`."""
    bits = [1 << power for power in reversed(range((length - 1).bit_length()))]
    for count, bit in enumerate(bits):
        yield bit, length - bit, bit, 0
        yield from ((higher - bit, length - higher + bit, bit, bit) for higher in bits[:count])


def _pairs_of_passes(length: Size) -> tuple[Size | Tensor, list[Tensor]]:
    """How many pairs there are, and tables of the first and of the second of each.

    An odd number ends with a pass too many, which changes nothing in a sorted row.
    """
    bits = tensor.bit_length(length - 1)
    if not isinstance(bits, Tensor):
        passes = list(_passes(length))
        passes += passes[-1:] * (len(passes) % 2)
        return len(passes) // 2, [tensor.constant(passes[first::2], ir.i32) for first in (0, 1)]
    # `_passes`, with each of its bits as a shift of the highest.
    most_bits, top = min(most(length).bit_length(), 30), bits.like(1) << bits >> 1
    shifts = [(count, other) for count in range(most_bits + 1) for other in range(-1, count)]
    tables = []
    for first in 0, 1:
        own, other = (tensor.constant(each, ir.i32) for each in zip(*shifts[first::2], strict=True))
        bit = (top >> own).maximum(1)
        distance = where(other < 0, bit, (top >> other.maximum(0)) - bit)
        tables.append(tensor.stack([distance, length - distance, bit, where(other < 0, 0, bit)], 1))
    return (bits * (bits + 1) + 2) // 4, tables


def _sort_along(axis: int, matrices: Sequence[Tensor], precedes: Precedes) -> list[Tensor]:
    """A pass cannot work in place, so each iteration has two.

    The second writes to the buffer that the first has read, and nothing is copied.
    """
    if at_most(matrices[0].shape[axis], 1):
        return list(matrices)
    count, tables = _pairs_of_passes(matrices[0].shape[axis])

    def step(counter: Tensor, *items: Tensor) -> Sequence[Tensor]:
        for table in tables:
            numbers = tensor.unstack(tensor.dynamic_index(table, 0, counter), 0)
            items = _exchange(axis, items, precedes, *numbers)
        return items

    return tensor.for_loop(count, step, matrices)


def _exchange(
    axis: int, items: Sequence[Tensor], precedes: Precedes, *numbers: Tensor
) -> tuple[Tensor, ...]:
    distance, end, bit, match = numbers
    length, place = items[0].shape[axis], tensor.iota(items[0].shape, axis)
    is_low = ((place & bit) == match) & (place < end)
    is_high = (((place - distance) & bit) == match) & (place >= distance)

    def partner(x: Tensor) -> Tensor:
        ahead = dynamic_slice(x.pad({axis: (0, length)}), axis, distance, length)
        behind = dynamic_slice(x.pad({axis: (length, 0)}), axis, end, length)
        return where(is_low, ahead, behind)

    partners = list(map(partner, items))
    is_ahead = precedes(partners, items)
    swaps = (is_low & is_ahead) | (is_high & ~is_ahead)
    return tuple(where(swaps, *pair) for pair in zip(partners, items, strict=True))
