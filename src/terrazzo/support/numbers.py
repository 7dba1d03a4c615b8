"""Integers of an exact width."""

from terrazzo.support.sizes import least


def to_unsigned(value: int, width: int) -> int:
    return value & ((1 << width) - 1)


def to_signed(value: int, width: int) -> int:
    sign = 1 << width >> 1
    return (to_unsigned(value, width) ^ sign) - sign


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def even_size(extent: int, count: int, unit: int) -> int:
    """The size, in whole units, of each of `count` pieces that cover an extent and may overlap."""
    return least(round_up(ceil_div(extent, count), unit), extent)


def power_of_two(*bounds: int) -> int:
    """The largest that is no more than any of the bounds."""
    return 1 << min(bounds).bit_length() - 1
