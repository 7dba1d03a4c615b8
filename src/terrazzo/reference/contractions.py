"""Matrix products and convolution."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from terrazzo import ir
from terrazzo.dialects import chlo
from terrazzo.dialects import stablehlo as hlo
from terrazzo.reference.movement import edges_for, pad, window_elements
from terrazzo.reference.numbers import Array, accumulator_type, as_native, convert, dtype_of


def _as_matrices(x: Array, batch: Sequence[int], contracted: Sequence[int]) -> Array:
    """With three axes: the batch, all that stays, and all that is contracted."""
    free = [axis for axis in range(x.ndim) if axis not in (*batch, *contracted)]
    sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, contracted)]
    return x.transpose([*batch, *free, *contracted]).reshape(sizes)


def _dot(op: hlo.DotGeneral | hlo.Dot | chlo.RaggedDot, lhs: Array, rhs: Array) -> Array:
    numbers, dtype = op.dot_dimension_numbers, dtype_of(op.result)
    lhs, rhs = (convert(x, accumulator_type(dtype)) for x in (lhs, rhs))
    lhs = _as_matrices(lhs, numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions)
    rhs = _as_matrices(rhs, numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions)
    return convert(lhs @ rhs.mT, dtype).reshape(op.result.shaped.shape)


def _ragged_dot(op: chlo.RaggedDot, lhs: Array, rhs: Array, sizes: Array) -> Array:
    """A sum of products of three factors, of which the last says what belongs to each group."""
    numbers, dtype = op.ragged_dot_dimension_numbers, dtype_of(op.result)
    batch, summed = numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions
    if op.ragged_axis in batch:
        return _dot(op, lhs, rhs)
    # An axis of `lhs` is labelled with its own number.
    group, left = lhs.ndim, list(range(lhs.ndim))
    paired = numbers.rhs_batching_dimensions + numbers.rhs_contracting_dimensions
    labels = dict(
        zip(paired + numbers.rhs_group_dimensions, (*batch, *summed, group), strict=False)
    )
    right = [labels.get(axis, group + 1 + axis) for axis in range(rhs.ndim)]
    free = [label for label in left + right if label not in (*batch, *summed, group)]
    output = [*([group] if op.ragged_axis in summed else []), *batch, *free]
    sizes = as_native(sizes)
    ends, places = sizes.cumsum(-1)[..., None], np.arange(lhs.shape[op.ragged_axis])
    belongs = (ends - sizes[..., None] <= places) & (places < ends)
    lhs, rhs, belongs = (convert(x, accumulator_type(dtype)) for x in (lhs, rhs, belongs))
    third = [*op.size_axes, group, op.ragged_axis]
    return convert(np.einsum(lhs, left, rhs, right, belongs, third, output), dtype)


def _einsum(op: hlo.Summation, *operands: Array) -> Array:
    dtype = dtype_of(op.result)
    wide = (convert(x, accumulator_type(dtype)) for x in operands)
    return convert(np.einsum(op.einsum_config, *wide), dtype)


def _dynamic_conv(op: hlo.DynamicConv, lhs: Array, rhs: Array, padding: Array) -> Array:
    """The high edges are taken to be as the result's shape needs them."""
    numbers, edges = op.dimension_numbers, []
    for i, low in enumerate(padding[:, 0].tolist()):
        size = lhs.shape[numbers.input_spatial_dimensions[i]]
        count = op.result.shaped.shape[numbers.output_spatial_dimensions[i]]
        span = rhs.shape[numbers.kernel_spatial_dimensions[i]] * op.rhs_dilation[i]
        length = count * op.window_strides[i] + span
        edges.append(edges_for(length, size, low, op.lhs_dilation[i]))
    return _convolution(op, lhs, rhs, edges)


def _convolution(
    op: hlo.Convolution | hlo.DynamicConv,
    lhs: Array,
    rhs: Array,
    padding: Sequence[tuple[int, int]],
) -> Array:
    """Adds up one batch of matrix products for each place in the kernel."""
    numbers, dtype = op.dimension_numbers, dtype_of(op.result)
    wide = accumulator_type(dtype)
    batch, features, *counts = (op.result.shaped.shape[axis] for axis in numbers.output_order)
    image = convert(lhs.transpose(numbers.input_order), wide)
    kernel = convert(rhs.transpose(numbers.kernel_order), wide)
    depth, _, *window = kernel.shape
    image = pad(image, np.zeros(()), [(0, 0), (0, 0), *padding], [1, 1, *op.lhs_dilation])
    kernel = np.flip(kernel, tuple(2 + i for i, flag in enumerate(op.window_reversal) if flag))

    # The axes become (group, batch, depth, space...) and (group, feature, depth, window...).
    groups, space = op.feature_group_count * op.batch_group_count, image.shape[2:]
    image = image.reshape(op.batch_group_count, batch, op.feature_group_count, depth, *space)
    image = image.swapaxes(1, 2).reshape(groups, batch, depth, *space)
    kernel = np.moveaxis(kernel.reshape(depth, groups, features // groups, *window), 0, 2)

    total = np.zeros((groups, batch, features // groups, math.prod(counts)), wide)
    for place in np.ndindex(*window):
        seen = window_elements(image, place, op.rhs_dilation, op.window_strides, counts)
        weights = np.ascontiguousarray(kernel[..., *place])[:, None]
        total += weights @ seen.reshape(groups, batch, depth, math.prod(counts))
    result = convert(total, dtype).swapaxes(0, 1).reshape(batch, features, *counts)
    return result.transpose(np.argsort(numbers.output_order))


MEANINGS: dict[type[ir.Operation], Callable[..., Array]] = {
    hlo.Convolution: lambda op, lhs, rhs: _convolution(op, lhs, rhs, op.padding),
    hlo.DynamicConv: _dynamic_conv,
    chlo.RaggedDot: _ragged_dot,
    hlo.Einsum: _einsum,
    hlo.UnaryEinsum: _einsum,
    hlo.Dot: _dot,
    hlo.DotGeneral: _dot,
}
