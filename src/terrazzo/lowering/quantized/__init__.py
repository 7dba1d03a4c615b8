"""Takes quantized programs to plain StableHLO whose products can use dot instructions."""

from terrazzo.lowering.quantized.ops import lower_quantized
from terrazzo.lowering.quantized.zero_points import fold_zero_points

__all__ = ["fold_zero_points", "lower_quantized"]
