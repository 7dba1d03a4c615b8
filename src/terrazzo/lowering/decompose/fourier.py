"""The Fourier transform, as a few products with small dense matrices.

Each step of Stockham's algorithm transforms the leading digit of the position, multiplies by
twiddle factors, and moves that digit behind those that are still to do. A length with a large prime
factor becomes a convolution of a smooth length, by Bluestein's algorithm.

A signal is a real tensor of shape (batch, parts, length, inner). It has two parts, or only the real
one. So one real matrix product does the work of a complex one.
"""

import math

import numpy as np
from numpy.typing import NDArray

from terrazzo import tensor
from terrazzo.dialects import stablehlo as hlo
from terrazzo.lowering.decompose.chirps import chirp_transform
from terrazzo.rewrite import RuleSet
from terrazzo.support.sizes import is_below
from terrazzo.tensor import Tensor, are_static, expands, nonempty, where

RULES = RuleSet()

# A step costs 8 operations a point for each unit of its radix, and two passes over memory.
BEST_RADIX = 24
# Up to here, a prime costs less as one step than by Bluestein's algorithm.
LARGEST_RADIX = 256
# The tables of twiddle factors are constants, about as long as the axis.
LONGEST_AXIS = 2**25

Numbers = NDArray[np.complex128]


@expands(RULES, hlo.Fft)
def fft_to_products(root: hlo.Fft, x: Tensor) -> Tensor:
    if any(is_below(LONGEST_AXIS, length) for length in root.fft_length):
        raise root.error(f"cannot transform an axis of more than {LONGEST_AXIS:,} elements")
    sign = 1 if root.fft_type.startswith("I") else -1
    axes = range(x.rank - len(root.fft_length), x.rank)
    parts = [x.real(), x.imag()] if x.is_complex else [x]
    if root.fft_type == "IRFFT":
        for axis in axes[:-1]:
            parts = _along(parts, axis, sign)
        whole = [_one_sided(part, root.fft_length[-1]) for part in parts]
        return _along(whole, axes[-1], sign, count=1)[0]
    for axis in reversed(axes):
        kept = root.result.shaped.shape[axis]
        parts = [nonempty(part, axis).slice(axis, 0, kept) for part in _along(parts, axis, sign)]
    return parts[0].apply(hlo.Complex, parts[1])


def _one_sided(half: Tensor, length: int) -> Tensor:
    """A frequency and its mirror image add up to twice the real part of either."""
    frequency = tensor.iota(half.shape, half.rank - 1)
    weighted = where((frequency == 0) | (frequency * 2 == length), half, half * 2)
    return weighted.pad({half.rank - 1: (0, length - half.shape[-1])})


def _along(parts: list[Tensor], axis: int, sign: int, count: int = 2) -> list[Tensor]:
    """The first `count` parts of the transform along one axis."""
    shape = parts[0].shape
    length, flat = shape[axis], (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
    if not are_static(length):
        whole = parts[0].apply(hlo.Complex, parts[1] if parts[1:] else 0).reshape(flat)
        spectrum = chirp_transform(whole, sign).reshape(shape)
        parts = [spectrum.real(), spectrum.imag()][:count]
        return [part / length for part in parts] if sign > 0 else parts
    signal = tensor.stack([part.reshape(flat) for part in parts], 1)
    transform = _stockham if max(_primes(length), default=1) <= LARGEST_RADIX else _bluestein
    spectrum = transform(signal, sign, 1 / length if sign > 0 else 1, count)
    return [part.reshape(shape) for part in tensor.unstack(spectrum, 1)]


# --- Planning ---


def _primes(number: int) -> list[int]:
    """Its prime factors, from the largest down."""
    for prime in range(2, math.isqrt(number) + 1):
        if number % prime == 0:
            return [*_primes(number // prime), prime]
    return [number] if number > 1 else []


def _radices(length: int) -> list[int]:
    """Factors of about the same size, as few as can be."""
    radices = [1] * max(math.ceil(math.log2(length) / math.log2(BEST_RADIX)), 1)
    for prime in _primes(length):
        radices[radices.index(min(radices))] *= prime
    return sorted((radix for radix in radices if radix > 1), reverse=True) or [1]


def _smooth_length(least: int) -> int:
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))


def _roots(powers: NDArray[np.int64], order: int) -> Numbers:
    """Powers of a root of unity. Whole quarter turns are taken out, and so are exact."""
    quarters, rest = np.divmod(4 * powers + order // 2, order)
    roots: Numbers = np.exp(0.5j * np.pi * ((rest - order // 2) / order))
    roots *= np.array([1, 1j, -1, -1j])[quarters % 4]
    return roots


def _root_table(rows: int, columns: int, order: int, sign: int) -> Numbers:
    return _roots(sign * np.outer(np.arange(rows), np.arange(columns)), order)


# --- Steps ---


def _stockham(signal: Tensor, sign: int, scale: float, count: int) -> Tensor:
    batch, _, length, inner = signal.shape
    *radices, last = _radices(length)
    rest = length
    for radix in radices:
        rest //= radix
        summed = _multiply(_root_table(radix, radix, radix, sign), signal, 2)
        digits = summed.reshape((batch, 2, radix, rest, length * inner // (radix * rest)))
        twiddled = _scaled(digits, _root_table(radix, rest, radix * rest, sign))
        signal = twiddled.move_axis(2, 3)
    summed = _multiply(_root_table(last, last, last, sign) * scale, signal, count)
    return summed.reshape((batch, count, length, inner))


def _bluestein(signal: Tensor, sign: int, scale: float, count: int) -> Tensor:
    """2 j k is j² + k² - (k - j)², so the sum is a convolution between two chirps."""
    _, parts, length, _ = signal.shape
    size = _smooth_length(2 * length - 1)
    chirp = _roots(sign * (np.arange(length) ** 2 % (2 * length)), 2 * length)
    taps = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    signal = _scaled(signal.pad({1: (0, 2 - parts)}), chirp).pad({2: (0, size - length)})
    spectrum = _scaled(_stockham(signal, -1, 1, 2), np.fft.fft(taps))
    convolved = _stockham(spectrum, 1, scale / size, 2).slice(2, 0, length)
    return _scaled(convolved, chirp).slice(1, 0, count)


def _multiply(matrix: Numbers, signal: Tensor, count: int) -> Tensor:
    """A matrix times the leading digit. Its shape is (batch, `count` times the radix, the rest)."""
    (batch, parts, *_), radix = signal.shape, len(matrix)
    real = np.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])
    factor = tensor.constant(real[: count * radix, : parts * radix], signal.element)
    columns = signal.size // (batch * parts * radix)
    return tensor.matmul(factor, signal.reshape((batch, parts * radix, columns)))


def _scaled(signal: Tensor, factors: Numbers) -> Tensor:
    """Times complex numbers that vary along the axes just after the parts."""
    axes = range(1, 2 + factors.ndim)
    straight = tensor.constant(factors.real, signal.element).broadcast(signal.shape, axes[1:])
    crossed = tensor.constant(np.stack([-factors.imag, factors.imag]), signal.element)
    return signal * straight + signal.reverse(1) * crossed.broadcast(signal.shape, axes)
