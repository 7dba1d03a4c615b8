"""Resizes images with antialiasing. PyTorch decomposes the other ways."""

from collections.abc import Iterator
from typing import Any

import torch

from terrazzo import nn
from terrazzo.frontends.torch.converters.table import Call, converts
from terrazzo.support.sizes import is_below
from terrazzo.tensor import Shape, Tensor, scalar, where

_FILTERS = {"bilinear2d": nn.LINEAR, "bicubic2d": nn.CUBIC, "lanczos2d": nn.LANCZOS}


def _resizes(
    call: Call, old: Shape, new: Shape, aligns_corners: bool, *scales: float | None
) -> Iterator[nn.Resize]:
    """With antialiasing, `align_corners` changes only the step. Centres stay at half pixels."""
    for axis, scale in zip((2, 3), scales, strict=True):
        length, count, filter = old[axis], new[axis], _FILTERS[call.name.split("_")[2]]
        step: Any = 1 / scale if scale else (length, count)
        if aligns_corners:
            step = length - 1, count - 1
        yield nn.Resize(axis, length, count, filter, step, antialias=True)


def _has_integers(x: torch.Tensor, *_: Any) -> str | None:
    """PyTorch resizes bytes in fixed point."""
    return None if x.is_floating_point() else f"on {x.dtype}"


@converts(" ".join(f"_upsample_{name}_aa.default" for name in _FILTERS), refuses=_has_integers)
def resample(call: Call, x: Tensor, _: Any, *settings: Any) -> Tensor:
    """PyTorch leaves an axis that keeps its size alone, whatever its scale."""
    for resize in _resizes(call, x.shape, call.shape, *settings):
        old, new = resize.old_size, resize.new_size
        if old != new:
            kept, x = x.widen(), resize.apply(x.widen())
            if not (is_below(old, new) or is_below(new, old)):
                x = where(scalar(old) == new, kept.pad({resize.axis: (0, new - old)}), x)
    return x


@converts(" ".join(f"_upsample_{name}_aa_backward.default" for name in _FILTERS))
def resample_backward(call: Call, gradient: Tensor, _: Any, __: Any, *settings: Any) -> Tensor:
    for resize in _resizes(call, call.shape, gradient.shape, *settings):
        gradient = resize.gradient(gradient.widen())
    return gradient
