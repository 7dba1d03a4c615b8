"""Element types: telling them apart, widening them and converting between them."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from terrazzo import ir
from terrazzo.dialects import quant
from terrazzo.dialects.stablehlo.base import bit_width
from terrazzo.support.floats import FLOAT_FORMATS, FloatFormat

Array = NDArray[Any]
DType = np.dtype[Any]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# The types of `ml_dtypes` that take one byte, each with its element type.
_NARROW = {
    ir.dtype_of(element): element
    for element in (
        *(ir.IntegerType(width, sign) for width in (2, 4) for sign in ("", "u")),
        *(ir.FloatType(name) for name, form in FLOAT_FORMATS.items() if form.width <= 8),
    )
}


def dtype_of(value: ir.Value) -> DType:
    return ir.dtype_of(quant.stored(value.shaped.element))


def is_narrow(dtype: DType) -> bool:
    return dtype in _NARROW


def width_of(dtype: DType) -> int:
    return bit_width(_NARROW[dtype]) if is_narrow(dtype) else 8 * dtype.itemsize


def narrow_format(dtype: DType) -> FloatFormat | None:
    return FLOAT_FORMATS.get(str(_NARROW.get(dtype)))


def native_type(dtype: DType) -> DType:
    """For a narrow type, one of NumPy's own that has all its numbers. Any other stays."""
    element = _NARROW.get(dtype)
    if isinstance(element, ir.IntegerType):
        return np.dtype(np.uint8 if element.is_unsigned else np.int8)
    return dtype if element is None else np.dtype(np.float32)


def as_native(x: Array) -> Array:
    return x.astype(native_type(x.dtype)) if is_narrow(x.dtype) else x


def is_float(dtype: DType) -> bool:
    return native_type(dtype).kind == "f" or dtype == BFLOAT16


def is_inexact(dtype: DType) -> bool:
    return native_type(dtype).kind not in "biu"


def unsigned_bits(x: Array) -> Array:
    bits = x.view(f"u{x.itemsize}")
    return np.asarray(bits & (1 << width_of(x.dtype)) - 1) if is_narrow(x.dtype) else bits


def signed_bits(x: Array) -> Array:
    bits, spare = x.view(f"i{x.itemsize}"), 8 * x.itemsize - width_of(x.dtype)
    return np.asarray(bits << spare >> spare) if spare else bits


def from_bits(bits: Array, dtype: DType) -> Array:
    """The numbers whose bits are the lowest of some integers."""
    return unsigned_bits(bits.astype(f"u{dtype.itemsize}").view(dtype)).view(dtype)


def in_total_order(x: Array) -> Array:
    """Integers that sort as -NaN, -inf, ..., -0.0, 0.0, ..., inf, NaN."""
    bits, form = signed_bits(x), narrow_format(x.dtype)
    if form and not form.is_signed:
        return unsigned_bits(x)
    if form and form.nans == "minus zero":
        return np.where(bits == -128, bits, np.where(bits < 0, -128 - bits, bits))
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def as_double(x: Array) -> Array:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64, copy=False)


def accumulator_type(dtype: DType) -> DType:
    """A type in which long sums lose nothing that `dtype` can show. Integers just wrap."""
    if dtype.kind == "c":
        return np.dtype(np.clongdouble if dtype == np.complex128 else np.complex128)
    if is_float(dtype):
        return np.dtype(np.longdouble if dtype == np.float64 else np.float64)
    return native_type(dtype)


def convert(x: Array, dtype: DType) -> Array:
    """Integers wrap, floats round once, and a float that becomes an integer saturates."""
    x = np.asarray(x)
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = x.real
    x = x.astype(np.float32) if x.dtype == BFLOAT16 else as_native(x)
    if native_type(dtype).kind in "iu":
        x = _saturate(as_double(x), dtype) if is_float(x.dtype) else x
        return from_bits(x, dtype) if is_narrow(dtype) else x.astype(dtype)
    form = narrow_format(dtype)
    if (form or dtype == BFLOAT16) and x.dtype != np.float32:
        x = _round_to_odd(x)
    if form and form.nans == "none":
        x = np.where(np.isnan(x), np.float32(-0.0), x)  # As in XLA, whatever its sign.
    return x.astype(dtype)


def _saturate(x: Array, dtype: DType) -> Array:
    limits, dtype = ml_dtypes.iinfo(dtype), native_type(dtype)  # type: ignore[no-untyped-call]
    # The greatest 64-bit integers are not floats, but the power of two above them is.
    is_above = x >= float(limits.max + 1)
    inside = np.where(is_above | np.isnan(x), 0, np.maximum(x, limits.min)).astype(dtype)
    return np.where(is_above, dtype.type(limits.max), inside)


def _round_to_odd(x: Array) -> Array:
    """An f32 whose last bit tells whether any were lost, so that rounding it again is right."""
    nearest = x.astype(np.float32)
    exact = x.astype(np.longdouble if x.dtype.kind in "iu" else x.dtype)
    towards_zero = unsigned_bits(nearest) - (np.abs(nearest) > np.abs(exact))
    return np.asarray(towards_zero | (nearest != exact)).view(np.float32)
