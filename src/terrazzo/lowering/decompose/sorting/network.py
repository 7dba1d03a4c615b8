"""Sorts the rows of matrices with Batcher's merge exchange network.

It takes about log2(n)**2 / 2 passes, for any n. In each, every element meets the one at a fixed
distance, so a pass reads memory in order, and all the passes are one kernel in a loop.
"""

from collections.abc import Callable, Iterator, Sequence

from terrazzo import ir, tensor
from terrazzo.tensor import Tensor, dynamic_slice, where

# Whether an item goes before another. An item is one element of each matrix, and no two tie.
Precedes = Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]

# Rows shorter than this fill vectors badly, so many of them are sorted side by side instead.
SHORT_ROW = 64


def sort_rows(matrices: Sequence[Tensor], precedes: Precedes) -> list[Tensor]:
    rows, length = matrices[0].shape
    if length >= min(rows, SHORT_ROW):
        return _sort_along(1, matrices, precedes)
    columns = _sort_along(0, [x.transpose((1, 0)) for x in matrices], precedes)
    return [x.transpose((1, 0)) for x in columns]


def _passes(length: int) -> Iterator[tuple[int, int, int, int]]:
    """(distance, end, bit, match): each `i < end` with `i & bit == match` meets `i + distance`."""
    bits = [1 << power for power in reversed(range((length - 1).bit_length()))]
    for count, bit in enumerate(bits):
        yield bit, length - bit, bit, 0
        yield from ((higher - bit, length - higher + bit, bit, bit) for higher in bits[:count])


def _sort_along(axis: int, matrices: Sequence[Tensor], precedes: Precedes) -> list[Tensor]:
    passes = list(_passes(matrices[0].shape[axis]))
    if not passes:
        return list(matrices)
    # A pass cannot work in place. With two in each iteration, the second writes to the buffer
    # that the first has read, and nothing is copied. Repeating the last changes nothing.
    passes += passes[-1:] * (len(passes) % 2)
    tables = [tensor.constant(passes[first::2], ir.i32) for first in (0, 1)]

    def step(counter: Tensor, *items: Tensor) -> Sequence[Tensor]:
        for table in tables:
            numbers = tensor.unstack(tensor.dynamic_index(table, 0, counter), 0)
            items = _exchange(axis, items, precedes, *numbers)
        return items

    return tensor.for_loop(len(passes) // 2, step, matrices)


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
