"""Rules for the ops whose decomposition in PyTorch disagrees with their kernel.

They differ at NaNs, at bounds that f16 and bf16 cannot hold, and on tensors of rank 0. Where a
kernel's vector loop and its scalar tail disagree with each other, a rule keeps the NaN. A
rule that is not `in_opmath` rounds its bounds, and each step, to the tensor's type.
"""

from typing import Any

import torch
from torch import Tensor, where

from terrazzo.frontends.torch.converters import overloads, raising_if
from terrazzo.frontends.torch.interpolation import interpolate, nearest
from terrazzo.frontends.torch.private import Rule, call_unreplaced, in_opmath

aten = torch.ops.aten
_NONE, _MEAN = 0, 1  # Values of a loss's `reduction`.

# Two things that changed between the kernels of PyTorch 2.13 and 2.16.
_NAN, _TENTH = (torch.tensor([x], dtype=torch.bfloat16, device="cpu") for x in (torch.nan, 0.1))
_NAN_HAS_NO_SLOPE = not aten.hardtanh_backward(_TENTH, _NAN, -1, 1)
_SOFTSHRINK_ROUNDS = not aten.softshrink(_TENTH, 0.1)


def _flat(x: Tensor, is_clipped: Tensor) -> Tensor:
    """Where a function that clips `x` has no slope."""
    return is_clipped | x.isnan() if _NAN_HAS_NO_SLOPE else is_clipped


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


@in_opmath
def _smooth_l1_backward(gradient: Tensor, x: Tensor, y: Tensor, reduction: int, beta: float) -> Any:
    gap = x - y
    slope = where(gap.abs() >= beta, gap.sign(), gap / beta)
    return gradient * (slope / x.numel() if reduction == _MEAN else slope)


@in_opmath
def _threshold_backward(gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    return where(x <= threshold, 0, gradient)


@in_opmath
def _hardtanh_backward(gradient: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    return where(_flat(x, (x <= low) | (x >= high)), 0, gradient)


@in_opmath
def _hardswish_backward(gradient: Tensor, x: Tensor) -> Tensor:
    return where(x <= -3, 0, where(x >= 3, gradient, gradient * (x / 3 + 0.5)))


@in_opmath
def _elu_backward(
    gradient: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Tensor:
    if is_result:
        return gradient * where(x > 0, scale, input_scale * (x + alpha * scale))
    return gradient * where(x > 0, scale, input_scale * alpha * scale * (x * input_scale).exp())


@in_opmath
def _soft_margin_backward(gradient: Tensor, x: Tensor, y: Tensor, reduction: int) -> Tensor:
    """It is NaN where the loss has overflowed."""
    odds = (-y * x).exp()
    slope = -y * (odds / (1 + odds))
    return gradient * (slope / x.numel() if reduction == _MEAN else slope)


def _huber(x: Tensor, y: Tensor, reduction: int = _MEAN, delta: float = 1) -> Tensor:
    gap = (x - y).abs()
    bound = gap.new_full((), delta)
    return _reduced(where(gap < bound, 0.5 * gap * gap, bound * (gap - 0.5 * bound)), reduction)


def _huber_backward(gradient: Tensor, x: Tensor, y: Tensor, reduction: int, delta: float) -> Tensor:
    slope = (x - y).clamp(-delta, delta)
    return gradient * (slope / x.numel() if reduction == _MEAN else slope)


def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x.to(torch.result_type(x, 1.0))
    if eps is not None and eps >= 0:
        low = x.new_full((), eps)
        x = where(x < low, low, where(x > 1 - low, 1 - low, x))
    return (x / (1 - x)).log()


def _logit_backward(gradient: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    bound, outside = (0, torch.nan) if eps is None or eps < 0 else (eps, 0)
    low = x.new_full((), bound)
    return where(_flat(x, (x < low) | (x > 1 - low)), outside, gradient / (x * (1 - x)).abs())


def _nll_backward(gradient: Tensor, x: Tensor, target: Tensor, *rest: Any) -> Tensor:
    """Every class but the target gets 0, even if the incoming gradient is not finite."""
    weight, reduction, ignored, total_weight = rest
    axis = min(x.ndim - 1, 1)
    along = [-1 if each == axis else 1 for each in range(x.ndim)]
    classes = torch.arange(x.shape[axis], device=x.device).view(along)
    gradient = gradient / total_weight if reduction == _MEAN else gradient
    gradient = gradient.unsqueeze(axis) if gradient.ndim else gradient
    gradient = gradient if weight is None else gradient * weight.view(along)
    return where((classes == target.unsqueeze(axis)) & (classes != ignored), -gradient, 0)


def _addmm_activation(*operands: Tensor, use_gelu: bool = False, **factors: float) -> Any:
    return (aten.gelu if use_gelu else aten.relu)(aten.addmm(*operands, **factors))


def _take(x: Tensor, index: Tensor) -> Any:
    return aten.index(x.reshape(-1), [index])


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Any:
    """A negative index counts from the end, which `index_copy` would refuse."""
    filler = value.to(x) if isinstance(value, Tensor) else x.new_full((), value)
    rows = aten.atleast_1d(x)
    indices = [*[None] * (dim % rows.ndim), index.reshape(-1)]
    return aten.index_put(rows, indices, filler).reshape(x.shape)


def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Any:
    flat = aten.index_put(x.reshape(-1), [index.reshape(-1)], source.reshape(-1), accumulate)
    return aten.copy(x, flat.reshape(x.shape))


CORRECTIONS: dict[Any, Rule] = {
    aten.smooth_l1_loss_backward.default: _smooth_l1_backward,
    aten.threshold_backward.default: _threshold_backward,
    aten.hardtanh_backward.default: _hardtanh_backward,
    aten.hardswish_backward.default: _hardswish_backward,
    aten.elu_backward.default: _elu_backward,
    aten.soft_margin_loss_backward.default: _soft_margin_backward,
    aten.huber_loss.default: _huber,
    aten.huber_loss_backward.default: _huber_backward,
    aten.logit.default: _logit,
    aten.logit_backward.default: _logit_backward,
    **dict.fromkeys(overloads("_addmm_activation.default"), _addmm_activation),
    aten.nll_loss_backward.default: _nll_backward,
    aten.nll_loss2d_backward.default: _nll_backward,
    aten.take.default: _take,
    **dict.fromkeys(overloads("index_fill.int_Scalar index_fill.int_Tensor"), _index_fill),
    aten.put.default: _put,
}


def _shrunk(x: Tensor, bound: float) -> Tensor:
    """`x`, with no gradient within the rounded bound."""
    return where(_flat(x, x.abs() <= bound), x.detach(), x)


def _hardshrink(x: Tensor, bound: float = 0.5) -> Tensor:
    return where(x.abs() <= bound, 0, _shrunk(x, bound))


def _softshrink(x: Tensor, bound: float = 0.5) -> Any:
    shrink = in_opmath(lambda x, by: where(x.abs() <= by, 0, x - x.sign() * by))
    return shrink(_shrunk(x, bound), x.new_full((), bound) if _SOFTSHRINK_ROUNDS else bound)


def _hinge(z: Tensor, counts: Tensor) -> Tensor:
    """A NaN adds nothing to a margin loss, and 0 has no slope."""
    return where(counts & (z > 0), z, 0)


def _multi_margin_loss(
    x: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    rows, labels = aten.atleast_2d(x), target.reshape(-1, 1)
    is_other = torch.arange(rows.shape[1], device=x.device) != labels
    terms = _hinge(margin - rows.gather(1, labels) + rows, is_other) ** p
    terms = terms if weight is None else terms * weight.reshape(-1)[labels]
    return _reduced(terms.mean(1).reshape(target.shape), reduction)


def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """A row's labels end at its first -1."""
    rows, labels = aten.atleast_2d(x), aten.atleast_2d(target)
    classes = rows.shape[1]
    message = "multilabel_margin_loss: a target is out of range"
    labels = raising_if(labels, (labels < -1) | (labels >= classes), RuntimeError, message)
    is_label = (labels < 0).cumsum(1) == 0
    is_target = where(is_label, labels, -1)[..., None] == torch.arange(classes, device=x.device)
    is_target = is_target.any(1)
    gaps = 1 - rows.gather(1, labels.clamp_min(0))[..., None] + rows[:, None]
    losses = _hinge(gaps, is_label[..., None] & ~is_target[:, None]).sum((1, 2)) / classes
    loss = _reduced(losses.reshape(x.shape[:-1]), reduction)
    return loss, is_target.to(x.dtype).reshape(target.shape)


def _factors(x: Tensor) -> Tensor:
    """`x`, with a NaN for the gradient of each element that is not finite, unless one is 0.

    Eager mode then divides the product by each factor, where a trace multiplies the others.
    """
    slope = where(x.isfinite() | (x == 0).any(), 1, x.new_full((), torch.nan))
    return where(x.new_ones((), dtype=torch.bool), x, x * slope)


def _product_along(x: Tensor, *rest: Any, **how: Any) -> Any:
    x = _factors(x) if x.requires_grad and x.ndim else x
    return call_unreplaced(aten.prod.dim_int, x, *rest, **how)


def _product(x: Tensor, **how: Any) -> Any:
    """With two zeros, no factor has a gradient, not even beside a NaN."""
    if x.requires_grad and x.ndim:
        x = where((x == 0).sum() > 1, x.detach(), _factors(x))
    return call_unreplaced(aten.prod.default, x, **how)


# These apply before PyTorch takes gradients, so their gradients are those of the rules.
BEFORE_AUTOGRAD: dict[Any, Rule] = {
    aten.prod.default: _product,
    aten.prod.dim_int: _product_along,
    aten.upsample_linear1d.vec: interpolate,
    aten.upsample_bilinear2d.vec: interpolate,
    aten.upsample_trilinear3d.vec: interpolate,
    aten.upsample_nearest2d.vec: nearest,
    aten.upsample_nearest3d.vec: nearest,
    aten.hardshrink.default: _hardshrink,
    aten.softshrink.default: _softshrink,
    aten.multi_margin_loss.default: _multi_margin_loss,
    aten.multilabel_margin_loss_forward.default: _multilabel_margin_loss,
}
