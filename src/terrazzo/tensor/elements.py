"""Element types that follow from others."""

from terrazzo import ir
from terrazzo.dialects.stablehlo.base import bit_width


def working_type(element: ir.Type) -> ir.Type:
    """The type in which to compute a result of many steps, so that it is rounded only once."""
    return ir.f32 if element in (ir.f16, ir.bf16) else element


def unsigned_type(element: ir.Type) -> ir.Type:
    """The unsigned integer of the same width."""
    return element if element is ir.i1 else ir.IntegerType(bit_width(element), "u")


def real_type(element: ir.Type) -> ir.Type:
    """The type of a complex number's parts. Any other stays as it is."""
    return element.element if isinstance(element, ir.ComplexType) else element
