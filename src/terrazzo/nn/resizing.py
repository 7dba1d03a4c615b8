"""Resizing along one axis at a time, by a filter, and its gradient."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from terrazzo.nn.bins import Bins, Numbers, table
from terrazzo.tensor import Tensor


class Filter(NamedTuple):
    radius: int
    weight: Callable[[Numbers], Numbers]  # For each distance within the radius.


def _cubic(x: Numbers) -> Numbers:
    """Keys's, with a = -1/2."""
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


LINEAR = Filter(1, lambda x: 1 - x)
CUBIC = Filter(2, _cubic)
LANCZOS = Filter(3, lambda x: np.sinc(x) * np.sinc(x / 3))


class Resize(NamedTuple):
    """Old pixel j reaches from j to j + 1. New pixel i is centred on (i + 1/2) step + shift.

    So a shift of 0 gives half-pixel centres, and one of (1 - step) / 2 aligns the first centres.
    Near the edges, the weights that are left are scaled up to a sum of 1.
    """

    axis: int
    old_size: int
    new_size: int
    filter: Filter
    step: float
    shift: float = 0
    antialias: bool = False  # Whether the filter stretches with a step above 1.

    def apply(self, x: Tensor) -> Tensor:
        bins = self._bins()
        sums = bins.weighted_sums(x, self._weights(np.arange(self.new_size)[:, None], bins.places))
        return sums / table(self._totals(), sums, self.axis)

    def gradient(self, gradient: Tensor) -> Tensor:
        readers = self._bins().transposed(self.old_size)
        weights = self._weights(readers.places, np.arange(self.old_size)[:, None])
        return readers.weighted_sums(gradient / table(self._totals(), gradient, self.axis), weights)

    @property
    def _stretch(self) -> float:
        return max(self.step, 1) if self.antialias else 1

    def _centres(self, new: Numbers) -> Numbers:
        return (new + 0.5) * self.step + self.shift

    def _bins(self) -> Bins:
        """The old pixels that each new one reads."""
        centres, reach = self._centres(np.arange(self.new_size)), self.filter.radius * self._stretch
        edges = (centres + 0.5 + side for side in (-reach, reach))
        return Bins(self.axis, *(each.astype(np.int64).clip(0, self.old_size) for each in edges))

    def _weights(self, new: Numbers, old: Numbers) -> Numbers:
        distances = abs(old + 0.5 - self._centres(new)) / self._stretch
        return np.where(distances < self.filter.radius, self.filter.weight(distances), 0)

    def _totals(self) -> Numbers:
        bins = self._bins()
        weights = self._weights(np.arange(self.new_size)[:, None], bins.places)
        totals: Numbers = weights.sum(1, where=bins.places < bins.stops[:, None])
        return totals
