"""Eigenvalues and singular values, by Jacobi's rotations.

In round `t` of a sweep, row `i` of `n` is rotated with row `(t - i) mod n`. So all the rotations of
a round are independent, and a sweep meets each pair once.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from terrazzo import ir, tensor
from terrazzo.dialects import stablehlo as hlo
from terrazzo.lowering.decompose.linear import householder
from terrazzo.lowering.decompose.linear import matrices as mx
from terrazzo.lowering.decompose.linear.matrices import COLUMNS, ROWS
from terrazzo.support.sizes import least, typical
from terrazzo.tensor import Operand, Size, Tensor, are_static, for_loop, iota, take, where

# About ten are usual. A matrix that needs more has failed.
MOST_SWEEPS = 100


class _Rotations:
    """Those that make each pair's 2 x 2 Hermitian matrix diagonal. Its entries come as columns."""

    def __init__(
        self, partners: Tensor, diagonal: Tensor, coupling: Tensor, roundings: Operand
    ) -> None:
        self._partners, other = partners, take(diagonal, ROWS, partners)
        row, partner = iota(diagonal.shape, ROWS), partners.broadcast(diagonal.shape, [ROWS])
        # Both rows must see exactly the same number.
        coupling = where(row > partner, take(coupling, ROWS, partners).conj(), coupling)
        size, epsilon = abs(coupling), float(np.finfo(ir.dtype_of(diagonal.element)).eps)
        noise = abs(diagonal).sqrt() * abs(other).sqrt() * (epsilon * roundings)
        is_needed = (size > noise) & (size > epsilon**4) & (row != partner)
        ratio = abs(diagonal - other) / (2 * size)
        tangent = 1 / (ratio + where(ratio > 1 / epsilon, ratio, (ratio * ratio + 1).sqrt()))
        is_less = where(diagonal == other, row < partner, diagonal < other)
        tangent = where(is_needed, where(is_less, -tangent, tangent), 0)
        cosine = 1 / (tangent * tangent + 1).sqrt()
        sine, phase = tangent * cosine, where(is_needed, mx.divide_by_real(coupling, size), 0)
        self._gain = phase * sine.to(phase.element)
        # This is 1 - cosine. A cosine that rounds to 1 would let the rows grow.
        self._loss = (sine * sine / (cosine + 1)).to(phase.element)
        self.is_any = tensor.reduce(is_needed, [ROWS], hlo.Or, keepdims=True)

    def __call__(self, x: Tensor) -> Tensor:
        return x + (self._gain * take(x, ROWS, self._partners) - self._loss * x)


# From each row's partner and the matrix, the next matrix and the rotations that made it.
Round = Callable[[Tensor, Tensor], tuple[Tensor, _Rotations]]


def eigenpairs(a: Tensor, is_lower: bool) -> list[Tensor]:
    """What `lapack.Syevd` describes."""
    row, column = mx.positions(a)
    a = where(row < column if is_lower else row > column, mx.adjoint(a), a)
    a = where(row == column, a.real().to(a.element), a)
    a, vectors, scale, status = _sweep(a, _rotate_both_sides)
    values, vectors = _sorted(mx.diagonal(a).real(), "LT", [vectors])
    return [mx.adjoint(vectors), values * scale, status]


def _rotate_both_sides(partners: Tensor, a: Tensor) -> tuple[Tensor, _Rotations]:
    coupling = tensor.take_along(a, COLUMNS, partners.broadcast((*a.shape[:2], 1), [ROWS]))
    rotate = _Rotations(partners, mx.diagonal(a).real(), coupling, 1)
    row, column = mx.positions(a)
    is_cleared = (column == partners.broadcast(a.shape, [ROWS])) & (row != column)
    return where(is_cleared, 0, rotate(mx.adjoint(rotate(a)))), rotate


def singular_triples(a: Tensor, is_full: bool) -> list[Tensor]:
    """The singular values, U, V* and a status. It is quicker on a tall matrix than a wide one."""
    if typical(a.shape[ROWS]) < typical(a.shape[COLUMNS]):
        values, left, right, status = singular_triples(mx.adjoint(a), is_full)
        return [values, mx.adjoint(right), mx.adjoint(left), status]
    rows, right, scale, status = _sweep(mx.adjoint(a), _rotate_rows)
    values, rows, right = _sorted(mx.squared_norms(rows, COLUMNS).sqrt(), "GT", [rows, right])
    count = least(*a.shape[1:])
    values, rows = values.slice(ROWS, 0, count), rows.slice(ROWS, 0, count)
    right = right if is_full else right.slice(ROWS, 0, count)
    left = _orthonormal(mx.adjoint(rows), a.shape[ROWS] if is_full else count)
    return [values * scale, left, right, status]


def _rotate_rows(partners: Tensor, x: Tensor) -> tuple[Tensor, _Rotations]:
    squares = mx.squared_norms(x, COLUMNS)
    coupling = tensor.reduce_sum(x * take(x, ROWS, partners).conj(), [COLUMNS], keepdims=True)
    length = x.shape[COLUMNS]
    depth = math.log2(length) if are_static(length) else _log2(length, squares.element)
    rotate = _Rotations(partners, squares, coupling, 2 + depth)
    return rotate(x), rotate


def _log2(size: Size, element: ir.Type) -> Tensor:
    return tensor.scalar(size, element).log() / math.log(2)


def _orthonormal(x: Tensor, columns: int) -> Tensor:
    """Scales orthogonal columns to length 1. Unlike division, QR replaces those of zeros."""
    stored, weights = householder.factor(x)
    q = householder.product(stored, weights, columns)
    lengths = mx.diagonal(stored).real().pad({ROWS: (0, columns - x.shape[COLUMNS])})
    return where(mx.transpose(lengths).broadcast(q.shape) < 0, -q, q)


def _sweep(x: Tensor, one_round: Round) -> list[Tensor]:
    """The scaled matrix once nothing rotates, the product of all rotations, the scale, a status."""
    batch, count, _ = x.shape
    scale, no = mx.scale_of(x), tensor.full((batch, 1, 1), False, ir.i1)

    def step(counter: Tensor, x: Tensor, product: Tensor, has_moved: Tensor) -> list[Tensor]:
        x, rotate = one_round((counter - iota([count], 0) + count) % count, x)
        return [x, rotate(product), has_moved | rotate.is_any]

    x, product, has_moved = for_loop(
        MOST_SWEEPS,
        lambda _counter, x, product, _has_moved: for_loop(count, step, [x, product, no]),
        [mx.divide_by_real(x, scale), mx.eye(batch, count, count, x.element), ~no],
        goes_on=lambda _x, _product, has_moved: tensor.reduce(has_moved, range(3), hlo.Or),
    )
    return [x, product, scale, (has_moved | ~(scale < math.inf)).to(ir.i32)]


def _sorted(keys: Tensor, direction: str, matrices: Sequence[Tensor]) -> list[Tensor]:
    """A column of keys in order, and the rows of some matrices in that same order."""
    inputs = [keys.squeeze(COLUMNS), iota(keys.shape[:2], ROWS)]
    _, order = tensor.sort(inputs, ROWS, lambda one, other, *_: one.compare(direction, other))
    return [take(x, ROWS, order, batch_rank=1) for x in (keys, *matrices)]
