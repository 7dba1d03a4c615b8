"""StableHLO's canonical rules. None may change a result, even by the sign of a zero."""

import math

from terrazzo import ir
from terrazzo.dialects.stablehlo import build
from terrazzo.dialects.stablehlo.build import everywhere, sized_rule
from terrazzo.dialects.stablehlo.control import Conditional, If, While
from terrazzo.dialects.stablehlo.elementwise import (
    BitcastConvert,
    Convert,
    Divide,
    Maximum,
    Minimum,
    Multiply,
    Select,
)
from terrazzo.dialects.stablehlo.shapes import BroadcastInDim, Reshape, Slice, Transpose
from terrazzo.ir import Value
from terrazzo.rewrite import m

_LEAST_NORMAL: dict[ir.Type, float] = {
    ir.f16: 2**-14,
    ir.bf16: 2**-126,
    ir.f32: 2**-126,
    ir.f64: 2**-1022,
}


@sized_rule(m.op((Reshape, Slice, Convert, BitcastConvert), m.any("source")))
def drop_op_that_keeps_the_type(root: ir.Operation, source: Value) -> Value | None:
    return source if source.type is root.results[0].type else None


@sized_rule(m.op(Transpose))
def drop_identity_transpose(root: Transpose) -> Value | None:
    return root.operand if _is_sorted(root.permutation) else None


@sized_rule(m.op(BroadcastInDim))
def drop_identity_broadcast(root: BroadcastInDim) -> Value | None:
    keeps_type = root.operand.type is root.result.type
    return root.operand if keeps_type and _is_sorted(root.broadcast_dimensions) else None


def _is_sorted(dimensions: tuple[int, ...]) -> bool:
    return list(dimensions) == sorted(dimensions)


@sized_rule(m.op(Reshape, m.op(Reshape, m.any("source"))))
def merge_reshapes(root: Reshape, source: Value) -> Reshape:
    """Only the last shape of a chain matters."""
    return Reshape(source, root.result.type)


@sized_rule(m.op(Transpose, m.op(Transpose, name="inner")))
def merge_transposes(root: Transpose, inner: Transpose) -> Transpose:
    permutation = [inner.permutation[dimension] for dimension in root.permutation]
    return Transpose(inner.operand, permutation, root.result.type)


@sized_rule(m.op(BroadcastInDim, m.op(BroadcastInDim, name="inner")))
def merge_broadcasts(root: BroadcastInDim, inner: BroadcastInDim) -> BroadcastInDim:
    dimensions = [root.broadcast_dimensions[dimension] for dimension in inner.broadcast_dimensions]
    return BroadcastInDim(inner.operand, dimensions, root.result.type)


@sized_rule(m.op(Transpose, m.op(BroadcastInDim, name="inner")))
def merge_transpose_into_broadcast(root: Transpose, inner: BroadcastInDim) -> BroadcastInDim:
    dimensions = [root.permutation.index(dimension) for dimension in inner.broadcast_dimensions]
    return BroadcastInDim(inner.operand, dimensions, root.result.type)


@sized_rule(m.op(Select, everywhere(m.constant_int("pred")), m.any(), m.any()))
def select_on_constant(root: Select, pred: int) -> Value:
    return root.on_true if pred else root.on_false


@sized_rule(
    m.commutative(Maximum, m.any("other"), everywhere(m.negative_infinity()))
    | m.commutative(Minimum, m.any("other"), everywhere(m.positive_infinity()))
)
def drop_infinite_bound(root: Maximum | Minimum, other: Value) -> Value:
    return other


@sized_rule(m.op(Divide, m.any(), everywhere(m.constant_float("divisor"))))
def multiply_by_exact_reciprocal(root: Divide, divisor: float) -> Multiply | None:
    """Both numbers must be normal, since a device may read a subnormal as zero."""
    type = root.result.shaped
    least = _LEAST_NORMAL.get(type.element, math.inf)
    if abs(math.frexp(divisor)[0]) != 0.5 or not least <= abs(divisor) <= 1 / least:
        return None
    return Multiply(root.lhs, build.splat(type, 1 / divisor))


@sized_rule(m.op(While))
def capture_unchanged_values(root: While) -> list[Value] | None:
    """What a loop only reads, such as a model's weights, then needs no buffer of its own."""
    steps = zip(root.inputs, root.body.arguments, root.body.terminator.operands, strict=True)
    unchanging = {i for i, (first, old, new) in enumerate(steps) if new in (first, old)}
    return build.loop_without(root, unchanging) if unchanging else None


@sized_rule(m.op(Conditional, m.constant_int("choice")))
def take_constant_branch(root: Conditional, choice: int) -> list[Value]:
    index = int(not choice) if isinstance(root, If) else choice
    return ir.inline_block(root.regions[index if 0 <= index < len(root.regions) else -1].block, ())
