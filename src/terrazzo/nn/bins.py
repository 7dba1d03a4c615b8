"""Ranges of elements along an axis, which need not be alike in size or spacing.

They are tables that NumPy works out while compiling, so their axis needs a static size.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.tensor import Reducer, Tensor, Window, constant, reduce_sum, take, where

Numbers = NDArray[Any]


def table(numbers: Numbers, model: Tensor, axis: int, element: ir.Type | None = None) -> Tensor:
    """A constant in the shape of `model`, whose numbers lie along an axis and those after it."""
    axes = range(axis, axis + numbers.ndim)
    return constant(numbers, element or model.element).broadcast(model.shape, axes)


class Bins(NamedTuple):
    """Where each range starts and stops. Both ends rise, and may lie outside the tensor."""

    axis: int
    starts: Numbers
    stops: Numbers

    @staticmethod
    def sliding(axis: int, length: int, window: Window) -> "Bins":
        starts = np.arange(window.places(length)) * window.stride - window.padding[0]
        return Bins(axis, starts, starts + window.size)

    @staticmethod
    def adaptive(axis: int, length: int, count: int) -> "Bins":
        """So many equal parts of an axis, each rounded outwards to whole elements."""
        steps = np.arange(count + 1) * length
        return Bins(axis, steps[:-1] // count, -(-steps[1:] // count))

    def transposed(self, length: int) -> "Bins":
        """For each element, the range of the bins that hold it."""
        places = np.arange(length)
        first, last = (np.searchsorted(each, places, "right") for each in (self.stops, self.starts))
        return Bins(self.axis, first, last)

    @property
    def places(self) -> Numbers:
        """A row of indices for each bin. Those of the short ones run past their ends."""
        places: Numbers = self.starts[:, None] + np.arange(max((self.stops - self.starts).max(), 1))
        return places

    def elements(self, x: Tensor, fill: float) -> Tensor:
        """Each bin's, along a new axis after `axis`. The short ones are filled up."""
        places = self.places
        taken = take(x, self.axis, constant(places, ir.i32))
        is_outside = (places < 0) | (places >= self.stops.clip(max=x.shape[self.axis])[:, None])
        return where(table(is_outside, taken, self.axis, ir.i1), fill, taken)

    def sums(self, x: Tensor) -> Tensor:
        """Bins that are all alike are a window, which needs no gather."""
        sizes, steps = set(self.stops - self.starts), set(np.diff(self.starts))
        if len(sizes) > 1 or len(steps) > 1 or 0 in sizes | steps or self.starts[0] > 0:
            return reduce_sum(self.elements(x, 0), [self.axis + 1])
        length, low = x.shape[self.axis], -int(self.starts[0])
        window = Window(int(sizes.pop()), int(steps.pop()) if steps else length + low, (low, 0))
        windows = {self.axis: window.fitted(length, len(self.starts))}
        return Reducer.of(hlo.Add, x.element).reduce_windows([x], windows)[0]

    def weighted_sums(self, x: Tensor, weights: Numbers) -> Tensor:
        """`weights` has one for each of `places`."""
        taken = self.elements(x, 0)
        return reduce_sum(taken * table(weights, taken, self.axis), [self.axis + 1])
