"""Expands elementary functions into arithmetic, once for every target.

The formulas ask little of a device. Those for f32 use only f32 and i32. None needs `math.fma` to be
fused, or subnormals to be kept. Those that models use most need no correctly rounded division.
"""

from terrazzo.lowering.expand_math.rules import expand_math

__all__ = ["expand_math"]
