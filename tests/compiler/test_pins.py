"""Tiles that the user pins."""

import re

import numpy as np
import pytest
from compiler.engines import export, lowered, run, small_integers, target_of

import terrazzo
from terrazzo.dialects import tile

X = small_integers(24, 40)


def program(pin):
    """The pin is on one side of a reshape, and a kernel's loops are on the other."""
    return f"""
func.func @main(%x: tensor<24x40xf32>) -> (tensor<24x40xf32>, tensor<4x6xf32>) {{
  %0 = stablehlo.multiply %x, %x {{terrazzo.tile = array<i64: {pin}>}} : tensor<24x40xf32>
  %1 = stablehlo.reshape %0 : (tensor<24x40xf32>) -> tensor<4x6x40xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %2 = stablehlo.reduce(%1 init: %zero) applies stablehlo.add across dimensions = [2]
      : (tensor<4x6x40xf32>, tensor<f32>) -> tensor<4x6xf32>
  return %0, %2 : tensor<24x40xf32>, tensor<4x6xf32>
}}"""


def assert_right(engine, text):
    squares, sums = run(engine, text, X)
    np.testing.assert_array_equal(squares, X * X)
    np.testing.assert_array_equal(sums, (X * X).reshape(4, 6, 40).sum(2))


@pytest.mark.parametrize("rows", [2, 3, 12])
def test_a_pin_sets_the_loops_beyond_a_reshape(rows):
    text, target = program(f"{rows}, 40"), target_of("cpu")
    [kernel] = lowered(text, "tile", target).find(tile.Kernel)
    assert (kernel.grid, kernel.tile, len(kernel.stages)) == ((24,), (rows,), 2)
    loops = str(lowered(text, "loops", target))
    sum_loop = re.findall(r"^      scf.for \S+ = \S+ to (\S+) ", loops, re.MULTILINE)[-1]
    assert f"{sum_loop} = arith.constant {rows} : index" in loops.partition("gpu.func")[2]


@pytest.mark.parametrize("pin", ["3, 40", "6, 7", "48, 64"])
def test_a_pin_changes_no_answer(engine, pin):
    assert_right(engine, program(pin))


def test_a_pin_that_cannot_cross_ends_the_kernel(engine):
    reason = r"<text>:4:8: warning: the tile \[5, 40\] cannot cross .* output axis 1, of size 6"
    with pytest.warns(terrazzo.CompilerWarning, match=reason) as caught:
        module = lowered(program("5, 40"), "tile", target_of(engine))
    assert len(caught) == 1
    assert len(module.find(tile.Launch)) == 2
    with pytest.warns(terrazzo.CompilerWarning):
        assert_right(engine, program("5, 40"))


def test_a_pin_too_large_for_a_shader_is_ignored(vulkan):
    text = """
func.func @main(%x: tensor<100000xf32>) -> tensor<100000xf32> {
  %0 = stablehlo.negate %x {terrazzo.tile = array<i64: 100000>} : tensor<100000xf32>
  return %0 : tensor<100000xf32>
}"""
    x = small_integers(100_000)
    with pytest.warns(terrazzo.CompilerWarning, match="3:8: warning: .* too large for this device"):
        np.testing.assert_array_equal(run("vulkan", text, x)[0], -x)


def with_pinned_product(pin, function, *inputs):
    text = export(function, *inputs)
    return text.replace("DEFAULT] :", f"DEFAULT] {{terrazzo.tile = array<i64: {pin}>}} :", 1)


def test_a_pin_follows_a_product_that_is_transposed():
    text = with_pinned_product("8, 20", lambda a, b: (a @ b).T, X, small_integers(40, 60))
    [kernel] = lowered(text, "tile", target_of("cpu")).find(tile.Kernel)
    assert (kernel.grid, kernel.tile) == ((60, 24), (20, 8))


def test_a_pin_leaves_shared_memory_for_each_product(vulkan):
    a, b, c = small_integers(128, 64), small_integers(64, 96), small_integers(96, 64)
    text = with_pinned_product("64, 96", lambda a, b, c: a @ b @ c, a, b, c)
    with pytest.warns(terrazzo.CompilerWarning, match="too large for this device"):
        np.testing.assert_array_equal(run("vulkan-gpu", text, a, b, c)[0], a @ b @ c)


def test_a_pin_outlives_the_rewriting_of_its_op():
    text = """
func.func @main(%x: tensor<24x40xf32>) -> tensor<24x40xf32> {
  %four = stablehlo.constant dense<4.0> : tensor<24x40xf32>
  %0 = stablehlo.divide %x, %four {terrazzo.tile = array<i64: 5, 8>} : tensor<24x40xf32>
  return %0 : tensor<24x40xf32>
}"""
    module = lowered(text, "tile", target_of("cpu"))
    assert "arith.mulf" in str(module)
    assert [kernel.tile for kernel in module.find(tile.Kernel)] == [(5, 8)]


@pytest.mark.parametrize("op", ["multiply %z, %z", "exponential %z"])
def test_a_pin_outlives_the_splitting_of_complex_numbers(op):
    type = "tensor<24x40xcomplex<f32>>"
    text = f"""
func.func @main(%z: {type}) -> {type} {{
  %0 = stablehlo.{op} {{terrazzo.tile = array<i64: 5, 8>}} : {type}
  return %0 : {type}
}}"""
    module = lowered(text, "tile", target_of("cpu"))
    assert [kernel.tile for kernel in module.find(tile.Kernel)] == [(5, 8)]
