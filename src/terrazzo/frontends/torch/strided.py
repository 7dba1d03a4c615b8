"""The order of a tensor's elements in memory.

A program sees them in that order, so a transposed or channels-last tensor needs no copy.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from terrazzo.frontends.torch.private import (
    is_non_overlapping_and_dense_or_false,
    is_symbolic,
    sample_of,
)

# Sizes that happen to be 1 make strides tie. They do not with symbols this many times as large.
_MAGNIFIED = 64


class Strided(NamedTuple):
    """The layout of a dense tensor that is like an example, at whatever sizes."""

    dtype: torch.dtype
    order: list[int]  # The axes, from the outermost in memory. Those of size 1 stay where they are.
    nesting: list[int]  # The same, with those of size 1 where their strides put them.
    strides: tuple[int, ...] | None  # If they are static.

    @staticmethod
    def of(example: torch.Tensor) -> "Strided":
        shape, strides = (list(map(sample_of, each)) for each in (example.shape, example.stride()))
        sample = torch.empty_strided(shape, strides, device="meta")
        axes = list(range(example.ndim))
        long = [axis for axis in axes if sample_of(example.shape[axis], _MAGNIFIED) != 1]

        def depth(axis: int) -> tuple[int, int, bool]:
            return -strides[axis], -sample_of(example.stride(axis), _MAGNIFIED), axis not in long

        is_dense = is_non_overlapping_and_dense_or_false(sample)
        nesting = sorted(axes, key=depth) if is_dense else axes
        moved = dict(zip(long, [axis for axis in nesting if axis in long], strict=True))
        is_static = is_dense and not any(map(is_symbolic, (*example.shape, *example.stride())))
        order = [moved.get(axis, axis) for axis in axes]
        return Strided(example.dtype, order, nesting, tuple(strides) if is_static else None)

    def strides_at(self, shape: Sequence[Any]) -> Sequence[Any]:
        if self.strides is not None:
            return self.strides
        strides, stride = [1] * len(shape), 1
        for axis in reversed(self.nesting):
            strides[axis] = stride
            stride *= shape[axis] or 1
        return strides

    def empty(self, shape: Sequence[Any]) -> torch.Tensor:
        return torch.empty_strided(shape, self.strides_at(shape), dtype=self.dtype, device="cpu")
