"""Online softmax, however the attention was written."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiler.engines import code_for, export, load, lowered, run, target_of

import terrazzo
from terrazzo.dialects import tile

HEADS, QUERIES, KEYS, DEPTH = 2, 75, 601, 8
LEAST = np.finfo(np.float32).min
ROW, COLUMN = np.ogrid[:QUERIES, :KEYS]


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def inputs():
    return normal(HEADS, QUERIES, DEPTH), normal(HEADS, KEYS, DEPTH), normal(HEADS, KEYS, DEPTH + 3)


def scores(q, k):
    return jnp.einsum("hqd,hkd->hqk", q, k) / 3


def window(fill):
    """A sliding window, and some rows that see nothing."""
    row, column = jnp.arange(QUERIES)[:, None], jnp.arange(KEYS)
    is_seen = (abs(column - row * 8) < 30) & (row % 37 != 5)
    return lambda s: jnp.where(is_seen, s, fill)


def attend(masked, softmax=jax.nn.softmax):
    return lambda q, k, v: softmax(masked(scores(q, k))) @ v


def biased(fill):
    return attend(lambda s: s + window(fill)(0.01 * (ROW - COLUMN)))


def divided_last(q, k, v):
    s = window(-1e9)(scores(q, k))
    e = jnp.exp(s - (most := s.max(-1, keepdims=True)))
    return e @ v / (total := e.sum(-1, keepdims=True)), jnp.log(total) + most


def branches_on_the_way(q, k, v):
    """The branch comes before the second product, and yet needs a result of the kernel."""
    most = (s := scores(q, k)).max(-1, keepdims=True)
    return jax.lax.cond(q[0, 0, 0] > 0, lambda: most * 2, lambda: -most), jnp.exp(s - most) @ v


def safe_softmax(s):
    return jnp.where((s == -jnp.inf).all(-1, keepdims=True), 0, jax.nn.softmax(s))


def with_sinks(s):
    most = jnp.maximum(s.max(-1, keepdims=True), 2)
    e = jnp.exp(s - most)
    return e / (e.sum(-1, keepdims=True) + jnp.exp(2 - most))


def with_appended_sinks(s):
    sinks = jnp.broadcast_to(jnp.float32([2, 95])[:, None, None], (HEADS, QUERIES, 1))
    return shifted_twice(jnp.concatenate([s, sinks], -1))[..., :-1]


def tempered(temperature):
    def softmax(s):
        e = jnp.exp((s - s.max(-1, keepdims=True)) / temperature)
        return e / e.sum(-1, keepdims=True)

    return softmax


def shifted_twice(s):
    return jax.nn.softmax(s - (s.max(-1, keepdims=True) + 3))


def keys_first(q, k, v):
    weights = jax.nn.softmax(jnp.einsum("hkd,hqd->khq", k, q), axis=0)
    return jnp.einsum("khq,hkd->dqh", weights, v)


def grouped(q, k, v):
    q, k, v = (x.transpose(1, 0, 2)[None] for x in (jnp.concatenate([q, -q]), k, v[..., :DEPTH]))
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def interleaved(q, k, v):
    """Grouped heads as in Gemma, where the rows of the softmax are not in the products' order."""
    s = jnp.einsum("hqgd,hkd->qhgk", jnp.stack([q, -q], 2), k)
    s = jnp.where((COLUMN <= ROW * 8)[:, None, None], s, LEAST)
    return jnp.einsum("qhgk,hkd->qhgd", jax.nn.softmax(s), v), s.max(-1)


def layers(q, k, v):
    """The mask is made outside the loop."""
    is_seen = jnp.tri(QUERIES, KEYS, 200, bool)
    layer = attend(lambda s: jnp.where(is_seen, s, LEAST))
    return jax.lax.fori_loop(0, 2, lambda _, x: layer(x, k, v)[..., :DEPTH], q)


def flattened(q, k, v):
    s = scores(q, k).reshape(1, HEADS, QUERIES, KEYS) + jnp.where(COLUMN < 200, 0, LEAST)
    return jax.nn.softmax(s.reshape(-1, KEYS)).reshape(HEADS, QUERIES, KEYS) @ v


def two_products(q, k, v):
    return jax.nn.softmax(window(LEAST)(scores(q, k) + scores(q[..., :2], v[..., :2]))) @ v


# Each way to write it, and whether it can skip blocks.
FORMS = {
    "plain": (attend(lambda s: s), False),
    "least": (attend(window(LEAST)), True),
    "minus infinity": (attend(window(-np.inf)), True),
    "a fill that is not low enough": (attend(window(-4.0)), True),
    "bias of the least": (biased(LEAST), True),
    "bias of minus infinity": (biased(-np.inf), True),
    "small bias": (biased(-3.0), True),
    "soft cap": (attend(lambda s: window(LEAST)(30 * jnp.tanh(s / -30))), True),
    "no bound": (attend(lambda s: window(LEAST)(s * s)), False),
    "safe softmax": (attend(window(-np.inf), safe_softmax), True),
    "where": (attend(lambda s: s, lambda s: jax.nn.softmax(s, where=window(0)(1) > 0)), True),
    "log softmax": (attend(window(LEAST), lambda s: jnp.exp(jax.nn.log_softmax(s))), True),
    "logsumexp": (
        attend(window(-1e9), lambda s: jnp.exp(s - jax.nn.logsumexp(s, -1, keepdims=True))),
        True,
    ),
    "dropout": (attend(lambda s: s, lambda s: jax.nn.softmax(s) * ((ROW + COLUMN) % 3) / 2), False),
    "temperature": (attend(window(-300.0), tempered(100)), True),
    "shifted twice": (attend(window(-np.inf), shifted_twice), True),
    "negated": (attend(lambda s: -window(-LEAST)(s)), True),
    "sinks": (attend(window(LEAST), with_sinks), True),
    "appended sinks": (attend(window(-np.inf), with_appended_sinks), True),
    "divided last": (divided_last, True),
    "a branch on the way": (branches_on_the_way, False),
    "no maximum": (
        attend(window(-np.inf), lambda s: (e := jnp.exp(s)) / e.sum(-1)[..., None]),
        True,
    ),
    "keys first": (keys_first, False),
    "grouped heads": (grouped, True),
    "interleaved heads": (interleaved, True),
    "layers": (layers, True),
    "flattened": (flattened, True),
    "two products": (two_products, True),
}


def assert_close(outputs, text, given, tolerance=1e-5):
    for output, answer in zip(outputs, terrazzo.compile(text, "reference")(*given), strict=True):
        output, answer = np.asarray(output, np.float64), np.asarray(answer, np.float64)
        np.testing.assert_allclose(output, answer, tolerance, tolerance)


def looping_kernels(text, engine="cpu"):
    module = lowered(text, "tile", target_of(engine))
    return module, [kernel for kernel in module.find(tile.Kernel) if kernel.has_loops]


@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_one_loop(name):
    function, skips = FORMS[name]
    text = export(function, *inputs())
    module, [kernel] = looping_kernels(text)
    assert bool(kernel.find(tile.Branch)) == skips
    assert (
        max(v.shaped.size for op in module.find(tile.Launch) for v in op.results) < ROW.size * KEYS
    )
    assert_close(load("cpu", str(module))(*inputs()), text, inputs())


@pytest.mark.parametrize("name", ["safe softmax", "grouped heads"])
def test_each_engine_runs_it_and_can_suspend_it(engine, name):
    text = export(FORMS[name][0], *inputs())
    module, [kernel] = looping_kernels(text, engine)
    for budget in (kernel.budget, 1):
        kernel.budget = budget
        assert_close(load(engine, str(module))(*inputs()), text, inputs())


@pytest.mark.parametrize(
    "name",
    ["least", "minus infinity", "bias of the least", "where", "appended sinks", "no maximum"],
)
@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf, 1e37, -3e38])
def test_extreme_numbers_go_where_they_went(name, number):
    text = export(FORMS[name][0], *inputs())
    program = load("cpu", text)
    for position, place in [(0, (0, 9, 1)), (1, (1, 70, 2)), (1, (0, 600, 0))]:
        given = inputs()
        given[position][place] = number
        assert_close(program(*given), text, given)


def test_large_and_infinite_values():
    q, k, v = inputs()
    v[0, :, 0], v[1, 0, 1], v[1, 410, 2] = 3e38, np.inf, -np.inf
    text = export(FORMS["plain"][0], q, k, v)
    assert_close(run("cpu", text, q, k, v), text, (q, k, v))


def test_a_block_that_is_ruled_out_is_not_read(engine):
    q, k, v = inputs()
    text, spoilt = export(flattened, q, k, v), v.copy()
    spoilt[:, 450:] = np.nan
    assert_close(run(engine, text, q, k, spoilt), text, (q, k, v))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(jnp.bfloat16, 3e-2), (np.float16, 4e-3), (np.float64, 1e-12)]
)
def test_other_types(dtype, tolerance):
    given = [x.astype(dtype) for x in inputs()]
    with jax.enable_x64():
        text = export(attend(window(-1e4)), *given)
    assert looping_kernels(text)[1]
    assert_close(run("cpu", text, *given), text, given, tolerance)


def returns_weights(q, k, v):
    weights = jax.nn.softmax(scores(q, k))
    return weights @ v, weights


def values_from_totals(q, k, v):
    e = jnp.exp((s := scores(q, k)) - s.max(-1, keepdims=True))
    return e @ (v / e.sum(-1).max())


@pytest.mark.parametrize(
    "function",
    [
        returns_weights,
        values_from_totals,
        attend(lambda s: s - s[..., :1]),
        attend(
            lambda s: s, lambda s: jnp.exp(s - (m := s.max(-1, keepdims=True))) / m[:, ROW[::-1, 0]]
        ),
        attend(
            lambda s: jnp.concatenate([s, s[..., :1]], -1), lambda s: shifted_twice(s)[..., :-1]
        ),
        attend(lambda s: s / 9, tempered(-1)),
        attend(lambda s: s, lambda s: jax.nn.softmax(s) ** 2),
        attend(lambda s: s, lambda s: jax.nn.softmax(s) + 1e-3),
        attend(lambda s: s, lambda s: jnp.exp(s - (-s).max(-1, keepdims=True)) / 99),
        attend(lambda s: s, lambda s: jnp.exp(s - s.max(-1, keepdims=True)[::-1]) / 99),
        attend(
            lambda s: s, lambda s: jnp.where(s > s.max(-1, keepdims=True) - 1, jax.nn.softmax(s), 0)
        ),
    ],
)
def test_what_only_looks_like_attention_is_left_alone(function):
    text = export(function, *inputs())
    assert not looping_kernels(text)[1]
    assert_close(run("cpu", text, *inputs()), text, inputs(), 1e-4)


@pytest.mark.parametrize("name", ["cpu", "vulkan", "vulkan-gpu"])
def test_memory_is_linear_in_the_length(vulkan, name):
    def causal(q, k, v):
        return jax.nn.softmax(jnp.where(jnp.tri(q.shape[1], dtype=bool), scores(q, k), LEAST)) @ v

    def memory(tokens):
        x = jax.ShapeDtypeStruct((4, tokens, 64), np.float32)
        code = code_for(export(causal, x, x, x), target_of(name))
        return code.workspace_bytes + 2 * getattr(code, "scratch_bytes", 0)

    assert memory(4096) < 10_000_000
    assert memory(16384) < 40_000_000
