"""Linear and nearest interpolation as PyTorch's kernels do them.

Their decomposition takes the difference of two neighbours, which turns an infinity into NaN. It
also resamples an axis that keeps its size, if a scale such as 1.1 is given for it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from terrazzo.frontends.torch.private import (
    gather_unchecked,
    in_opmath,
    interpolated_sizes,
    statically_known_true,
    suggest_memory_format,
)

# Up to this height and width together, PyTorch resizes an image as if its channels came last.
_SMALL_IMAGE = 128


@in_opmath
def interpolate(
    x: Tensor, size: Sequence[int] | None, aligns_corners: bool, scales: Sequence[float] | None
) -> Tensor:
    result = x if x.is_floating_point() else x.float()
    sizes = interpolated_sizes(x.shape, size, scales)
    for axis in reversed(range(2, x.ndim)):
        old, new = x.shape[axis], sizes[axis - 2]
        if statically_known_true(old == new):
            result = result + 0 * result  # Each element is both of its own neighbours.
            continue
        counts = torch.arange(new, dtype=result.dtype, device=x.device)
        if aligns_corners:
            gaps = torch.sym_max(new - 1, 1)  # type: ignore[no-untyped-call]
            places = counts * ((old - 1) / gaps)
        else:
            places = (counts + 0.5) * (1 / scales[axis - 2] if scales else old / new) - 0.5
        reach: Any = 1
        if not statically_known_true(old != new):  # To ask would restrict the sizes.
            reach = counts.new_full((), old, dtype=torch.int64) != new
            places = places.where(reach, counts)
        result = _sampled(result, axis, places.clamp_min(0), reach)
    result = result if x.is_floating_point() else result.round()
    return result.clone(memory_format=suggest_memory_format(x))


def _sampled(x: Tensor, axis: int, places: Tensor, reach: Tensor | int) -> Any:
    """The weighted sum of the two elements around each place, which lie `reach` apart."""
    last = x.shape[axis] - 1
    before = places.long().clamp_max(last)
    share = (places - before).clamp_max(1).view(-1, *[1] * (x.ndim - 1 - axis))
    first, second = (
        gather_unchecked(x, [*[None] * axis, index])
        for index in (before, (before + reach).clamp_max(last))
    )
    return first * (1 - share) + second * share


def nearest(x: Tensor, size: Sequence[int] | None, scales: Sequence[float] | None) -> Tensor:
    """The kernel for channels that come last ignores the scale of an axis that stays or doubles."""
    sizes, format = interpolated_sizes(x.shape, size, scales), suggest_memory_format(x)

    def has_shortcuts() -> bool:
        """It is asked last, since the answer restricts symbolic sizes."""
        has_channels_last = format != torch.contiguous_format and x.shape[1] > 3
        return has_channels_last or (x.ndim == 4 and sum(sizes) <= _SMALL_IMAGE)

    indices = []
    for axis, (old, new) in enumerate(zip(x.shape[2:], sizes, strict=True)):
        step = 1 / scales[axis] if scales else old / new
        if scales and scales[axis] % 1 and new in (old, 2 * old) and has_shortcuts():
            step = old / new
        places = torch.arange(new, dtype=torch.float32, device=x.device) * step
        indices.append(places.long().clamp_max(old - 1).view(-1, *[1] * (len(sizes) - 1 - axis)))
    result: Tensor = gather_unchecked(x, [None, None, *indices])
    return result.clone(memory_format=format)
