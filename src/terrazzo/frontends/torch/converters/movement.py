"""The ops that make tensors, or move elements by a rule that the shapes alone decide."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

from terrazzo import ir, nn, tensor
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import other_dimensions
from terrazzo.frontends.torch.converters.table import Call, converts, with_axis
from terrazzo.frontends.torch.private import statically_known_true, sym_eq
from terrazzo.tensor import Tensor, full, iota


@converts(
    """_unsafe_view alias clone detach lift_fresh lift_fresh_copy squeeze unsqueeze view.default
    prims::view_of""",
    takes_complex=True,
)
def same_elements(call: Call, x: Tensor, *_: Any) -> Tensor:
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
def zeros(call: Call, *_: Any) -> Tensor:
    return call.zeros()


@converts("full.default full_like fill", takes_complex=True)
def filled(call: Call, _: Any, value: Tensor | float, *__: Any) -> Tensor:
    """PyTorch lets a single float overflow to infinity."""
    if math.prod(call.shape) > 1 or not call.dtype.is_floating_point:
        call.check_fits(value)
    return call.operand(value, call.element)


@converts("scalar_tensor prims::scalar_tensor", takes_complex=True)
def scalar_tensor(call: Call, value: float, *_: Any) -> Tensor:
    return filled(call, (), value)


@converts("arange.start_step")
def arange(call: Call, start: float, _: float, step: float, *__: Any) -> Tensor:
    if isinstance(call.element, ir.IntegerType):
        return (iota(call.shape, 0, ir.i64) * int(step) + int(start)).to(call.element)
    # PyTorch computes these in f64, which a device may lack.
    return full(call.shape, start + step * np.arange(call.shape[0]), call.element)


@converts("prims::iota")
def counting(call: Call, _: int, start: int, step: int, *__: Any) -> Tensor:
    return iota(call.shape, 0, call.element) * step + start


@converts("expand", takes_complex=True)
def expand(call: Call, x: Tensor, *_: Any) -> Tensor:
    return x.broadcast(call.shape)


@converts("prims::broadcast_in_dim", takes_complex=True)
def broadcast(call: Call, x: Tensor, _: Any, axes: Sequence[int]) -> Tensor:
    return x.broadcast(call.shape, axes)


@converts("permute", takes_complex=True)
def permute(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return x.transpose([dim % x.rank for dim in dims])


@converts("repeat", takes_complex=True)
def repeat(call: Call, x: Tensor, counts: Sequence[int]) -> Tensor:
    return nn.tile(x.expand_dims(*range(len(counts) - x.rank)), counts)


@converts("flip", takes_complex=True)
def flip(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return x.reverse(*sorted(dim % x.rank for dim in dims)) if x.rank else x


@converts("slice.Tensor", takes_complex=True)
def take_slice(call: Call, x: Tensor, dim: int, *bounds: int | None) -> Tensor:
    return x.slice(dim % x.rank, *slice(*bounds).indices(x.shape[dim]))


@converts("select.int", takes_complex=True)
def select(call: Call, x: Tensor, dim: int, index: int) -> Tensor:
    start = range(x.shape[dim])[index]
    return x.slice(dim % x.rank, start, start + 1)


@converts("split_with_sizes", takes_complex=True)
def split(call: Call, x: Tensor, sizes: Sequence[int], dim: int) -> list[Tensor]:
    return [x.slice(dim % x.rank, *bounds) for bounds in pairwise(accumulate(sizes, initial=0))]


@converts("slice_scatter", takes_complex=True)
def slice_scatter(call: Call, x: Tensor, new: Tensor, dim: int, *bounds: int | None) -> Tensor:
    places, axis = range(x.shape[dim])[slice(*bounds)], dim % x.rank
    if not places:
        return x
    new = new.to(x.element).broadcast(tensor.replaced(x.shape, axis, len(places)))
    return nn.set_slice(x, axis, places.start, places.step, new)


@converts("select_scatter", takes_complex=True)
def select_scatter(call: Call, x: Tensor, new: Tensor, dim: int, index: int) -> Tensor:
    start, axis = range(x.shape[dim])[index], dim % x.rank
    return nn.set_slice(x, axis, start, 1, new.to(x.element).expand_dims(axis))


@converts("cat.default", takes_complex=True)
def cat(call: Call, pieces: Sequence[Tensor], dim: int) -> Tensor:
    kept = [piece.to(call.element) for piece in pieces if piece.size != 0]
    return tensor.concatenate(kept, dim % len(call.shape))


@converts("constant_pad_nd", takes_complex=True)
def pad(call: Call, x: Tensor, amounts: Sequence[int], value: float) -> Tensor:
    """The amounts come in pairs, from the last axis back."""
    call.check_fits(value)
    pairs = zip(amounts[::2], amounts[1::2], strict=True)
    return x.pad(dict(zip(reversed(range(x.rank)), pairs, strict=False)), value)


@converts("diagonal.default", takes_complex=True)
def diagonal(call: Call, x: Tensor, offset: int, *dims: int) -> Tensor:
    axes = [dim % x.rank for dim in dims]
    matrices = x.transpose([*other_dimensions(x.rank, axes), *axes])
    return tensor.diagonal(matrices, call.shape[-1], offset)


@converts("diagonal_scatter", takes_complex=True)
def diagonal_scatter(call: Call, x: Tensor, new: Tensor, offset: int, *dims: int) -> Tensor:
    rows, columns = (dim % x.rank for dim in dims)
    return x if new.size == 0 else nn.set_diagonal(x, rows, columns, offset, new.to(x.element))


@converts("unfold", takes_complex=True)
def unfold(call: Call, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    return nn.sliding_windows(*with_axis(x, dim), size, step)


@converts("view_as_real", takes_complex=True)
def view_as_real(call: Call, x: Tensor) -> Tensor:
    return tensor.stack([x.real(), x.imag()], x.rank)


@converts("view_as_complex", takes_complex=True)
def view_as_complex(call: Call, x: Tensor) -> Tensor:
    re, im = tensor.unstack(x, x.rank - 1)
    return re.apply(hlo.Complex, im)
