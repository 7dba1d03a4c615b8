"""The checks of ATen's kernels that PyTorch's decompositions leave out.

Each takes the name of its op, then PyTorch's rule, then the op's arguments.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from terrazzo.frontends.torch.converters import (
    BadIndexError,
    overflow,
    overflows,
    overloads,
    raising_if,
)
from terrazzo.frontends.torch.private import Rule


def with_checks(rules: dict[Any, Rule]) -> dict[Any, Rule]:
    checked = {
        op: partial(check, op.overloadpacket.__name__, rules[op])
        for names, check in _CHECKS.items()
        for op in overloads(names)
    }
    return rules | checked


def _in_range(name: str, index: Tensor, size: int, kind: type[Exception]) -> Tensor:
    return raising_if(
        index, (index < 0) | (index >= size), kind, f"{name}: an index is out of range"
    )


def _rows(
    name: str, rule: Rule, x: Tensor, dim: int, index: Tensor, source: Tensor, **how: Any
) -> Any:
    """PyTorch's rules are by `index_put`, which would count a negative index from the end."""
    kind = IndexError if name == "index_copy" else BadIndexError
    index, row = index.reshape(index.shape or 1), _row(x, dim)
    if _row(source, dim) != row:
        x = _refused(name, x, "the source must have the tensor's shape, apart from the dimension")
    elif 0 not in row:
        index = _in_range(name, index, x.shape[dim] if x.ndim else 1, kind)
    return rule(x, dim, index, source, **how)


def _row(x: Tensor, dim: int) -> list[int]:
    return [size for axis, size in enumerate(x.shape) if axis != dim % x.ndim]


def _places(name: str, rule: Rule, x: Tensor, index: Tensor, source: Tensor, *rest: Any) -> Any:
    if index.numel() != source.numel():
        x = _refused(name, x, "the source needs one element for each index", IndexError)
    return rule(x, index, source, *rest)


def _unpooling(
    name: str, rule: Rule, x: Tensor, index: Tensor, shape: Sequence[int], *rest: Any
) -> Any:
    return rule(x, _in_range(name, index, math.prod(shape), RuntimeError), shape, *rest)


def _classes(name: str, rule: Rule, x: Tensor, target: Tensor, *rest: Any) -> Any:
    _weight, _reduction, ignored = rest
    classes, wide = x.shape[min(x.ndim - 1, 1)], target.long()
    is_bad = (wide != ignored) & ((wide < 0) | (wide >= classes))
    return rule(
        x, raising_if(wide, is_bad, IndexError, f"{name}: a target is out of bounds"), *rest
    )


def _probabilities(name: str, rule: Rule, x: Tensor, target: Tensor, *rest: Any) -> Any:
    def checked(p: Tensor, role: str) -> Tensor:
        message = f"{name}: all elements of {role} should be between 0 and 1"
        return raising_if(p, ~((p >= 0) & (p <= 1)), RuntimeError, message)

    return rule(checked(x, "input"), checked(target, "target"), *rest)


def _refused(
    name: str, x: Tensor, reason: str | None, kind: type[Exception] = RuntimeError
) -> Tensor:
    if reason is None:
        return x
    return raising_if(x, x.new_ones((), dtype=torch.bool), kind, f"{name}: {reason}")


def _filler(name: str, rule: Rule, x: Tensor, *rest: Any) -> Any:
    """The last argument is a number that becomes an element."""
    return rule(_refused(name, x, overflow(rest[-1], x.dtype)), *rest)


def _tensor_filler(name: str, rule: Rule, x: Tensor, *rest: Any) -> Any:
    """The last argument is a tensor of rank 0, which eager mode reads as a number."""
    value = rest[-1]
    message = f"{name}: the value cannot be converted to {x.dtype} without overflow"
    if value.dtype is not x.dtype and not value.is_complex():
        least = torch.float32 if value.is_floating_point() else torch.int64
        wide = value.to(torch.promote_types(value.dtype, least))
        x = raising_if(x, overflows(wide, x.dtype), RuntimeError, message)
    return rule(x, *rest)


def _factor(name: str, rule: Rule, *operands: Tensor, value: float = 1) -> Any:
    """It is converted to the type that the op computes in."""
    result = rule(*operands, value=value)
    working = torch.float32 if result.dtype in (torch.float16, torch.bfloat16) else result.dtype
    return _refused(name, result, overflow(value, working))


def _alpha(name: str, rule: Rule, x: Tensor, alpha: float = 1) -> Any:
    return rule(_refused(name, x, "alpha is 0" if alpha == 0 else None), alpha)


def _beta(name: str, rule: Rule, x: Tensor, y: Tensor, reduction: int = 1, beta: float = 1) -> Any:
    return rule(_refused(name, x, "beta is negative" if beta < 0 else None), y, reduction, beta)


_CHECKS: dict[str, Rule] = {
    "index_add.default index_copy.default": _rows,
    "max_unpool2d.default max_unpool3d.default": _unpooling,
    "nll_loss_forward.default nll_loss2d_forward.default": _classes,
    "binary_cross_entropy.default": _probabilities,
    "index_fill.int_Scalar masked_fill.Scalar threshold.default": _filler,
    "index_fill.int_Tensor masked_fill.Tensor": _tensor_filler,
    "addcmul.default addcdiv.default": _factor,
    "put.default": _places,
    "celu.default": _alpha,
    "smooth_l1_loss.default": _beta,
}
