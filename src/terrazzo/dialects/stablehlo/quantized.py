"""The rules for quantized tensors that do not depend on one op's fields."""

import math
from collections.abc import Mapping

from terrazzo import ir
from terrazzo.define import Constraint
from terrazzo.dialects.quant import QuantizedType, UniformType, expressed
from terrazzo.dialects.stablehlo.claims import equal

QUANTIZED = Constraint(
    "uniformly quantized numbers",
    lambda element: (
        isinstance(element, UniformType) and element.storage.type.width in (2, 4, 8, 16, 32)
    ),
)


def or_quantized(elements: Constraint) -> Constraint:
    """Those elements, and the quantized ones that stand for them."""
    return Constraint(
        elements.description,
        lambda element: (
            elements.test(element)
            or (QUANTIZED.test(element) and elements.test(expressed(element)))
        ),
    )


def uniform_of(value: ir.Value) -> UniformType | None:
    """The element of a quantized tensor."""
    element = ir.element_of(value.type)
    return element if isinstance(element, UniformType) else None


def baseline(type: ir.Type) -> ir.Type:
    """The type with its scales and zero points forgotten."""
    element = ir.element_of(type)
    if not isinstance(element, UniformType):
        return type
    whole = element.storage.of(element.storage.type)
    return ir.shaped_like(type, UniformType(whole, element.expressed, (1.0,), (0,)))


def check_parameters(op: ir.Operation, value: ir.Value, element: UniformType) -> None:
    element.check_fits(op, value.shaped.shape, equal)
    for zero in (min(element.zero_points), max(element.zero_points)):
        if not element.storage.low <= zero <= element.storage.high:
            raise op.error(f"has the zero point {zero}, which {element.storage} cannot hold")


def check_moved(op: ir.Operation, targets: Mapping[int, int]) -> None:
    """The result holds the first operand's elements. Their scales move from an axis to its target.

    A broadcast may repeat a lone scale.
    """
    old, new = (value.shaped.element for value in (op.operands[0], op.results[0]))
    if isinstance(old, UniformType) and not old.is_per_tensor:
        if old.axis is None or old.axis not in targets:
            raise op.error("cannot split, merge or move the axes along which its scales vary")
        repeats = len(new.scales) if isinstance(new, UniformType) and len(old.scales) == 1 else 1
        parameters = old.scales * repeats, old.zero_points * repeats
        old = UniformType(old.storage, old.expressed, *parameters, targets[old.axis])
    if new is not old:
        raise op.error(f"needs its result to hold {old}, but it is {op.results[0].type}")


def reshaped_axes(op: ir.Operation) -> dict[int, int]:
    """The quantized axis of a reshape's operand, and that of its result, if they are the same."""
    old, new = uniform_of(op.operands[0]), uniform_of(op.results[0])
    if not old or not new or old.axis is None or new.axis is None:
        return {}
    before, after = op.operands[0].shaped.shape, op.results[0].shaped.shape
    is_kept = len(old.scales) == len(new.scales) and equal(
        math.prod(before[: old.axis]), math.prod(after[: new.axis])
    )
    return {old.axis: new.axis} if is_kept else {}


def computable_element(op: ir.Operation, value: ir.Value) -> UniformType | None:
    """The element of a quantized tensor. It refuses the types that only `quant`'s ops take."""
    if not isinstance(element := ir.element_of(value.type), QuantizedType):
        return None
    if not isinstance(element, UniformType):
        raise op.error(f"cannot be compiled: {element} has no scales")
    if not QUANTIZED.test(element) or not isinstance(value.type, ir.TensorType):
        raise op.error(
            f"needs ranked tensors with storage of 2, 4, 8, 16 or 32 bits, but has a {value.type}"
        )
    check_parameters(op, value, element)
    return element
