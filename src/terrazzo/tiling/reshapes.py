"""Carries a tile across a reshape."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from terrazzo.support import Error

Shape = tuple[int, ...]


class _Run(NamedTuple):
    """Neighbouring axes that the tile splits as if they were one."""

    size: int
    tile: int


def derive_reshape_tile(
    in_shape: Sequence[int], out_shape: Sequence[int], in_tile: Sequence[int]
) -> Shape:
    """The tile of a reshaped, row-major tensor whose boxes hold exactly the same elements.

    Boxes at the edge may be cut short. A tile may be larger than its axis, and then the result
    keeps that padding. Where there is no such tile, the error names the output axis that breaks.
    """
    in_shape, out_shape = _sizes(in_shape, "input shape"), _sizes(out_shape, "output shape")
    in_tile = _sizes(in_tile, "tile")
    if len(in_tile) != len(in_shape):
        raise Error(f"the tile {list(in_tile)} does not have the rank of {list(in_shape)}")
    if math.prod(in_shape) != math.prod(out_shape):
        raise Error(f"{list(in_shape)} and {list(out_shape)} differ in their number of elements")
    out_tile = _fit(_runs(in_shape, in_tile), out_shape)
    for axis, home in enumerate(_homes(in_shape, out_shape)):
        if in_tile[axis] > in_shape[axis]:
            _overhang(out_tile, out_shape, home, in_tile[axis], in_shape[axis])
    return tuple(out_tile)


def reshaped_tile(in_shape: Shape, out_shape: Shape, in_tile: Shape) -> Shape | None:
    """For callers that need no reason."""
    try:
        return derive_reshape_tile(in_shape, out_shape, in_tile)
    except Error:
        return None


def _sizes(given: Sequence[int], what: str) -> Shape:
    try:
        sizes = tuple(map(operator.index, given))
    except TypeError:
        raise Error(f"the {what} must be a sequence of integers, but is {given!r}") from None
    if min(sizes, default=1) < 1:
        raise Error(f"the {what} {list(sizes)} has a size that is not positive")
    return sizes


def _runs(shape: Shape, tile: Shape) -> list[_Run]:
    runs: list[_Run] = []
    for size, step in zip(shape, map(min, tile, shape), strict=True):
        if size == 1:
            continue
        if runs and step == size:
            runs[-1] = _Run(runs[-1].size * size, runs[-1].tile * size)
        elif runs and runs[-1].tile == 1 and size % step == 0:
            runs[-1] = _Run(runs[-1].size * size, step)
        else:
            runs.append(_Run(size, step))
    return runs


def _fit(runs: list[_Run], shape: Shape) -> list[int]:
    """Takes each output axis off the end of the last run."""
    tile = [1] * len(shape)
    for axis, size in reversed(list(enumerate(shape))):
        if size == 1:
            continue
        run = runs.pop()
        if size == run.size:
            tile[axis] = run.tile
        elif run.size % size:
            raise _broken(axis, size, f"does not divide the {run.size} elements tiled as one there")
        elif run.tile % size == 0 or size % run.tile == 0:
            tile[axis] = min(size, run.tile)
            runs.append(_Run(run.size // size, run.tile // tile[axis]))
        else:
            raise _broken(axis, size, f"and a box of {run.tile} elements do not divide each other")
    return tile


def _homes(in_shape: Shape, out_shape: Shape) -> list[int]:
    """For each input axis, the output axis that takes its padding."""
    out_strides = _strides(out_shape)
    units = [axis for axis, size in enumerate(out_shape) if size == 1]
    homes = []
    for size, stride in zip(reversed(in_shape), reversed(_strides(in_shape)), strict=True):
        spans = enumerate(zip(out_strides, out_shape, strict=True))
        around = (axis for axis, (low, count) in spans if low <= stride < low * count)
        homes.append(units.pop() if size == 1 and units else next(around, 0))
    return homes[::-1]


def _strides(shape: Shape) -> list[int]:
    strides = [1] * len(shape)
    for axis in reversed(range(1, len(shape))):
        strides[axis - 1] = strides[axis] * shape[axis]
    return strides


def _overhang(tile: list[int], shape: Shape, home: int, padded: int, size: int) -> None:
    if not shape:
        raise Error(f"an output of rank 0 has no axis to keep the padding from {size} to {padded}")
    if tile[home] < shape[home]:
        raise _broken(home, shape[home], "is split by the tile, and so cannot keep its padding")
    if tile[home] * padded % size:
        raise _broken(home, shape[home], f"cannot grow by {padded}/{size} to keep the padding")
    tile[home] = tile[home] * padded // size


def _broken(axis: int, size: int, reason: str) -> Error:
    return Error(f"output axis {axis}, of size {size}, {reason}")
