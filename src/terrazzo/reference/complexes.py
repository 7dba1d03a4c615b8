"""The functions of complex numbers where NumPy's own lose digits, or lose an infinity."""

from collections.abc import Callable
from typing import Any

import numpy as np

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.reference.numbers import Array


def join(real: Any, imag: Any) -> Any:
    """Multiplying by 1j would turn an infinity into a NaN."""
    pairs = np.stack(np.broadcast_arrays(real, imag), axis=-1)
    return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]


def _unit(z: Array) -> Any:
    """The direction of an infinite number."""
    return join(*(np.copysign(np.isinf(part) * 1.0, part) for part in (z.real, z.imag)))


def _divide(lhs: Array, rhs: Array) -> Any:
    """As in C, an infinite part makes a number infinite, even beside a NaN."""
    quotient, way = lhs / rhs, _unit(lhs) * rhs.conj()
    is_lost = np.isnan(quotient.real) & np.isnan(quotient.imag)
    cases = [is_lost & np.isinf(lhs) & np.isfinite(rhs), np.isfinite(lhs) & np.isinf(rhs) & is_lost]
    return np.select(cases, [join(way.real * np.inf, way.imag * np.inf), 0], quotient)


def _log1p(z: Array) -> Any:
    small = join(np.log1p(2 * z.real + np.abs(z) ** 2) / 2, np.arctan2(z.imag, 1 + z.real))
    return np.where(np.abs(z) < 0.5, small, np.log(join(1 + z.real, z.imag)))


def _exp2(z: Array) -> Any:
    return np.where(z.imag == 0, join(np.exp2(z.real), z.imag), np.exp2(z))


def _log2(z: Array) -> Any:
    w = np.log(z)
    size = np.where(z.imag == 0, np.log2(np.abs(z.real)), w.real / np.log(2))
    return join(size, w.imag / np.log(2))


def _power(base: Array, exponent: Array) -> Any:
    is_real = (base.real > 0) & (base.imag == 0) & (exponent.imag == 0)
    return np.select([base == 1, is_real], [1, base.real**exponent.real], base**exponent)


def _cbrt(z: Array) -> Any:
    size, angle = np.cbrt(np.abs(z)), np.angle(z) / 3
    return join(size * np.cos(angle), np.where(angle == 0, angle, size * np.sin(angle)))


# They take and give double precision.
FUNCTIONS: dict[type[ir.Operation], Callable[..., Any]] = {
    hlo.Atan2: lambda y, x: -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)),
    hlo.Cbrt: _cbrt,
    hlo.Divide: _divide,
    hlo.Exp2: _exp2,
    hlo.ExponentialMinusOne: lambda z: np.where(np.abs(z.real) < 1, np.expm1(z), np.exp(z) - 1),
    hlo.Log2: _log2,
    hlo.LogPlusOne: _log1p,
    hlo.Power: _power,
    hlo.Rsqrt: lambda z: _divide(np.ones_like(z), np.sqrt(z)),
    hlo.Sign: lambda z: np.where(z == 0, z, join(z.real / np.abs(z), z.imag / np.abs(z))),
}
