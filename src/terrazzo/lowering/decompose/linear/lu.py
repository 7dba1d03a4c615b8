"""Gaussian elimination with partial pivoting, one column at a time."""

from terrazzo import ir, tensor
from terrazzo.lowering.decompose.linear import matrices as mx
from terrazzo.lowering.decompose.linear.matrices import COLUMNS, ROWS
from terrazzo.support.sizes import least
from terrazzo.tensor import Tensor, dynamic_slice, iota, where


def factor(a: Tensor) -> list[Tensor]:
    """What `lapack.Getrf` describes."""
    count = least(*a.shape[1:])
    swaps = tensor.full((a.shape[0], count, 1), 0, ir.i32)
    a, swaps = tensor.for_loop(count, _eliminate, [a, swaps])
    return [a, swaps + 1, mx.status(mx.diagonal(a) == 0)]


def _eliminate(k: Tensor, a: Tensor, swaps: Tensor) -> list[Tensor]:
    below, old = dynamic_slice(a, COLUMNS, k), dynamic_slice(a, ROWS, k)
    chosen = _pivot_row(below, k)
    top = tensor.take(a, ROWS, chosen.squeeze(COLUMNS), batch_rank=1)
    pivot = dynamic_slice(top, COLUMNS, k)
    below = _swapped(below, k, dynamic_slice(old, COLUMNS, k), chosen, pivot)
    multiples = below / where(pivot == 0, 1, pivot)
    (row, column), a = mx.positions(a), _swapped(a, k, old, chosen, top)
    new = where(column == k, multiples, a - multiples * top)
    return [where((row <= k) | (column < k), a, new), tensor.update_slice(swaps, ROWS, k, chosen)]


def _pivot_row(column: Tensor, k: Tensor) -> Tensor:
    """That of the largest element from row `k` on, measured as LAPACK does."""
    size = abs(column.real()) + abs(column.imag())
    size = where(iota(size.shape, ROWS) < k, -1, where(size.is_nan(), 0, size))
    return mx.first_row(size == tensor.reduce_max(size, [ROWS], keepdims=True))


def _swapped(x: Tensor, i: Tensor, row_i: Tensor, j: Tensor, row_j: Tensor) -> Tensor:
    row = iota(x.shape, ROWS)
    return where(row == i, row_j, where(row == j, row_i, x))
