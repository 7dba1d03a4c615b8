"""PyTorch's ways with shapes, for terms: negative axes, broadcasting and kept dimensions."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo import build
from terrazzo.dialects.stablehlo.base import COMPLEX, FLOAT, Shape, scalar_type
from terrazzo.lowering.decompose import tensors
from terrazzo.lowering.decompose.terms import Term
from terrazzo.tensor import working_type

__all__ = ["Term"]


def is_float(x: Term) -> bool:
    return bool(FLOAT.test(x.element))


def is_complex(x: Term) -> bool:
    return bool(COMPLEX.test(x.element))


def widen(x: Term) -> Term:
    """PyTorch computes with f16 and bf16 in f32, and rounds once for each op."""
    return x.to(working_type(x.element))


def full(shape: Sequence[int], values: ArrayLike, element: ir.Type) -> Term:
    """From one number or from all. They wrap or overflow as in C."""
    with np.errstate(all="ignore"):
        values = np.asarray(values).astype(ir.dtype_of(element))
    return Term(build.splat(ir.TensorType(tuple(shape), element), values))


def iota(shape: Sequence[int], axis: int, element: ir.Type = ir.i32) -> Term:
    return Term(tensors.iota(tuple(shape), axis, element))


def reshape(x: Term, shape: Iterable[int]) -> Term:
    return Term(tensors.reshape(x.value, shape))


def flatten(x: Term) -> Term:
    return reshape(x, [math.prod(x.shape)])


def with_axis(x: Term, dim: int) -> tuple[Term, int]:
    """An axis counted from the front. PyTorch lets a tensor of rank 0 pass for one of size 1."""
    x = reshape(x, x.shape or (1,))
    return x, dim % len(x.shape)


def permute(x: Term, order: Sequence[int]) -> Term:
    order = [axis % len(order) for axis in order]
    return x if order == sorted(order) else Term(tensors.transpose(x.value, order))


def unpermute(x: Term, order: Sequence[int]) -> Term:
    return permute(x, [order.index(axis) for axis in range(len(order))])


def spread(x: Term, shape: Sequence[int], axes: Iterable[int]) -> Term:
    """Broadcasts. `axes` says where each of the term's own goes."""
    axes = list(axes)
    if x.shape == tuple(shape) and axes == sorted(axes):
        return x
    kept = [(size, axis) for size, axis in zip(x.shape, axes, strict=True) if size == shape[axis]]
    x = reshape(x, [size for size, _ in kept])
    return Term(tensors.spread(x.value, tuple(shape), [axis for _, axis in kept]))


def expand(x: Term, shape: Sequence[int]) -> Term:
    """Broadcasts, with the last axes lined up."""
    return spread(x, shape, range(len(shape) - len(x.shape), len(shape)))


def operand(x: Term | complex, shape: Sequence[int], element: ir.Type) -> Term:
    return expand(x.to(element), shape) if isinstance(x, Term) else full(shape, x, element)


def along(values: ArrayLike, like: Term, axis: int) -> Term:
    """A constant with one of the values for each place along an axis."""
    return spread(full(np.shape(values), values, like.element), like.shape, [axis])


def cut(x: Term, axis: int, start: int, size: int, step: int = 1) -> Term:
    rank = len(x.shape)
    starts, steps = (tensors.replaced([a] * rank, axis, b) for a, b in ((0, start), (1, step)))
    limits = tensors.replaced(x.shape, axis, start + (size - 1) * step + 1 if size else start)
    type = x.value.shaped.with_shape(tensors.replaced(x.shape, axis, size))
    return (
        x if type is x.value.type else Term(hlo.Slice(x.value, starts, limits, steps, type).result)
    )


def pad(x: Term, fill: float, axis: int, low: int, high: int) -> Term:
    return Term(tensors.pad(x.value, full((), fill, x.element).value, axis, low, high))


def take(x: Term, axis: int, positions: Term) -> Term:
    return Term(tensors.take(x.value, axis, positions.value))


def concatenate(pieces: Sequence[Term], axis: int) -> Term:
    return Term(tensors.concatenate([piece.value for piece in pieces], axis))


def identity(kind: type[hlo.Binary], element: ir.Type) -> Term:
    """The scalar that a reduction by this op starts from."""
    dtype = ir.dtype_of(element)
    if kind not in (hlo.Maximum, hlo.Minimum):
        return full((), kind in (hlo.Multiply, hlo.And), element)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return full((), limits.min if kind is hlo.Maximum else limits.max, element)
    least, greatest = (0, 1) if element is ir.i1 else (-math.inf, math.inf)
    return full((), least if kind is hlo.Maximum else greatest, element)


def reduce(x: Term, axes: Iterable[int], kind: type[hlo.Binary] = hlo.Add) -> Term:
    """The reduced axes stay, with size 1."""
    axes = sorted(axes)
    if not axes:
        return x
    type = x.value.shaped.with_shape(tuple(n for i, n in enumerate(x.shape) if i not in axes))
    init, body = identity(kind, x.element).value, build.combining(kind, x.element)
    total = Term(hlo.Reduce([x.value], [init], axes, [type], body).outputs[0])
    return reshape(total, [1 if i in axes else n for i, n in enumerate(x.shape)])


def count(shape: Shape, axes: Iterable[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def mean(x: Term, axes: Sequence[int]) -> Term:
    return reduce(x, axes) / count(x.shape, axes)


def region(elements: Sequence[ir.Type], function: Callable[..., Sequence[Term]]) -> ir.Block:
    """The body of an op that works on scalars."""
    block = ir.Block([scalar_type(element) for element in elements])
    with ir.at_end(block):
        hlo.Return([term.value for term in function(*map(Term, block.arguments))])
    return block
