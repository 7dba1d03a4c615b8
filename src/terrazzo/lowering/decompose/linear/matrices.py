"""Batches of matrices, as tensors of rank 3. Their rows, columns and totals keep that rank."""

import math

from terrazzo import ir, tensor
from terrazzo.dialects import stablehlo as hlo
from terrazzo.support.sizes import least
from terrazzo.tensor import Size, Tensor, iota, where

# The axes along which rows and columns are counted.
ROWS, COLUMNS = 1, 2


def as_matrices(x: Tensor) -> Tensor:
    return x.widen().reshape((math.prod(x.shape[:-2]), *x.shape[-2:]))


def restored(x: Tensor, model: Tensor) -> Tensor:
    return x.reshape(model.shape).to(model.element)


def positions(x: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the column of each element."""
    return iota(x.shape, ROWS), iota(x.shape, COLUMNS)


def eye(batch: Size, rows: Size, columns: Size, element: ir.Type) -> Tensor:
    zero = tensor.full((batch, rows, columns), 0, element)
    row, column = positions(zero)
    return where(row == column, 1, zero)


def transpose(x: Tensor) -> Tensor:
    return x.transpose((0, COLUMNS, ROWS))


def adjoint(x: Tensor) -> Tensor:
    return transpose(x).conj()


def diagonal(x: Tensor) -> Tensor:
    """As a column."""
    return tensor.diagonal(x, least(*x.shape[1:])).expand_dims(COLUMNS)


def divide_by_real(x: Tensor, divisor: Tensor) -> Tensor:
    if not x.is_complex:
        return x / divisor
    return (x.real() / divisor).apply(hlo.Complex, x.imag() / divisor)


def squared_norms(x: Tensor, axis: int) -> Tensor:
    return tensor.reduce_sum((x * x.conj()).real(), [axis], keepdims=True)


def scale_of(x: Tensor) -> Tensor:
    """For each matrix, a divisor after which its squares neither overflow nor all vanish."""
    largest = tensor.reduce_max(abs(x), [ROWS, COLUMNS], keepdims=True)
    return where(largest == 0, 1, largest)


def first_row(holds: Tensor) -> Tensor:
    """The first row at which a column is true, or else the number of rows."""
    rows = where(holds, iota(holds.shape, ROWS), holds.shape[ROWS])
    return tensor.reduce(rows, [ROWS], hlo.Minimum, keepdims=True)


def status(is_bad: Tensor) -> Tensor:
    """LAPACK's: the first bad row, counted from 1, or else 0."""
    return (first_row(is_bad) + 1) % (is_bad.shape[ROWS] + 1)
