"""Text whose types have `?` or formulas: the sizes that are inferred, and the calls refused."""

import operator
import pickle
import random
import re
from functools import cache

import numpy as np
import pytest
from stablehlo.judging import normal

import terrazzo
from terrazzo import Error
from terrazzo.dialects import stablehlo as hlo
from terrazzo.passes import Pass

V, I32, SHAPE = "tensor<?xf32>", "tensor<i32>", "tensor<1xi32>"


def sized(formula, element="f32"):
    return f"tensor<?x{element}, #sizes.of<{formula}>>"


def program(arguments, body, result=V):
    """The body gives `%r`. In it `hlo.` is short for `stablehlo.`."""
    body = re.sub(r"\bhlo\.", "stablehlo.", body)
    return f"func.func @main({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"


def compiled(*parts, device="reference"):
    return terrazzo.compile(program(*parts), device=device)


def result_of(function, *arguments):
    [result] = function(*arguments)
    return np.asarray(result)


def size_of(name, value):
    return f"{name} = hlo.get_dimension_size {value}, dim = 0 : ({V}) -> {I32}\n"


def number(name, value):
    return f"{name} = hlo.constant dense<{value}> : {I32}\n"


def iota(size, result=V):
    return f"""%shape = hlo.reshape {size} : ({I32}) -> {SHAPE}
        %r = hlo.dynamic_iota %shape, dim = 0 : ({SHAPE}) -> {result}"""


def shapes(function):
    signature = function.signature
    return [array.shape for array in (*signature.arguments, *signature.outputs)]


def test_sizes_that_an_op_ties_become_one_symbol():
    add = compiled(f"%x: {V}, %y: {V}", f"%r = hlo.add %x, %y : {V}")
    assert shapes(add) == [("x_0",)] * 3
    for size in 0, 1, 5:
        np.testing.assert_array_equal(result_of(add, normal(size), normal(size)), 2 * normal(size))
    with pytest.raises(Error, match=r"(?s)2.*3|3.*2"):
        add(normal(2), normal(3))
    copy = pickle.loads(pickle.dumps(add))
    assert result_of(copy, normal(4), normal(4)).shape == (4,)


def test_a_long_chain_of_equal_sizes():
    count = 600
    steps = [f"%s{i} = hlo.add %x{i}, %s{i + 1} : {V}" for i in reversed(range(count))]
    body = "\n".join([f"%s{count} = hlo.abs %x{count} : {V}", *steps, f"%r = hlo.abs %s0 : {V}"])
    add = compiled(", ".join(f"%x{i}: {V}" for i in range(count + 1)), body)
    assert {*shapes(add)} == {("x0_0",)}


def test_a_static_operand_fixes_an_unknown_one():
    body = f"%r = hlo.add %x, %y : ({V}, tensor<4xf32>) -> {V}"
    assert shapes(compiled(f"%x: {V}, %y: tensor<4xf32>", body)) == [(4,)] * 3


def test_a_bound_is_a_range():
    bounded = "tensor<?xf32, #stablehlo.bounds<3>>"
    negate = compiled(f"%x: {bounded}", f"%r = hlo.negate %x : {bounded}", bounded)
    np.testing.assert_array_equal(result_of(negate, normal(3)), -normal(3))
    with pytest.raises(Error, match="from 0 to 3, but is 4"):
        negate(normal(4))


@pytest.mark.parametrize("type", [V, sized("n{0..}")])
def test_a_slice_out_of_range_names_its_place(type):
    body = f"%r = hlo.slice %x [1:3] : ({type}) -> tensor<2xf32>"
    cut = compiled(f"%x: {type}", body, "tensor<2xf32>")
    np.testing.assert_array_equal(result_of(cut, normal(3)), normal(3)[1:])
    with pytest.raises(Error, match=r"slice' at line 2, .* needs 3 <= \w+, but these are 3 and 2"):
        cut(normal(2))


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_a_size_that_may_be_1_broadcasts_or_stays(device):
    body = f"""{size_of("%n", "%y")} %shape = hlo.reshape %n : ({I32}) -> {SHAPE}
        %r = hlo.dynamic_broadcast_in_dim %x, %shape, dims = [0] : ({V}, {SHAPE}) -> {V}"""
    broadcast = compiled(f"%x: {V}, %y: {V}", body, device=device)
    for old, new in (1, 5), (5, 5), (1, 1), (0, 0), (1, 0):
        expected = np.broadcast_to(normal(old), new)
        np.testing.assert_array_equal(result_of(broadcast, normal(old), normal(new)), expected)
    for old, new in (2, 5), (0, 1), (3, 1):
        with pytest.raises(Error, match=f"to be 1 or y_0, but these are {old} and {new}"):
            broadcast(normal(old), normal(new))


def test_a_result_that_is_empty_at_every_size():
    old, new = "tensor<?x3xf32>", "tensor<?x0xf32>"
    body = f"""%t = hlo.pad %x, %fill, low = [0, -3], high = [0, 0], interior = [0, 0]
            : ({old}, tensor<f32>) -> {new}
        %r = hlo.negate %t : {new}"""
    empty = compiled(f"%x: {old}, %fill: tensor<f32>", body, new, device="cpu")
    assert result_of(empty, normal(5, 3), np.float32(0)).shape == (5, 0)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_nothing_can_be_gathered_from_nothing(device):
    numbers = "collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1"
    body = f"""%r = "hlo.gather"(%x, %i) {{dimension_numbers = #hlo.gather<{numbers}>,
        slice_sizes = array<i64: 1>}} : ({V}, tensor<?xi32>) -> {V}"""
    take = compiled(f"%x: {V}, %i: tensor<?xi32>", body, device=device)
    assert result_of(take, normal(0), np.int32([])).shape == (0,)
    assert result_of(take, np.float32([4, 5]), np.int32([1, 0, 7])).tolist() == [5, 4, 5]
    with pytest.raises(Error, match="gather' at line 2"):
        take(normal(0), np.int32([0]))


def test_products_that_must_be_equal_are_checked():
    matrix = "tensor<?x?xf32>"
    body = f"""%m = hlo.get_dimension_size %y, dim = 0 : ({matrix}) -> {I32}
        %n = hlo.get_dimension_size %y, dim = 1 : ({matrix}) -> {I32}
        %a = hlo.reshape %m : ({I32}) -> {SHAPE}
        %b = hlo.reshape %n : ({I32}) -> {SHAPE}
        %shape = hlo.concatenate %a, %b, dim = 0 : ({SHAPE}, {SHAPE}) -> tensor<2xi32>
        %r = hlo.dynamic_reshape %x, %shape : ({matrix}, tensor<2xi32>) -> {matrix}"""
    reshape = compiled(f"%x: {matrix}, %y: {matrix}", body, matrix)
    x = normal(2, 6)
    np.testing.assert_array_equal(result_of(reshape, x, normal(3, 4)), x.reshape(3, 4))
    with pytest.raises(Error, match="these are 12 and 15"):
        reshape(x, normal(3, 5))


def test_declared_symbols_stay_apart_and_are_required_to_agree():
    m, n = sized("m"), sized("n")
    body = f"%t = hlo.convert %y : ({n}) -> {V}\n %r = hlo.add %x, %t : ({m}, {V}) -> {V}"
    add = compiled(f"%x: {m}, %y: {n}", body)
    np.testing.assert_array_equal(result_of(add, normal(3), normal(3)), 2 * normal(3))
    with pytest.raises(Error, match=r"add' at line 3.*these are [23] and [23]"):
        add(normal(3), normal(2))


def test_a_size_that_overflows_is_refused_but_the_same_number_as_data_wraps():
    square = size_of("%n", "%x") + f"%s = hlo.multiply %n, %n : {I32}\n"
    x = normal(2**16 + 1)
    with pytest.raises(Error, match=r"multiply' .* to fit in i32, but x_0 \* x_0 is 4295098369"):
        compiled(f"%x: {V}", square + iota("%s"))(x)
    wrapped = compiled(f"%x: {V}", square + f"%r = hlo.negate %s : {I32}", I32)
    assert result_of(wrapped, x) == -(2**17 + 1)


def test_a_tensor_over_the_limit_is_refused_at_the_call():
    n, cube = sized("n"), "tensor<?x?x?xf32, #sizes.of<n, n, n>>"
    body = f"%r = hlo.broadcast_in_dim %x, dims = [0] : ({n}) -> {cube}"
    with pytest.raises(Error, match="4000000000000, but the limit is 1,099,511,627,776"):
        compiled(f"%x: {n}", body, cube)(normal(10_000))


def test_an_assertion_that_no_range_can_hold_keeps_its_message():
    body = f"""{size_of("%m", "%x")} {size_of("%n", "%y")}
        %ok = hlo.compare LT, %m, %n : ({I32}, {I32}) -> tensor<i1>
        hlo.custom_call @shape_assertion(%ok, %m, %n) {{error_message = "{{0}} is not below {{1}}"}}
            : (tensor<i1>, {I32}, {I32}) -> ()
        %r = hlo.negate %x : {V}"""
    checked = compiled(f"%x: {V}, %y: {V}", body)
    assert result_of(checked, normal(2), normal(3)).shape == (2,)
    with pytest.raises(Error, match="3 is not below 3"):
        checked(normal(3), normal(3))


# --- Sizes from data ---


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_set_dimension_size_gives_the_exact_shape(device):
    bounded = "tensor<?xf32, #stablehlo.bounds<4>>"
    body = f"""%t = hlo.set_dimension_size %x, %n, dim = 0 : (tensor<4xf32>, {I32}) -> {bounded}
        %r = hlo.concatenate %t, %t, dim = 0 : ({bounded}, {bounded}) -> {V}"""
    twice = compiled(f"%x: tensor<4xf32>, %n: {I32}", body, device=device)
    for count in range(5):
        expected = np.tile(normal(4)[:count], 2)
        np.testing.assert_array_equal(result_of(twice, normal(4), np.int32(count)), expected)
    for count in -1, 5:
        with pytest.raises(Error, match="from data to be from 0 to 4"):
            twice(normal(4), np.int32(count))


def test_a_count_of_booleans_bounds_itself():
    flags, ones = "tensor<?xi1>", "tensor<?xi32>"
    body = f"""{number("%zero", 0)} %ones = hlo.convert %x : ({flags}) -> {ones}
        %n = hlo.reduce(%ones init: %zero) applies hlo.add across dimensions = [0]
            : ({ones}, {I32}) -> {I32}
        {iota("%n")}"""
    counted = compiled(f"%x: {flags}", body)
    for x in [], [False], [True, False, True]:
        assert result_of(counted, np.array(x, bool)).tolist() == [*range(sum(x))]


@pytest.mark.parametrize("stride", [1, 2])
def test_a_slice_whose_ends_are_data(stride):
    body = f"""%step = hlo.constant dense<{stride}> : {SHAPE}
        %r = hlo.real_dynamic_slice %x, %a, %b, %step : ({V}, {SHAPE}, {SHAPE}, {SHAPE}) -> {V}"""
    cut = compiled(f"%x: {V}, %a: {SHAPE}, %b: {SHAPE}", body)
    for a, b in (0, 7), (2, 5), (3, 7), (4, 4):
        given = result_of(cut, normal(7), np.int32([a]), np.int32([b]))
        np.testing.assert_array_equal(given, normal(7)[a:b:stride])


def test_padding_from_data_with_a_bound():
    bounded = "tensor<?xf32, #stablehlo.bounds<8>>"
    body = f"""%z = hlo.constant dense<0> : {SHAPE}
        %fill = hlo.constant dense<9.0> : tensor<f32>
        %r = hlo.dynamic_pad %x, %fill, %low, %z, %z
            : ({V}, tensor<f32>, {SHAPE}, {SHAPE}, {SHAPE}) -> {bounded}"""
    pad = compiled(f"%x: {V}, %low: {SHAPE}", body, bounded)
    assert result_of(pad, np.float32([1, 2]), np.int32([3])).tolist() == [9, 9, 9, 1, 2]


# --- Control flow ---


def branch(condition, first, second):
    return f"""%r = "hlo.if"({condition}) ({{ {first}
        hlo.return %a : {V} }}, {{ {second}
        hlo.return %b : {V} }}) : (tensor<i1>) -> {V}"""


FIRST_THREE = f"%a = hlo.slice %x [0:3] : ({V}) -> {V}"


def test_a_branch_that_no_call_takes_requires_nothing():
    never = size_of("%n", "%x") + f"%p = hlo.compare LT, %n, %n : ({I32}, {I32}) -> tensor<i1>\n"
    negate = compiled(f"%x: {V}", never + branch("%p", FIRST_THREE, f"%b = hlo.negate %x : {V}"))
    np.testing.assert_array_equal(result_of(negate, normal(1)), -normal(1))


def test_a_branch_that_is_not_taken_says_why_it_refuses():
    body = branch("%p", FIRST_THREE, f"%b = hlo.negate %y : {V}")
    choose = compiled(f"%p: tensor<i1>, %x: {V}, %y: {V}", body)
    np.testing.assert_array_equal(result_of(choose, False, normal(4), normal(3)), -normal(3))
    with pytest.raises(Error, match="whether or not it runs"):
        choose(False, normal(2), normal(3))
    with pytest.raises(Error, match="branches must give the same sizes"):
        choose(False, normal(4), normal(2))


GROWING = f"""%r = hlo.while(%a = %x) : {V} cond {{ hlo.return %p : tensor<i1> }} do {{
    %b = hlo.concatenate %a, %a, dim = 0 : ({V}, {V}) -> {V}
    hlo.return %b : {V} }}"""
MEASURE = f"sizes.measure %n as u{{0..4}} : {I32}\n"
EARLY = f"%r = hlo.iota dim = 0 : {sized('u{0..4}')}\n"
MATRIX = "tensor<?x3xf32>"
FAULTS = [
    (f"%x: {V}, %p: tensor<i1>", GROWING, V, r"carries from x_0 to x_0 \* 2"),
    (f"%n: {I32}", iota("%n"), V, "nothing bounds it"),
    (f"%x: {V}", number("%n", -1) + iota("%n"), V, "would give the size -1"),
    (f"%x: {V}", f"%r = hlo.iota dim = 0 : {V}", V, r"nothing says what '\?' is"),
    (f"%x: {V}", f"%r = hlo.custom_call @odd(%x) : ({V}) -> {V}", V, "@odd, which is not"),
    (f"%x: {V}", f"%r = hlo.custom_call @stablehlo.dynamic_top_k() : () -> {V}", V, "2 tensors"),
    (f"%x: {V}", f"%r = hlo.negate %x : ({V}) -> {MATRIX}", MATRIX, r"to be tensor<\?xf32>"),
    (
        f"%x: {MATRIX}",
        f"%r = hlo.transpose %x, dims = [1, 0] : ({MATRIX}) -> tensor<2x?xf32>",
        "tensor<2x?xf32>",
        r"shape \[3, \?\], but it is tensor<2x\?xf32>",
    ),
    (
        f"%x: {V}",
        f"""%c = hlo.iota dim = 0 : tensor<1xf32>
        %y = hlo.concatenate %x, %c, dim = 0 : ({V}, tensor<1xf32>) -> {V}
        %r = hlo.add %x, %y : {V}""",
        V,
        "needs 'rhs' to be",
    ),
    (f"%n: {I32}", EARLY + MEASURE, sized("u{0..4}"), "has not been measured"),
    (f"%n: {I32}", MEASURE * 2 + EARLY, sized("u{0..4}"), "has a value already"),
    (f"%x: {sized('u')}", EARLY, sized("u{0..4}"), "one symbol two ranges"),
    ("%x: tensor<4xf32, #stablehlo.bounds<4>>", "%r = hlo.abs %x : (tensor<4xf32, "
     f"#stablehlo.bounds<4>>) -> {V}", V, "needs 'operand' to be a tensor of"),
]  # fmt: skip


@pytest.mark.parametrize(("arguments", "body", "result", "message"), FAULTS)
def test_a_fault_gets_a_located_error(arguments, body, result, message):
    with pytest.raises(Error, match=message) as caught:
        compiled(arguments, body, result)
    assert caught.value.location.line > 1


def test_a_pass_that_needs_a_static_size_fails_at_the_op():
    def count_elements(module):
        for op in module.find(hlo.Negate):
            range(op.result.shaped.size)

    n = sized("n")
    module = terrazzo.parse(program(f"%x: {n}", f"%r = hlo.negate %x : {n}", n))
    with pytest.raises(Error, match="n is known only at the call") as caught:
        Pass("count", count_elements)(module)
    assert caught.value.location.line == 2


# --- Arithmetic on sizes ---


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1


BINARY = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": truncated,
    "remainder": lambda a, b: a - truncated(a, b) * b,
    "maximum": max,
    "minimum": min,
}
UNARY = {"abs": abs, "negate": operator.neg, "sign": lambda a: (a > 0) - (a < 0)}
LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def random_arithmetic(rng, lines, depth, is_boolean=False):
    """Appends ops on `%m` and `%n`. Returns the last one's name, and what it computes."""

    def part(is_boolean=False):
        return random_arithmetic(rng, lines, depth - 1, is_boolean)

    kind = rng.choice([*BINARY, *BINARY, *UNARY, "select", "select"]) if depth > 0 else None
    if is_boolean and depth > 1 and (kind := rng.choice([*LOGIC, None])):
        parts, meaning, form = (
            [part(True), part(True)],
            LOGIC[kind],
            f"{kind} {{}}, {{}} : tensor<i1>",
        )
    elif is_boolean:
        kind = rng.choice(["EQ", "NE", "LT", "LE", "GT", "GE"])
        parts, meaning = [part(), part()], getattr(operator, kind.lower())
        form = f"compare {kind}, {{}}, {{}} : ({I32}, {I32}) -> tensor<i1>"
    elif kind == "select":
        parts, meaning = [part(True), part(), part()], lambda p, a, b: a if p else b
        form = f"select {{}}, {{}}, {{}} : tensor<i1>, {I32}"
    elif kind:
        parts, meaning = [part() for _ in range(1 + (kind in BINARY))], (BINARY | UNARY)[kind]
        form = f"{kind} {', '.join(['{}'] * len(parts))} : {I32}"
    elif rng.random() < 0.6:
        return rng.choice([("%m", lambda m, n: m), ("%n", lambda m, n: n)])
    else:
        value = rng.choice([-3, -1, 0, 1, 2, 3, 5])
        parts, meaning, form = [], lambda: value, f"constant dense<{value}> : {I32}"
    name = f"%v{len(lines)}"
    lines.append(f"{name} = hlo.{form.format(*(each for each, _ in parts))}\n")
    return name, lambda m, n: meaning(*(compute(m, n) for _, compute in parts))


def check_arithmetic(seed):
    """Returns how many calls were not refused."""
    lines = [size_of("%m", "%x"), size_of("%n", "%y"), number("%shift", 40)]
    name, compute = random_arithmetic(random.Random(seed), lines, 3)
    body = "".join(lines) + f"%size = hlo.add {name}, %shift : {I32}\n" + iota("%size")
    answered, compile_once = 0, cache(lambda: compiled(f"%x: {V}, %y: {V}", body))
    for m, n in (0, 0), (1, 2), (3, 1), (5, 5), (2, 7):
        try:
            result = result_of(compile_once(), normal(m), normal(n))
        except Error as error:
            assert re.search("divisor|negative|would give|nothing bounds", error.message), seed
        else:
            assert result.shape == (compute(m, n) + 40,), seed
            answered += 1
    return answered


def test_random_arithmetic_on_sizes_is_exact_or_refused():
    assert sum(map(check_arithmetic, range(20))) > 60
