"""Each schedule at symbolic sizes: one program, at sizes on both sides of its blocks and tiles."""

import operator
import re
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiler.engines import load, lowered, small_integers, target_of
from compiler.test_schedules import add_rows, attend, convolve, planar, statistics

import terrazzo
from terrazzo.dialects import tile

# Each symbol's values, call by call.
MATRICES = {"m": (1, 3, 20, 77, 301), "k": (700, 1, 65, 301, 19), "n": (530, 131, 7, 20, 64)}
ROWS = {"m": (1, 2, 17, 70, 300), "n": (5000, 1, 16, 333, 7)}
IMAGES = {"b": (1, 2, 3), "h": (3, 13, 20), "w": (37, 11, 4)}


def exported(function, shapes, dtype=np.float32):
    scope = jax.export.SymbolicScope()
    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(s, scope=scope), dtype) for s in shapes]
    return jax.export.export(jax.jit(function, keep_unused=True))(*specs).mlir_module()


def calls(shapes, sizes):
    for values in zip(*sizes.values(), strict=True):
        named = dict(zip(sizes, values, strict=True))
        axes = (re.findall(r"\w+", shape) for shape in shapes)
        yield [small_integers(*(int(named.get(a, a)) for a in each)) for each in axes]


def check(program, function, calls):
    for inputs in calls:
        expected, shapes = jax.tree.leaves(jax.jit(function)(*inputs)), [x.shape for x in inputs]
        for output, answer in zip(program(*inputs), expected, strict=True):
            np.testing.assert_array_equal(np.asarray(output), answer, str(shapes))


def same(layout):
    numbers = layout, "HWIO", layout
    return lambda x, k: jax.lax.conv_general_dilated(
        x, k, (2, 1), [(1, 1)] * 2, None, None, numbers
    )


def padded_pool(x):
    return jax.lax.reduce_window(
        x, -jnp.inf, jax.lax.max, (1, 3, 3), (1, 2, 2), [(0, 0), (1, 1), (1, 1)]
    )


def scan_rows(x, w):
    return jax.lax.scan(lambda h, row: ((h @ w + row) % 5,) * 2, x[0], x)


CASES = {
    "matmul": (lambda a, b: a @ b + 1, ["m, k", "k, n"], MATRICES),
    "transposed factors": (lambda a, b: a.T @ b.T, ["k, m", "n, k"], MATRICES),
    "weights": (lambda a, b, c: (a @ b % 3) @ c.T, ["m, 301", "301, 450", "70, 450"], MATRICES),
    "gradient of weights": (lambda a, b: a.T @ b, ["k, 128", "k, 70"], {"k": (1, 301, 20_001)}),
    "clashing columns": (
        lambda a, b: a[:, : b.shape[1] % 99 + 1].T @ b,
        ["301, 128", "301, n"],
        MATRICES,
    ),
    "matrix and vector": (lambda a, x, y: (a @ x, y @ a), ["m, n", "n", "m"], ROWS),
    "statistics of columns": (partial(statistics, axis=0), ["m, n"], ROWS),
    "statistics of rows": (partial(statistics, axis=1), ["m, n"], ROWS),
    "long sums": (lambda x: (x.sum(), x.argmin(), x.sum(1)), ["3, n"], {"n": (1, 63, 300_007)}),
    "first maximum": (lambda x: x.argmax(1), ["m, n"], ROWS),
    "costly rows": (
        lambda x: (y := (x - x.max(1)[:, None]) % 3) - y.sum(1)[:, None],
        ["m, n"],
        ROWS,
    ),
    "transposes": (lambda x, y: (x.T, y.transpose(1, 2, 0)), ["m, n", "3, m, 37"], ROWS),
    "colours": (lambda x: x * jnp.arange(3.0) + x[::-1], ["n, 3"], ROWS),
    "stacks": (lambda x: [jnp.stack([x, -x, x[::-1]], a) for a in range(3)], ["m, n"], ROWS),
    "concatenation": (lambda x, y: jnp.concatenate([x.T.ravel(), y, x[0]]), ["m, n", "m"], ROWS),
    "strides": (lambda x: (x[::2, ::3], jnp.pad(x, ((1, 2), (3, 0)))), ["m, n"], ROWS),
    "attention": (attend, ["b, h, 16", "b, w, 16", "b, w, 16"], IMAGES),
    "convolution": (same("NHWC"), ["b, h, w, 5", "3, 3, 5, 20"], IMAGES),
    "planar convolution": (planar(), ["b, 5, h, w", "12, 5, 3, 3"], IMAGES),
    "depthwise convolution": (convolve("NHWC", groups=18), ["b, h, w, 18", "3, 3, 1, 18"], IMAGES),
    "pooling": (padded_pool, ["b, h, w"], IMAGES),
    "lookup": (lambda x, i: jnp.take(x, i.astype(int) * 5, 0, mode="clip"), ["m, n", "m"], ROWS),
    "colliding updates": (add_rows, ["9, n", "m", "m, n"], ROWS),
    "many updates": (add_rows, ["9", "n", "n"], {"n": (1, 70_001)}),
    "scan": (scan_rows, ["h, w, 24", "24, 24"], IMAGES),
}


@pytest.mark.parametrize("name", CASES)
def test_is_right_at_each_size(engine, name):
    function, shapes, sizes = CASES[name]
    check(load(engine, exported(function, shapes)), function, calls(shapes, sizes))


EMPTY = {"m": (0, 5, 0, 3), "n": (7, 0, 0, 2)}
MAYBE_EMPTY = {
    "matmul": (lambda a, b: (a @ b + 1, b @ a + 1), ["m, n", "n, m"]),
    "reductions": (lambda x: (x.sum(), x.sum(0) + 1, x.max(1, initial=-9)), ["m, n"]),
    "rows": (lambda x: (x - x.sum(1, keepdims=True), x.T.ravel()[::-1]), ["m, n"]),
    "concatenation": (lambda x, y: jnp.concatenate([x, y[:1] * 2, y[1:] + x.sum()]), ["m", "5"]),
    "pieces": (lambda x, y: (jnp.concatenate([x, y]), jnp.pad(x, 2)), ["m", "n"]),
    "updates": (add_rows, ["9, n", "m", "m, n"]),
}


@pytest.mark.parametrize("name", MAYBE_EMPTY)
def test_is_right_where_a_size_is_0(engine, name):
    function, shapes = MAYBE_EMPTY[name]
    # JAX asserts that each symbol is at least 1.
    text = re.sub(r".*@shape_assertion.*Expected value >= 1.*\n", "", exported(function, shapes))
    check(load(engine, text), function, calls(shapes, EMPTY))


def softmax_attention(q, k, v):
    scores = jnp.einsum("hqd,hkd->hqk", q, k) / 8
    is_seen = jnp.arange(k.shape[1]) <= jnp.arange(q.shape[1])[:, None]
    return jax.nn.softmax(jnp.where(is_seen, scores, -1e30)) @ v


def test_attention_is_one_loop_at_any_length(engine):
    shapes = ["b, m, 16", "b, n, 16", "b, n, 16"]
    text = exported(softmax_attention, shapes)
    assert any(
        kernel.has_loops for kernel in lowered(text, "tile", target_of(engine)).find(tile.Kernel)
    )
    program = load(engine, text)
    for inputs in calls(shapes, {"b": (1, 2, 1, 3), "m": (1, 40, 601, 7), "n": (1, 7, 530, 300)}):
        expected = softmax_attention(*inputs)
        np.testing.assert_allclose(np.asarray(program(*inputs)[0]), expected, atol=2e-5)


def collatz(x):
    def step(state):
        return jnp.where(state[0] % 2, 3 * state[0] + 1, state[0] // 2), state[1] + 1

    count = jax.vmap(lambda n: jax.lax.while_loop(lambda s: s[0] > 1, step, (n, 0))[1])
    return count((x * x + jnp.arange(x.shape[0])).astype(int))


def running_sum(x):
    return jax.lax.scan(lambda total, row: ((total * 2 + row) % 7,) * 2, x[0], x)


@pytest.mark.parametrize(
    ("function", "shape"), [(collatz, "n"), (running_sum, "n, 4"), (running_sum, "m, n")]
)
def test_a_small_loop_runs_in_a_kernel(engine, function, shape):
    text = exported(function, [shape])
    assert any(
        kernel.has_loops for kernel in lowered(text, "tile", target_of(engine)).find(tile.Kernel)
    )
    check(load(engine, text), function, calls([shape], ROWS))


def test_a_product_has_variants_for_few_rows():
    text = exported(jnp.matmul, ["m, 768", "768, 3072"])
    kernels = lowered(text, "tile", target_of("cpu")).find(tile.Kernel)
    schedules = {str(kernel.margin): kernel.stages[0].schedule for kernel in kernels}
    assert schedules["None"].keyword == "packed"
    assert (schedules["- m + 1"].keyword, schedules["- m + 1"].rows) == ("streamed", 1)


def test_softmax_stays_one_kernel():
    text = exported(jax.nn.softmax, ["m, n"])
    assert len(lowered(text, "tile", target_of("cpu")).find(tile.Launch)) == 1


TAILS = {
    "sum": lambda x: x[2000:].sum(),
    "sum of a few": lambda x: x[::128].sum() * 128,
    "product": lambda x: (rows := jnp.stack([x[2000:]] * 2)) @ rows.T * 10,
    "attention": lambda x: jax.nn.softmax(jnp.ones((2, 1)) @ (k := x[2000:, None]).T) @ k * x.size,
}


@pytest.mark.parametrize("name", TAILS)
def test_a_sum_that_is_short_at_typical_sizes_may_be_long(device, name):
    x = np.full(1 << 22, 0.1, np.float32)
    [total] = terrazzo.compile(exported(TAILS[name], ["n"]), device=device)(x)
    np.testing.assert_allclose(np.asarray(total), x.size / 10, rtol=7e-4)


DEEP = {
    "streamed": (operator.matmul, "m, k", "k, n"),
    "narrow": (operator.matmul, "m, k", "k, 3"),
    "one row": (operator.matmul, "2, k", "k, n"),
    "far offset": (lambda a, b: a[:, 100_000:] @ b[100_000:], "m, k", "k, n"),
    "no factors": (lambda a, b: abs(a[:, :, None] + b).sum(1), "m, k", "k, n"),
}


@pytest.mark.parametrize("name", DEEP)
def test_each_variant_of_a_deep_product_keeps_its_chains_short(name):
    function, *shapes = DEEP[name]
    program = load("cpu", exported(function, shapes))
    for depth in 100_000 + 1024 * 128, 1_000_003:
        a, b = np.full((2, depth), 0.1, np.float32), np.full((depth, 3), 0.7, np.float32)
        expected = function(a.astype(float), b.astype(float))
        np.testing.assert_allclose(np.asarray(program(a, b)[0]), expected, rtol=4e-4)


def test_a_computation_on_sizes_may_outgrow_a_formula():
    def digest(x):
        return reduce(lambda n, _: n * n + 1, range(9), jnp.int32(sum(x.shape)))

    check(load("cpu", exported(digest, ["m, n"])), digest, calls(["m, n"], ROWS))


def test_a_long_row_is_summed_in_short_chains():
    row = np.full((2, 1 << 24), 0.1, np.float32)
    [sums] = load("cpu", exported(lambda x: x.sum(1), ["m, n"]))(row)
    np.testing.assert_allclose(np.asarray(sums), row.sum(1, np.float64), rtol=2e-5)
