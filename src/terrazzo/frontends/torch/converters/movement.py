"""The ops that make tensors, or move elements by a rule that the shapes alone decide."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import other_dimensions
from terrazzo.frontends.torch.converters import terms
from terrazzo.frontends.torch.converters.table import Call, converts
from terrazzo.frontends.torch.converters.terms import Term, cut, full, iota, reshape, with_axis
from terrazzo.frontends.torch.private import statically_known_true, sym_eq
from terrazzo.lowering.decompose import tensors


@converts(
    """_unsafe_view alias clone detach lift_fresh lift_fresh_copy squeeze unsqueeze view.default
    prims::view_of""",
    takes_complex=True,
)
def same_elements(call: Call, x: Term, *_: Any) -> Term:
    return x


def _moves_elements(
    x: torch.Tensor, shape: Sequence[Any], strides: Sequence[Any], offset: Any
) -> str | None:
    keeps_places = statically_known_true(sym_eq(tuple(x.shape), tuple(shape))) and all(
        statically_known_true(size == 1) or statically_known_true(old == new)
        for size, old, new in zip(shape, x.stride(), strides, strict=True)
    )
    return None if keeps_places and offset is None else "that moves elements"


# Global pooling marks a result as channels-last in this way.
converts("as_strided.default", takes_complex=True, refuses=_moves_elements)(same_elements)


@converts("_efficientzerotensor empty empty_permuted empty_strided", takes_complex=True)
def zeros(call: Call, *_: Any) -> Term:
    return full(call.shape, 0, call.element)


@converts("full.default full_like fill", takes_complex=True)
def filled(call: Call, _: Any, value: Term | float, *__: Any) -> Term:
    """PyTorch lets a single float overflow to infinity."""
    if math.prod(call.shape) > 1 or not call.dtype.is_floating_point:
        call.check_fits(value)
    return terms.operand(value, call.shape, call.element)


@converts("scalar_tensor prims::scalar_tensor", takes_complex=True)
def scalar_tensor(call: Call, value: float, *_: Any) -> Term:
    return filled(call, (), value)


@converts("arange.start_step")
def arange(call: Call, start: float, _: float, step: float, *__: Any) -> Term:
    if isinstance(call.element, ir.IntegerType):
        return (iota(call.shape, 0, ir.i64) * int(step) + int(start)).to(call.element)
    # PyTorch computes these in f64, which a device may lack.
    return full(call.shape, start + step * np.arange(call.shape[0]), call.element)


@converts("prims::iota")
def counting(call: Call, _: int, start: int, step: int, *__: Any) -> Term:
    return iota(call.shape, 0, call.element) * step + start


@converts("expand", takes_complex=True)
def expand(call: Call, x: Term, *_: Any) -> Term:
    return terms.expand(x, call.shape)


@converts("prims::broadcast_in_dim", takes_complex=True)
def broadcast(call: Call, x: Term, _: Any, axes: Sequence[int]) -> Term:
    return terms.spread(x, call.shape, axes)


@converts("permute", takes_complex=True)
def permute(call: Call, x: Term, order: Sequence[int]) -> Term:
    return terms.permute(x, order)


@converts("repeat", takes_complex=True)
def repeat(call: Call, x: Term, counts: Sequence[int]) -> Term:
    sizes = (1,) * (len(counts) - len(x.shape)) + x.shape
    paired = [size for pair in zip(counts, sizes, strict=True) for size in pair]
    return terms.spread(reshape(x, sizes), paired, range(1, len(paired), 2))


@converts("flip", takes_complex=True)
def flip(call: Call, x: Term, dims: Sequence[int]) -> Term:
    axes = sorted(dim % len(x.shape) for dim in dims) if x.shape else []
    return Term(hlo.Reverse(x.value, axes).result)


@converts("slice.Tensor", takes_complex=True)
def take_slice(call: Call, x: Term, dim: int, *bounds: int | None) -> Term:
    places = range(x.shape[dim])[slice(*bounds)]
    return cut(x, dim % len(x.shape), places.start, len(places), places.step)


@converts("select.int", takes_complex=True)
def select(call: Call, x: Term, dim: int, index: int) -> Term:
    return cut(x, dim % len(x.shape), range(x.shape[dim])[index], 1)


@converts("split_with_sizes", takes_complex=True)
def split(call: Call, x: Term, sizes: Sequence[int], dim: int) -> list[Term]:
    starts = accumulate(sizes, initial=0)
    return [cut(x, dim % len(x.shape), *piece) for piece in zip(starts, sizes, strict=False)]


@converts("slice_scatter", takes_complex=True)
def slice_scatter(call: Call, x: Term, new: Term, dim: int, *bounds: int | None) -> Term:
    places, axis = range(x.shape[dim])[slice(*bounds)], dim % len(x.shape)
    if not places:
        return x
    new = terms.expand(new.to(x.element), tensors.replaced(x.shape, axis, len(places)))
    if places.step == 1:
        return Term(tensors.update(x.value, axis, tensors.scalar(places.start), new.value))
    offset = iota(x.shape[axis : axis + 1], 0) - places.start
    is_new = (offset >= 0) & (offset <= places[-1] - places.start) & (offset % places.step == 0)
    spaced = terms.take(new, axis, offset // places.step)
    return x.unless(terms.spread(is_new, x.shape, [axis]), spaced)


@converts("select_scatter", takes_complex=True)
def select_scatter(call: Call, x: Term, new: Term, dim: int, index: int) -> Term:
    start, axis = range(x.shape[dim])[index], dim % len(x.shape)
    new = reshape(new, tensors.replaced(x.shape, axis, 1))
    return slice_scatter(call, x, new, axis, start, start + 1, 1)


@converts("cat.default", takes_complex=True)
def cat(call: Call, pieces: Sequence[Term], dim: int) -> Term:
    kept = [piece.to(call.element) for piece in pieces if 0 not in piece.shape]
    return terms.concatenate(kept, dim % len(call.shape))


@converts("constant_pad_nd", takes_complex=True)
def pad(call: Call, x: Term, amounts: Sequence[int], value: float) -> Term:
    call.check_fits(value)
    zeros = [0] * len(x.shape)
    low, high = ([*amounts[side::2], *zeros][: len(zeros)][::-1] for side in (0, 1))
    fill, type = full((), value, x.element).value, ir.TensorType(call.shape, x.element)
    return Term(hlo.Pad(x.value, fill, low, high, zeros, type).result)


@converts("diagonal.default", takes_complex=True)
def diagonal(call: Call, x: Term, offset: int, *dims: int) -> Term:
    rank = len(x.shape)
    axes = [dim % rank for dim in dims]
    x = terms.permute(x, [*(axis for axis in range(rank) if axis not in axes), *axes])
    *batch, rows, columns = x.shape
    start = offset if offset >= 0 else -offset * columns
    return cut(reshape(x, (*batch, rows * columns)), rank - 2, start, call.shape[-1], columns + 1)


@converts("diagonal_scatter", takes_complex=True)
def diagonal_scatter(call: Call, x: Term, new: Term, offset: int, *dims: int) -> Term:
    if 0 in new.shape:
        return x
    rows, columns = (dim % len(x.shape) for dim in dims)
    others = other_dimensions(len(x.shape), [rows, columns])
    along = rows if offset >= 0 else columns  # The diagonal starts at 0 on this axis.
    new = terms.pad(new.to(x.element), 0, len(others), 0, x.shape[along] - new.shape[-1])
    order = [*others, along]
    new = terms.spread(terms.permute(new, np.argsort(order).tolist()), x.shape, sorted(order))
    return x.unless(iota(x.shape, columns) - iota(x.shape, rows) == offset, new)


@converts("unfold", takes_complex=True)
def unfold(call: Call, x: Term, dim: int, size: int, step: int) -> Term:
    x, axis = with_axis(x, dim)
    shape = (x.shape[axis] - size) // step + 1, size
    windows = terms.take(x, axis, iota(shape, 0) * step + iota(shape, 1))
    return terms.permute(windows, [*tensors.replaced(range(len(x.shape) + 1), axis + 1), axis + 1])


@converts("view_as_real", takes_complex=True)
def view_as_real(call: Call, x: Term) -> Term:
    return Term(tensors.stack([x.apply(part).value for part in (hlo.Real, hlo.Imag)], len(x.shape)))


@converts("view_as_complex", takes_complex=True)
def view_as_complex(call: Call, x: Term) -> Term:
    return Term(hlo.Complex(*tensors.unstack(x.value, len(call.shape))).result)
