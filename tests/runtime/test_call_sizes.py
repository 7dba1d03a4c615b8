"""How a call finds its sizes and checks them, whatever runs the program."""

import numpy as np
import pytest

import terrazzo
from terrazzo.artifact import ArrayType, Signature, SizeRequirement, SizeSymbol
from terrazzo.artifact.formulas import evaluator
from terrazzo.artifact.sizes import SizeRules
from terrazzo.lowering.entry import main_function, signature_of
from terrazzo.runtime import wrap_function
from terrazzo.support.sizes import MOST_SIZE, evaluate, parse_size
from terrazzo.text import parse

B, S = SizeSymbol("b", 1, 8), SizeSymbol("s", 0, MOST_SIZE)


def floats(*shape, name=""):
    return ArrayType(shape, "float32", name)


def zeros(*shape):
    return np.zeros(shape, np.float32)


def reporter(*arguments, symbols=(B,), requirements=()):
    """A program whose result is the values of its symbols."""
    result = ArrayType((len(symbols),), "int64")
    signature = Signature(arguments, (result,), (), symbols, requirements)
    return wrap_function(signature, lambda *_, sizes: [np.array([sizes[s.name] for s in symbols])])


def test_symbols_are_solved_from_axes_that_are_linear_in_them():
    program = reporter(floats("b * s + 1"), floats(3, "2 * b + 1"), symbols=(B, S))
    assert np.asarray(program(zeros(13), zeros(3, 9))[0]).tolist() == [4, 3]
    assert np.asarray(program(zeros(1), arg1=zeros(3, 3))[0]).tolist() == [1, 0]


def test_a_list_has_a_shape_too():
    program = reporter(ArrayType(("b",), "int64"))
    assert np.asarray(program([5, 6, 7])[0]).tolist() == [3]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (
            [(3, 4), (5,), (7,)],
            "the size b is 3 in axis 0 of argument 'x', but 5 in axis 0 of argument 'y'",
        ),
        (
            [(3, 4), (3,), (8,)],
            "axis 0 of argument 'z' is 8, but b * 2 + 1 is 7 (b is 3 in axis 0 of argument 'x')",
        ),
        ([(9, 4), (9,), (19,)], "b must be from 1 to 8, but is 9 in axis 0 of argument 'x'"),
        ([(0, 4), (0,), (1,)], "b must be from 1 to 8, but is 0 in axis 0 of argument 'x'"),
        ([(7, 4), (7,), (15,)], "only 6 fit, not 7 (b is 7 in axis 0 of argument 'x')"),
        ([(3, 5), (3,), (7,)], "argument 0: expected float32[b, 4], got float32[3, 5]"),
        ([(3,), (3,), (7,)], "argument 0: expected float32[b, 4], got float32[3]"),
        ([(3, 4)], "expected 3 arguments, got 1: argument 1, float32[b], is missing"),
    ],
)
def test_wrong_sizes_are_named(shapes, message):
    arguments = floats("b", 4, name="x"), floats("b", name="y"), floats("b * 2 + 1", name="z")
    program = reporter(
        *arguments, requirements=(SizeRequirement("6 - b", "only 6 fit, not {0}", ("b",)),)
    )
    with pytest.raises(terrazzo.Error) as caught:
        program(*[zeros(*shape) for shape in shapes])
    assert message in str(caught.value)


def test_an_axis_must_be_a_whole_multiple():
    with pytest.raises(terrazzo.Error, match=r"is 7, but no whole b makes b \* 2 equal that"):
        reporter(floats("2 * b"))(zeros(7))


def test_an_empty_product_does_not_tell_its_factor():
    with pytest.raises(terrazzo.Error, match="does not tell b"):
        reporter(floats("s"), floats("b * s"), symbols=(S, B))(zeros(0), zeros(0))


@pytest.mark.parametrize(
    ("shape", "size", "message"),
    [
        (("s - 5",), 2, "axis 0 of result 0 would be -3"),
        (("s * s",), 2**16, "axis 0 of result 0 would be 4294967296"),
        (("s", "s"), 2**30, "result 0 would have 4,611,686,018,427,387,904 bytes"),
        (("s",), 2**31, "the size s must be from 0 to 2147483647, but is 2147483648"),
    ],
)
def test_impossible_results_are_refused(shape, size, message):
    signature = Signature((floats("s", 0),), (floats(*shape),), (), (S,))
    with pytest.raises(terrazzo.Error, match=message):
        wrap_function(signature, None)(zeros(size, 0))


def test_a_measured_result_has_its_exact_shape():
    def positive(x, sizes):
        return [x[x > 0][: sizes.measure("u", int((x > 0).sum()))]]

    symbols, few = (S, SizeSymbol("u", 0, "s", True)), SizeRequirement("3 - u", "too many")
    program = wrap_function(
        Signature((floats("s"),), (floats("u"),), (), symbols, (few,)), positive
    )
    for values in [], [-1, 2, 3], [-1, -2, 3], [1] + [0] * 5000:
        assert np.asarray(program(np.float32(values))[0]).tolist() == [v for v in values if v > 0]
    with pytest.raises(terrazzo.Error, match=r"too many \(u is 4 in the data\)"):
        program(np.ones(4, np.float32))


def test_values_may_be_given_in_place_of_shapes():
    rules = SizeRules(Signature((floats("b + 1", 2),), (floats("b * 2"),), (), (B,)))
    assert rules.given({"b": 3}).argument_types() == [floats(4, 2)]
    assert rules.given({"b": 3}).output_types() == [floats(6)]
    for values, message in ({}, "none for b"), ({"c": 1}, "no size 'c'"), ({"b": 9}, "1 to 8"):
        with pytest.raises(terrazzo.Error, match=message):
            rules.given(values)


def signature_in(argument, body=""):
    text = f"func.func @main(%x: {argument}) -> {argument} {{\n{body}\nreturn %x : {argument}\n}}"
    return signature_of(main_function(parse(text, "model.mlir")))


def test_a_signature_has_formulas_as_text():
    signature = signature_in("tensor<?x?xf32, #sizes.of<b{1..8}, b{1..8} * s{0..}>>")
    assert signature.arguments[0].shape == ("b", "b * s")
    assert signature.symbols == (B, S)


@pytest.mark.parametrize(
    ("sizes", "body", "message"),
    [
        ("b * s", "", "no argument's shape determines the size 'b'"),
        ("b", "%n = sizes.value c : index", "no argument's shape determines the size 'c'"),
        ("b", "%n = sizes.value b{2..} : index", r"has the size b\{2..\}, which is elsewhere b"),
    ],
)
def test_a_symbol_that_a_call_could_not_find_is_a_located_error(sizes, body, message):
    with pytest.raises(terrazzo.Error, match=f"model.mlir:.*{message}"):
        signature_in(f"tensor<?xf32, #sizes.of<{sizes}>>", body)


def test_straight_line_code_agrees_with_the_algebra():
    texts = (
        "floordiv(a - 7, b - 2)",
        "max(a * a, 3 * b) - min(a, b)",
        "-floordiv(a + 1, 2) * b",
        "4",
    )
    sizes = list(map(parse_size, texts))
    for values in ({"a": a, "b": b} for a in range(1, 9) for b in range(1, 9)):
        assert evaluator(sizes)(values) == [evaluate(size, values) for size in sizes]
