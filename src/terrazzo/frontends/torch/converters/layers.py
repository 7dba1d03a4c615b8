"""Softmax, normalisation and attention.

PyTorch could decompose most of these, but tracing that takes longer than compiling them.
"""

from collections.abc import Sequence
from typing import Any

from terrazzo import nn
from terrazzo.dialects.stablehlo.base import other_dimensions
from terrazzo.frontends.torch.converters.table import Call, converts, with_axis
from terrazzo.frontends.torch.numbers import Number
from terrazzo.support.sizes import Symbolic
from terrazzo.tensor import Tensor, reduce_sum, scalar


@converts("_softmax _log_softmax")
def softmax(call: Call, x: Tensor, dim: int, _: bool) -> Tensor:
    return (nn.softmax if call.name == "_softmax" else nn.log_softmax)(*with_axis(x.widen(), dim))


@converts("native_layer_norm")
def layer_norm(call: Call, x: Tensor, shape: Sequence[int], *rest: Any) -> Sequence[Tensor]:
    scale, shift, epsilon = rest
    return nn.layer_norm(x.widen(), range(x.rank - len(shape), x.rank), scale, shift, epsilon)


@converts("native_group_norm")
def group_norm(call: Call, x: Tensor, *rest: Any) -> Sequence[Tensor]:
    scale, shift, _batch, _channels, _pixels, groups, epsilon = rest
    return nn.group_norm(x.widen(), 1, groups, scale, shift, epsilon)


@converts("_native_batch_norm_legit_no_training")
def batch_norm(call: Call, x: Tensor, *rest: Any) -> list[Tensor | None]:
    scale, shift, mean, variance, _momentum, epsilon = rest
    return [nn.batch_norm(x.widen(), 1, scale, shift, mean, variance, epsilon), None, None]


@converts("_weight_norm_interface_backward")
def weight_norm_backward(call: Call, *arguments: Any) -> list[Tensor]:
    gradient, direction, length, norm = (x.widen() for x in arguments[:4])
    others = other_dimensions(direction.rank, arguments[4:])
    along = reduce_sum(gradient * direction, others, keepdims=True)
    length, norm = length.reshape(along.shape), norm.reshape(along.shape)
    across = gradient - direction * (along / (norm * norm))
    return [across * (length / norm), along / norm]


def _attention(query: Tensor, key: Tensor, value: Tensor, *settings: Any) -> nn.Attention:
    _dropout, is_causal, mask, scale = settings
    if isinstance(depth := query.shape[-1], Symbolic) and scale is None:
        scale = scalar(depth, query.widen().element).rsqrt()
    elif isinstance(scale, Number):
        scale = scale.to(query.widen().element)
    scale = depth**-0.5 if scale is None else scale
    return nn.Attention(query.widen(), key.widen(), value.widen(), scale, mask, is_causal)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def attention(call: Call, *arguments: Any) -> Sequence[Tensor]:
    return _attention(*arguments).apply()


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(call: Call, gradient: Tensor, *arguments: Any) -> list[Tensor]:
    query, key, value, result, log_sum_exp, *settings = arguments
    layer = _attention(query, key, value, *settings)
    return layer.gradients(gradient.widen(), result.widen(), log_sum_exp)
