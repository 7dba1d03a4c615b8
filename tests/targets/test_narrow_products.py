"""Whole programs of narrow products, for processors that this machine is not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiler.engines import export, lowered
from compiler.test_packing import CASES, any_bytes, in_groups, product
from targets.emulation import emulate
from targets.processors import assembly

import terrazzo
from terrazzo.compiler.processors import named_target


def balanced(*shape):
    return np.maximum(any_bytes(*shape), -127)


def filled(number, *shape):
    return np.full(shape, number, np.int8)


def largest(*shape, top):
    """Nearly all are `top`, so that sums are as large as they can be."""
    return np.where(any_bytes(*shape) == 1, -top, top).astype(np.int8)


def long_groups(x, weights):
    return jnp.einsum("igk,jgk->gij", x, weights, preferred_element_type=np.int32).max(0)


PRODUCTS = {
    **{name: CASES[name] for name in ("signed", "unsigned", "mixed signs", "other mixed signs")},
    **{name: CASES[name] for name in ("odd depth", "convolution of colours", "groups of nibbles")},
    "balanced": (product("ik,jk"), any_bytes(9, 68), balanced(48, 68)),
    "balanced groups": (in_groups, filled(-128, 5, 2, 32), largest(64, 2, 32, top=127)),
    "long groups of nibbles": (long_groups, filled(-128, 5, 2, 64), largest(64, 2, 64, top=7)),
}


def program_of(*names):
    def products(*inputs):
        cases = zip(map(PRODUCTS.get, names), inputs, strict=True)
        return [function(x, jnp.asarray(weights)) for (function, _, weights), x in cases]

    inputs = [PRODUCTS[name][1] for name in names]
    return products, inputs


@pytest.fixture(scope="module")
def everything():
    products, inputs = program_of(*PRODUCTS)
    return export(products, *inputs), inputs, [*map(np.asarray, jax.jit(products)(*inputs))]


@pytest.mark.parametrize(
    ("processor", "model"),
    [("x86-64-v3", "Haswell"), ("aarch64+dotprod", "cortex-a76"), ("aarch64+dotprod+i8mm", "max")],
)
def test_they_are_exact_on_emulated_processors(processor, model, everything, tmp_path):
    text, inputs, expected = everything
    module, target = terrazzo.parse(text), named_target(processor)
    results = emulate(module, target, model, inputs, expected, tmp_path)
    for name, result, wanted in zip(PRODUCTS, results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, name)


@pytest.mark.parametrize(
    ("name", "processor", "instruction"),
    [
        ("signed", "aarch64+dotprod", "\tsdot"),
        ("other mixed signs", "x86-64-v3+avxvnni", "vpdpbusd"),
        ("balanced groups", "x86-64-v3", "vpsignb"),
        ("balanced groups", "x86-64-v4+avx512vnni", "vpdpbusd"),
        ("long groups of nibbles", "x86-64-v3", "vpaddw"),
    ],
)
def test_they_reach_the_instructions(name, processor, instruction):
    (products, inputs), target = program_of(name), named_target(processor)
    assert instruction in assembly(lowered(export(products, *inputs), "loops", target), target)
