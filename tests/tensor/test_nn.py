"""`terrazzo.nn` against JAX and NumPy, chiefly in the layouts and modes that PyTorch lacks."""

import jax
import numpy as np
import pytest
from jax import lax
from tensor.evaluating import assert_computes, normal

from terrazzo import nn, tensor
from terrazzo.dialects import stablehlo as hlo
from terrazzo.tensor import Window

IMAGES = normal(2, 7, 6, 4)  # NHWC


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(("kernel_axes", "order"), [("HWIO", (3, 2, 0, 1)), ("OHWI", (0, 3, 1, 2))])
def test_a_convolution_and_its_gradients_in_other_layouts(kernel_axes, order, groups):
    kernel = normal(*({"H": 3, "W": 2, "I": 4 // groups, "O": 6}[axis] for axis in kernel_axes))
    strides, padding, dilations = (2, 1), ((0, 3), (2, -1)), (1, 2)
    layer = nn.Convolution(nn.Layout((0, 3, 1, 2), order), strides, padding, dilations, groups)
    settings = strides, padding, None, dilations, ("NHWC", kernel_axes, "NHWC"), groups
    result, pull_back = jax.vjp(
        lambda *xs: lax.conv_general_dilated(*xs, *settings), IMAGES, kernel
    )
    gradient = normal(*result.shape)
    assert_computes(
        lambda x, k, y: [
            layer.apply(x, k),
            layer.transposed(y, k, (7, 6)),
            layer.kernel_gradient(x, y, (3, 2)),
        ],
        [IMAGES, kernel, gradient],
        *(result, *pull_back(gradient)),
    )


WINDOWS = {1: Window(3, 2, (1, 1)), 2: Window(2, 2, (0, 1))}


def pooled(x, init, combine):
    return lax.reduce_window(
        x, init, combine, (1, 3, 2, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (0, 1), (0, 0))
    )


def test_max_pooling_tells_where_each_maximum_is():
    def maxima(x):
        positions = nn.max_pool_positions(x, WINDOWS).reshape((2, 12, 4))
        found = tensor.take_along(x.reshape((2, 42, 4)), 1, positions)
        return [nn.max_pool(x, WINDOWS), found.reshape((2, 4, 3, 4))]

    assert_computes(maxima, [IMAGES], *[pooled(IMAGES, -np.inf, lax.max)] * 2)


@pytest.mark.parametrize("counted", [{}, {1: (1, 1), 2: (0, 1)}])
def test_average_pooling_and_its_gradient(counted):
    counts = 6 if counted else pooled(np.ones_like(IMAGES), 0.0, lax.add)
    result, pull_back = jax.vjp(lambda x: pooled(x, 0.0, lax.add) / counts, IMAGES)
    gradient = normal(*result.shape)
    assert_computes(
        lambda x, y: [
            nn.average_pool(x, WINDOWS, counted),
            nn.average_pool_gradient(y, x.shape, WINDOWS, counted),
        ],
        [IMAGES, gradient],
        *(result, *pull_back(gradient)),
    )


def test_adaptive_bins_overlap():
    x = np.float32([1, 5, 3, 9, 0])  # Its bins are [0, 2), [1, 4) and [3, 5).
    assert_computes(
        lambda x, y: [
            nn.adaptive_average_pool(x, {0: 3}),
            *nn.adaptive_max_pool(x, {0: 3}),
            nn.adaptive_average_pool_gradient(y, x.shape, {0: 3}),
        ],
        [x, np.float32([2, 30, 200])],
        *([3, 17 / 3, 4.5], [5, 9, 9], [1, 3, 3], [1, 11, 10, 110, 100]),
    )


@pytest.mark.parametrize(
    ("method", "size", "shift", "antialias"),
    [
        ("linear", 3, 0, False),
        ("linear", 4, -0.375, True),
        ("cubic", 11, 0.2, False),
        ("lanczos3", 3, 0, True),
    ],
)
def test_resizing_and_its_gradient(method, size, shift, antialias):
    def expected(x):
        placement = np.float32([size / 7]), np.float32([-shift * size / 7])
        return jax.image.scale_and_translate(x, (2, size, 6, 4), [1], *placement, method, antialias)

    filter = {"linear": nn.LINEAR, "cubic": nn.CUBIC, "lanczos3": nn.LANCZOS}[method]
    resize, gradient = (
        nn.Resize(1, 7, size, filter, 7 / size, shift, antialias),
        normal(2, size, 6, 4),
    )
    result, pull_back = jax.vjp(expected, IMAGES)
    assert_computes(
        lambda x, y: [resize.apply(x), resize.gradient(y)],
        [IMAGES, gradient],
        *(result, *pull_back(gradient)),
    )


def test_normalising_with_the_channels_last():
    scale, shift = normal(2, 4)
    groups = jax.nn.standardize(IMAGES.reshape(2, 42, 2, 2), (1, 3), epsilon=0.1)
    assert_computes(
        lambda x, scale, shift: [
            nn.layer_norm(x, [3], scale, None, 0.1).result,
            nn.group_norm(x, 3, 2, scale, shift, 0.1).result,
            nn.batch_norm(x, 3, None, shift, scale, abs(shift), 0.1),
        ],
        [IMAGES, scale, shift],
        jax.nn.standardize(IMAGES, epsilon=0.1) * scale,
        groups.reshape(IMAGES.shape) * scale + shift,
        (IMAGES - scale) / np.sqrt(abs(shift) + 0.1) + shift,
    )


def test_attention_with_grouped_heads_and_its_gradients():
    query, (key, value, _), bias = normal(2, 4, 3, 8), normal(3, 2, 2, 5, 8), normal(3, 5)

    def expected(*operands):
        by_token = (x.swapaxes(1, 2) for x in operands)
        settings = {"bias": bias[None, None], "scale": 0.3, "is_causal": True}
        return jax.nn.dot_product_attention(*by_token, **settings).swapaxes(1, 2)

    def attend(query, key, value, bias):
        layer = nn.Attention(query, key, value, 0.3, bias, is_causal=True)
        result, log_sum_exp = layer.apply()
        return [result, *layer.gradients(query, result, log_sum_exp)]

    result, pull_back = jax.vjp(expected, query, key, value)
    assert_computes(attend, [query, key, value, bias], result, *pull_back(query))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_floor_division_is_pythons(dtype):
    x, y = np.array([[7], [-7], [6]], dtype), np.array([2, -2, 3], dtype)
    assert_computes(lambda x, y: [nn.floor_divide(x, y), nn.floor_mod(x, y)], [x, y], x // y, x % y)


def test_a_nan_is_the_extreme_and_sorts_last():
    x = np.float32([2, -np.nan, 0, -0.0, np.nan, -1])
    assert_computes(
        lambda x: [nn.extreme(x, 0, hlo.Minimum)[1], nn.sort(x, 0)[1], nn.top_k(x, 0, 3)[1]],
        [x],
        *(1, [5, 2, 3, 0, 1, 4], [1, 4, 0]),
    )


def test_advanced_indices_go_where_numpy_puts_them():
    i, j = np.int32([[1], [0], [1]]), np.int32([3, 0])

    def selected(x, i, j):
        choices = {1: i, 2: j}, {1: i, 3: j}, {2: i}
        return [tensor.gather(x, nn.advanced_index(x, indices)) for indices in choices]

    expected = IMAGES[:, i, j], IMAGES[:, i, :, j], IMAGES[:, :, i]
    assert_computes(selected, [IMAGES, i, j], *expected)


def test_writing_into_part_of_a_matrix():
    def written(x, new, index):
        return [
            nn.set_slice(x, 1, 0, 2, new.broadcast((2, 2))),
            nn.set_diagonal(x, 1, 0, -1, new),
            nn.set_corner(x, nn.put_along(nn.corner(x, (1, 2), but=1), 1, index, new, hlo.Add)),
            nn.segment_reduce(new, index.flatten(), 3, hlo.Minimum),
        ]

    assert_computes(
        written,
        [np.zeros((2, 3), np.float32), np.float32([5, 6]), np.int32([[1, 1]])],
        *([[5, 0, 6]] * 2, [[0, 5, 0], [0, 0, 6]], [[0, 11, 0], [0, 0, 0]], [np.inf, 5, np.inf]),
    )
