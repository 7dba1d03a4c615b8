"""Division and `sqrt` in shaders are correctly rounded, on a careless driver too."""

import ml_dtypes
import numpy as np
import pytest
from numerics.drivers import degrade
from numerics.programs import DTYPES, Case, check, pairs

from terrazzo.lowering.loops_to_spirv import features, rounding, shaders
from terrazzo.runtime import open_device

COUNT = 20_000


def make_careless(monkeypatch, device, rounds_correctly=False):
    """Spoils the divisions and roots that reach the driver, which may still claim to be exact."""

    def round_and_degrade(function):
        rounding.round_in_shader(function)
        degrade(function)

    def needs_with_i64(kernel, target):
        needs = features.find_needs(kernel, target)
        return needs._replace(capabilities=(*{*needs.capabilities, "Int64"},))

    monkeypatch.setattr(shaders, "round_in_shader", round_and_degrade)
    monkeypatch.setattr(shaders, "find_needs", needs_with_i64)  # For the bits of an f64.
    monkeypatch.setattr(open_device(device).driver.adapter, "rounds_correctly", rounds_correctly)


def edges(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.tiny, 1 - info.epsneg, 1, 1 + info.eps, 3, info.max / 2, info.max, np.inf]
    return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)


def random_bits(rng, dtype):
    return np.frombuffer(rng.bytes(COUNT * dtype.itemsize), dtype)


def near_ties(rng, dtype):
    """Significands a and b whose quotient is as near to a midpoint m / 2^p as any can be."""
    p = ml_dtypes.finfo(dtype).nmant + 1
    for b in map(int, rng.integers(2 ** (p - 1), 2**p, COUNT // 4) | 1):
        for miss in -1, 1:
            m = 2**p + miss * pow(b, -1, 2**p) % 2**p
            yield (m * b - miss) >> p, b


def division_operands(dtype):
    rng = np.random.default_rng(0)
    half = 2 ** ((ml_dtypes.finfo(dtype).nmant + 1) // 2)
    factor, divisor = rng.integers(1, half, (2, COUNT)).astype(dtype)
    same = random_bits(rng, dtype)
    groups = [
        pairs(edges(dtype)),
        (random_bits(rng, dtype), random_bits(rng, dtype)),
        (same, same),
        (factor * divisor, divisor),
        np.array([*near_ties(rng, dtype)], np.float64).T.astype(dtype),
    ]
    return [np.concatenate(side) for side in zip(*groups, strict=True)]


def root_operands(dtype):
    """Squares, and the products of neighbours, whose roots are all but midpoints."""
    rng = np.random.default_rng(1)
    r, eps = rng.uniform(1, 2, COUNT).astype(dtype), ml_dtypes.finfo(dtype).eps
    near_one = (1 + np.arange(-200, 200) * (float(eps) / 2)).astype(dtype)
    whole = np.arange(4096).astype(dtype)
    groups = edges(dtype), random_bits(rng, dtype), r * r, r * (r + eps), whole * whole
    return np.concatenate([*groups, near_one, near_one + near_one]).astype(dtype)


@pytest.mark.parametrize("type", ["f16", "bf16", "f32", "f64"])
@pytest.mark.parametrize("is_careless", [False, True], ids=["own", "careless"])
def test_every_result_is_correctly_rounded(type, is_careless, vulkan, monkeypatch):
    if is_careless:
        make_careless(monkeypatch, vulkan)
    with np.errstate(all="ignore"):
        (a, b), x = division_operands(DTYPES[type]), root_operands(DTYPES[type])
        by_constants = [Case("divide", [a, n], a / a.dtype.type(n)) for n in (3.0, 0.0)]
        cases = [Case("divide", [a, b], a / b), Case("sqrt", [x], np.sqrt(x)), *by_constants]
        cases.append(Case("divide", [1.0, b], b.dtype.type(1) / b))
    check(cases, vulkan)


def test_a_driver_that_is_known_to_be_exact_gets_no_help(vulkan, monkeypatch):
    make_careless(monkeypatch, vulkan, rounds_correctly=True)
    x = np.arange(1, 100, dtype=np.float32)
    for case in Case("divide", [x * 7, x], np.full_like(x, 7)), Case("sqrt", [x * x], x):
        with pytest.raises(AssertionError, match=case.op):
            check([case], vulkan)
