"""Products of narrow and of constant factors: their values, and the kernels that they become."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiler.engines import export, load, lowered, run, small_integers, target_of
from jax import lax

from terrazzo import ir
from terrazzo.dialects import arith, tile


def any_bytes(*shape, dtype=np.int8):
    """With many of the least and the greatest, at which an instruction would saturate."""
    rng, limits = np.random.default_rng(sum(shape)), np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max + 1, shape)
    ends = rng.choice([limits.min, limits.max], shape)
    return np.where(rng.random(shape) < 0.4, ends, values).astype(dtype)


def nibbles(*shape):
    return (any_bytes(*shape) >> 4).astype(np.int8)


def product(spec):
    return lambda a, b: jnp.einsum(spec, a.astype(np.int32), b.astype(np.int32))


def convolve(x, kernel):
    numbers = "NHWC", "HWIO", "NHWC"
    wide = x.astype(np.int32), kernel.astype(np.int32)
    return lax.conv_general_dilated(*wide, (1, 2), "SAME", dimension_numbers=numbers)


def in_groups(x, weights):
    """As `narrow-weights` writes it. The scales are powers of 2, so the sums are exact."""
    scales = 2.0 ** (np.arange(weights.size // 32).reshape(weights.shape[:2]) % 3)
    sums = lax.dot_general(x, weights, (((2,), (2,)), ((1,), (1,))), None, np.int32)
    own = (x[:, :, 0] & 1).astype(np.float32).T + 1
    return (sums * scales.astype(np.float16).astype(np.float32).T[:, None] * own[..., None]).sum(0)


def dequantized(weights):
    scales = jnp.asarray(2.0 ** (np.arange(len(weights)) % 3), np.float32)
    return (jnp.asarray(weights).astype(np.float32) - 3) * scales[:, None]


def scaled(decode):
    return lambda x, w: x @ (decode(w).astype(np.float32).reshape(len(w), -1) * 0.5).T


def tied(tokens, table):
    wide = dequantized(table)
    return jnp.take(wide, tokens.astype(int) % len(table), 0) % 5 @ wide.T


def layers(x, stack):
    def layer(x, weights):
        return x @ (weights.astype(np.float32) * 0.5).T % 3, None

    return lax.scan(layer, x, stack)[0]


def grouped_layers(x, stack):
    def layer(x, weights):
        return (in_groups(x, weights) % 7).astype(np.int8).reshape(x.shape), None

    return lax.scan(layer, x, stack)[0]


def bf16(*shape):
    return small_integers(*shape).astype(jnp.bfloat16)


def float_product(a, b):
    return jnp.matmul(a, b, preferred_element_type=np.float32)


UNSIGNED = {"dtype": np.uint8}
ROWS = small_integers(40, 64)
CASES = {
    "signed": (product("ik,kj"), any_bytes(21, 72), any_bytes(72, 80)),
    "unsigned": (product("ik,jk"), any_bytes(21, 72, **UNSIGNED), any_bytes(80, 72, **UNSIGNED)),
    "mixed signs": (product("ki,jk"), any_bytes(72, 21, **UNSIGNED), any_bytes(48, 72)),
    "other mixed signs": (product("ik,kj"), any_bytes(9, 64), any_bytes(64, 32, **UNSIGNED)),
    "deep": (product("ik,kj"), any_bytes(13, 520), any_bytes(520, 48)),
    "odd depth": (product("ik,jk"), any_bytes(13, 71), any_bytes(37, 71)),
    "one row": (product("k,jk"), any_bytes(96), any_bytes(112, 96)),
    "batch": (product("bik,bkj"), any_bytes(3, 7, 40), any_bytes(3, 40, 32)),
    "nibbles": (product("ik,jk"), any_bytes(21, 104), nibbles(80, 104)),
    "convolution": (convolve, any_bytes(2, 7, 9, 8), any_bytes(3, 3, 8, 32)),
    "convolution of colours": (convolve, any_bytes(1, 9, 9, 3, **UNSIGNED), any_bytes(3, 3, 3, 16)),
    "groups": (in_groups, nibbles(13, 3, 32), any_bytes(48, 3, 32)),
    "groups of nibbles": (in_groups, any_bytes(7, 5, 32), nibbles(80, 5, 32)),
    "groups for one row": (in_groups, any_bytes(1, 5, 32), nibbles(80, 5, 32)),
    "groups in a scalar": (
        lambda x, w: product("igk,jgk->gij")(x, w).max(),
        any_bytes(5, 3, 32),
        any_bytes(40, 3, 32),
    ),
    "bf16": (float_product, bf16(21, 70), bf16(70, 80)),
    "deep bf16": (float_product, bf16(13, 260), bf16(260, 48)),
    "bf16 of odd depth": (float_product, bf16(5, 33), bf16(33, 50)),
    "f32": (lambda a, b: a @ b.T, small_integers(29, 70), small_integers(208, 70)),
    "dequantized": (lambda x, w: x @ dequantized(w).T, small_integers(40, 64), any_bytes(48, 64)),
    "dequantized on the left": (
        lambda x, w: dequantized(w) @ x,
        small_integers(64, 60),
        nibbles(48, 64),
    ),
    "small floats": (scaled(jnp.asarray), ROWS, nibbles(48, 64).astype(jnp.float8_e4m3fn)),
    "fields of words": (
        scaled(lambda w: w[..., None] >> np.arange(0, 32, 4, np.uint32) & 15),
        ROWS,
        any_bytes(48, 32).view(np.uint32),
    ),
    "stack of layers": (layers, small_integers(3, 48), nibbles(5, 48, 48)),
    "stack of groups": (grouped_layers, nibbles(5, 2, 32), nibbles(3, 64, 2, 32)),
    "tied table": (tied, any_bytes(6), nibbles(64, 40)),
}


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_is_exact(engine, name, is_constant):
    function, x, weights = CASES[name]
    expected = np.asarray(jax.jit(function)(x, weights))
    if is_constant:
        [output] = run(engine, export(lambda x: function(x, jnp.asarray(weights)), x), x)
    else:
        [output] = run(engine, export(function, x, weights), x, weights)
    np.testing.assert_array_equal(output, expected)


@pytest.mark.parametrize("name", ["signed", "nibbles", "groups", "bf16", "f32", "dequantized"])
def test_is_exact_for_any_number_of_rows(engine, name):
    function, x, weights = CASES[name]
    spec = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *x.shape[1:]), x.dtype)
    program = load(
        engine,
        jax.export.export(jax.jit(lambda x: function(x, jnp.asarray(weights))))(spec).mlir_module(),
    )
    for rows in 1, 7, 150:
        given = np.resize(x, (rows, *x.shape[1:]))
        np.testing.assert_array_equal(np.asarray(program(given)[0]), function(given, weights))


def tiles_of(name):
    function, x, weights = CASES[name]
    return lowered(
        export(lambda x: function(x, jnp.asarray(weights)), x), "tile", target_of("narrow-cpu")
    )


def constant_bytes(module):
    return sum(len(getattr(op.value, "data", b"")) for op in module.find(arith.Constant))


@pytest.mark.parametrize(
    "name", ["nibbles", "groups of nibbles", "dequantized on the left", "tied table"]
)
def test_nibbles_are_kept_once_and_never_stored_wide(name):
    module, weights = tiles_of(name), CASES[name][2]
    assert weights.size // 2 <= constant_bytes(module) < weights.size * 0.7
    stages = tile.stages_in(module.find(tile.Kernel))
    assert all(stage.size != weights.size for stage in stages)


@pytest.mark.parametrize("name", ["small floats", "fields of words"])
def test_a_decoded_weight_is_not_stored_wide(name):
    stages = tile.stages_in(tiles_of(name).find(tile.Kernel))
    assert not [stage for stage in stages if stage.size == 48 * 64 and ir.f32 in stage.elements]


def test_a_layer_of_a_stack_is_not_stored_wide():
    stages = tile.stages_in(tiles_of("stack of layers").find(tile.Kernel))
    assert max(stage.size for stage in stages) < 48 * 48


def test_the_products_of_groups_are_not_stored():
    _, x, weights = CASES["groups"]
    stages = tile.stages_in(tiles_of("groups").find(tile.Kernel))
    assert max(stage.size for stage in stages) < len(x) * weights.size // 32


@pytest.mark.parametrize(
    "name", ["signed", "odd depth", "convolution", "groups", "one row", "stack of groups"]
)
def test_bytes_reach_the_dot_product(name):
    if not target_of("narrow-cpu").dots:
        pytest.skip("this processor has no dot product")
    assert tiles_of(name).find(tile.Dot)
