import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import terrazzo
from terrazzo.tiling import derive_reshape_tile

CASES = json.loads(Path(__file__).with_name("reshape-tiles.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_known_cases(case):
    arguments = case["in_shape"], case["out_shape"], case["in_tile"]
    if case["out_tile"] is None:
        with pytest.raises(terrazzo.Error):
            derive_reshape_tile(*arguments)
    else:
        assert derive_reshape_tile(*arguments) == tuple(case["out_tile"])


def tilings(shape):
    """For each tile, which pairs of elements share a box."""
    for tile in itertools.product(*(range(1, size + 1) for size in shape)):
        boxes = np.indices(shape).reshape(len(shape), -1).T // tile
        yield tile, (boxes[:, None] == boxes).all(-1).tobytes()


def test_against_brute_force():
    shapes = [(24,), (4, 6), (6, 4), (2, 3, 4), (3, 1, 8), (2, 2, 2, 3)]
    for source, target in itertools.product(shapes, shapes):
        tile_for = {boxes: tile for tile, boxes in tilings(target)}
        for tile, boxes in tilings(source):
            try:
                derived = derive_reshape_tile(source, target, tile)
            except terrazzo.Error:
                derived = None
            assert derived == tile_for.get(boxes)


def test_axes_of_size_one_pair_from_the_right():
    assert derive_reshape_tile((1, 1, 4), (1, 4, 1), (2, 8, 4)) == (2, 4, 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((2, 27), (2, 3, 3, 3), (2, 6)), "output axis 2, of size 3,"),
        (((2, 4), (1, 2, 2, 2), (2, 33)), "output axis 3, of size 2, cannot grow"),
        (((4, 2), (8,), (1, 4)), "output axis 0, of size 8, is split"),
        (((1,), (), (2,)), "rank 0"),
        (((2, -3), (6,), (1, 1)), "not positive"),
        (((2, 3), (6,), (1.5, 1)), "integers"),
    ],
)
def test_errors_name_the_cause(arguments, message):
    with pytest.raises(terrazzo.Error, match=message):
        derive_reshape_tile(*arguments)
