"""Rules for the ops that take sizes as operands. Their result types say most of what those do."""

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.rewrite import RuleSet, m
from terrazzo.tensor import Operand, Size, Tensor, Window, expands, iota, scalar, take, where

RULES = RuleSet()


@expands(RULES, hlo.GetDimensionSize)
def fold_dimension_size(root: hlo.GetDimensionSize, _: Tensor) -> Tensor:
    return scalar(root.size)


@expands(RULES, hlo.DynamicIota)
def make_iota_static(root: hlo.DynamicIota, _: Tensor) -> Tensor:
    return iota(root.result.shaped.shape, root.iota_dimension, root.result.shaped.element)


@expands(RULES, hlo.DynamicReshape)
def make_reshape_static(root: hlo.DynamicReshape, x: Tensor, _: Tensor) -> Tensor:
    return x.reshape(root.result.shaped.shape)


@expands(RULES, hlo.DynamicBroadcastInDim)
def make_broadcast_static(root: hlo.DynamicBroadcastInDim, x: Tensor, _: Tensor) -> Tensor:
    return x.broadcast(root.result.shaped.shape, root.broadcast_dimensions)


@RULES.rule(m.op(hlo.DynamicGather))
def make_gather_static(root: hlo.DynamicGather) -> hlo.Gather:
    operands = root.operand, root.start_indices
    return hlo.Gather(*operands, root.dimension_numbers, root.slice_sizes, root.result.type)


def _entry(vector: Tensor, position: int, length: Size) -> Tensor:
    """One number of a vector, repeated."""
    return vector.slice(0, position, position + 1).broadcast([length]).to(ir.i64)


@expands(RULES, hlo.RealDynamicSlice)
def slice_by_gathers(
    root: hlo.RealDynamicSlice, x: Tensor, starts: Tensor, _: Tensor, strides: Tensor
) -> Tensor:
    for axis, size in enumerate(root.result.shaped.shape):
        start, stride = _entry(starts, axis, size), _entry(strides, axis, size)
        start = start.minimum(x.shape[axis] - 1 - stride * (size - 1)).maximum(0)
        x = take(x, axis, start + iota([size], 0, ir.i64) * stride)
    return x


def _padded(x: Tensor, fill: Operand, axis: int, low: Tensor, step: Operand) -> Tensor:
    """Puts the elements `step` apart from `low` on, along an axis as long as `low`."""
    offset = iota(low.shape, 0, ir.i64) - low
    is_between = (offset < 0) | (offset % step != 0)
    # The gather clamps what lies beyond the end to the one element that this adds.
    extended = x.pad({axis: (0, 1)}, fill)
    return take(extended, axis, where(is_between, x.shape[axis], offset // step))


@expands(RULES, hlo.DynamicPad)
def pad_by_gathers(
    root: hlo.DynamicPad, x: Tensor, fill: Tensor, lows: Tensor, _: Tensor, gaps: Tensor
) -> Tensor:
    for axis, size in enumerate(root.result.shaped.shape):
        x = _padded(x, fill, axis, _entry(lows, axis, size), _entry(gaps, axis, size) + 1)
    return x


@RULES.rule(m.op(hlo.DynamicConv))
def pad_before_dynamic_conv(root: hlo.DynamicConv) -> hlo.Convolution:
    """The input is padded just as far as the last window reaches."""
    numbers, x, edges = root.dimension_numbers, Tensor(root.lhs), Tensor(root.padding).flatten()
    for i, axis in enumerate(numbers.input_spatial_dimensions):
        count = root.result.shaped.shape[numbers.output_spatial_dimensions[i]]
        width = root.rhs.shaped.shape[numbers.kernel_spatial_dimensions[i]]
        span = Window(width, dilation=root.rhs_dilation[i]).span
        low = _entry(edges, 2 * i, (count - 1) * root.window_strides[i] + span)
        x = _padded(x, 0, axis, low, root.lhs_dilation[i])
    attributes = {name: a for name, a in root.attributes.items() if name != "lhs_dilation"}
    return ir.insert(hlo.Convolution.create([x.value, root.rhs], [root.result.type], attributes))
