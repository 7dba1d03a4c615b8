"""Canonical rules that compute an op whose operands are splat constants."""

import math
import operator
from collections.abc import Callable

import numpy as np

from terrazzo import ir
from terrazzo.dialects.stablehlo import build
from terrazzo.dialects.stablehlo import elementwise as ops
from terrazzo.dialects.stablehlo.base import ORDINARY
from terrazzo.dialects.stablehlo.build import everywhere, sized_rule
from terrazzo.dialects.stablehlo.indexing import DynamicSlice, Gather
from terrazzo.dialects.stablehlo.shapes import BroadcastInDim, Reshape, Reverse, Slice, Transpose
from terrazzo.rewrite import m


def _divide(lhs: int, rhs: int) -> int:
    return abs(lhs) // abs(rhs) * (-1 if (lhs < 0) != (rhs < 0) else 1) if rhs else -1


# These work on unbounded integers; the result is wrapped afterwards.
_INTEGER_FOLDS: dict[type[ir.Operation], Callable[..., int]] = {
    ops.Abs: abs,
    ops.Negate: operator.neg,
    ops.Sign: lambda number: (number > 0) - (number < 0),
    ops.Not: operator.invert,
    ops.Add: operator.add,
    ops.Subtract: operator.sub,
    ops.Multiply: operator.mul,
    ops.Divide: _divide,
    ops.Remainder: lambda lhs, rhs: lhs - rhs * _divide(lhs, rhs),
    ops.Maximum: max,
    ops.Minimum: min,
    ops.Clamp: lambda low, number, high: min(max(number, low), high),
    ops.And: operator.and_,
    ops.Or: operator.or_,
    ops.Xor: operator.xor,
}
_BOOLEAN_FOLDS = _INTEGER_FOLDS | {ops.Add: operator.or_}


def _number(name: str) -> m.Matcher:
    return everywhere(m.constant_int(name) | m.constant_float(name))


def splat_of(value: ir.Value) -> ir.DenseElements | None:
    if isinstance(value.op, BroadcastInDim) and value.shaped.is_symbolic:
        value = value.op.operand
    constant = ir.constant_of(value)
    return constant if isinstance(constant, ir.DenseElements) and constant.is_splat else None


@sized_rule(m.op((BroadcastInDim, Reshape, Transpose, Slice, Reverse, DynamicSlice, Gather)))
def fold_moved_splat(root: ir.Operation) -> ir.Value | None:
    source, type = splat_of(root.operands[0]), root.results[0].shaped
    is_folded = (
        type.is_symbolic and isinstance(root, BroadcastInDim) and not root.operand.shaped.rank
    )
    if source is None or is_folded:
        return None
    return build.splat(type, source.array[(0,) * source.type.rank])


@sized_rule(m.op(tuple(_INTEGER_FOLDS)))
def fold_integer_splats(root: ops.Elementwise) -> ir.Value | None:
    element = root.result.shaped.element
    if not isinstance(element, ir.IntegerType):
        return None
    numbers = []
    for operand in root.operands:
        constant = splat_of(operand)
        if constant is None or constant.splat_value is None:
            return None
        numbers.append(constant.splat_value.value)
    fold = (_BOOLEAN_FOLDS if element is ir.i1 else _INTEGER_FOLDS)[type(root)]
    return build.splat(root.result.shaped, element.wrap(fold(*numbers)))


@sized_rule(m.op(ops.Compare, _number("lhs"), _number("rhs")))
def fold_compared_splats(root: ops.Compare, lhs: float, rhs: float) -> ir.Value | None:
    if root.compare_type == "TOTALORDER":
        return None
    holds = getattr(operator, root.comparison_direction.lower())
    return build.splat(root.result.shaped, holds(lhs, rhs))


@sized_rule(m.op(ops.Convert, _number("number")))
def fold_converted_splat(root: ops.Convert, number: float) -> ir.Value | None:
    type = root.result.shaped
    if not ORDINARY.test(type.element) or math.isnan(number):
        return None
    if type.element is ir.i1:
        return build.splat(type, number != 0)
    if isinstance(type.element, ir.IntegerType):
        if isinstance(number, float):
            limits = np.iinfo(ir.dtype_of(type.element))
            number = min(max(number, limits.min), limits.max)
        return build.splat(type, type.element.wrap(int(number)))
    # A number reaches bf16 by way of f32, and the rest by way of f64. Rounding twice is wrong.
    on_the_way = ir.number_attr(number, ir.f32 if type.element is ir.bf16 else ir.f64)
    if not isinstance(type.element, ir.FloatType) or on_the_way.value != number:
        return None
    return build.splat(type, ir.number_attr(number, type.element).value)
