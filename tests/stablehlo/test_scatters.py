"""How scatters accumulate, and what they do with a window that is partly out of range."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from stablehlo.judging import assert_gives, export

import terrazzo
from terrazzo.lowering.decompose import decompose_stablehlo

each_small_float = pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])


@each_small_float
def test_small_floats_accumulate_in_f32(dtype, device):
    def accumulate(x, ids):
        ones = jnp.ones(ids.shape, dtype)
        halves = jnp.where(jnp.arange(len(ids)) < 80, 0.5, 1).astype(dtype)
        factors = halves / halves[::-1]  # In f16 the product underflows on its way back to 1.
        return x.at[ids].add(ones), x.at[ids].subtract(ones), x.at[ids].multiply(factors)

    inputs = np.array([64, 64, 3], dtype), np.arange(8192, dtype=np.int32) % 2
    expected = np.array([[4160, 4160, 3], [-4032, -4032, 3], [64, 64, 3]], dtype)
    assert_gives(export(accumulate, *inputs), device, inputs, expected)


@each_small_float
def test_the_gradient_of_overlapping_windows_accumulates_in_f32(dtype, device):
    def gradient(x, weights):
        pooled = lambda x: lax.reduce_window(x, -np.inf, lax.max, (4,), (1,), "VALID")  # noqa: E731
        return jax.vjp(pooled, x)[1](weights)

    inputs = np.array([0, 0, 0, 1, 0, 0, 0], dtype), np.array([4096, 1, 1, -4096], dtype)
    assert_gives(export(gradient, *inputs), device, inputs, [2 * inputs[0]])


@each_small_float
def test_a_few_slices_of_a_large_input_accumulate_in_f32(dtype, device):
    def accumulate(x, ids):
        steps = jnp.array([4096, 1, 1, 1, -4096, 1], dtype).reshape(2, 3)
        return x.at[ids].add(steps[..., None, None]), x.at[ids, :, ids % 2].subtract(
            steps[..., None]
        )

    x, ids = np.ones((40, 3, 2), dtype), np.int32([[7, 7, 40], [2, 7, 7]])
    added, subtracted = x.copy(), x.copy()
    added[7], added[2], subtracted[7, :, 1], subtracted[2, :, 0] = 3, 2, -1, 0
    assert_gives(export(accumulate, x, ids), device, [x, ids], [added, subtracted])


@pytest.mark.parametrize(
    "update",
    [
        lambda x, ids: x.at[ids[0]].add(1),
        lambda x, ids: x.at[:, ids].add(1),
        lambda x, ids: x.at[ids].add(1, unique_indices=True),
        lambda x, ids: jax.vmap(lambda row, id: row.at[id].add(1))(x, ids),
    ],
)
def test_updates_that_are_few_or_cannot_collide_leave_the_input_narrow(update):
    module = terrazzo.parse(export(update, np.zeros((4, 50), np.float16), np.int32([0, 1, 2, 3])))
    decompose_stablehlo(module)
    assert "stablehlo.scatter" in str(module)
    assert "4x50xf32" not in str(module)


@jax.jit
def add_pairs(x, starts):
    numbers = lax.ScatterDimensionNumbers((1,), (), (0,))
    return lax.scatter_add(x, starts, jnp.ones((len(starts), 2)), numbers)


def decomposed(text):
    module = terrazzo.parse(text)
    decompose_stablehlo(module)
    return str(module)


@pytest.mark.parametrize("index", [np.int32, np.int8])
def test_only_jax_drops_all_of_a_window_that_is_partly_outside(index, device):
    inputs = np.zeros(5, np.float32), np.array([[-1], [2], [4], [5]], index)
    text = jax.jit(lambda *inputs: add_pairs(*inputs)).lower(*inputs).as_text()
    exported = jax.export.export(add_pairs)(*inputs).mlir_module()
    functions = text[text.index("\n") : text.rindex("}")]
    for from_jax in text, exported, functions, decomposed(text):
        assert_gives(from_jax, device, inputs, [np.float32([0, 0, 1, 1, 0])])
    plain = re.sub(r"\{jax\.result_info.*?\}", "", functions)
    assert_gives(plain, device, inputs, [np.float32([1, 0, 1, 1, 1])])
