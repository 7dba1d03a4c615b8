"""The ops that compare elements to choose among them."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from terrazzo import ir
from terrazzo.dialects import chlo
from terrazzo.dialects import stablehlo as hlo
from terrazzo.reference.movement import pad, window_elements
from terrazzo.reference.numbers import Array, as_native, convert, dtype_of, in_total_order, is_float
from terrazzo.reference.reductions import Combine, combine_into


def sort(inputs: Sequence[Array], axis: int, comparator: Combine) -> list[Array]:
    """A stable merge sort."""
    moved = [np.moveaxis(x, axis, -1) for x in inputs]
    *batch, length = shape = moved[0].shape
    rows = [x.reshape(math.prod(batch), length) for x in moved]
    for power in range((length - 1).bit_length() if rows[0].size else 0):
        rows = _merge_runs(rows, 1 << power, comparator)
    return [np.moveaxis(x.reshape(shape), -1, axis) for x in rows]


def _merge_runs(rows: Sequence[Array], width: int, comparator: Combine) -> list[Array]:
    """Each element of an odd run finds its place in the run before by bisection."""
    count, length = rows[0].shape
    is_late = np.arange(length) // width % 2 == 1
    late = np.flatnonzero(is_late)
    run_start = late - late % width
    place = np.tile(run_start - width, (count, 1))
    for step in (width >> shift for shift in range(width.bit_length())):
        probe = np.minimum(place + step, run_start) - 1
        [overtakes] = comparator(
            [side for x in rows for side in (x[:, late], np.take_along_axis(x, probe, 1))]
        )
        place = np.where(overtakes, place, probe + 1)
    # Even where the comparator is no order, each element then has a place of its own.
    place = np.maximum.accumulate(place, 1) + late % width
    is_taken = np.zeros((count, length), bool)
    np.put_along_axis(is_taken, place, True, 1)
    merged = [np.empty(x.shape, x.dtype) for x in rows]
    for result, x in zip(merged, rows, strict=True):
        result[is_taken], result[~is_taken] = x[:, is_late].ravel(), x[:, ~is_late].ravel()
    return merged


def _top_k(op: chlo.TopK, x: Array) -> list[Array]:
    key = in_total_order(x) if is_float(x.dtype) else as_native(x)
    order = np.argsort(~key, axis=-1, kind="stable")[..., : op.k]
    return [np.take_along_axis(x, order, -1), order.astype(np.int32)]


def _select_and_scatter(
    op: hlo.SelectAndScatter,
    select: Combine,
    scatter: Combine,
    x: Array,
    source: Array,
    init: Array,
) -> list[Array]:
    dtype, ones, flat = dtype_of(op.result), [1] * x.ndim, x.ravel()
    places = pad(np.arange(x.size).reshape(x.shape), np.array(-1), op.padding, ones)
    chosen = np.full(source.size, -1)
    for place in np.ndindex(op.window_dimensions) if source.size and x.size else ():
        seen = window_elements(places, place, ones, op.window_strides, source.shape).ravel()
        [stays] = select([flat[chosen], flat[seen]])
        chosen = np.where((seen >= 0) & ((chosen < 0) | ~stays), seen, chosen)
    result = np.full(x.size, convert(init, dtype))
    updates = convert(source, dtype).ravel()[chosen >= 0]
    combine_into([result], chosen[chosen >= 0], [updates], op.scatter, scatter)
    return [result.reshape(x.shape)]


MEANINGS: dict[type[ir.Operation], Callable[..., list[Array]]] = {
    chlo.TopK: _top_k,
    hlo.SelectAndScatter: _select_and_scatter,
    hlo.Sort: lambda op, comparator, *inputs: sort(inputs, op.axis, comparator),
}
