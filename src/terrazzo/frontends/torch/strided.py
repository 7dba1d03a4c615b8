"""The order of a tensor's elements in memory.

A program sees them in that order, so a transposed or channels-last tensor needs no copy.
"""

from typing import NamedTuple

import torch

from terrazzo.frontends.torch.private import is_non_overlapping_and_dense_or_false


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill a range of memory, with no gap or overlap."""
    return is_non_overlapping_and_dense_or_false(tensor)


class Strided(NamedTuple):
    """A tensor's type, and the strides of a dense tensor with the same order in memory."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def of(tensor: torch.Tensor) -> "Strided":
        shape = tuple(tensor.shape)
        like = tensor if is_dense(tensor) else torch.empty(shape, device="meta")
        return Strided(shape, like.stride(), tensor.dtype)

    @property
    def order(self) -> list[int]:
        """The axes, from the outermost in memory. Those of size 1 stay where they are."""
        long = [axis for axis, size in enumerate(self.shape) if size > 1]
        moved = dict(zip(long, sorted(long, key=lambda axis: -self.strides[axis]), strict=True))
        return [moved.get(axis, axis) for axis in range(len(self.shape))]

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")
