"""Cholesky factors and triangular systems.

Each halves its matrix until the blocks are small, which leaves most of the work to matrix products.
A small block is a loop that makes one row at a time.
"""

import math

from terrazzo.dialects import stablehlo as hlo
from terrazzo.lowering.decompose.linear import matrices as mx
from terrazzo.lowering.decompose.linear.matrices import COLUMNS, ROWS
from terrazzo.rewrite import RuleSet
from terrazzo.tensor import (
    Size,
    Tensor,
    are_static,
    concatenate,
    dynamic_slice,
    expands,
    for_loop,
    iota,
    matmul,
    update_slice,
    where,
)

RULES = RuleSet()

# A loop makes up to this many rows. It may make more, since each block adds to the compile time.
BLOCK_ROWS = 128
MOST_BLOCKS = 8


@expands(RULES, hlo.TriangularSolve)
def solve_by_substitution(root: hlo.TriangularSolve, a: Tensor, b: Tensor) -> Tensor:
    """Transposing and reversing make every form a lower triangle on the left."""
    a, b, is_lower = mx.as_matrices(a), mx.as_matrices(b), root.lower
    if root.transpose_a == "ADJOINT":
        a = a.conj()
    if root.left_side == (root.transpose_a != "NO_TRANSPOSE"):
        a, is_lower = mx.transpose(a), not is_lower
    b = b if root.left_side else mx.transpose(b)
    if not is_lower:
        a, b = a.reverse(ROWS, COLUMNS), b.reverse(ROWS)
    x = _solve(a, b, root.unit_diagonal, _block_rows(a))
    x = x if is_lower else x.reverse(ROWS)
    return mx.restored(x if root.left_side else mx.transpose(x), Tensor(root.result))


@expands(RULES, hlo.Cholesky)
def factor_by_rows(root: hlo.Cholesky, a: Tensor) -> Tensor:
    factor, status = _cholesky(mx.as_matrices(a), root.lower)
    return mx.restored(where(status != 0, math.nan, factor), a)


def factor_in_place(a: Tensor, is_lower: bool) -> list[Tensor]:
    """What `lapack.Potrf` describes."""
    (factor, status), (row, column) = _cholesky(a, is_lower), mx.positions(a)
    return [where(row < column if is_lower else row > column, a, factor), status]


# --- Blocks ---


def _halves(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    size = x.shape[axis]
    return x.slice(axis, 0, size // 2), x.slice(axis, size // 2, size)


def _quarters(x: Tensor) -> list[Tensor]:
    return [quarter for half in _halves(x, ROWS) for quarter in _halves(half, COLUMNS)]


def _block_rows(a: Tensor) -> Size:
    """A matrix of symbolic size is one block."""
    rows = a.shape[ROWS]
    return max(BLOCK_ROWS, math.ceil(rows / MOST_BLOCKS)) if are_static(rows) else rows


# --- Substitution ---


def _solve(a: Tensor, b: Tensor, is_unit: bool, block_rows: int) -> Tensor:
    """x such that the lower triangle of `a` times x is `b`."""
    if a.shape[ROWS] <= block_rows:
        return _substitute(a, b, is_unit)
    (first, _, below, second), (top, bottom) = _quarters(a), _halves(b, ROWS)
    top = _solve(first, top, is_unit, block_rows)
    bottom = _solve(second, bottom - matmul(below, top), is_unit, block_rows)
    return concatenate([top, bottom], ROWS)


def _substitute(a: Tensor, b: Tensor, is_unit: bool) -> Tensor:
    row, column = mx.positions(a)
    below = where(column >= row, 0, a)

    def next_row(i: Tensor, x: Tensor) -> list[Tensor]:
        new = dynamic_slice(b, ROWS, i) - matmul(dynamic_slice(below, ROWS, i), x)
        if not is_unit:
            new /= dynamic_slice(dynamic_slice(a, ROWS, i), COLUMNS, i)
        return [update_slice(x, ROWS, i, new)]

    return for_loop(a.shape[ROWS], next_row, [b.like(0)])[0]


# --- Factoring ---


def _cholesky(a: Tensor, is_lower: bool) -> tuple[Tensor, Tensor]:
    """The factor, and LAPACK's status. The diagonal is NaN from the first bad pivot on."""
    upper = _factor(mx.transpose(a) if is_lower else a, 2 * _block_rows(a))
    status = mx.status(~(mx.diagonal(upper).real() > 0))
    return mx.transpose(upper) if is_lower else upper, status


def _factor(a: Tensor, block_rows: int) -> Tensor:
    """The upper factor, from the upper triangle."""
    if a.shape[ROWS] <= block_rows:
        return _eliminate(a)
    first, beside, below, second = _quarters(a)
    first = _factor(first, block_rows)
    beside = _solve(mx.adjoint(first), beside, False, block_rows)
    second = _factor(second - matmul(mx.adjoint(beside), beside), block_rows)
    blocks = [first, beside], [below.like(0), second]
    return concatenate([concatenate(row, COLUMNS) for row in blocks], ROWS)


def _eliminate(a: Tensor) -> Tensor:
    def next_row(i: Tensor, u: Tensor) -> list[Tensor]:
        new = dynamic_slice(a, ROWS, i) - matmul(mx.adjoint(dynamic_slice(u, COLUMNS, i)), u)
        pivot = dynamic_slice(new.real(), COLUMNS, i).broadcast(new.shape)
        root, column = where(pivot <= 0, math.nan, pivot.sqrt()), iota(new.shape, COLUMNS)
        row = where(column == i, root.to(a.element), mx.divide_by_real(new, root))
        return [update_slice(u, ROWS, i, where(column < i, 0, row))]

    return for_loop(a.shape[ROWS], next_row, [a.like(0)])[0]
