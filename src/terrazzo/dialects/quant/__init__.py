"""Quantized types, whose integers stand for real numbers, and the casts to and from them."""

from terrazzo.dialects.quant import syntax  # noqa: F401 (it adds parsers)
from terrazzo.dialects.quant.ops import Cast, DequantizeCast, QuantizeCast, StorageCast
from terrazzo.dialects.quant.types import (
    AnyType,
    CalibratedType,
    QuantizedType,
    Storage,
    UniformType,
    expressed,
    is_quantized,
    stored,
)

__all__ = [
    "AnyType",
    "CalibratedType",
    "Cast",
    "DequantizeCast",
    "QuantizeCast",
    "QuantizedType",
    "Storage",
    "StorageCast",
    "UniformType",
    "expressed",
    "is_quantized",
    "stored",
]
