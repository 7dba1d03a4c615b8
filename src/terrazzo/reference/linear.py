"""Fourier transforms, Cholesky factors and triangular systems, in double precision."""

from collections.abc import Callable

import numpy as np

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo import lapack
from terrazzo.reference.numbers import Array, as_double, convert, dtype_of

_TRANSFORMS: dict[str, Callable[..., Array]] = {
    "FFT": np.fft.fftn,
    "IFFT": np.fft.ifftn,
    "RFFT": np.fft.rfftn,
    "IRFFT": np.fft.irfftn,
}


def _fft(op: hlo.Fft, x: Array) -> Array:
    if op.result.shaped.size == 0:
        return np.zeros(op.result.shaped.shape, dtype_of(op.result))
    axes = range(-len(op.fft_length), 0)
    return convert(_TRANSFORMS[op.fft_type](as_double(x), op.fft_length, axes), dtype_of(op.result))


def factor(a: Array, is_lower: bool) -> tuple[Array, Array]:
    """The factor, with the other triangle as it was, and the order of the first bad minor."""
    work = np.array(as_double(a if is_lower else a.mT))
    status = np.zeros(a.shape[:-2], np.int32)
    for k in range(a.shape[-1]):
        pivot = work[..., k, k].real
        status = np.where((status == 0) & ~(pivot > 0), k + 1, status)
        work[..., k, k] = np.sqrt(pivot)
        work[..., k + 1 :, k] /= work[..., k, k, None].real
        column = work[..., k + 1 :, k, None]
        work[..., k + 1 :, k + 1 :] -= np.tril(column * column.mT.conj())
    return convert(work if is_lower else work.mT, a.dtype), status


def _cholesky(op: hlo.Cholesky, a: Array) -> Array:
    both, status = factor(a, op.lower)
    triangle = np.tril(both) if op.lower else np.triu(both)
    return np.where(status[..., None, None] == 0, triangle, convert(np.array(np.nan), a.dtype))


def solve(op: hlo.TriangularSolve | lapack.Trsm, a: Array, b: Array) -> Array:
    """Each unknown that is found is taken out of the equations that remain."""
    a, x, is_lower = as_double(a), np.array(as_double(b)), op.lower
    if op.transpose_a != "NO_TRANSPOSE":
        a, is_lower = (a.mT.conj() if op.transpose_a == "ADJOINT" else a.mT), not is_lower
    a, rows, is_lower = (a, x, is_lower) if op.left_side else (a.mT, x.mT, not is_lower)
    for k in range(a.shape[-1]) if is_lower else reversed(range(a.shape[-1])):
        if not op.unit_diagonal:
            rows[..., k, :] /= a[..., k, k, None]
        rest = slice(k + 1, None) if is_lower else slice(k)
        rows[..., rest, :] -= a[..., rest, k, None] * rows[..., k, None, :]
    return convert(x, b.dtype)


MEANINGS: dict[type[ir.Operation], Callable[..., Array]] = {
    hlo.Cholesky: _cholesky,
    hlo.Fft: _fft,
    hlo.TriangularSolve: solve,
}
