"""The option `weights`, through `terrazzo.jit` and `terrazzo.compile`."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import terrazzo
from terrazzo import CompilerWarning, Error
from terrazzo.text import parse_attribute

# Of the error's norm to the result's, for weights and inputs from the normal distribution.
ERRORS = {"bf16": (0.0005, 0.004), "int8": (0.002, 0.012), "int4": (0.002, 0.13)}
precisions = pytest.mark.parametrize("weights", ERRORS)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def error_of(got, wanted):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    got, wanted = (np.asarray(x).astype(np.float64) for x in (got, wanted))
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def module_of(fn, *arguments):
    """An export holds the arrays closed over as constants, where a newer `lower` takes them."""
    return terrazzo.parse(jax.export.export(jax.jit(fn))(*arguments).mlir_module())


def narrowed(fn, *arguments, weights):
    module = module_of(fn, *arguments)
    terrazzo.run_pass(module, "narrow-weights", weights=weights)
    return module


def large_constants(module):
    types = [op.result.type for op in module.walk() if op.name == "stablehlo.constant"]
    values = [op.value for op in module.walk() if op.name == "stablehlo.constant"]
    return sorted(
        str(type) for type, value in zip(types, values, strict=True) if not value.is_splat
    )


W, ODD, SQUARE, STACK = normal(48, 64), normal(21, 75), normal(64, 64) / 8, normal(3, 64, 64) / 8
KERNEL, TOKENS = normal(20, 5, 3, 3), np.int32([3, 0, 20, 7, 99])


def in_two_loops(x):
    def inner(_, x):
        return jax.jit(lambda x, w: x @ w)(x, SQUARE)

    return lax.fori_loop(0, 2, lambda _, x: lax.fori_loop(0, 1, inner, x), x)


USES = {
    "right": (lambda x: x @ W.T, normal(5, 64)),
    "left": (lambda x: jnp.asarray(W) @ x, normal(64, 5)),
    "vector": (lambda x: jnp.asarray(W) @ x, normal(64)),
    "odd sizes": (lambda x: x @ jnp.asarray(ODD).T, normal(2, 3, 75)),
    "heads": (
        lambda x: jnp.einsum("tab,hbda->htd", x, jnp.reshape(W, (4, 8, 12, 8))),
        normal(5, 8, 8),
    ),
    "slice": (lambda x: x @ jnp.asarray(W)[::-1][8:40].T, normal(5, 64)),
    "experts": (lambda x: jnp.einsum("tei,eio->eto", x, STACK), normal(5, 3, 64)),
    "experts on the left": (
        lambda x: jnp.einsum("ieo,tei->eot", STACK.swapaxes(0, 1), x),
        normal(5, 3, 64),
    ),
    "repeated": (lambda x: x @ jnp.broadcast_to(SQUARE, (2, 64, 64)), normal(2, 5, 64)),
    "loops": (in_two_loops, normal(5, 64)),
    "branch": (lambda x: lax.cond(x[0, 0] < 9, lambda: x @ SQUARE, lambda: x), normal(5, 64)),
    "layers": (lambda x: lax.scan(lambda c, w: (c, x @ w.T), 0, STACK)[1], normal(5, 64)),
    "lookup": (lambda i: jnp.take(ODD, i, axis=0, mode="clip"), TOKENS),
    "columns": (lambda i: jnp.take(ODD.T, i, axis=1, mode="clip"), TOKENS),
    "table of matrices": (lambda i: jnp.take(STACK, i, axis=0, mode="clip"), TOKENS),
    "convolution": (lambda x: lax.conv(x, KERNEL, (1, 2), "SAME"), normal(2, 5, 6, 7)),
    "gradient": (
        jax.grad(lambda x: (jax.checkpoint(lambda x: x @ W.T)(x) ** 2).sum()),
        normal(5, 64),
    ),
}


@precisions
@pytest.mark.parametrize("use", USES)
def test_each_use_is_narrowed_and_stays_close(use, weights):
    fn, x = USES[use]
    got = terrazzo.jit(fn, weights=weights)(x)
    least, most = ERRORS[weights]
    assert least < error_of(got, fn(x)) < most
    module = narrowed(fn, x, weights=weights)
    assert not [type for type in large_constants(module) if "xf32" in type]
    assert error_of(terrazzo.compile(module, "reference")(x)[0], got) < 1e-3


@precisions
def test_vulkan_agrees(vulkan, weights):
    def fn(tokens):
        return jnp.take(ODD, tokens, axis=0, mode="clip")[:, :64] @ W.T

    on_cpu = terrazzo.jit(fn, weights=weights)(TOKENS)
    assert error_of(terrazzo.jit(fn, "vulkan", weights=weights)(TOKENS), on_cpu) < 1e-5


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float64])
@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_other_floats_keep_their_type(dtype, weights):
    w, x = W.astype(dtype), normal(5, 64, dtype=dtype)
    with jax.enable_x64():
        got = terrazzo.jit(lambda x: x @ w.T, weights=weights)(x)
        assert error_of(got, jnp.asarray(x) @ w.T) < ERRORS[weights][1]


def test_tied_embeddings_are_one_constant_of_8_bits():
    module = narrowed(lambda i: jnp.take(ODD, i, axis=0) @ ODD.T, TOKENS, weights="int4")
    assert large_constants(module) == ["tensor<32x3x32xi8>", "tensor<32x3xf16>"]


def test_products_share_the_quantization_of_their_input():
    module = narrowed(lambda x: (x @ W.T, x @ SQUARE), normal(5, 64), weights="int8")
    assert str(module).count("round_nearest_even") == 1


def test_a_product_keeps_its_pin():
    module = module_of(lambda x: x @ SQUARE, x := normal(6, 64))
    [product] = (op for op in module.walk() if op.name == "stablehlo.dot_general")
    pin = product.attributes["terrazzo.tile"] = parse_attribute("array<i64: 3, 32>")
    terrazzo.run_pass(module, "narrow-weights")
    [end] = (op for op in module.walk() if op.name == "func.return")
    assert end.operands[0].op.attributes["terrazzo.tile"] is pin
    assert error_of(terrazzo.compile(module)(x)[0], x @ SQUARE) < 0.012


def test_4_bits_beat_plain_rounding():
    groups = SQUARE.reshape(-1, 32)
    steps = np.take_along_axis(groups, abs(groups).argmax(1)[:, None], 1) / -8
    plain = (np.rint(groups / steps).clip(-8, 7) * steps).reshape(64, 64)
    got = terrazzo.jit(lambda x: x @ SQUARE.T, weights="int4")(np.eye(64, dtype=np.float32))
    ours, theirs = ((abs(SQUARE) * (x - SQUARE) ** 2).sum() for x in (np.asarray(got).T, plain))
    assert ours < 0.95 * theirs


@precisions
def test_one_program_serves_every_size(weights):
    fn = terrazzo.jit(lambda x: x @ ODD.T, shapes={"x": "b, s, _"}, weights=weights)
    for x in normal(1, 1, 75), normal(3, 7, 75):
        assert error_of(fn(x), x @ ODD.T) < ERRORS[weights][1]
    assert len(fn._variants) == 1


def test_a_new_program_sees_a_weight_that_has_changed():
    w = normal(48, 64, seed=1)
    fn = terrazzo.jit(lambda x: x @ w.T, weights="int8")
    fn(normal(1, 64))
    w *= 2
    assert error_of(fn(x := normal(3, 64)), x @ w.T) < 0.012


@precisions
@pytest.mark.parametrize("of_weights", [1e-30, 1e-7, 1e-3, 1e8, 1e30])
@pytest.mark.parametrize("of_result", [1e-5, 1e6])
def test_any_magnitude_keeps_its_accuracy(weights, of_weights, of_result):
    w, x = W * np.float32(of_weights), normal(5, 64) * np.float32(of_result / of_weights)
    w[3], x[2] = 0, 0
    got = terrazzo.jit(lambda x: x @ w.T, weights=weights)(x)
    assert error_of(got, x @ w.T) < ERRORS[weights][1]
    assert not np.asarray(got)[2].any() and not np.asarray(got)[:, 3].any()


@precisions
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_an_input_that_is_not_finite_spoils_only_its_row(weights, bad):
    x = normal(5, 64)
    x[1, 40] = bad
    is_finite = np.isfinite(terrazzo.jit(lambda x: x @ W.T, weights=weights)(x))
    assert not is_finite[1].any() and np.delete(is_finite, 1, 0).all()


@pytest.mark.parametrize(
    ("weights", "bad"),
    [("int8", np.nan), ("int4", np.nan), ("int8", np.inf), ("int4", -np.inf), ("bf16", 3.4e38)],
)
def test_a_weight_that_the_type_cannot_hold_stays_wide(weights, bad):
    w, x = W.copy(), normal(5, 64) / 8
    w[7, 9] = bad
    with pytest.warns(CompilerWarning, match="keeps a weight of shape .48, 64. wide"):
        got = terrazzo.jit(lambda x: x @ w.T, weights=weights)(x)
    np.testing.assert_allclose(got, x @ w.T, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_least_float_in_a_table_does_not_become_infinite(dtype):
    masks = np.triu(np.full((64, 64), np.finfo(dtype).min), 1)
    with pytest.warns(CompilerWarning, match="keeps a weight of shape .64, 64. wide"):
        got = terrazzo.jit(lambda row: jnp.asarray(masks)[row], weights="int8")(np.int32([1, 47]))
    np.testing.assert_array_equal(got, masks[[1, 47]])


def test_other_uses_of_a_weight_stay_exact():
    _, total = terrazzo.jit(lambda x: (x @ W.T, x + W), weights="int4")(x := normal(48, 64))
    np.testing.assert_array_equal(total, x + W)


@pytest.mark.parametrize("w", [normal(64, 31), normal(1, 128)], ids=["short sums", "one row"])
def test_a_weight_that_would_not_gain_stays(w):
    with pytest.warns(CompilerWarning, match="found no weight"):
        got = terrazzo.jit(lambda x: x @ w.T, weights="int4")(x := normal(5, w.shape[1]))
    assert error_of(got, x @ w.T) < 1e-5


def test_an_argument_is_no_weight():
    with pytest.warns(CompilerWarning, match="never an argument"):
        terrazzo.jit(lambda x, w: x @ w.T, weights="int4")(normal(5, 64), W)


def test_a_jitted_function_inside_another_says_that_it_stays_wide():
    inner, x = terrazzo.jit(lambda x: (x @ W.T).sum(), weights="int4"), normal(64)
    with pytest.warns(CompilerWarning, match="weights='int4' has no effect"):
        terrazzo.jit(lambda x: inner(x) + 1)(x)
    with pytest.warns(CompilerWarning, match="JAX runs it"):
        np.testing.assert_allclose(jax.grad(inner)(x), W.sum(0), atol=1e-5)


def test_compile_and_export_agree_with_jit(tmp_path):
    def fn(x):
        return x @ W.T + W[:, 0]

    x, jitted = normal(5, 64), terrazzo.jit(fn, weights="int4")
    jitted.export(x).save(tmp_path / "narrow.tzo")
    compiled = terrazzo.compile(jax.jit(fn).lower(x), weights="int4")
    for program in terrazzo.load(tmp_path / "narrow.tzo"), compiled:
        np.testing.assert_array_equal(program(x=x)[0], jitted(x))


def test_the_cache_tells_weights_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("TERRAZZO_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TERRAZZO_CACHE_MB", "10")
    x = normal(5, 128)
    for w in normal(64, 128), -normal(64, 128), normal(64, 128):
        got = terrazzo.jit(lambda x, w=w: x @ w.T, weights="bf16")(x)
        assert error_of(got, x @ w.T) < 0.004


@pytest.mark.parametrize("weights", ["int3", "", 4, True, ["int4"]])
def test_an_unknown_precision_is_refused(weights):
    with pytest.raises(Error, match="weights must be 'bf16', 'int8', 'int4' or None"):
        terrazzo.jit(abs, weights=weights)
    with pytest.raises(Error, match="weights must be"):
        terrazzo.compile("", weights=weights)
