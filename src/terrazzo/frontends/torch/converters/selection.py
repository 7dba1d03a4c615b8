"""The ops that select elements by their values, and so give results whose sizes depend on data."""

import math
from typing import Any

from terrazzo import ir, nn, tensor
from terrazzo.dialects import stablehlo as hlo
from terrazzo.frontends.torch.converters.table import Call, converts, filled_with, with_axis
from terrazzo.tensor import Tensor, iota, take


@converts("nonzero.default", takes_complex=True, measures=True)
def nonzero(call: Call, x: Tensor) -> Tensor:
    return nn.nonzero(x)


@converts("nonzero_static.default", takes_complex=True)
def nonzero_static(call: Call, x: Tensor, _: Any, fill: int) -> Tensor:
    found = nn.nonzero(x).to(ir.i64)
    return found.pad({0: (0, call.shape[0] - found.shape[0])}, filled_with((), fill, ir.i64))


@converts("masked_select.default", takes_complex=True, measures=True)
def masked_select(call: Call, x: Tensor, mask: Tensor) -> Tensor:
    shape = tensor.broadcast_shapes(x.shape, mask.shape)
    return nn.compress(x.broadcast(shape).flatten(), 0, mask.broadcast(shape).flatten())


@converts("_unique.default _unique2.default", measures=True)
def unique(call: Call, x: Tensor, *_: bool) -> list[Tensor]:
    """On the CPU, PyTorch sorts them whether it is asked to or not."""
    found = nn.unique(x)
    return [found.values, found.inverse, found.counts][: len(call.results)]


def _is_mistraced(_: Any, __: bool, ___: bool, dim: int | None) -> str | None:
    """PyTorch then traces a result of twice the rank."""
    return "with dim=-1" if dim == -1 else None


@converts("unique_consecutive.default", measures=True, refuses=_is_mistraced)
def unique_consecutive(call: Call, x: Tensor, _: bool, __: bool, dim: int | None) -> list[Tensor]:
    return _runs(*with_axis(x.flatten() if dim is None else x, dim or 0))


@converts("unique_dim.default", measures=True)
def unique_slices(call: Call, x: Tensor, dim: int, *_: bool) -> list[Tensor]:
    x, axis = with_axis(x, dim)
    order = _lexicographic_order(x, axis)
    values, inverse, counts = _runs(take(x, axis, order), axis)
    return [values, nn.put_along(inverse, 0, order, inverse, None), counts]


def _runs(x: Tensor, axis: int) -> list[Tensor]:
    """The first slice of each run of equal ones, the run of each slice, and the runs' lengths."""
    others = [each for each in range(x.rank) if each != axis]
    differs = tensor.reduce(x != x.pad({axis: (1, -1)}), others, hlo.Or)
    found = nn.unique_consecutive(tensor.cumulative(differs.to(ir.i32), 0))
    return [take(x, axis, found.firsts), found.inverse, found.counts]


def _lexicographic_order(x: Tensor, axis: int) -> Tensor:
    """That of the slices along an axis: a stable sort by each of their elements, from the last."""
    count, width = x.shape[axis], math.prod(tensor.replaced(x.shape, axis))
    columns = x.move_axis(axis, x.rank - 1).reshape((width, count)).reverse(0)

    def step(column: Tensor, order: Tensor) -> list[Tensor]:
        keys = take(tensor.dynamic_index(columns, 0, column), 0, order)
        return [take(order, 0, nn.sort(keys, 0)[1])]

    return tensor.for_loop(width, step, [iota([count], 0)])[0]


@converts("repeat_interleave.Tensor", checks_empty=True)
def repeated_positions(call: Call, repeats: Tensor, _: Any) -> Tensor:
    [size], repeats = call.shape, repeats.to(ir.i64)
    call.fail_if(repeats < 0, RuntimeError, "repeats can not be negative")
    is_wrong = tensor.reduce_sum(repeats, [0]) != size
    call.fail_if(is_wrong, RuntimeError, "output_size must be the sum of the repeats")
    return tensor.cumulative(nn.segment_sizes(tensor.cumulative(repeats, 0), size), 0)
