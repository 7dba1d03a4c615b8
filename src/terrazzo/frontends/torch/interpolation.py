"""Linear interpolation as PyTorch's kernels do it.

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
    suggest_memory_format,
)


@in_opmath
def interpolate(
    x: Tensor, size: Sequence[int] | None, aligns_corners: bool, scales: Sequence[float] | None
) -> Tensor:
    result = x if x.is_floating_point() else x.float()
    sizes = interpolated_sizes(x.shape, size, scales)
    for axis in reversed(range(2, x.ndim)):
        old, new = x.shape[axis], sizes[axis - 2]
        if old == new:
            result = result + 0 * result  # Each element is both of its own neighbours.
            continue
        counts = torch.arange(new, dtype=result.dtype, device=x.device)
        if aligns_corners:
            places = counts * ((old - 1) / (new - 1) if new > 1 else 0)
        else:
            places = (counts + 0.5) * (1 / scales[axis - 2] if scales else old / new) - 0.5
        result = _sampled(result, axis, places.clamp_min(0))
    result = result if x.is_floating_point() else result.round()
    return result.clone(memory_format=suggest_memory_format(x))


def _sampled(x: Tensor, axis: int, places: Tensor) -> Any:
    """The weighted sum of the two elements around each place."""
    last = x.shape[axis] - 1
    before = places.long().clamp_max(last)
    share = (places - before).clamp_max(1).view(-1, *[1] * (x.ndim - 1 - axis))
    first, second = (
        gather_unchecked(x, [*[None] * axis, index])
        for index in (before, (before + 1).clamp_max(last))
    )
    return first * (1 - share) + second * share
