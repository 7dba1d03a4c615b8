"""Taking floats apart and putting them together, without rounding."""

import math

from terrazzo import ir
from terrazzo.dialects import arith
from terrazzo.lowering.terms import Term, fma, where
from terrazzo.support.floats import float_to_bits

# A number with more digits than one float holds: a head, and a much smaller tail to add to it.
Pair = tuple[Term, Term]


def high_half(x: Term) -> Term:
    """The leading half of the digits. The product of two such numbers is exact."""
    dropped = x.format.precision - x.format.precision // 2
    return (x.bits() & -(1 << dropped)).bitcast(x.element)


def rough_quotient(dividend: Term, divisor: Term) -> Term:
    """A division that may be a few ULP off, which spares a shader the work of rounding it right."""
    division = arith.DivF(dividend.value, divisor.value)
    division.fastmath = frozenset({"afn"})
    return Term(division.result)


def accumulate(start: Pair, *addends: Term) -> Pair:
    """Adds ever finer pieces to a pair. What each sum loses to rounding goes into the tail."""
    head, tail = start
    for addend in addends:
        total = head + addend
        head, tail = total, tail + ((head - total) + addend)
    return head, tail


def _shorten(head: Term, tail: Term) -> Pair:
    """The same sum, with a head that multiplies exactly."""
    short = high_half(head + tail)
    return short, (head - short) + tail


def times_constant(head: Term, tail: Term, constant: tuple[float, ...]) -> Pair:
    """The product of a pair and a constant that comes in pieces."""
    head, tail = _shorten(head, tail)
    return head * constant[0], fma(head, math.fsum(constant[1:]), tail * math.fsum(constant))


def nearest_integer(x: Term, factor: float, offset: int = 0) -> tuple[Term, Term]:
    """The integer k nearest to x times `factor`, and an integer whose low bits are k + `offset`.

    Adding a number whose last place is 1 does both the rounding and the conversion. Unlike
    `arith.fptosi`, that is defined for every x.
    """
    shifter = x.like(1.5 * 2**x.format.fraction_bits + offset)
    shifted = x + shifter if factor == 1 else fma(x, factor, shifter)
    return shifted - shifter, shifted.bits()


def power_of_two(biased: Term, like: Term) -> Term:
    """The float whose stored exponent is in the low bits of `biased`. Zero gives 0.0."""
    return (biased << like.format.fraction_bits).bitcast(like.element)


def scale(x: Term, twice_biased: Term) -> Term:
    """x 2^k, given k plus twice the bias. Two factors reach overflow and the subnormals."""
    half = twice_biased >> 1
    return x * power_of_two(half, x) * power_of_two(twice_biased - half, x)


def exponent_field(x: Term) -> Term:
    """The e that brings a positive normal x / 2^e nearest to 1, in an exponent's place."""
    lowest = float_to_bits(math.sqrt(0.5), str(x.element))
    return (x.bits() - lowest) & -(1 << x.format.fraction_bits)


def decompose(x: Term) -> tuple[Term, Term]:
    """For a positive finite x, the m and the integer e with x = m 2^e and 1/2 <= m^2 < 2."""
    format = x.format
    is_subnormal = x < 2.0 ** (1 - format.bias)
    x = where(is_subnormal, x * 2.0**format.precision, x)
    field = exponent_field(x)
    exponent = field >> format.fraction_bits
    significand = (x.bits() - field).bitcast(x.element)
    return significand, where(is_subnormal, exponent - format.precision, exponent)


def small_to_float(integer: Term, like: Term) -> Term:
    """Goes through i32, since few CPUs convert vectors of i64."""
    return integer.to(ir.i32).to(like.element)
