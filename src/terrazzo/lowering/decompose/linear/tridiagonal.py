"""Tridiagonal systems, by Gaussian elimination with partial pivoting, in time linear in their size.

An equation is a row: its three coefficients from the first unknown that it still has, and then its
right-hand sides. A swap brings in a third coefficient, but never a fourth.
"""

from collections.abc import Sequence

from terrazzo import tensor
from terrazzo.lowering.decompose.linear import matrices as mx
from terrazzo.lowering.decompose.linear.matrices import COLUMNS, ROWS
from terrazzo.tensor import Tensor, dynamic_slice, for_loop, iota, nonempty, update_slice, where

BAND = 3


def solve(diagonals: Sequence[Tensor], b: Tensor) -> list[Tensor]:
    """The solution and the status that `lapack.Gtsv` describes. Each diagonal is a column."""
    (lower, diagonal, upper), count = diagonals, b.shape[ROWS]
    upper = where(iota(upper.shape, ROWS) == count - 1, 0, upper)
    equations = tensor.concatenate([lower, diagonal, upper, b], COLUMNS)

    def eliminate(k: Tensor, current: Tensor, done: Tensor) -> list[Tensor]:
        following = dynamic_slice(equations, ROWS, k + 1)
        swaps = _pivot_size(following) > _pivot_size(current)
        top, bottom = where(swaps, following, current), where(swaps, current, following)
        pivot = _coefficient(top, 0)
        rest = bottom - _coefficient(bottom, 0) / where(pivot == 0, 1, pivot) * top
        return [_without_first(rest), update_slice(done, ROWS, k, top)]

    first = _without_first(nonempty(equations, ROWS).slice(ROWS, 0, 1))
    last, done = first, equations
    if count != 1:
        last, done = for_loop(count - 1, eliminate, [first, equations.like(0)])
    triangle = where(iota(done.shape, ROWS) == count - 1, last, done)
    return [_substitute(triangle, b.like(0)), mx.status(_coefficient(triangle, 0) == 0)]


def _substitute(triangle: Tensor, zeros: Tensor) -> Tensor:
    count = zeros.shape[ROWS]

    def step(counter: Tensor, x: Tensor, near: Tensor, far: Tensor) -> list[Tensor]:
        k = count - 1 - counter
        row = dynamic_slice(triangle, ROWS, k)
        known = _coefficient(row, 1) * near + _coefficient(row, 2) * far
        new = (_right_sides(row) - known) / _coefficient(row, 0)
        return [update_slice(x, ROWS, k, new), new, near]

    beyond = nonempty(zeros, ROWS).slice(ROWS, 0, 1)
    return for_loop(count, step, [zeros, beyond, beyond])[0]


def _coefficient(rows: Tensor, position: int) -> Tensor:
    return rows.slice(COLUMNS, position, position + 1)


def _right_sides(rows: Tensor) -> Tensor:
    return rows.slice(COLUMNS, BAND, rows.shape[COLUMNS])


def _pivot_size(row: Tensor) -> Tensor:
    first = _coefficient(row, 0)
    return abs(first.real()) + abs(first.imag())


def _without_first(row: Tensor) -> Tensor:
    pieces = row.slice(COLUMNS, 1, BAND), _coefficient(row, 0).like(0), _right_sides(row)
    return tensor.concatenate(pieces, COLUMNS)
