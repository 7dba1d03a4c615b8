"""The ops that read or write at places that other tensors give."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo import build
from terrazzo.dialects.stablehlo.base import Shape, other_dimensions, sizes_at
from terrazzo.frontends.torch.converters import terms
from terrazzo.frontends.torch.converters.table import BadIndexError, Call, converts
from terrazzo.frontends.torch.converters.terms import (
    Term,
    expand,
    flatten,
    reshape,
    widen,
    with_axis,
)
from terrazzo.lowering.decompose import tensors

Kind = type[hlo.Binary] | None  # How an update meets the old element. None replaces it.

_REDUCTIONS: dict[str | None, Kind] = {
    None: None,
    **dict.fromkeys(("sum", "add", "mean"), hlo.Add),
    **dict.fromkeys(("prod", "multiply"), hlo.Multiply),
    "amax": hlo.Maximum,
    "amin": hlo.Minimum,
}


def checked(call: Call, index: Term, size: int, kind: type[Exception] = IndexError) -> Term:
    """StableHLO clamps or drops an index that is out of range, where PyTorch raises."""
    index = index.to(ir.i64)
    if not call.name.startswith("_unsafe"):
        message = f"an index is out of range for a dimension of size {size}"
        call.fail_if((index < 0) | (index >= size), kind, message)
    return index.to(ir.i32) if size < 2**31 else index


@converts("embedding", takes_complex=True)
def embedding(call: Call, table: Term, index: Term, *_: Any) -> Term:
    return terms.take(table, 0, checked(call, index, table.shape[0]))


@converts("index_select.default", takes_complex=True)
def index_select(call: Call, x: Term, dim: int, index: Term) -> Term:
    x, axis = with_axis(x, dim)
    return terms.take(x, axis, checked(call, index, x.shape[axis], BadIndexError))


def _corner(x: Term, shape: Shape, but: int | None = None) -> Term:
    """An index may be smaller than the tensors that it goes with."""
    for axis, size in enumerate(shape):
        x = x if axis == but else terms.cut(x, axis, 0, size)
    return x


@converts("gather.default", takes_complex=True)
def gather(call: Call, x: Term, dim: int, index: Term, *_: Any) -> Term:
    (x, axis), (index, _axis) = with_axis(x, dim), with_axis(index, dim)
    index = checked(call, index, x.shape[axis], RuntimeError)
    return Term(tensors.take_along(_corner(x, index.shape, but=axis).value, axis, index.value))


def _scatter(x: Term, index: Term, new: Term, numbers: Any, kind: Kind) -> Term:
    if kind is None:
        body = terms.region([x.element] * 2, lambda _, update: [update])
    else:
        x = widen(x)
        body = build.combining(kind, x.element)
    updates = [new.to(x.element).value]
    op = hlo.Scatter([x.value], index.value, updates, numbers, [x.value.type], body)
    return Term(op.outputs[0])


def put_along(x: Term, axis: int, index: Term, new: Term, kind: Kind) -> Term:
    """Each new element goes to its own place along one axis. The other axes agree in size."""
    others = other_dimensions(len(x.shape), [axis])
    numbers = hlo.ScatterDimensionNumbers((), (axis,), others, others, (axis,), len(x.shape))
    return _scatter(x, index, new, numbers, kind)


@converts("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def scatter(
    call: Call,
    x: Term,
    dim: int,
    index: Term,
    source: Term | float,
    reduction: str | None = None,
    includes_old: bool = True,
) -> Term:
    if 0 in index.shape:
        return x
    (x, axis), (index, _) = with_axis(x, dim), with_axis(index, dim)
    error = BadIndexError if call.name == "index_reduce" else RuntimeError
    index, kind = checked(call, index, x.shape[axis], error), _REDUCTIONS[reduction]
    if isinstance(source, Term):
        new = _corner(with_axis(source, dim)[0], index.shape)
    else:
        call.check_fits(source)
        new = terms.full(index.shape, source, x.element)
    part = _corner(x, index.shape, but=axis)
    if kind and not includes_old:
        part = put_along(
            part, axis, index, expand(terms.identity(kind, x.element), new.shape), None
        )
    part = put_along(part, axis, index, new, kind)
    if reduction == "mean":
        counts = put_along(part.like(includes_old), axis, index, new.like(1), hlo.Add)
        counts = counts.apply(hlo.Maximum, 1)
        rounds_up = 0 if terms.is_float(part) else (part % counts < 0).to(part.element)
        part = part / counts - rounds_up
    if part.shape == x.shape:
        return part
    origin = [tensors.scalar(0)] * len(x.shape)
    return Term(hlo.DynamicUpdateSlice(x.value, part.to(x.element).value, origin).result)


@converts("scatter_add.default")
def scatter_add(call: Call, x: Term, dim: int, index: Term, source: Term) -> Term:
    return scatter(call, x, dim, index, source, "sum")


class _Selection:
    """NumPy's advanced indexing. The indices broadcast together, and None keeps an axis."""

    def __init__(self, call: Call, x: Term, indices: Sequence[Term | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        self.axes = axes = tuple(given)
        batch = np.broadcast_shapes(*(index.shape for index in given.values()))
        columns = []
        for axis, index in given.items():
            index, size = index.to(ir.i64), x.shape[axis]
            index = checked(call, index.unless(index < 0, index + size), size)
            columns.append(reshape(expand(index, batch), (*batch, 1)))
        self.vectors, self.vector_axis = terms.concatenate(columns, len(batch)), len(batch)
        # The indexed axes give way to the batch, which goes first unless they are neighbours.
        first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        kept = sizes_at(x.shape, other_dimensions(len(x.shape), axes))
        self.shape = (*kept[:first], *batch, *kept[first:])
        self.window = other_dimensions(len(self.shape), range(first, first + len(batch)))

    @property
    def numbers(self) -> tuple[Any, ...]:
        return self.window, self.axes, (), (), self.axes, self.vector_axis


def _is_mask(index: torch.Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _has_mask(_: Any, indices: Sequence[torch.Tensor | None]) -> str | None:
    return "with a mask" if any(map(_is_mask, indices)) else None


@converts("index.Tensor _unsafe_index.Tensor", takes_complex=True, refuses=_has_mask)
def index(call: Call, x: Term, indices: Sequence[Term | None]) -> Term:
    selection = _Selection(call, x, indices)
    numbers = hlo.GatherDimensionNumbers(*selection.numbers)
    sizes = [1 if axis in selection.axes else size for axis, size in enumerate(x.shape)]
    type = ir.TensorType(selection.shape, x.element)
    return Term(hlo.Gather(x.value, selection.vectors.value, numbers, sizes, type).result)


def _has_mixed_mask(x: Any, indices: Sequence[torch.Tensor | None], *_: Any) -> str | None:
    is_mixed = _has_mask(x, indices) and sum(index is not None for index in indices) > 1
    return "with a mask among other indices" if is_mixed else None


def _put_masked(call: Call, x: Term, axis: int, mask: Term, new: Term) -> tuple[Term, Term]:
    """The mask and the new elements, both in the shape of `x`."""
    before, after = x.shape[:axis], x.shape[axis + len(mask.shape) :]
    sizes = (*(1,) * len(x.shape), 1, *new.shape)[-len(before) - 1 - len(after) :]
    new, flags = reshape(new, sizes), flatten(mask)
    if (count := sizes[axis]) != 1:
        selected = terms.reduce(flags.to(ir.i32), [0])
        call.fail_if(selected != count, RuntimeError, f"the mask must select {count} places")
        new = terms.take(new, axis, _running_count(flags) - 1) if count else x.like(0)
    new = reshape(expand(new, (*before, *flags.shape, *after)), x.shape) if count else new
    return terms.spread(mask, x.shape, range(axis, axis + len(mask.shape))), new.to(x.element)


@converts("index_put _unsafe_index_put", takes_complex=True, refuses=_has_mixed_mask)
def index_put(call: Call, x: Term, indices: Sequence[Any], new: Term, accumulates: bool) -> Term:
    for axis, example in enumerate(call.examples[1]):
        if _is_mask(example):
            mask, new = _put_masked(call, x, axis, indices[axis] != 0, new)
            return x.unless(mask, x + new if accumulates else new)
    selection = _Selection(call, x, indices)
    surplus = max(len(new.shape) - len(selection.shape), 0)
    new = expand(reshape(new, new.shape[surplus:]), selection.shape)
    numbers = hlo.ScatterDimensionNumbers(*selection.numbers)
    return _scatter(x, selection.vectors, new, numbers, hlo.Add if accumulates else None)


def _running_count(flags: Term) -> Term:
    body, zero = ir.Region(build.combining(hlo.Add, ir.i32)), tensors.scalar(0)
    return Term(tensors.running([flags.to(ir.i32).value], [zero], body, 0, is_reverse=False)[0])


@converts("masked_scatter", takes_complex=True)
def masked_scatter(call: Call, x: Term, mask: Term, source: Term) -> Term:
    x, mask, source = map(flatten, (expand(x, call.shape), expand(mask != 0, call.shape), source))
    [size] = source.shape
    counts = _running_count(mask)
    call.fail_if(counts > size, RuntimeError, "the source has fewer elements than the mask selects")
    if not size:
        return x
    return x.unless(mask, terms.take(source, 0, counts - 1))


@converts("masked_scatter_backward")
def masked_scatter_backward(call: Call, gradient: Term, mask: Term, _: Any) -> Term:
    mask = flatten(expand(mask != 0, gradient.shape))
    blank = terms.full([math.prod(call.shape)], 0, gradient.element)
    places = (_running_count(mask) - 1).unless(~mask, -1)
    return _put_rows(blank, places, flatten(gradient), None)


@converts("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def replication_pad_backward(call: Call, gradient: Term, x: Term, amounts: Sequence[int]) -> Term:
    for axis, low in zip(reversed(range(len(x.shape))), amounts[::2], strict=False):
        places = (terms.iota(gradient.shape, axis) - low).apply(hlo.Maximum, 0)
        places = places.apply(hlo.Minimum, x.shape[axis] - 1)
        blank = terms.full(tensors.replaced(gradient.shape, axis, x.shape[axis]), 0, call.working)
        gradient = put_along(blank, axis, places, gradient, hlo.Add)
    return gradient


@converts("index_reduce")
def index_reduce(call: Call, x: Term, dim: int, index: Term, source: Term, *how: Any) -> Term:
    (source, axis), (index, _) = with_axis(source, dim), with_axis(index, 0)
    return scatter(call, x, dim, terms.spread(index, source.shape, [axis]), source, *how)


def _put_rows(x: Term, index: Term, rows: Term, kind: Kind) -> Term:
    """Rows with an index out of range are dropped."""
    numbers = hlo.ScatterDimensionNumbers(tuple(range(1, len(x.shape))), (0,), (), (), (0,), 1)
    return _scatter(x, index, rows, numbers, kind)


def _check_offsets(call: Call, offsets: Term, length: int) -> None:
    call.fail_if(terms.cut(offsets, 0, 0, 1) != 0, RuntimeError, "the first offset must be 0")
    following = terms.pad(offsets, length, 0, -1, 1)
    message = f"the offsets must not decrease, or pass the number of indices, {length}"
    call.fail_if(offsets > following, RuntimeError, message)


@converts("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(call: Call, table: Term, index: Term, offsets: Term, *rest: Any) -> list[Any]:
    """The backward pass needs each index's bag, each bag's size, and the rows of the maxima."""
    _by_frequency, mode, _is_sparse, weights, _has_last_offset, padding = rest
    is_mean, is_max = mode == 1, mode == 2
    _check_offsets(call, offsets, *index.shape)
    starts = _put_rows(terms.full(index.shape, 0, ir.i32), offsets, offsets.like(1), hlo.Add)
    owners = _running_count(starts) - 1
    bags = owners.unless(index == padding, -1)
    sizes = _put_rows(terms.full(offsets.shape, 0, ir.i32), bags, bags.like(1), hlo.Add)
    counts = terms.spread(terms.cut(sizes, 0, 0, call.shape[0]), call.shape, [0])
    rows = widen(terms.take(table, 0, checked(call, index, table.shape[0], RuntimeError)))
    if weights is not None:
        rows *= terms.spread(widen(weights), rows.shape, [0])
    kind = hlo.Maximum if is_max else hlo.Add
    total = _put_rows(expand(terms.identity(kind, rows.element), call.shape), bags, rows, kind)
    winners = None
    if is_max:
        places = terms.iota(rows.shape, 0).unless(
            rows != terms.take(total, 0, bags), index.shape[0]
        )
        first = _put_rows(counts.like(index.shape[0]), bags, places, hlo.Minimum)
        winners = terms.take(index, 0, first).unless(counts == 0, 0)
    total = total / counts.to(total.element) if is_mean else total
    sizes = terms.cut(sizes, 0, 0, call.results[2].numel())
    return [total.unless(counts == 0, 0), owners, sizes, winners]
