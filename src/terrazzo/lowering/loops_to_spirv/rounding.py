"""Makes division and `sqrt` correctly rounded, however loose the driver's own are.

Vulkan allows a quotient an error of 2.5 ULP, a root more, and an f64 the accuracy of an f32. It
promises nothing for a divisor above 2^126. So the driver's result serves only as an estimate:

1. The operands are scaled to the middle of the range, where no later step overflows or underflows.
2. The leading half of the estimate leaves an exact remainder, which gives the other half. The sum
   of the halves is the right result, or else its neighbour.
3. The exact remainder of that sum says which.

Each product has factors of half the digits, so none needs a fused multiply-add. No step needs an
integer, and so none needs a feature that the device may lack.
"""

from math import nan

from terrazzo import ir
from terrazzo.artifact.code import ROUNDS_CORRECTLY
from terrazzo.dialects import arith, math, spirv
from terrazzo.lowering.terms import Term, fma, where


def round_in_shader(function: spirv.Func) -> None:
    """A driver that needs no help says so by a specialization constant, and drops this code.

    So one shader is right on every driver, wherever it was compiled.
    """
    if not (ops := inexact_ops(function)):
        return
    with ir.before(function):
        flag = spirv.SpecConstant("__rounds_correctly", ir.number_attr(False, ir.i1))
        flag.attributes["spec_id"] = ir.number_attr(ROUNDS_CORRECTLY, ir.i32)
    for op in ops:
        with ir.before(op):
            needs_no_help = Term(spirv.ReferenceOf(flag.sym_name, ir.i1).result)
            own = Term(type(op)(*op.operands).results[0])
            op.replace([where(needs_no_help, own, correctly_rounded(op)).value])


def inexact_ops(root: ir.Operation) -> list[ir.Operation]:
    """Each division and square root, but those of f32 that may be approximate."""
    return [
        op
        for op in root.walk()
        if isinstance(op, arith.DivF | math.Sqrt)
        and ("afn" not in op.fastmath or ir.element_of(op.result.type) is ir.f64)
    ]


def correctly_rounded(op: ir.Operation) -> Term:
    operands = map(Term, op.operands)
    return _quotient(*operands) if isinstance(op, arith.DivF) else _root(*operands)


def _quotient(dividend: Term, divisor: Term) -> Term:
    (a, _, a_unscale), (b, b_scale, _) = _scaled(dividend), _scaled(divisor)
    rough_inverse = 1 / b
    inverse = _sharpened(rough_inverse, b)
    head, b_head = _leading_half(a * inverse), _leading_half(b)
    b_tail = b - b_head
    rest = a - head * b_head - head * b_tail
    q = fma(rest, inverse, head)
    tail = q - head
    rest = rest - tail * b_head - tail * b_tail
    other = _neighbour(q, rest * inverse)
    rounded = where(abs(rest - (other - q) * b) < abs(rest), other, q)
    unscale = a_unscale * b_scale
    # A zero, an infinity or a NaN among the operands makes q a zero or a NaN.
    return where(_is_ordinary(abs(q)), rounded, a * rough_inverse) * unscale * unscale


def _root(operand: Term) -> Term:
    x, _, unscale = _scaled(operand)
    estimate = x.apply(math.Sqrt)
    if x.element is ir.f64:
        estimate += (x - estimate * estimate) / (estimate + estimate)
    head = _leading_half(estimate)
    # For the root r, x - head^2 = (r - head) (r + head).
    total = head + estimate
    inverse = _sharpened(1 / total, total)
    rest = x - head * head
    r = fma(rest, inverse, head)
    tail = r - head
    rest = rest - (head + head) * tail - tail * tail
    other = _neighbour(r, rest * inverse)
    # Tuckerman's test: the root is above the midpoint of two neighbours if x exceeds their product.
    is_above = rest > r * (other - r)
    rounded = where(is_above ^ (other < r), other, r)
    return where(x < 0, nan, where(_is_ordinary(r), rounded * unscale, x))


def _scaled(x: Term) -> tuple[Term, Term, Term]:
    """x s^2, s and 1 / s, for a power of two s that puts x in the middle third of the range."""
    step = 2.0 ** (x.format.bias // 3)
    magnitude = abs(x)
    is_large, is_small = magnitude > step, magnitude < 1 / step
    scale = where(is_large, 1 / step, where(is_small, x.like(step), 1))
    return x * scale * scale, scale, where(is_large, step, where(is_small, x.like(1 / step), 1))


def _sharpened(inverse: Term, x: Term) -> Term:
    """An inverse with well over half the digits. In f64, that takes one of Newton's steps."""
    return fma(inverse, 1 - x * inverse, inverse) if x.element is ir.f64 else inverse


def _leading_half(x: Term) -> Term:
    """Veltkamp's splitting. It rounds, so what is left has at most half the digits too."""
    large = x * (2.0 ** ((x.format.precision + 1) // 2) + 1)
    return large - (large - x)


def _neighbour(x: Term, error: Term) -> Term:
    """The next float on the side of the error, or x if the error is well under half a ULP."""
    return fma(error, 1.5, x)


def _is_ordinary(x: Term) -> Term:
    """Whether a scaled result is above zero. A constant zero would have to be hidden."""
    return x > 2.0 ** (1 - x.format.bias)
