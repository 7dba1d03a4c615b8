import operator
import random
from functools import reduce

import numpy as np
import pytest

import terrazzo
from terrazzo.support import sizes
from terrazzo.support.numbers import ceil_div, round_up
from terrazzo.support.sizes import at_most, evaluate, greatest, least, symbol

B, S, N = symbol("b", 1, 8), symbol("s"), symbol("n", 0)
COUNT = symbol("count", 0, B * S)


def test_reshapes_cancel():
    assert B * S * 768 // (S * 12) == B * 64
    assert (S + 2) * (B + 1) // (S + 2) == B + 1
    assert (B * S - 1) // S == B - 1
    assert ceil_div(S, 4) == ((S + 1) // 2 + 1) // 2
    assert np.int64(2) * S == S + S


def test_common_factors():
    assert sizes.common_factor(B * S * 6, S * 4) == S * 2
    assert sizes.common_factor((S + 2) * -64, (S + 2) * B * 32) == (S + 2) * 32
    assert sizes.divides(16, least(S * 48, 4096))


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (S, B * S),
        (N // 2 * 2, N),
        (N, round_up(N, 16)),
        (N % 16, 15),
        (0, N % S),
        (N % S, S - 1),
        (least(N, S), greatest(N, 3)),
        (COUNT, B * S),
        (1, ceil_div(S, B)),
    ],
)
def test_proves(low, high):
    assert at_most(low, high)


def test_an_open_question_is_an_error():
    assert S > 0 and not B > 8
    for ask in lambda: S < 5, lambda: min(S, N), lambda: range(S):
        with pytest.raises(terrazzo.Error, match="at the call"):
            ask()


def random_formula(rng, depth):
    """A size, and the function that computes it with plain integers."""
    if not depth or rng.random() < 0.15:
        name, size = rng.choice([("b", B), ("s", S), ("n", N), ("count", COUNT), *[("", 0)] * 2])
        number = rng.randint(-3, 9)
        return size or number, lambda values: values.get(name, number)
    (a, f), (b, g) = random_formula(rng, depth - 1), random_formula(rng, depth - 1)
    symbolic, plain = rng.choice(
        [(op, op) for op in (operator.add, operator.sub, operator.mul)]
        + [(least, min), (greatest, max)]
        + [(lambda x, y: x // greatest(y, 1), lambda x, y: x // max(y, 1))] * 2
        + [(lambda x, y: x % greatest(y, 2), lambda x, y: x % max(y, 2))]
    )
    return symbolic(a, b), lambda values: plain(f(values), g(values))


@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_integers(seed):
    rng = random.Random(seed)
    for _ in range(150):
        (size, compute), (other, compute_other) = random_formula(rng, 3), random_formula(rng, 2)
        assert sizes.parse_size(str(size)) == size
        low, high = sizes.bounds_without(size, sizes.symbols_in(COUNT))
        for _ in range(12):
            values = {"b": rng.randint(1, 8), "s": rng.choice([1, 2, 7, 40]), "n": rng.randrange(9)}
            values["count"] = rng.randint(0, values["b"] * values["s"])
            number = compute(values)
            assert evaluate(size, values) == number
            assert sizes.bounds(size)[0] <= number <= sizes.most(size)
            assert evaluate(low, values) <= number <= evaluate(high, values)
            assert not at_most(size, other) or number <= compute_other(values)


@pytest.mark.parametrize("text", ["", "b +", "b{3..1}", "b{-1..}", "min(b)", "b c", "(" * 999])
def test_bad_text(text):
    with pytest.raises(terrazzo.Error):
        sizes.parse_size(text)


@pytest.mark.parametrize(
    "text",
    [
        reduce(lambda inner, _: f"floordiv({inner} * (a + b), 3)", range(40), "n"),
        reduce(lambda inner, i: f"u{i}{{0..{inner} * (a + b)}}", range(40), "n"),
        " * ".join("a" * 50_000),
        " + ".join(f"a{i}" for i in range(5000)),
        " * ".join(["9" * 40] * 200),
    ],
    ids=["quotients", "ranges", "factors", "terms", "digits"],
)
def test_a_formula_that_explodes_is_refused(text):
    with pytest.raises(terrazzo.Error, match="which is the limit"):
        sizes.parse_size(text)


def test_endless_searches_give_up_and_stay_right():
    values = {f"{name}{i}": i + 1 for name in "ab" for i in range(12)} | {"z": 10**9}
    maxima = " + ".join(f"max(a{i}, b{i})" for i in range(12))
    assert evaluate(sizes.parse_size(f"max(0, {maxima} - floordiv(z, 100000))"), values) == 0
    quotient = f"floordiv({' * '.join(['a1'] * 30)}, a1 + a2 + a3 + b0 + b1 + b2)"
    assert evaluate(sizes.parse_size(quotient), values) == 2**30 // 15


def test_a_requirement_shows_its_values():
    requirement = sizes.Requirement(B - S, "{0} is below {1}, {7} {x}", (B, S))
    assert requirement.fault({"b": 3, "s": 3}) is None
    assert requirement.fault({"b": 3, "s": 4}) == "3 is below 4, {7} {x}"


def test_types_and_ops_print_and_parse():
    type = "tensor<?x4x?xf32, #sizes.of<b{1..8}, s * 2 + 1>>"
    text = f"""func.func @main(%x: {type}) {{
      %0 = stablehlo.slice %x [0:b{{1..8}}, 0:4, 1:s * 2 + 1:2] : ({type})
          -> tensor<?x4x?xf32, #sizes.of<b{{1..8}}, s>>
      %1 = sizes.value min(n{{0..}}, 3) : tensor<i32>
      sizes.measure %1 as u{{0..s}} : tensor<i32>
      return
    }}"""
    printed = str(terrazzo.parse(text))
    assert type in printed and str(terrazzo.parse(printed)) == printed
