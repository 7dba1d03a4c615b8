"""CHLO's ops whose results need no rounding."""

from math import inf, nan

from terrazzo.dialects import chlo
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import bit_width
from terrazzo.rewrite import RuleSet
from terrazzo.tensor import Tensor, expands, unsigned_type, where

RULES = RuleSet()


@expands(RULES, chlo.Conj)
def negate_imaginary_part(root: chlo.Conj, z: Tensor) -> Tensor:
    return z.real().apply(hlo.Complex, -z.imag()) if z.is_complex else z


@expands(RULES, chlo.IsInf, chlo.IsPosInf, chlo.IsNegInf)
def compare_with_infinity(root: chlo.Test, x: Tensor) -> Tensor:
    if isinstance(root, chlo.IsInf):
        return x.is_infinite()
    return x == (inf if isinstance(root, chlo.IsPosInf) else -inf)


@expands(RULES, chlo.NextAfter)
def step_bits(root: chlo.NextAfter, x: Tensor, goal: Tensor) -> Tensor:
    """It compares integers, since a device may read a subnormal as zero."""
    sign = -(1 << bit_width(x.element) - 1)
    here, there = (where(bits < 0, sign - bits, bits) for bits in (x.bits(), goal.bits()))
    is_outwards = (here < there) == (here > 0)
    bits = where(is_outwards, x.bits() + 1, x.bits() - 1)
    bits = where(here == there, goal.bits(), where(here == 0, (goal.bits() & sign) | 1, bits))
    return where(x.is_nan() | goal.is_nan(), nan, bits.bitcast(x.element))


@expands(RULES, chlo.Mulhi)
def multiply_halves(root: chlo.Mulhi, x: Tensor, y: Tensor) -> Tensor:
    """No wider type is needed. Read as unsigned, a negative factor is 2^width too large."""
    half, unsigned = bit_width(x.element) // 2, unsigned_type(x.element)
    a, b, mask = x.to(unsigned), y.to(unsigned), (1 << half) - 1
    first = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    second = (a & mask) * (b >> half) + (first & mask)
    high = ((a >> half) * (b >> half) + (first >> half) + (second >> half)).to(x.element)
    return high if x.element is unsigned else high - where(x < 0, y, 0) - where(y < 0, x, 0)
