"""A driver that does the worst that Vulkan allows."""

import numpy as np

from terrazzo import ir
from terrazzo.dialects import arith, math
from terrazzo.lowering.terms import Term, copysign, where


def degrade(root):
    """Splits each fma, and spoils each quotient and root. An f64 is as far off as an f32."""
    for op in root.find(math.Fma):
        with ir.before(op):
            op.replace([(Term(op.a) * Term(op.b) + Term(op.c)).value])
    for op in root.find(arith.DivF):
        with ir.before(op):
            quotient, size = moved(Term(op.lhs) / Term(op.rhs), 3), abs(Term(op.rhs))
            # Its reciprocal is subnormal, and so is flushed.
            is_huge = size > 2.0 ** (size.format.bias - 1)
            op.replace([where(is_huge, Term(op.lhs) * copysign(0, Term(op.rhs)), quotient).value])
    for op in root.find(math.Sqrt):
        with ir.before(op):
            root_of_size = moved(abs(Term(op.operand)).apply(math.Sqrt), 7)
            op.replace([root_of_size.value])  # Below zero, it is undefined.
    return root


def moved(x, most):
    """By up to so many places of an f32, either way, as its own bits decide."""
    bits = x.bits()
    places = ((bits ^ bits >> 7 ^ bits >> x.format.fraction_bits) & 0xFFFF) % (2 * most + 1) - most
    is_ordinary = (abs(x) > 2.0 ** (2 - x.format.bias)) & (abs(x) < np.inf)
    return where(is_ordinary, (bits + (places << x.format.precision - 24)).bitcast(x.element), x)
