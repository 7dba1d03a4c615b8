"""Computes a tensor while compiling, if only constants lead to it.

Nothing does this unasked, since a constant may be far smaller than what is made of it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.tensor.core import Tensor, constant

Array = NDArray[Any]
_MOST_DEPTH = 16
_NUMPY_FLOATS = ir.f16, ir.f32, ir.f64


def known(x: Tensor) -> Array | None:
    """Its elements, if a few simple ops make them from constants."""

    @cache
    def evaluate(value: ir.Value, depth: int) -> Array | None:
        op, type = value.op, value.shaped
        is_number = isinstance(type.element, ir.IntegerType) or type.element in _NUMPY_FLOATS
        if op is None or not type.is_static or not is_number or type.element is ir.i1:
            return None
        if isinstance(op, hlo.Constant):
            return op.value.array
        if depth > _MOST_DEPTH or not _is_foldable(op):
            return None
        operands = []
        for operand in op.operands:
            if (array := evaluate(operand, depth + 1)) is None:
                return None
            operands.append(array)
        return np.asarray(_FOLDS[op.__class__](op, *operands))

    with np.errstate(all="ignore"):
        return evaluate(x.value, 0)


def folded(x: Tensor) -> Tensor:
    """One constant in place of the tensor, if it is `known`."""
    array = None if isinstance(x.value.op, hlo.Constant) else known(x)
    return x if array is None else constant(array, x.element)


def _is_foldable(op: ir.Operation) -> bool:
    element = op.results[0].shaped.element
    if isinstance(op, hlo.Reduce):
        return isinstance(op.combiner, hlo.Add) and element is ir.i32
    if isinstance(op, hlo.Divide):
        return isinstance(element, ir.FloatType)
    if isinstance(op, hlo.Convert):
        return not isinstance(element, ir.IntegerType) or element.width <= 32
    return type(op) in _FOLDS


def _convert(op: hlo.Convert, x: Array) -> Array:
    element = op.result.shaped.element
    if isinstance(element, ir.IntegerType) and isinstance(op.operand.shaped.element, ir.FloatType):
        least = 0 if element.is_unsigned else -(1 << element.width - 1)
        x = np.nan_to_num(x.astype(np.float64)).clip(least, least + (1 << element.width) - 1)
        x = x.astype(np.int64)
    elif x.dtype.kind not in "iuf":  # Integers of less than a byte.
        x = x.astype(np.int8)
    return x.astype(ir.dtype_of(element))


def _broadcast(op: hlo.BroadcastInDim, x: Array) -> Array:
    shape, axes = op.result.shaped.shape, op.broadcast_dimensions
    added = tuple(axis for axis in range(len(shape)) if axis not in axes)
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(axes)), added), shape)


_FOLDS: dict[type[ir.Operation], Callable[..., Any]] = {
    hlo.Add: lambda op, a, b: a + b,
    hlo.Subtract: lambda op, a, b: a - b,
    hlo.Multiply: lambda op, a, b: a * b,
    hlo.Divide: lambda op, a, b: a / b,
    hlo.Negate: lambda op, x: -x,
    hlo.Clamp: lambda op, low, x, high: np.minimum(np.maximum(x, low), high),
    hlo.RoundNearestEven: lambda op, x: np.rint(x),
    hlo.Convert: _convert,
    hlo.BroadcastInDim: _broadcast,
    hlo.Reshape: lambda op, x: x.reshape(op.result.shaped.shape),
    hlo.Transpose: lambda op, x: x.transpose(op.permutation),
    hlo.Reverse: lambda op, x: np.flip(x, op.dimensions),
    hlo.Reduce: lambda op, x, first: x.sum(op.dimensions, np.int32) + first.astype(np.int32),
}
