"""`terrazzo.tensor`, against NumPy."""

import numpy as np
import pytest
from tensor.evaluating import assert_computes, normal, traced

from terrazzo import ir, tensor
from terrazzo.dialects import stablehlo as hlo
from terrazzo.tensor import Selection, Window, where

X = normal(2, 3, 4)


@pytest.mark.parametrize(
    "shapes", [((2, 3), ()), ((3,), (2, 1)), ((1, 4), (2, 3, 1)), ((0, 1), (5,))]
)
def test_operands_broadcast_as_in_numpy(shapes):
    x, y = (normal(*shape) for shape in shapes)
    assert_computes(
        lambda x, y: [2 - x * y, where(x < y, 1, y), 1 / x.maximum(y), np.float32(3) * x],
        [x, y],
        *(2 - x * y, np.where(x < y, 1, y), 1 / np.maximum(x, y), 3 * x),
    )


def test_shapes_that_do_not_broadcast_are_named():
    with pytest.raises(ValueError, match=r"\(3,\).*do not broadcast"):
        traced(lambda x, y: x + y, normal(3), normal(2))


def test_a_tensor_is_no_condition():
    with pytest.raises(TypeError, match="use `where`"):
        traced(lambda x: x if x > 0 else -x, X)


def test_numbers_take_the_type_beside_them_and_wrap():
    assert_computes(lambda x: [x + 257, x & -2], [np.uint8([1, 255])], [2, 0], [0, 254])


def test_what_changes_nothing_builds_nothing():
    def same(x):
        x = x.to(ir.f32).widen().real().conj().reshape(x.shape).transpose((0, 1, 2)).reverse()
        x = x.broadcast(x.shape).slice(1, 0, 3).pad({0: (0, 0)}, dilations={1: 1})
        return tensor.concatenate([tensor.reduce_sum(x, [])], 0)

    assert "stablehlo" not in str(traced(same, X))


VIEWS = {
    "expand_dims": (lambda x: x.expand_dims(0, 3), X[None, :, :, None]),
    "squeeze": (lambda x: x.slice(1, 2, 3).squeeze(1), X[:, 2]),
    "move_axis": (lambda x: x.move_axis(0, 2), np.moveaxis(X, 0, 2)),
    "untranspose": (lambda x: x.transpose((1, 2, 0)).untranspose((1, 2, 0)), X),
    "broadcast": (
        lambda x: x.broadcast((4, 2, 5, 3), (1, 3, 0)),
        X.transpose(2, 0, 1)[:, :, None].repeat(5, 2),
    ),
    "slice": (lambda x: x.slice(2, 1, 4, 2), X[..., 1::2]),
    "reverse": (lambda x: x.reverse(0, 2), X[::-1, :, ::-1]),
    "pad": (lambda x: x.pad({0: (-1, 0), 2: (1, 0)}, 7), np.insert(X[1:], 0, 7, 2)),
    "dilate": (lambda x: x.pad({}, dilations={0: 2}), np.insert(X, 1, 0, 0)),
    "stack": (lambda x: tensor.stack(tensor.unstack(x, 1), 2), X.swapaxes(1, 2)),
    "above": (lambda x: tensor.diagonal(x, 2, 2), X.diagonal(2, 1, 2)),
    "below": (lambda x: tensor.diagonal(x, 2, -1), X.diagonal(-1, 1, 2)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views(name):
    function, expected = VIEWS[name]
    assert_computes(function, [X], expected)


def test_reductions_start_from_the_identity():
    x = np.int32([[-7, -3], [6, 12]])
    kinds = hlo.Add, hlo.Multiply, hlo.Maximum, hlo.Minimum, hlo.And, hlo.Or
    ufuncs = np.add, np.multiply, np.maximum, np.minimum, np.bitwise_and, np.bitwise_or
    expected = (ufunc.reduce(x, 1) for ufunc in ufuncs)
    assert_computes(lambda x: [tensor.reduce(x, [1], kind) for kind in kinds], [x], *expected)


def test_kept_axes_broadcast_back():
    centred = X - X.mean((0, 2), keepdims=True)
    assert_computes(lambda x: x - tensor.reduce_mean(x, [2, 0], keepdims=True), [X], centred)


def test_scans_and_windows():
    def totals(x):
        add = tensor.Reducer.of(hlo.Add, ir.f32)
        pairs = add.reduce_windows([x], {2: Window(2, stride=2, padding=(1, 0), dilation=2)})
        return [tensor.cumulative(x, 1), *add.scan([x], 2, reverse=True), *pairs]

    backwards = X[..., ::-1].cumsum(2)[..., ::-1]
    assert_computes(totals, [X], X.cumsum(1), backwards, X[..., 1::2].cumsum(2))


@pytest.mark.parametrize(
    ("length", "places", "high"), [(7, 3, 0), (7, 4, 1), (7, 2, -3), (5, 3, 1)]
)
def test_a_fitted_window_has_so_many_places(length, places, high):
    window = Window(3, stride=2, padding=(1, 9)).fitted(length, places)
    assert (window.padding, window.places(length)) == ((1, high), places)


def test_a_sort_is_stable():
    keys = np.int32([2, 1, 2, 1])

    def descending(x):
        return tensor.sort([x, tensor.iota([4], 0)], 0, lambda one, other, *_: one > other)

    assert_computes(descending, [keys], [2, 2, 1, 1], [0, 2, 1, 3])


def test_gathers():
    index = np.int32([[2, 0], [1, 1]])
    along = np.random.default_rng(0).integers(3, size=(2, 5, 4), dtype=np.int32)
    assert_computes(
        lambda x, i, j: [
            tensor.take(x, 1, i),
            tensor.take(x, 2, i, batch_rank=1),
            tensor.take_along(x, 1, j),
            tensor.gather(x, Selection(i, axes=(1, 2), whole=(0,))),
        ],
        [X, index, along],
        X.take(index, 1),
        np.take_along_axis(X, index[:, None], 2),
        np.take_along_axis(X, along, 1),
        X[:, index[:, 0], index[:, 1]],
    )


def test_a_scatter_combines_or_replaces_and_drops_what_is_outside():
    def scattered(x, index, new):
        rows = Selection.slices(x, 0, index)
        return [tensor.scatter(x, rows, new, body) for body in (None, tensor.combining(hlo.Add))]

    arrays = np.ones((2, 2), np.float32), np.int32([1, 5, 1]), np.float32([2, 3])
    assert_computes(scattered, arrays, [[1, 1], [2, 3]], [[1, 1], [5, 7]])


def test_products():
    y = normal(5, 1, 6, 4)
    assert_computes(
        lambda x, y: [
            tensor.matmul(x, y, transpose_right=True),
            tensor.matmul(x, x, transpose_left=True),
            tensor.dot(x, x, summed=[(0, 0)], batch=[(2, 2)]),
        ],
        [X, y],
        *(X @ y.swapaxes(2, 3), X.swapaxes(1, 2) @ X, np.einsum("sib,sjb->bij", X, X)),
    )


def test_loops_and_branches():
    def step(i, x):
        row = tensor.dynamic_slice(x, 0, i)
        [row] = tensor.cond(i % 2 == 0, lambda: [row * 2], lambda: [-row])
        return [tensor.update_slice(x, 0, i, row)]

    def loops(x):
        until_negative = tensor.for_loop(3, step, [x], lambda x: tensor.reduce(x > 0, [0], hlo.And))
        return [*tensor.for_loop(3, step, [x]), *until_negative]

    assert_computes(loops, [np.float32([1, 2, 3])], [2, -2, 6], [2, -2, 3])
