"""A process holds one copy of each large constant."""

import gc
import weakref

import numpy as np
import pytest

import terrazzo
from terrazzo import ir
from terrazzo.runtime import open_device

TYPE = "tensor<8192xf32>"


def weight(seed):
    return np.random.default_rng(seed).integers(0, 100, 8192).astype(np.float32)


def scaling(first, second):
    """`x * first + second + 0.5`, with a small constant beside the two large ones."""
    a, b = (f'dense<"0x{array.tobytes().hex()}"> : {TYPE}' for array in (first, second))
    return f"""func.func @main(%x: {TYPE}) -> ({TYPE}, tensor<2xf32>) {{
      %a = stablehlo.constant {a}
      %b = stablehlo.constant {b}
      %c = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
      %0 = stablehlo.multiply %x, %a : {TYPE}
      %1 = stablehlo.add %0, %b : {TYPE}
      return %1, %c : {TYPE}, tensor<2xf32>
    }}"""


def check(program, first, second):
    x = weight(0)
    np.testing.assert_equal([*map(np.asarray, program(x))], [x * first + second, [1, 2]])


@pytest.fixture(params=["cpu", "vulkan"])
def device(request):
    return request.getfixturevalue("vulkan") if request.param == "vulkan" else request.param


def test_programs_share_equal_constants_for_as_long_as_one_needs_them(device, tmp_path):
    gc.collect()
    held = open_device(device)._weights._held
    before, (a, b, c) = len(held), map(weight, (1, 2, 3))
    c[:-1] = a[:-1]
    first, second = (terrazzo.compile(scaling(*pair), device) for pair in ((a, b), (b, c)))
    first.save(tmp_path / "first.trz")
    loaded = terrazzo.load(tmp_path / "first.trz")
    assert len(held) - before == 3
    check(loaded, a, b)
    del first, loaded
    gc.collect()
    assert len(held) - before == 2
    check(second, b, c)
    del second
    gc.collect()
    assert len(held) == before


def test_the_programs_of_a_function_share_what_it_closes_over(device):
    table = weight(5)
    scale = terrazzo.jit(lambda x: x * table, device)
    for x in np.ones((1, 1), np.float32), np.ones((2, 1), np.float32):
        np.testing.assert_array_equal(scale(x), x * table)
    (first,), (second,) = (variant.constants for variant in scale._variants.values())
    assert first._buffer is second._buffer


def test_a_jitted_function_keeps_its_narrow_weights_only_on_the_device(monkeypatch):
    monkeypatch.setattr("terrazzo.compiler.driver.WORTH_FREEING_BYTES", 1)
    matrix = np.random.default_rng(4).normal(size=(256, 256)).astype(np.float32)
    made, canonical = [], ir.DenseElements.canonical

    def watched(elements):
        made.extend([weakref.ref(elements)] if len(elements.data) > 1 << 14 else [])
        return canonical(elements)

    monkeypatch.setattr(ir.DenseElements, "canonical", watched)
    project = terrazzo.jit(lambda x: x @ matrix, weights="bf16")
    gc.collect()
    held = open_device("cpu")._weights._held
    before = len(held)
    for rows in 16, 1:
        project(np.ones((rows, 256), np.float32))
        assert {each() is None for each in made} == {True}
        assert len(held) - before == 1
