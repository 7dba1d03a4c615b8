"""Quantized programs, against values worked out by hand and against the reference."""

import ml_dtypes
import numpy as np
import pytest

import terrazzo


def q(shape, parameters):
    return f"tensor<{shape}{'x' * bool(shape)}!quant.uniform<{parameters}>>"


def program(arguments, body, result):
    """The arguments are %a, %b and so on, and the result is %r."""
    listed = ", ".join(f"%{name}: {type}" for name, type in zip("abcde", arguments, strict=False))
    return f"func.func @main({listed}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"


def one_op(op, arguments, result, clauses=""):
    operands = ", ".join(f"%{name}" for name in "abcde"[: len(arguments)])
    operands = f"({operands})" if op == "convolution" or op.startswith('"') else f" {operands}"
    name = op if op.startswith('"') else f"stablehlo.{op}"
    body = f"%r = {name}{operands}{clauses} : ({', '.join(arguments)}) -> {result}"
    return program(arguments, body, result)


def run(text, device, *arguments):
    (result,) = terrazzo.compile(text, device)(*arguments)
    return np.asarray(result)


def draws(signature, size=5):
    random = np.random.default_rng(0)
    for argument in signature.arguments:
        shape, dtype = [n if isinstance(n, int) else size for n in argument.shape], argument.dtype
        dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
        if "float" in dtype.name:
            yield random.normal(size=shape).astype(dtype)
        elif dtype.name == "bool":
            yield random.random(shape) < 0.5
        else:
            limits = ml_dtypes.iinfo(dtype)
            yield random.integers(int(limits.min), int(limits.max) + 1, shape).astype(dtype)


def check_against_reference(text, device, steps=0, rtol=0.0):
    assert str(terrazzo.parse(str(module := terrazzo.parse(text)))) == str(module)
    reference = terrazzo.compile(text, "reference")
    arguments = list(draws(reference.signature))
    expected, found = np.asarray(reference(*arguments)[0]), run(text, device, *arguments)
    assert found.dtype == expected.dtype
    assert len(np.unique(expected.astype(float))) > 1, "the test shows nothing"
    np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol, steps)


@pytest.fixture(params=["cpu", "vulkan"])
def compiled(request):
    if request.param == "vulkan":
        request.getfixturevalue("vulkan")
    return request.param


# --- Values by hand ---


def test_quantizing_rounds_to_even_after_the_zero_point_and_clamps(device):
    text = one_op("uniform_quantize", ["tensor<8xf32>"], q(8, "i8<-100:100>:f32, 0.5:1"))
    x = np.float32([0.25, 0.75, -0.25, 3, 1e9, -np.inf, np.nan, 0])
    assert run(text, device, x).tolist() == [2, 2, 0, 7, 100, -100, 0, 1]


@pytest.mark.parametrize(
    ("storage", "zero", "raw", "expected"),
    [
        ("i8", 127, np.int8([-128, 127]), [-510, 0]),
        ("u8", 255, np.uint8([0, 255]), [-510, 0]),
        ("i4", 7, np.array([-8, 6], ml_dtypes.int4), [-30, -2]),
        ("i32", 2**30, np.int32([2**30 + 1, -(2**31)]), [2, -6 * 2**30]),
    ],
)
def test_dequantizing_does_not_wrap(device, storage, zero, raw, expected):
    text = one_op("uniform_dequantize", [q(2, f"{storage}:f32, 2.0:{zero}")], "tensor<2xf32>")
    assert run(text, device, raw).tolist() == expected


def test_a_constant_holds_bits_of_either_signedness(device):
    type = q("2x2", "u8:f32:1, {1.0:1, 0.5}")
    value = "dense<[[-1, 2], [3, -128]]> : tensor<2x2xi8>"
    body = f"""%c = stablehlo.constant() {{value = {value}}} : () -> {type}
    %r = stablehlo.uniform_dequantize %c : ({type}) -> tensor<2x2xf32>"""
    assert run(program([], body, "tensor<2x2xf32>"), device).tolist() == [[254, 1], [2, 64]]


def test_the_quant_dialect_compiles_with_blocks(device):
    type = q("2x4", "u8:f32:{0:1, 1:2}, {{1.0, 0.5:200}, {2.0:1, 4.0}}")
    body = f"""%q = quant.qcast %a : tensor<2x4xf32> to {type}
    %r = quant.scast %q : {type} to tensor<2x4xi8>"""
    raw = run(program(["tensor<2x4xf32>"], body, "tensor<2x4xi8>"), device, np.full((2, 4), 8, "f"))
    assert raw.view(np.uint8).tolist() == [[8, 8, 216, 216], [5, 5, 2, 2]]
    body = f"""%q = quant.scast %a : tensor<2x4xi8> to {type}
    %r = quant.dcast %q : {type} to tensor<2x4xf32>"""
    assert (run(program(["tensor<2x4xi8>"], body, "tensor<2x4xf32>"), device, raw) == 8).all()


@pytest.mark.parametrize(
    ("storage", "depth", "declared"), [("i8", 40000, 40000), ("i8", 40000, "?"), ("i16", 4, 4)]
)
def test_a_sum_may_pass_32_bits(device, storage, depth, declared):
    limits = np.iinfo(storage.replace("i", "int"))
    factor, whole = q(declared, f"{storage}:f32, 1.0:{limits.max}"), (limits.max - limits.min) ** 2
    result = q("", f"i8:f32, {whole * depth / 100:e}")
    text = one_op("dot_general", [factor] * 2, result, ", contracting_dims = [0] x [0]")
    assert run(text, device, *[np.full(depth, limits.min, limits.dtype)] * 2) == 100


def test_sums_of_32_bits_are_exact(compiled):
    factor = q(2001, "i8:f32, 0.1")
    text = one_op(
        "dot_general", [factor] * 2, q("", "i32:f32, 0.01"), ", contracting_dims = [0] x [0]"
    )
    assert run(text, compiled, *[np.full(2001, 127, np.int8)] * 2) == 2001 * 127 * 127


# --- Against the reference ---

A, B, C = "i8:f32, 0.03:-5", "i8:f32, 0.011:20", "i8:f32, 0.05:3"
AXIS = "i8:f32:{}, {{0.01:1, 0.02:-7, 0.03}}".format
ADD = """({{ ^bb0(%x: {0}, %y: {0}):
  %z = stablehlo.{1} %x, %y : {0}
  stablehlo.return %z : {0} }})""".format
GREATER = """{{ ^bb0(%x: {0}, %y: {0}):
  %z = stablehlo.compare GE, %x, %y : ({0}, {0}) -> tensor<i1>
  stablehlo.return %z : tensor<i1> }}""".format
WIDE = "i16:f32, 0.015:7"
OPS = {
    "sort": ('"stablehlo.sort"', [q("?", A)], q("?", A), f" ({GREATER(q('', A))})"),
    "select and scatter": (
        '"stablehlo.select_and_scatter"',
        [q(8, A), q(7, A), q("", A)],
        q(8, WIDE),
        f""" ({GREATER(q("", A))}, {ADD(q("", WIDE), "add")[1:]}
        {{window_dimensions = array<i64: 2>}}""",
    ),
    "scatter": (
        '"stablehlo.scatter"',
        [q(8, A), "tensor<6x1xui2>", q(6, B)],
        q(8, WIDE),
        f""" {ADD(q("", WIDE), "add")} {{scatter_dimension_numbers = #stablehlo.scatter<
        inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}""",
    ),
    "add": ("add", [q("?", A), q("?", B)], q("?", C)),
    "add per axis": ("add", [q("4x3", AXIS(1)), q("4x3", B)], q("4x3", AXIS(1))),
    "maximum": ("maximum", [q(9, A), q(9, B)], q(9, C)),
    "maximum of one type": ("maximum", [q(9, A), q(9, A)], q(9, A)),
    "clamp": ("clamp", [q(9, B), q(9, A), q(9, C)], q(9, C)),
    "select": ("select", ["tensor<9xi1>", q(9, A), q(9, B)], q(9, C)),
    "abs of 4 bits": ("abs", [q(9, "u4:f32, 0.3:6")], q(9, "u4:f32, 0.2:1")),
    "negate in bf16": ("negate", [q(9, "u8:bf16, 0.3:6")], q(9, "u8:bf16, 0.4:200")),
    "negate in f16": ("negate", [q(9, "i16:f16, 0.01:9")], q(9, "i16:f16, 0.02")),
    "requantize": ("uniform_quantize", [q("?x3", AXIS(1))], q("?x3", "u4:f32, 0.3:8")),
    "bitcast": ("bitcast_convert", [q("3", AXIS(0))], "tensor<3xui8>"),
    "transpose": ("transpose", [q("3x2", AXIS(0))], q("2x3", AXIS(1)), ", dims = [1, 0]"),
    "reshape": ("reshape", [q("2x2x3", AXIS(2))], q("4x3", AXIS(1))),
    "broadcast": ("broadcast_in_dim", [q("3", AXIS(0))], q("2x3", AXIS(1)), ", dims = [1]"),
    "pad": ("pad", [q("?", A), q("", A)], q("?", A), ", low = [1], high = [2], interior = [1]"),
    "iota": ("iota", [], q(9, C), "dim = 0"),
    "compare": (
        '"stablehlo.compare"',
        [q(32, A), q(32, B)],
        "tensor<32xi1>",
        " {comparison_direction = #stablehlo<comparison_direction LT>}",
    ),
    "batch norm": (
        '"stablehlo.batch_norm_inference"',
        [q("4x3", A), *[q(3, B)] * 3, q(3, "i8:f32, 0.01:-128")],
        q("4x3", C),
        " {epsilon = 0.001 : f32, feature_index = 1}",
    ),
    "pool": (
        '"stablehlo.reduce_window"',
        [q(32, A), q("", A)],
        q(31, A),
        f" {ADD(q('', A), 'maximum')} {{window_dimensions = array<i64: 2>}}",
    ),
}


@pytest.mark.parametrize("name", OPS)
def test_ops(compiled, name):
    text = one_op(*OPS[name]).replace(": () ->", ":")
    check_against_reference(text, compiled)


def test_a_reduction_promotes_its_operands_and_adds_what_they_stand_for(device):
    narrow, wide = "i8:f32, 0.5:10", "i32:f32, 0.25:-3"
    clauses = f" {ADD(q('', wide), 'add')} {{dimensions = array<i64: 0>}}"
    text = one_op('"stablehlo.reduce"', [q("?", narrow), q("", narrow)], q("", wide), clauses)
    assert run(text, device, np.int8([127] * 50), np.int8(10)) == 117 * 2 * 50 - 3


@pytest.mark.parametrize("rows", ["5", "?"])
@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (A, B, "i8:f32, 0.2:3"),
        ("u8:f32, 0.02:130", AXIS(1), "u8:f32, 0.3:128"),
        (A, "i8:f32:1, {0.5, 0.25, 1.0}", "i32:f32:1, {0.015, 0.0075, 0.03}"),
        (A, "i4:f32, 0.1:-2", "i8:f32, 0.2"),
        (A, "i8:f32:{0:8, 1:3}, {{0.01:3}, {0.02}}", "i8:f32, 0.2"),
        ("i16:f32, 0.0001", AXIS(1), "i16:f32, 0.001"),
    ],
)
def test_products(compiled, rows, left, right, result):
    arguments, result = [q(f"{rows}x16", left), q("16x3", right)], q(f"{rows}x3", result)
    text = one_op("dot_general", arguments, result, ", contracting_dims = [1] x [0]")
    check_against_reference(text, compiled, steps=1)


@pytest.mark.parametrize("weight", [B, AXIS(0), "i4:f32:{1:8}, {{0.1:3, 0.2}}"])
def test_hybrid_products(compiled, weight):
    arguments = ["tensor<?x16xf32>", q("3x16", weight)]
    text = one_op("dot_general", arguments, "tensor<?x3xf32>", ", contracting_dims = [1] x [1]")
    check_against_reference(text, compiled, steps=1e-5)


@pytest.mark.parametrize(
    ("image", "inputs", "window", "groups", "result"),
    [
        ("2x9x4", 4, "", (1, 1), "2x3x7"),
        ("?x?x4", 4, "pad = [[2, 1]], stride = [2]", (1, 1), "?x3x?"),
        ("2x9x6", 2, "pad = [[1, -1]], reverse = [true]", (3, 1), "2x3x7"),
        ("2x?x3", 1, "pad = [[2, 2]], lhs_dilate = [2]", (3, 1), "2x3x?"),
        ("6x9x4", 4, "pad = [[3, 0]], lhs_dilate = [3], rhs_dilate = [2]", (1, 3), "2x3x24"),
    ],
)
def test_convolutions(compiled, image, inputs, window, groups, result):
    clauses = f""" dim_numbers = [b, 0, f]x[0, i, o]->[b, f, 0], window = {{{window}}}
    {{feature_group_count = {groups[0]}, batch_group_count = {groups[1]}}}"""
    arguments = [q(image, "i8:f32, 1.0:-90"), q(f"3x{inputs}x3", "i8:f32:2, {1.0:9, 1.0, 1.0:-4}")]
    text = one_op("convolution", arguments, q(result, "i32:f32, 1.0"), clauses)
    check_against_reference(text, compiled)


def test_loops_calls_and_tuples_pass_raw_integers_on(compiled):
    type, count = q("?x3", AXIS(1)), "tensor<i32>"
    body = f"""%zero = stablehlo.constant dense<0> : {count}
    %two = stablehlo.constant dense<2> : {count}
    %loop:2 = stablehlo.while(%i = %zero, %x = %a) : {count}, {type}
    cond {{
      %more = stablehlo.compare LT, %i, %two : ({count}, {count}) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    }} do {{
      %next = stablehlo.add %i, %two : {count}
      %y = func.call @twice(%x) : ({type}) -> {type}
      stablehlo.return %next, %y : {count}, {type}
    }}
    %tuple = stablehlo.tuple %loop#1 : tuple<{type}>
    %r = stablehlo.get_tuple_element %tuple[0] : (tuple<{type}>) -> {type}"""
    twice = program([type], f"%r = stablehlo.add %a, %a : {type}", type).replace("main", "twice")
    check_against_reference(program([type], body, type) + twice, compiled)


def test_a_size_may_grow(compiled):
    bounded, count = q("?", A)[:-1] + ", #stablehlo.bounds<8>>", "tensor<i32>"
    body = f"""%n = stablehlo.constant dense<7> : {count}
    %r = stablehlo.set_dimension_size %a, %n, dim = 0 : ({bounded}, {count}) -> {bounded}"""
    found = run(program([bounded], body, bounded), compiled, np.int8([1, 2, 3, 4, 5]))
    assert found.tolist() == [1, 2, 3, 4, 5, -5, -5]


def test_casts_take_their_sizes_from_their_operands(compiled):
    type, floats = q("?x?", AXIS(1)), "tensor<?x?xf32>"
    body = f"%q = quant.qcast %a : {floats} to {type}\n%r = quant.dcast %q : {type} to {floats}"
    check_against_reference(text := program([floats], body, floats), compiled)
    with pytest.raises(terrazzo.Error, match="3"):
        run(text, compiled, np.zeros((2, 4), np.float32))


@pytest.mark.parametrize(
    ("element", "message"),
    [
        ("!quant.any<i8:f32>", "has no scales"),
        ("!quant.calibrated<f32<0.0:1.0>>", "has no scales"),
        ("!quant.uniform<i3:f32, 1.0>", "storage of 2, 4, 8, 16 or 32 bits"),
        ("!quant.uniform<i8:f32, 1.0:300>", "zero point 300"),
    ],
)
def test_types_that_cannot_be_computed_are_refused_at_their_line(device, element, message):
    type, floats = f"tensor<2x{element}>", "tensor<2xf32>"
    body = f"%q = quant.qcast %a : {floats} to {type}\n%r = quant.dcast %q : {type} to {floats}"
    with pytest.raises(terrazzo.Error, match=f":2:.*{message}"):
        terrazzo.compile(program([floats], body, floats), device)
