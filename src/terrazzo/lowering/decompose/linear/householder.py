"""QR factors by reflections, one column at a time, with the signs that LAPACK chooses."""

from terrazzo import tensor
from terrazzo.dialects import stablehlo as hlo
from terrazzo.lowering.decompose.linear import matrices as mx
from terrazzo.lowering.decompose.linear.matrices import COLUMNS, ROWS
from terrazzo.support.sizes import least
from terrazzo.tensor import Tensor, dynamic_slice, for_loop, iota, where


def factor(a: Tensor) -> list[Tensor]:
    """What `lapack.Geqrf` describes. The weights are a row."""
    count = least(*a.shape[1:])
    return for_loop(count, _clear_column, [a, tensor.full((a.shape[0], 1, count), 0, a.element)])


def product(vectors: Tensor, weights: Tensor, columns: int) -> Tensor:
    """The first columns of Q."""
    start = mx.eye(vectors.shape[0], vectors.shape[ROWS], columns, vectors.element)
    return multiply(vectors, weights, start, adjoint=False)


def multiply(vectors: Tensor, weights: Tensor, c: Tensor, adjoint: bool) -> Tensor:
    """Q c, or Q* c."""
    count = weights.shape[COLUMNS]
    weights = weights.conj() if adjoint else weights

    def step(counter: Tensor, c: Tensor) -> list[Tensor]:
        k = counter if adjoint else count - 1 - counter
        return [_reflected(c, k, *(dynamic_slice(x, COLUMNS, k) for x in (vectors, weights)))]

    return for_loop(count, step, [c])[0] if count else c


def _clear_column(k: Tensor, a: Tensor, weights: Tensor) -> list[Tensor]:
    vector, weight = _reflection(dynamic_slice(a, COLUMNS, k), k)
    column = iota(a.shape, COLUMNS)
    new = where(column == k, vector, _reflected(a, k, vector, weight.conj()))
    return [where(column < k, a, new), tensor.update_slice(weights, COLUMNS, k, weight)]


def _reflection(x: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """The column as it is stored, and the weight of the reflection that clears it below row `k`."""
    row = iota(x.shape, ROWS)
    scale = mx.scale_of(where(row < k, 0, x))
    # All that follows is from these, since a subnormal length would have too few digits.
    scaled = where(row < k, 0, mx.divide_by_real(x, scale))
    head, length = dynamic_slice(scaled, ROWS, k), mx.squared_norms(scaled, ROWS).sqrt()
    target = -tensor.copysign(length, head.real())
    distance = head - target.to(x.element)
    stored = where(row == k, (target * scale).to(x.element), scaled / distance)
    is_clear = ~tensor.reduce((row > k) & (x != 0), [ROWS], hlo.Or, keepdims=True)
    is_clear &= head.imag() == 0
    weight = where(is_clear, 0, mx.divide_by_real(-distance, target))
    return where((row < k) | is_clear, x, stored), weight


def _reflected(a: Tensor, k: Tensor, stored: Tensor, weight: Tensor) -> Tensor:
    row = iota(stored.shape, ROWS)
    vector = where(row < k, 0, where(row == k, 1, stored))
    projections = tensor.matmul(mx.adjoint(vector), a)
    return where(iota(a.shape, ROWS) < k, a, a - vector * (projections * weight))
