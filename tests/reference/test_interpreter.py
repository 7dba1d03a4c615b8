"""What JAX cannot export or cannot judge: the specification's corners, and refusals."""

import ml_dtypes
import numpy as np
import pytest

from terrazzo.reference import interpreter
from terrazzo.support import Error
from terrazzo.text import parse


def function(parameters, body, result):
    """The body's last op defines %r."""
    text = f"func.func @main({parameters}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"
    return interpreter(parse(text, "program.mlir"))


def binary(op, type):
    return function(f"%a: {type}, %b: {type}", f"%r = stablehlo.{op} %a, %b : {type}", type)


def test_integer_powers_wrap_and_round_towards_zero():
    base = np.array([2, 2, 1, -1, -1, 0, 0, 3, -128], np.int8)
    exponent = np.array([7, -1, -5, -5, -128, 0, 64, 5, -1], np.int8)
    [result] = binary("power", "tensor<9xi8>")(base, exponent)
    assert result.tolist() == [-128, 0, 1, -1, 1, 1, 0, -13, 0]


def test_a_scalar_power_of_a_half_is_not_a_root():
    power = binary("power", "tensor<f64>")
    assert power(np.float64("-inf"), np.float64(0.5)) == [np.inf]
    assert not np.signbit(power(np.float64(-0.0), np.float64(0.5)))


def test_booleans_add_as_or():
    [result] = binary("add", "tensor<3xi1>")(np.array([1, 1, 0], bool), np.array([1, 0, 0], bool))
    assert result.tolist() == [True, True, False]


def test_total_order():
    ordered = np.array([-np.nan, -np.inf, -1, -0.0, 0.0, 1, np.inf, np.nan], np.float32)
    less = function(
        "%a: tensor<7xf32>, %b: tensor<7xf32>",
        """%r = stablehlo.compare LT, %a, %b, TOTALORDER
            : (tensor<7xf32>, tensor<7xf32>) -> tensor<7xi1>""",
        "tensor<7xi1>",
    )
    assert less(ordered[:-1], ordered[1:])[0].all()
    assert not less(ordered[1:], ordered[:-1])[0].any()


@pytest.mark.parametrize(("element", "dtype"), [("f64", np.float64), ("i64", np.int64)])
def test_converting_to_bf16_rounds_once(element, dtype):
    tie = 2**40 + 2**32
    body = f"%r = stablehlo.convert %a : (tensor<3x{element}>) -> tensor<3xbf16>"
    convert = function(f"%a: tensor<3x{element}>", body, "tensor<3xbf16>")
    [result] = convert(np.array([tie - 1, tie, tie + 1], dtype))
    assert result.astype(np.float64).tolist() == [2**40, 2**40, 2**40 + 2**33]


@pytest.mark.parametrize(("element", "dtype"), [("bf16", ml_dtypes.bfloat16), ("f32", np.float32)])
def test_sums_are_wider_than_their_type(element, dtype):
    vector, scalar = f"tensor<3x{element}>", f"tensor<{element}>"
    total = function(
        f"%a: {vector}, %b: {scalar}",
        f"""%r = stablehlo.reduce(%a init: %b) applies stablehlo.add across dimensions = [0]
            : ({vector}, {scalar}) -> {scalar}""",
        scalar,
    )
    dot = function(
        f"%a: {vector}, %b: {vector}",
        f"%r = stablehlo.dot %a, %b : ({vector}, {vector}) -> {scalar}",
        scalar,
    )
    terms = np.array([2**30, 1, -(2**30)], dtype)
    assert total(terms, dtype(0)) == dot(terms, np.ones(3, dtype)) == [1]


def test_a_scatter_keeps_the_part_of_a_window_that_is_inside():
    scatter = function(
        "%x: tensor<4xi32>, %i: tensor<3x1xi64>, %u: tensor<3x2xi32>",
        """%r = "stablehlo.scatter"(%x, %i, %u) <{scatter_dimension_numbers = #stablehlo.scatter<
            update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
        ^bb0(%old: tensor<i32>, %new: tensor<i32>):
          stablehlo.return %new : tensor<i32>
        }) : (tensor<4xi32>, tensor<3x1xi64>, tensor<3x2xi32>) -> tensor<4xi32>""",
        "tensor<4xi32>",
    )
    operand, starts = np.zeros(4, np.int32), np.array([[-1], [3], [2**63 - 1]])
    [result] = scatter(operand, starts, np.array([[1, 2], [3, 4], [5, 6]], np.int32))
    assert result.tolist() == [2, 0, 0, 3]
    assert not operand.any()


def test_a_reversed_window():
    convolve = function(
        "%x: tensor<1x1x3xi32>, %k: tensor<1x1x2xi32>",
        """%r = stablehlo.convolution(%x, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
            window = {reverse = [true]} {batch_group_count = 1, feature_group_count = 1}
            : (tensor<1x1x3xi32>, tensor<1x1x2xi32>) -> tensor<1x1x2xi32>""",
        "tensor<1x1x2xi32>",
    )
    [result] = convolve(np.array([[[1, 2, 3]]], np.int32), np.array([[[10, 1]]], np.int32))
    assert result.tolist() == [[[21, 32]]]


def test_a_broadcast_may_transpose_and_gives_a_new_row_major_array():
    body = (
        "%r = stablehlo.broadcast_in_dim %x, dims = [2, 0] : (tensor<2x3xi64>) -> tensor<3x1x2xi64>"
    )
    x = np.arange(6).reshape(2, 3)
    [result] = function("%x: tensor<2x3xi64>", body, "tensor<3x1x2xi64>")(x)
    np.testing.assert_array_equal(result[:, 0], x.T)
    assert result.flags.c_contiguous and not np.shares_memory(result, x)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%r = stablehlo.custom_call @magic(%x) : (tensor<f32>) -> tensor<f32>", "calls @magic"),
        ("%r = call @main(%x) : (tensor<f32>) -> tensor<f32>", "is recursive"),
        ("%r = arith.addf %x, %x : tensor<f32>", "'arith.addf' is not supported"),
    ],
)
def test_refusals_come_at_once_and_name_their_line(body, message):
    with pytest.raises(Error, match=f"^program.mlir:2:.*{message}"):
        function("%x: tensor<f32>", body, "tensor<f32>")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("module {}", "has no function @main"),
        ("func.func private @main()", "needs @main to have a body"),
        ("func.func @main(%x: tensor<*xf32>) { return }", "which is not a tensor of"),
    ],
)
def test_a_module_needs_a_main_that_can_run(text, message):
    with pytest.raises(Error, match=message):
        interpreter(parse(text))
