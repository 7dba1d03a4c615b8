"""`stablehlo.fma` rounds once, whether or not the device has an instruction that does."""

import dataclasses
import itertools
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from numerics.programs import DTYPES, Case, check

from terrazzo.lowering.decompose import fma

COUNT = 1500
each_type = pytest.mark.parametrize("type", ["f16", "bf16", "f32", "f64"])


def rounded_once(a, b, c, info):
    if not (np.isfinite([a, b]).all() and a and b):
        return a * b + c
    if not np.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    size = round(abs(exact) / unit) * unit
    return (np.inf if size >= 2**info.maxexp else float(size)) * (-1 if exact < 0 else 1)


def hard_case(dtype):
    """Special values, any bits, sums that cancel, and products on a tie that the addend breaks."""
    rng, info = np.random.default_rng(0), ml_dtypes.finfo(dtype)
    edges = [0, -0.0, 1, -1.5, info.max, -info.max, info.smallest_subnormal, np.inf, np.nan]
    groups = [np.array(list(itertools.product(map(float, edges), repeat=3))).T]
    groups.append(np.frombuffer(rng.bytes(3 * COUNT * dtype.itemsize), dtype).reshape(3, -1))
    lowest, half = info.minexp - info.nmant, info.nmant // 2 + 1
    for digits, exponents in itertools.product((half, info.nmant), (0, info.minexp, info.maxexp)):
        a, b = 1 + rng.integers(2**digits, size=(2, COUNT)) / 2**digits
        a, b = (
            np.ldexp(a, exponents // 2),
            np.ldexp(b, exponents // 2 - rng.integers(5, size=COUNT)),
        )
        far = np.maximum(exponents + rng.integers(-3 * info.nmant, 2 * info.nmant, COUNT), lowest)
        c = np.ldexp(rng.choice([-1, 1, -1.25, 0], COUNT), far)
        groups.append([a, b, np.where(rng.random(COUNT) < 0.2, -a * b, c)])
    operands = list(np.hstack([np.array(group).astype(dtype) for group in groups]))
    triples = zip(*(x.astype(float).tolist() for x in operands), strict=True)
    return Case("fma", operands, np.array([rounded_once(*x, info) for x in triples]).astype(dtype))


@each_type
def test_it_rounds_once(type, device):
    with np.errstate(all="ignore"):
        check([hard_case(DTYPES[type])], device)


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_it_rounds_once_on_a_processor_with_no_such_instruction(type, monkeypatch):
    target_of = fma.target_of

    def older(op):
        return dataclasses.replace(target_of(op), features=(), triple="x86_64")

    monkeypatch.setattr(fma, "target_of", older)
    with np.errstate(all="ignore"):
        check([hard_case(DTYPES[type])], "cpu")
