"""Convolutions, plain and transposed, and their gradients."""

from collections.abc import Sequence
from typing import Any

from terrazzo import nn
from terrazzo.dialects.stablehlo.base import other_dimensions
from terrazzo.frontends.torch.converters.table import Call, converts
from terrazzo.tensor import Tensor, reduce_sum


def _convolution(x: Tensor, groups: int, *settings: Sequence[int]) -> nn.Convolution:
    """A setting may have one number for all axes."""
    strides, padding, dilations = (list(each) * ((x.rank - 2) // len(each)) for each in settings)
    strides, dilations, groups = [*map(int, strides)], [*map(int, dilations)], int(groups)
    layout = nn.Layout.channels_first(x.rank)
    return nn.Convolution(layout, strides, [(edge, edge) for edge in padding], dilations, groups)


@converts("convolution")
def convolution(call: Call, x: Tensor, kernel: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    *settings, is_transposed, _, groups = rest
    layer, x, kernel = _convolution(x, groups, *settings), x.widen(), kernel.widen()
    y = layer.transposed(x, kernel, call.shape[2:]) if is_transposed else layer.apply(x, kernel)
    return nn.affine(y, [1], None, bias)


@converts("convolution_backward")
def convolution_backward(
    call: Call, gradient: Tensor, x: Tensor, kernel: Tensor, _: Any, *rest: Any
) -> list[Tensor]:
    *settings, is_transposed, _, groups, _ = rest
    layer, taps = _convolution(x, groups, *settings), kernel.shape[2:]
    gradient, x, kernel = gradient.widen(), x.widen(), kernel.widen()
    of_bias = reduce_sum(gradient, other_dimensions(x.rank, [1]))
    if is_transposed:
        of_x = layer.apply(gradient, kernel, x.shape[2:])  # `output_padding` may pass a stride.
        return [of_x, layer.kernel_gradient(gradient, x, taps), of_bias]
    of_x = layer.transposed(gradient, kernel, x.shape[2:])
    return [of_x, layer.kernel_gradient(x, gradient, taps), of_bias]
