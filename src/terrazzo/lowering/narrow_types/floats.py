"""Conversions between the bits of a narrow float and f32 or f64, for any format of the table.

None of their arithmetic sees a subnormal, which a device may flush or be slow on.
"""

import math

from terrazzo import ir
from terrazzo.support.floats import FLOAT_FORMATS, FloatFormat, float_to_bits
from terrazzo.tensor import Tensor, unsigned_type, where

BYTE = ir.IntegerType(8, "u")


def format_of(element: ir.Type) -> FloatFormat:
    return FLOAT_FORMATS[str(element)]


def decode(byte: Tensor, form: FloatFormat, element: ir.Type) -> Tensor:
    """The number that the bits stand for, in f32 or f64, which both hold it exactly."""
    if form._replace(fraction_bits=10) == format_of(ir.f16):  # It is the high byte of an f16.
        return (byte.to(unsigned_type(ir.f16)) << 8).bitcast(ir.f16).to(element)
    wide = format_of(element)
    bits, dropped = byte.to(ir.IntegerType(wide.width)), wide.fraction_bits - form.fraction_bits
    magnitude = bits & form.sign_bit - 1
    normal = (magnitude << dropped) + (wide.bias - form.bias << wide.fraction_bits)
    if not form.is_signed:
        least = where(bits == 0, float_to_bits(2.0**-form.bias, str(element)), normal)
        return where(bits > form.largest, math.nan, least.bitcast(element))
    # This gives a subnormal a leading 1 and half its scale. Undoing that makes any other larger.
    size = normal.bitcast(element)
    subnormal = size + size - 2.0 ** (1 - form.bias)
    result = where(subnormal < size, subnormal, size).bits()
    result |= (bits ^ magnitude) << wide.width - form.width
    if form.nans == "minus zero":
        result = where(bits == form.sign_bit, -1, result)
    elif form.nans != "none":
        result = where(magnitude > form.largest, result | wide.largest + 1, result)
    return result.bitcast(element)


def encode(x: Tensor, form: FloatFormat) -> Tensor:
    """The bits of the number nearest to an f32 or f64; of two as near, the even one.

    Past the largest comes infinity, or else NaN, or else the largest again. Where there is no NaN,
    one becomes -0, as in XLA.
    """
    wide, bits = format_of(x.element), x.bitcast(unsigned_type(x.element))
    magnitude = _rounded(x, bits & wide.sign_bit - 1, form)
    magnitude = magnitude.minimum(form.largest + (form.nans != "none"))
    if not form.is_signed:
        return where(x.bits() > 0, magnitude, form.largest + 1).to(BYTE)
    result = magnitude | bits >> wide.width - form.width & form.sign_bit
    if form.nans == "ieee":
        result = where(x.is_nan(), result | 1 << form.fraction_bits - 1, result)
    elif form.nans == "minus zero":
        result = where(magnitude == 0, 0, result)
    elif form.nans == "none":
        result = where(x.is_nan(), form.sign_bit, result)
    return result.to(BYTE)


def _rounded(x: Tensor, magnitude: Tensor, form: FloatFormat) -> Tensor:
    """The exponent and fraction of `x`, as though the format had no largest number."""
    wide = format_of(x.element)
    dropped = wide.fraction_bits - form.fraction_bits
    is_odd = magnitude >> dropped & 1 if form.fraction_bits else 1  # Else the leading bit is last.
    normal = magnitude + is_odd + ((1 << dropped - 1) - 1) >> dropped
    normal -= wide.bias - form.bias << form.fraction_bits
    if not form.is_signed:
        return where(magnitude < float_to_bits(1.5 * 2.0**-form.bias, str(x.element)), 0, normal)
    steps = (abs(x) * 2.0 ** (form.bias - 1 + form.fraction_bits)).round()
    subnormal = (steps + 2.0**wide.fraction_bits).bitcast(magnitude.element) & 0xFF
    return where(abs(x) < 2.0 ** (1 - form.bias), subnormal, normal)


def roundable(x: Tensor, form: FloatFormat) -> Tensor:
    """Any real number as an f32 or f64 that has the same nearest number in the format.

    Only a format with no fraction reaches the integers that f32 rounds. With the third bit of one
    cleared, no rounding carries into the two that decide.
    """
    if isinstance(x.element, ir.IntegerType) and x.element.width > 16 and not form.fraction_bits:
        x &= ~(x >> 2)
    return x if x.element is ir.f64 else x.to(ir.f32)


def round_fraction(byte: Tensor, form: FloatFormat, kept: int) -> Tensor:
    """The nearest number with only so many bits of fraction. It overflows as `encode` does."""
    if (dropped := form.fraction_bits - kept) <= 0:
        return byte
    magnitude = byte & form.sign_bit - 1
    rounded = (magnitude + (magnitude >> dropped & 1) + ((1 << dropped - 1) - 1)) >> dropped
    rounded = (rounded << dropped).minimum(form.largest + (form.nans != "none"))
    result = rounded | byte & form.sign_bit
    if form.nans == "minus zero":
        return where((rounded == 0) & (magnitude != 0), 0, result)
    return where(magnitude > form.largest, byte, result)


def total_order_key(byte: Tensor, form: FloatFormat) -> Tensor:
    """A byte that sorts as -NaN, ..., -0, 0, ..., NaN. A lone NaN in the place of -0 is least."""
    if not form.is_signed:
        return byte
    key = where(byte < form.sign_bit, byte | form.sign_bit, ~byte & form.sign_bit - 1)
    if form.nans == "minus zero":
        return where(byte == form.sign_bit, 0, where(byte > form.sign_bit, key + 1, key))
    return key


def next_after(byte: Tensor, goal: Tensor, form: FloatFormat) -> Tensor:
    """The bits of the neighbour that lies towards `goal`."""
    x, y = decode(byte, form, ir.f32), decode(goal, form, ir.f32)
    is_rising = total_order_key(byte, form) < total_order_key(goal, form)
    result = where(is_rising == (x >= 0), byte + 1, byte - 1)
    is_there = byte == goal
    if form.is_signed:
        result = where(x == 0, goal & form.sign_bit | 1, result)
        is_there = x == y
    if form.nans == "minus zero":
        result = where(result == form.sign_bit, 0, result)
    result = where(is_there, goal, result)
    return where(x.is_nan() | y.is_nan(), encode(x.like(math.nan), form), result)
