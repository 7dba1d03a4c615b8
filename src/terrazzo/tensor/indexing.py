"""Joining and splitting tensors, and reading or writing at places that only a run will tell.

A read clamps its indices, and so does the write of a slice. A scatter drops what falls outside.
"""

from collections.abc import Sequence
from typing import NamedTuple

from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import other_dimensions
from terrazzo.support.sequences import without
from terrazzo.support.sizes import Size, at_most, greatest, least
from terrazzo.tensor.control import Body, scalar_region
from terrazzo.tensor.core import Tensor, scalar, tensor_type, unwrap
from terrazzo.tensor.sizes import Shape, replaced

Axes = tuple[int, ...]


def concatenate(pieces: Sequence[Tensor], axis: int) -> Tensor:
    first, size = pieces[0], sum(piece.shape[axis] for piece in pieces)
    type = tensor_type(replaced(first.shape, axis, size), first.element)
    pieces = [x.assume_shape(replaced(first.shape, axis, x.shape[axis])) for x in pieces]
    return Tensor(hlo.Concatenate(unwrap(pieces), axis, type).result) if pieces[1:] else first


def stack(pieces: Sequence[Tensor], axis: int) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return concatenate([piece.expand_dims(axis) for piece in pieces], axis)


def unstack(x: Tensor, axis: int) -> list[Tensor]:
    """The slices along an axis of static size, without that axis."""
    return [x.slice(axis, i, i + 1).squeeze(axis) for i in range(x.shape[axis])]


def nonempty(x: Tensor, axis: int) -> Tensor:
    """`x`, or one slice of zeros if the axis is empty, so that there is something to read."""
    return x.pad({axis: (0, greatest(x.shape[axis], 1) - x.shape[axis])})


# --- Slices ---


def dynamic_slice(x: Tensor, axis: int, start: Tensor, size: Size = 1) -> Tensor:
    type = tensor_type(replaced(x.shape, axis, size), x.element)
    return Tensor(
        hlo.DynamicSlice(x.value, unwrap(_starts(x, axis, start)), type.shape, type).result
    )


def dynamic_index(x: Tensor, axis: int, position: Tensor) -> Tensor:
    """The slice at one position, without its axis."""
    return dynamic_slice(x, axis, position).squeeze(axis)


def update_slice(x: Tensor, axis: int, start: Tensor, new: Tensor) -> Tensor:
    """`x` with `new` in it, from `start` on one axis and from 0 on the others."""
    starts = unwrap(_starts(x, axis, start))
    return Tensor(hlo.DynamicUpdateSlice(x.value, new.value, starts).result)


def _starts(x: Tensor, axis: int, start: Tensor) -> Sequence[Tensor]:
    return replaced([scalar(0, start.element)] * x.rank, axis, start)


# --- Gathers and scatters ---


class Selection(NamedTuple):
    """Places in a tensor, for `gather` to read and `scatter` to write.

    What it selects has the axes of the indices, and at `whole` those that the tensor keeps.
    """

    indices: Tensor  # For several `axes`, a last axis holds a coordinate for each.
    axes: Axes  # Those of the tensor that are indexed.
    batch: Axes = ()  # Those that the tensor and the indices share.
    whole: Axes = ()

    @staticmethod
    def slices(x: Tensor, axis: int, positions: Tensor, batch_rank: int = 0) -> "Selection":
        """As in NumPy's `take`. So many leading axes are shared."""
        rank = x.rank - 1 + positions.rank - batch_rank
        whole = (*range(batch_rank, axis), *range(rank - (x.rank - axis - 1), rank))
        return Selection(positions, (axis,), tuple(range(batch_rank)), whole)

    @staticmethod
    def elements(axis: int, positions: Tensor) -> "Selection":
        """As in NumPy's `take_along_axis`. The other axes agree in size."""
        return Selection(positions, (axis,), other_dimensions(positions.rank, [axis]))

    def shape_in(self, x: Tensor) -> Shape:
        """The shape of what it selects."""
        shape = list(self.indices.shape[: self._coordinate_axis])
        for axis, size in zip(self.whole, without(x.shape, self.axes + self.batch), strict=True):
            shape.insert(axis, size)
        return tuple(shape)

    def aligned(self, x: Tensor) -> Tensor:
        """The tensor, with the indices' formulas for the axes that they share."""
        shared = {axis: self.indices.shape[axis] for axis in self.batch}
        return x.assume_shape(shared.get(axis, size) for axis, size in enumerate(x.shape))

    @property
    def numbers(self) -> tuple[Axes, Axes, Axes, Axes, Axes, int]:
        """The fields of StableHLO's dimension numbers, which gather and scatter order alike."""
        return self.whole, self.axes, self.batch, self.batch, self.axes, self._coordinate_axis

    @property
    def _coordinate_axis(self) -> int:
        return self.indices.rank - (len(self.axes) > 1)


def gather(x: Tensor, places: Selection) -> Tensor:
    """What it reads from an empty axis is 0."""
    dropped, numbers = places.axes + places.batch, hlo.GatherDimensionNumbers(*places.numbers)
    x, type = places.aligned(x), tensor_type(places.shape_in(x), x.element)
    for axis in places.axes:
        if not any(at_most(least(size, 1), x.shape[axis]) for size in (1, *type.shape)):
            x = nonempty(x, axis)
    sizes = [least(size, 1) if axis in dropped else size for axis, size in enumerate(x.shape)]
    return Tensor(hlo.Gather(x.value, places.indices.value, numbers, sizes, type).result)


def scatter(
    x: Tensor, places: Selection, new: Tensor, combine: Body | None = None, is_unique: bool = False
) -> Tensor:
    """`x` with `new` at the places, or there combined with the old elements. `new` broadcasts."""
    shape, x = x.shape, places.aligned(x)
    updates = [new.to(x.element).broadcast(places.shape_in(x)).value]
    body = scalar_region([x.element] * 2, combine or (lambda _, update: [update]))
    numbers = hlo.ScatterDimensionNumbers(*places.numbers)
    op = hlo.Scatter([x.value], places.indices.value, updates, numbers, [x.value.type], body)
    op.unique_indices = is_unique
    return Tensor(op.outputs[0]).assume_shape(shape)


def take(x: Tensor, axis: int, positions: Tensor, batch_rank: int = 0) -> Tensor:
    return gather(x, Selection.slices(x, axis, positions, batch_rank))


def take_along(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    return gather(x, Selection.elements(axis, positions))
