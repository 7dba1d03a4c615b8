"""Fusion and pins agree on which tiles survive a reshape."""

import itertools
import math

import numpy as np
import pytest

from terrazzo.dialects import tile
from terrazzo.support.index import flatten
from terrazzo.tiling import derive_reshape_tile
from terrazzo.tiling.grids import common_grid, shape_within

SHAPES = [s for n in (1, 2, 3) for s in itertools.product([2, 3, 4, 6, 12, 24], repeat=n)]


def labels(shape, sizes):
    """The number of the tile that each element is in."""
    corners = [index // size for index, size in zip(np.indices(shape), sizes, strict=True)]
    counts = [extent // size for extent, size in zip(shape, sizes, strict=True)]
    return np.ravel_multi_index(corners, counts).ravel()


@pytest.mark.parametrize("size", [24, 72])
def test_a_point_of_a_shared_grid_is_the_derived_tile_of_both_stages(size):
    shapes = [shape for shape in SHAPES if math.prod(shape) == size]
    for first, second in itertools.product(shapes, repeat=2):
        grid = common_grid(first, second)
        split = shape_within(grid, first)
        point = (1,) * len(grid) + split[len(grid) :]
        for shape in (first, second):
            derived = derive_reshape_tile(split, shape, point)
            np.testing.assert_array_equal(labels(shape, derived), labels(split, point))
            within = shape_within(grid, shape)
            assert tile.stays_in_tile(flatten(tile.dimensions(within), within), size, grid)


@pytest.mark.parametrize(
    ("first", "second", "grid"),
    [((24,), (4, 6, 5), (4, 6)), ((2, 3), (3, 2), ()), ((8, 6), (2, 4, 7), (2, 4)), ((), (3,), ())],
)
def test_a_shared_grid_is_as_fine_as_it_can_be(first, second, grid):
    assert common_grid(first, second) == common_grid(second, first) == grid
