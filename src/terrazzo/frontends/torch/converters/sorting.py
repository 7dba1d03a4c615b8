"""The ops that put elements in order, or search among ordered ones."""

import math
from collections.abc import Callable
from typing import Any

import torch

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.frontends.torch.converters import terms
from terrazzo.frontends.torch.converters.indexing import checked
from terrazzo.frontends.torch.converters.reductions import best
from terrazzo.frontends.torch.converters.table import ELEMENTS, Call, converts
from terrazzo.frontends.torch.converters.terms import Term, iota, with_axis
from terrazzo.lowering.decompose import tensors
from terrazzo.lowering.decompose.terms import is_nan


def _precedes(is_descending: bool) -> Callable[..., list[Term]]:
    """PyTorch takes any NaN to be the greatest, and the two zeros to be equal."""
    direction = "GT" if is_descending else "LT"

    def key(x: Term) -> ir.Value:
        return x.unless(x == 0, 0).unless(is_nan(x), float("nan")).value

    def compare(x: Term, y: Term, *_: Term) -> list[Term]:
        if not terms.is_float(x):
            return [x.compare(direction, y)]
        return [Term(hlo.Compare(key(x), key(y), direction, compare_type="TOTALORDER").result)]

    return compare


@converts("sort.default")
def sort(call: Call, x: Term, dim: int, is_descending: bool) -> list[Term]:
    x, axis = with_axis(x, dim)
    inputs = [x.value, iota(x.shape, axis).value]
    body = terms.region([x.element, x.element, ir.i32, ir.i32], _precedes(is_descending))
    op = hlo.Sort(inputs, ir.types_of(inputs), body, dimension=axis, is_stable=True)
    return list(map(Term, op.outputs))


@converts("sort.stable")
def stable_sort(call: Call, x: Term, _: bool | None, dim: int, is_descending: bool) -> list[Term]:
    return sort(call, x, dim, is_descending)


@converts("topk")
def top_k(call: Call, x: Term, k: int, dim: int, is_largest: bool, _: bool) -> list[Term]:
    x, axis = with_axis(x, dim)
    return [terms.cut(each, axis, 0, k) for each in sort(call, x, axis, is_largest)]


@converts("kthvalue.default")
def kth_value(call: Call, x: Term, k: int, dim: int, *_: Any) -> list[Term]:
    x, axis = with_axis(x, dim)
    return [terms.cut(each, axis, k - 1, 1) for each in sort(call, x, axis, is_descending=False)]


@converts("median.dim")
def median(call: Call, x: Term, dim: int, *_: Any) -> list[Term]:
    """The lower of two middle elements, or the first NaN."""
    x, axis = with_axis(x, dim)
    middle = kth_value(call, x, (x.shape[axis] + 1) // 2, axis)
    shape = middle[0].shape
    top = [terms.reshape(each, shape) for each in best(x, iota(x.shape, axis), [axis], hlo.Maximum)]
    return [each.unless(is_nan(top[0]), other) for each, other in zip(middle, top, strict=True)]


@converts("median.default")
def median_of_all(call: Call, x: Term) -> Term:
    if 0 in x.shape:
        return terms.full((), math.nan, x.element)
    return median(call, terms.flatten(x), 0)[0]


@converts("searchsorted")
def search_sorted(
    call: Call,
    entries: Term,
    x: Term | float,
    _: bool,
    is_right: bool,
    side: str | None,
    order: Term | None,
) -> Term:
    """A binary search, which settles one bit of the answer at each step."""
    element, axis = ELEMENTS[torch.result_type(*call.examples[:2])], len(entries.shape) - 1
    x = terms.operand(x, call.shape, element)
    x = x if axis else terms.flatten(x)
    length = entries.shape[-1]
    if order is not None:
        order = checked(call, order, length, RuntimeError)
        entries = Term(tensors.take_along(entries.value, axis, order.value))
    found = terms.full(x.shape, 0, ir.i32)
    for bit in reversed(range(length.bit_length())):
        trial = found + (1 << bit)
        entry = Term(tensors.take_along(entries.to(element).value, axis, (trial - 1).value))
        is_past = entry > x if is_right or side == "right" else entry >= x
        found = trial.unless(is_past | (trial > length), found)
    return found


@converts("bucketize")
def bucketize(call: Call, x: Term | float, boundaries: Term, *settings: bool) -> Term:
    is_narrow, is_right = settings
    return search_sorted(call, boundaries, x, is_narrow, is_right, None, None)
