"""Matrix products, triangular systems and distances."""

import math
from typing import Any

import numpy as np

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.frontends.torch.converters import terms
from terrazzo.frontends.torch.converters.table import Call, converts
from terrazzo.frontends.torch.converters.terms import Term, reduce, reshape, widen

# `baddbmm` has a loop of its own for matrices that need fewer multiplications than this.
_LEAST_BLAS_BATCH = 400


def contract(x: Term, y: Term, x_axis: int = -1, y_axis: int = -2) -> Term:
    """Multiplies batches of matrices, summing along one of the last two axes of each."""
    batch = tuple(range(len(x.shape) - 2))
    summed = (x_axis % len(x.shape),), (y_axis % len(y.shape),)
    shape = (*x.shape[:-2], x.shape[-3 - x_axis], y.shape[-3 - y_axis])
    x, y, numbers = widen(x), widen(y), hlo.DotDimensionNumbers(batch, batch, *summed)
    return Term(hlo.DotGeneral(x.value, y.value, numbers, ir.TensorType(shape, x.element)).result)


@converts("mm.default bmm.default", takes_complex=True)
def product(call: Call, x: Term, y: Term) -> Term:
    return contract(x, y)


def _skips_product(call: Call, x: Term, y: Term) -> bool:
    """Whether eager mode leaves it to BLAS, which reads neither factor if `alpha` is 0.

    PyTorch's own loops multiply by the 0, and so keep a NaN.
    """
    if call.name == "baddbmm" and math.prod(x.shape[1:]) * y.shape[2] < _LEAST_BLAS_BATCH:
        return False
    if call.name == "addmv" and call.dtype.is_complex:
        return False
    return call.working is call.element


@converts("addmm.default addmv.default addbmm.default baddbmm.default", takes_complex=True)
def add_product(call: Call, bias: Term, x: Term, y: Term, beta: float, alpha: float) -> Term:
    """With a `beta` of 0, not even a NaN in the bias shows."""

    def scaled(term: Term, factor: float) -> Term:
        return term if factor == 1 else term * terms.full(call.shape, factor, call.working)

    if 0 in x.shape or (alpha == 0 and _skips_product(call, x, y)):
        total = terms.full(call.shape, 0, call.working)
    else:
        total = contract(x, reshape(y, (*y.shape, 1)) if call.name == "addmv" else y)
        total = reduce(total, [0]) if call.name == "addbmm" else total
        total = scaled(reshape(total, call.shape), alpha)
    if beta == 0:
        return total
    return total + scaled(terms.operand(bias, call.shape, call.working), beta)


@converts("_int_mm")
def integer_product(call: Call, x: Term, y: Term) -> Term:
    return contract(x.to(call.element), y.to(call.element))


@converts("linalg_solve_triangular")
def solve_triangular(
    call: Call, a: Term, b: Term, is_upper: bool, is_left: bool, has_unit_diagonal: bool
) -> Term:
    a, b = terms.expand(a, (*call.shape[:-2], *a.shape[-2:])), terms.expand(b, call.shape)
    settings = is_left, not is_upper, has_unit_diagonal, "NO_TRANSPOSE"
    return Term(hlo.TriangularSolve(a.value, b.value, *settings).result)


def _norm(x: Term, p: float) -> Term:
    """Along the last axis."""
    x, last = abs(widen(x)), [len(x.shape) - 1]
    if p == math.inf:
        return reduce(x, last, hlo.Maximum)
    if p == 2:
        return reduce(x * x, last).apply(hlo.Sqrt)
    return reduce((x != 0).to(x.element), last) if p == 0 else reduce(x**p, last) ** (1 / p)


@converts("_cdist_forward")
def distances(call: Call, x: Term, y: Term, p: float, _: Any) -> Term:
    shape = (*call.shape, x.shape[-1])
    x = reshape(x, (*x.shape[:-1], 1, shape[-1]))
    y = reshape(y, (*y.shape[:-2], 1, *y.shape[-2:]))
    return _norm(terms.expand(x, shape) - terms.expand(y, shape), p)


@converts("_pdist_forward")
def pair_distances(call: Call, x: Term, p: float) -> Term:
    pairs = np.triu_indices(x.shape[0], 1)
    first, second = (terms.take(x, 0, terms.full(rows.shape, rows, ir.i32)) for rows in pairs)
    return _norm(first - second, p)
