"""The elementwise ops. They broadcast, so a region of scalars can run on whole arrays."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from terrazzo import ir
from terrazzo.dialects import chlo
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import bit_width
from terrazzo.reference import complexes, special
from terrazzo.reference.numbers import (
    Array,
    as_double,
    as_native,
    convert,
    dtype_of,
    in_total_order,
    is_float,
    is_inexact,
    is_narrow,
    narrow_format,
    native_type,
    signed_bits,
    unsigned_bits,
    width_of,
)
from terrazzo.support.floats import FloatFormat

Function = Callable[..., Any]

NEWTON_STEPS = 6
MOST_BROADCAST_RANK = 32  # Some of NumPy's functions take no more.

# --- Integers ---


def _divide(lhs: Array, rhs: Array) -> Any:
    if is_inexact(lhs.dtype):
        return lhs / rhs
    # NumPy rounds down, and wraps the most negative number over -1 as XLA does.
    quotient = lhs // rhs + ((lhs % rhs != 0) & ((lhs < 0) != (rhs < 0)))
    return np.where(rhs == 0, ~np.zeros_like(lhs), quotient)


def _remainder(lhs: Array, rhs: Array) -> Any:
    return np.fmod(lhs, rhs) if is_float(lhs.dtype) else lhs - _divide(lhs, rhs) * rhs


def _power(base: Array, exponent: Array) -> Any:
    if is_inexact(base.dtype):
        # For a scalar exponent of 0.5, `np.power` takes a root, which is wrong at -0.0 and -inf.
        return np.float_power(base, exponent)
    # A negative power rounds to 0, but for those of 1 and -1, which only its parity decides.
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)


def _shift_left(x: Array, amount: Array) -> Any:
    """NumPy defines its shifts by the width or more, as StableHLO does."""
    return unsigned_bits(x) << unsigned_bits(amount)


def _shift_right_logical(x: Array, amount: Array) -> Any:
    return unsigned_bits(x) >> unsigned_bits(amount)


def _shift_right_arithmetic(x: Array, amount: Array) -> Any:
    return signed_bits(x) >> signed_bits(np.minimum(unsigned_bits(amount), 8 * x.itemsize - 1))


def _multiply_high(lhs: Array, rhs: Array) -> Any:
    product = as_native(lhs).astype(object) * as_native(rhs).astype(object)
    return np.asarray(product >> width_of(lhs.dtype), native_type(lhs.dtype))


def _count_leading_zeros(x: Array) -> Any:
    filled = unsigned_bits(x)
    for distance in (1, 2, 4, 8, 16, 32):
        filled = filled | (filled >> distance)
    return width_of(x.dtype) - np.bitwise_count(filled)


# --- Floats and complex numbers ---


def _sign(x: Array) -> Any:
    return np.where(x == 0, x, np.sign(x))


def _maximum(lhs: Array, rhs: Array) -> Any:
    if not is_float(lhs.dtype):
        return np.maximum(lhs, rhs)
    # NumPy's own maximum takes either of two zeros.
    return np.where((lhs > rhs) | np.isnan(lhs) | ((lhs == rhs) & np.signbit(rhs)), lhs, rhs)


def _minimum(lhs: Array, rhs: Array) -> Any:
    return -_maximum(-lhs, -rhs) if is_float(lhs.dtype) else np.minimum(lhs, rhs)


def _round_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _logistic(x: Array) -> Any:
    return np.where(x.real < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


def _fma(a: Array, b: Array, c: Array) -> Any:
    """An f64 holds the product of narrower floats. Rounded to odd, the sum can be rounded again."""
    if a.dtype == np.float64:
        return np.vectorize(_fma_of_doubles, [np.float64])(a, b, c)
    product, addend = as_double(a) * as_double(b), as_double(c)
    total = np.asarray(product + addend)
    lost = np.where(abs(product) > abs(addend), product - total + addend, addend - total + product)
    is_settled = ~(abs(lost) > 0) | (unsigned_bits(total) & 1 == 1)
    return np.where(is_settled, total, np.nextafter(total, lost * np.inf))


def _fma_of_doubles(a: float, b: float, c: float) -> float:
    if not (a and b and math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    """For the functions that Python has and NumPy lacks."""
    return lambda x: np.fromiter(map(function, x.flat), np.float64, x.size).reshape(x.shape)


_erf, _erfc = _each(math.erf), _each(math.erfc)


def _erf_inv(x: Array) -> Any:
    """Newton's method on the logarithm of erfc, which is concave and has no flat tail."""
    size = np.abs(x)
    y = np.sqrt(-np.log1p(-size * size))
    for _ in range(NEWTON_STEPS):
        tail = _erfc(y)
        miss = np.where(size < 0.5, np.log1p(-_erf(y)), np.log(tail)) - np.log1p(-size)
        y = y + miss * (tail * np.exp(y * y) * math.sqrt(math.pi) / 2)
    return np.copysign(np.where(size == 1, np.inf, y), x)


# --- Ops that read their own attributes or types ---


def _compare(op: hlo.Compare, lhs: Array, rhs: Array) -> Any:
    if op.compare_type == "TOTALORDER":
        lhs, rhs = in_total_order(lhs), in_total_order(rhs)
    lhs, rhs = as_native(lhs), as_native(rhs)
    holds = getattr(operator, op.comparison_direction.lower())
    if lhs.dtype.kind == "c":
        return np.where(lhs.real == rhs.real, holds(lhs.imag, rhs.imag), holds(lhs.real, rhs.real))
    return holds(lhs, rhs)


def _bitcast(op: hlo.BitcastConvert, x: Array) -> Array:
    dtype = dtype_of(op.result)
    if x.dtype == dtype or op.operand.shaped.rank == op.result.shaped.rank:
        return unsigned_bits(x).view(dtype) if is_narrow(x.dtype) else x.view(dtype)
    data = np.ascontiguousarray(x).reshape(-1).view(np.uint8)
    old, new = (min(bit_width(value.shaped.element), 8) for value in (op.operand, op.result))
    if old != new:
        bits = np.unpackbits(data[:, None], axis=1, count=old, bitorder="little")
        data = np.packbits(bits.reshape(-1, new), axis=1, bitorder="little").ravel()
    return data.view(dtype).reshape(op.result.shaped.shape)


def _reduce_precision(op: hlo.ReducePrecision, x: Array) -> Any:
    if form := narrow_format(x.dtype):
        return _reduce_narrow_precision(op, x, form)
    one = int(unsigned_bits(np.ones((), x.dtype)))
    fraction_bits = (one & -one).bit_length() - 1
    bits = unsigned_bits(x)
    if (dropped := fraction_bits - op.mantissa_bits) > 0:
        nearly_half, is_odd = (1 << dropped - 1) - 1, (bits >> dropped) & 1
        bits = (bits + nearly_half + is_odd) >> dropped << dropped
    rounded = as_double(np.asarray(bits).view(x.dtype))
    if op.exponent_bits < 8 * x.itemsize - 1 - fraction_bits:
        too_large = 2.0 ** (1 << op.exponent_bits - 1)
        size = np.where(np.abs(rounded) >= too_large, np.inf, np.abs(rounded))
        rounded = np.copysign(np.where(size < 4 / too_large, 0, size), rounded)
    return np.where(np.isnan(x), x, convert(rounded, x.dtype))


def _reduce_narrow_precision(op: hlo.ReducePrecision, x: Array, form: FloatFormat) -> Array:
    """With no bit of fraction left, a tie goes to the even exponent as the type stores it."""
    exact, kept = as_double(x), min(op.mantissa_bits, form.fraction_bits)
    exponent = (unsigned_bits(x).astype(int) & form.sign_bit - 1) >> form.fraction_bits
    step = 2.0 ** (np.maximum(exponent, form.is_signed) - form.bias - kept)
    shift = (exponent > 0) * (exponent + 1) % 2 * (kept == 0)
    size = (np.rint(np.abs(exact) / step + shift) - shift) * step
    rounded = convert(np.copysign(size, exact), x.dtype)
    if op.exponent_bits >= form.exponent_bits:
        return rounded
    return convert(_reduce_precision(op, as_native(rounded)), x.dtype)


# --- The table ---

# These see the bits of their operands.
_BITWISE: dict[type[ir.Operation], Function] = {
    hlo.Convert: lambda x: x,
    hlo.CountLeadingZeros: _count_leading_zeros,
    hlo.Popcnt: lambda x: np.bitwise_count(unsigned_bits(x)),
    hlo.Select: np.where,
    hlo.ShiftLeft: _shift_left,
    hlo.ShiftRightArithmetic: _shift_right_arithmetic,
    hlo.ShiftRightLogical: _shift_right_logical,
    chlo.Mulhi: _multiply_high,
    chlo.NextAfter: lambda x, goal: np.where(x == goal, goal, np.nextafter(x, goal)),
}
# Their results are exact, or are rounded just once as they stand.
_EXACT: dict[type[ir.Operation], Function] = {
    hlo.Abs: np.abs,
    hlo.Add: np.add,
    hlo.And: np.bitwise_and,
    hlo.Ceil: np.ceil,
    hlo.Clamp: lambda low, x, high: _minimum(_maximum(x, low), high),
    hlo.Complex: complexes.join,
    hlo.Floor: np.floor,
    hlo.Fma: _fma,
    hlo.Imag: np.imag,
    hlo.IsFinite: np.isfinite,
    hlo.Maximum: _maximum,
    hlo.Minimum: _minimum,
    hlo.Multiply: np.multiply,
    hlo.Negate: np.negative,
    hlo.Not: np.invert,
    hlo.Or: np.bitwise_or,
    hlo.Real: np.real,
    hlo.RoundNearestEven: np.rint,
    hlo.Subtract: np.subtract,
    hlo.Xor: np.bitwise_xor,
    chlo.Conj: np.conjugate,
    chlo.IsInf: np.isinf,
    chlo.IsNegInf: lambda x: x == -np.inf,
    chlo.IsPosInf: lambda x: x == np.inf,
    chlo.Square: lambda x: x * x,
}
# These see floats and complex numbers in double precision.
_WIDENED: dict[type[ir.Operation], Function] = {
    hlo.Atan2: np.arctan2,
    hlo.Cbrt: np.cbrt,
    hlo.Cosine: np.cos,
    hlo.Divide: _divide,
    hlo.Exp2: np.exp2,
    hlo.Exponential: np.exp,
    hlo.ExponentialMinusOne: np.expm1,
    hlo.Log: np.log,
    hlo.Log2: np.log2,
    hlo.LogPlusOne: np.log1p,
    hlo.Logistic: _logistic,
    hlo.Power: _power,
    hlo.Remainder: _remainder,
    hlo.RoundNearestAfz: _round_away,
    hlo.Rsqrt: lambda x: 1 / np.sqrt(x),
    hlo.Sign: _sign,
    hlo.Sine: np.sin,
    hlo.Sqrt: np.sqrt,
    hlo.Tan: np.tan,
    hlo.Tanh: np.tanh,
    chlo.Acos: np.arccos,
    chlo.Acosh: np.arccosh,
    chlo.Asin: np.arcsin,
    chlo.Asinh: np.arcsinh,
    chlo.Atan: np.arctan,
    chlo.Atanh: np.arctanh,
    chlo.BesselI1e: special.bessel_i1e,
    chlo.Cosh: np.cosh,
    chlo.Digamma: special.digamma,
    chlo.Erf: _erf,
    chlo.ErfInv: _erf_inv,
    chlo.Erfc: _erfc,
    chlo.Lgamma: special.lgamma,
    chlo.Polygamma: special.polygamma,
    chlo.Sinh: np.sinh,
    chlo.Tan: np.tan,
    chlo.Zeta: special.zeta,
}


def _apply(op: hlo.Elementwise, function: Function, *operands: Array) -> Array:
    shape = max((x.shape for x in operands), key=len)
    if len(shape) > MOST_BROADCAST_RANK:
        return _apply(op, function, *(x.ravel() for x in operands)).reshape(shape)
    return convert(function(*operands), dtype_of(op.result))


def _bitwise(op: hlo.Elementwise, *operands: Array) -> Array:
    return _apply(op, _BITWISE[type(op)], *operands)


def _exact(op: hlo.Elementwise, *operands: Array) -> Array:
    return _apply(op, _EXACT[type(op)], *map(as_native, operands))


def _widened(op: hlo.Elementwise, *operands: Array) -> Array:
    """A narrow float's result goes through f32, whose underflow makes NaN of an f8E8M0FNU."""
    wide = (as_double(x) if is_inexact(x.dtype) else as_native(x) for x in operands)
    own = complexes.FUNCTIONS.get(type(op)) if operands[0].dtype.kind == "c" else None
    function, dtype = own or _WIDENED[type(op)], native_type(dtype_of(op.result))
    return _apply(op, lambda *xs: convert(function(*xs), dtype), *wide)


MEANINGS: dict[type[ir.Operation], Function] = {
    **dict.fromkeys(_BITWISE, _bitwise),
    **dict.fromkeys(_EXACT, _exact),
    **dict.fromkeys(_WIDENED, _widened),
    hlo.BitcastConvert: _bitcast,
    hlo.Compare: _compare,
    hlo.ReducePrecision: _reduce_precision,
}
