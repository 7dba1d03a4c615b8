"""Rules keep a program's meaning. The reference interpreter, which knows none of them, judges."""

import itertools

import numpy as np
import pytest

from terrazzo import ir
from terrazzo.dialects import chlo
from terrazzo.dialects import stablehlo as hlo
from terrazzo.lowering.decompose import decompose_stablehlo
from terrazzo.passes.canonicalize import canonicalize
from terrazzo.reference import interpreter
from terrazzo.support import Error
from terrazzo.tensor import Tensor
from terrazzo.text import parse, parse_attribute


def program(build, *types):
    """A module whose @main gives the values that `build` makes of its arguments."""
    parameters = ", ".join(f"%x{i}: {type}" for i, type in enumerate(types))
    module = parse(f"func.func @main({parameters}) {{ return }}")
    main = module.regions[0].block.first
    with ir.before(main.body.terminator):
        results = build(*main.body.arguments)
    main.body.terminator.operands = results
    main.function_type = ir.FunctionType(main.function_type.inputs, ir.types_of(results))
    ir.verify(module)
    return module


def before_and_after(module, change, *inputs):
    before = interpreter(module.clone())(*inputs)
    change(module)
    ir.verify(module)
    return before, interpreter(module)(*inputs)


def assert_keeps_bits(module, change, *inputs):
    before, after = before_and_after(module, change, *inputs)
    assert [x.tobytes() for x in after] == [x.tobytes() for x in before]


def edge_constants(element):
    type = parse_attribute(f"tensor<2x{element}>")
    dtype = ir.dtype_of(type.element)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        numbers = [0, 1, 7, limits.max, limits.min, *([-1, -7] if limits.min else [])]
    else:
        numbers = [0, 1] if element == "i1" else [0.0, -0.0, -2.5, 300.0, np.inf, -np.inf]
    return [hlo.build.splat(type, number) for number in numbers]


@pytest.mark.parametrize("element", ["i1", "i8", "ui8", "i64", "ui64", "bf16", "f64"])
def test_folds_agree_with_the_reference(element):
    kinds = [hlo.Add, hlo.Multiply, hlo.Maximum, hlo.Minimum, hlo.And, hlo.Or, hlo.Xor, hlo.Not]
    if element != "i1":
        kinds += [hlo.Subtract, hlo.Divide, hlo.Remainder, hlo.Negate]
    if element in ("i8", "i64"):
        kinds += [hlo.Abs, hlo.Sign]

    def build():
        constants, ops = edge_constants(element), []
        for kind in [*kinds, hlo.Clamp] if "i" in element else []:
            choices = itertools.product(constants, repeat=len(kind.layout.operands))
            ops += [kind(*operands) for operands in choices]
        for lhs, rhs in itertools.product(constants, repeat=2):
            ops += [hlo.Compare(lhs, rhs, direction) for direction in ("EQ", "LT", "GE")]
        for x, target in itertools.product(constants, ["i1", "i8", "ui32", "i64", "ui64"]):
            ops.append(hlo.Convert(x, x.shaped.with_element(parse_attribute(target))))
        return [op.result for op in ops]

    module = program(build)
    assert_keeps_bits(module, canonicalize)
    assert not module.find(hlo.Elementwise)


@pytest.mark.parametrize("element", [ir.f16, ir.bf16, ir.f32, ir.f64], ids=str)
def test_folded_conversions_round_once(element):
    def build():
        ties = [2**11 + 1, 2**40 + 2**32 + 1, 2**60 + 2**36 + 1, 70000, -3]
        constants = [hlo.build.splat(ir.TensorType((), ir.i64), tie) for tie in ties]
        constants += [hlo.build.splat(ir.TensorType((), ir.f64), x) for x in (*ties, 1e300, 0.1)]
        return [Tensor(constant).to(element).value for constant in constants]

    assert_keeps_bits(program(build), canonicalize)


def test_merged_chains_move_the_same_elements():
    def transposed(x, order):
        type = x.shaped.with_shape(tuple(x.shaped.shape[axis] for axis in order))
        return hlo.Transpose(x, order, type).result

    def broadcast(x, dimensions):
        shape = [5] * (max(dimensions) + 1)
        for dimension, size in zip(dimensions, x.shaped.shape, strict=True):
            shape[dimension] = size
        return hlo.BroadcastInDim(x, dimensions, x.shaped.with_shape(tuple(shape))).result

    def build(x):
        orders = list(itertools.permutations(range(3)))
        steps = list(itertools.product([transposed, broadcast], orders))
        chains = [g(f(x, first), second) for f, first in steps for g, second in steps]
        return [*chains, broadcast(broadcast(x, (3, 0, 1)), (1, 4, 0, 3))]

    assert_keeps_bits(
        program(build, "tensor<2x2x3xi64>"), canonicalize, np.arange(12).reshape(2, 2, 3)
    )


@pytest.mark.parametrize(
    ("source", "target"),
    [("3xf64", "3x4xi16"), ("3x2xbf16", "3xf32"), ("2xi8", "2x8xi1"), ("16xi1", "f16")],
)
def test_bitcasts_between_widths(source, target):
    type = parse_attribute(f"tensor<{source}>")
    module = program(
        lambda x: hlo.BitcastConvert(x, parse_attribute(f"tensor<{target}>")).results, type
    )
    x = np.random.default_rng(0).integers(-99, 99, type.shape) * (np.arange(type.size) % 3).reshape(
        type.shape
    )
    assert_keeps_bits(module, decompose_stablehlo, x.astype(ir.dtype_of(type.element)))
    assert all(
        op.operand.shaped.rank == op.result.shaped.rank for op in module.find(hlo.BitcastConvert)
    )


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_case_picks_the_last_branch_when_out_of_range(count):
    def build(index):
        branches = [ir.Block() for _ in range(count)]
        for number, branch in enumerate(branches):
            with ir.at_end(branch):
                hlo.Return([hlo.build.splat(index.shaped, number)])
        return hlo.Case(index, [index.type], branches).outputs

    module = program(build, "tensor<i32>")
    as_case = interpreter(module.clone())
    decompose_stablehlo(module)
    assert not module.find(hlo.Case)
    for index in (-(2**31), -1, 0, 1, 2, 3, 4, 5):
        wanted = [index if 0 <= index < count else count - 1]
        assert as_case(np.int32(index)) == interpreter(module)(np.int32(index)) == wanted


COMPOSITES = [chlo.Sinh, chlo.Cosh, chlo.Asin, chlo.Acos, chlo.Atan, chlo.Asinh, chlo.Acosh]
COMPOSITES += [chlo.Atanh, chlo.ErfInv]


@pytest.mark.parametrize("element", [ir.f32, ir.f64], ids=str)
@pytest.mark.parametrize("kind", COMPOSITES, ids=lambda kind: kind.name)
def test_formulas_are_accurate_over_the_whole_range(kind, element):
    limits = np.finfo(ir.dtype_of(element))
    steps = np.geomspace(limits.epsneg, 1, 1000)
    overflowing = np.log(float(limits.max)) + np.linspace(-1, 1, 100)
    everywhere = np.geomspace(float(limits.smallest_normal) * 4, float(limits.max) / 2, 1000)
    specials = [0, 1, limits.max, np.inf, np.nan]
    parts = [1 - steps, 1 + steps, np.linspace(0, 1, 1000), np.linspace(1, 40, 1000), overflowing]
    x = np.concatenate([*parts, everywhere, specials]).astype(limits.dtype)
    x = np.concatenate([x, -x])
    module = program(lambda x: kind(x).results, ir.TensorType(x.shape, element))
    [exact], [computed] = before_and_after(module, decompose_stablehlo, x)
    assert not module.find(kind)
    np.testing.assert_allclose(computed, exact, rtol=3 * limits.eps)
    np.testing.assert_array_equal(np.signbit(computed[exact == 0]), np.signbit(exact[exact == 0]))


def test_types_that_nothing_computes_are_refused_by_name():
    narrow = parse_attribute("tensor<2xi4>")
    module = program(lambda: hlo.Convert(edge_constants("i8")[0], narrow).results)
    canonicalize(module)
    with pytest.raises(Error, match=r"'stablehlo\.convert' uses the type i4"):
        decompose_stablehlo(module)
