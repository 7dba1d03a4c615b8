"""The elementary functions, against NumPy and mpmath."""

from functools import cache

import ml_dtypes
import numpy as np
import pytest
from numerics.drivers import degrade
from numerics.programs import DTYPES, Case, check, pairs
from targets.loops import one_kernel
from targets.processors import AARCH64, AVX2, undefined_symbols

import terrazzo
from benchmarks import accuracy
from benchmarks.accuracy import FUNCTIONS
from terrazzo import ir
from terrazzo.dialects import arith
from terrazzo.lowering.expand_math import expand_math
from terrazzo.lowering.loops_to_spirv import rounding
from terrazzo.runtime import open_device
from terrazzo.targets.cpu import build

# For each function: its op at the loops level, and the most that it may be off in ULP.
BOUNDS = {
    "exp": ("math.exp", 1.3),
    "exp2": ("math.exp2", 1.5),
    "expm1": ("math.expm1", 2),
    "log": ("math.log", 1.5),
    "log2": ("math.log2", 1),
    "log1p": ("math.log1p", 2),
    "tanh": ("math.tanh", 2.6),
    "erf": ("math.erf", 1.5),
    "erfc": ("math.erfc", 5),
    "sin": ("math.sin", 1.6),
    "cos": ("math.cos", 1.6),
    "tan": ("math.tan", 3.6),
    "atan2": ("math.atan2", 2.2),
    "pow": ("math.powf", 1),
    "rsqrt": ("math.rsqrt", 1.5),
    "cbrt": ("math.cbrt", 1),
    "remainder": ("arith.remf", 0),
}
# What a division may add that is three places off. These formulas end in a rough one.
DIVISION_ERRORS = {"tanh": 4, "erfc": 5, "log": 0.7, "log1p": 0.7}
SIZES = {"f32": 42_000, "f64": 1_400}

each_type = pytest.mark.parametrize("type", SIZES)


@cache
def samples(name, type):
    """As many for every function, special values first, so that one kernel can take them all."""
    arguments = accuracy.draw_arguments(FUNCTIONS[name], DTYPES[type], SIZES[type])
    arguments = [np.resize(argument, SIZES[type] + 784) for argument in arguments]
    return arguments, accuracy.true_values(FUNCTIONS[name], arguments)


def assert_within(bound, name, type, result, may_flush=False):
    arguments, truth = samples(name, type)
    errors = accuracy.ulp_errors(np.asarray(result), truth)
    if may_flush:
        errors[accuracy.touches_subnormals(arguments, truth)] = 0
    at = errors.argmax()
    assert errors[at] <= bound, f"{name} of {[argument[at] for argument in arguments]}"


def assert_all_within(bounds, type, device):
    arguments = [samples(name, type)[0] for name in bounds]
    text = accuracy.program_text([FUNCTIONS[name] for name in bounds], arguments)
    results = terrazzo.compile(text, device=device)(*(a for some in arguments for a in some))
    for (name, bound), result in zip(bounds.items(), results, strict=True):
        assert_within(bound, name, type, result, may_flush=device != "cpu")


@each_type
def test_errors_are_within_their_bounds(type, device):
    bounds = {name: bound for name, (_, bound) in BOUNDS.items()} | {"logistic": 3, "erf_inv": 4}
    assert_all_within(bounds, type, device)


def test_special_functions_are_within_their_bounds():
    bounds = {"lgamma": 8, "digamma": 4, "polygamma": 8, "zeta": 8, "bessel_i1e": 4}
    assert_all_within(bounds, "f32", "cpu")


@each_type
def test_whole_results_are_exact(type, device):
    dtype = DTYPES[type]
    base, exponent = pairs(np.arange(-20, 21))
    fits = (exponent >= 0) & (abs(base) ** abs(exponent).astype(float) < 2**24)
    base, exponent = base[fits], exponent[fits]
    x, y, powers = (a.astype(dtype) for a in (base, exponent, base**exponent))
    zero, one = np.zeros_like(x), np.ones_like(x)
    cases = [
        Case("power", [x, y], powers),
        Case("power", [x * x, one / 2], abs(x)),
        Case("cbrt", [x**3], x),
        Case("exponential", [zero], one),
        Case("cosine", [zero], one),
        Case("log", [one], zero),
    ]
    check(cases, device)


@pytest.mark.parametrize("type", ["f16", "bf16", *SIZES])
def test_powers_of_two_are_exact(type, device):
    info = ml_dtypes.finfo(DTYPES[type])
    whole = np.arange(info.minexp - info.nmant, info.maxexp)
    exponents, powers = whole.astype(DTYPES[type]), (2.0**whole).astype(DTYPES[type])
    check([Case("exp2", [exponents], powers), Case("log2", [powers], exponents)], device)


@each_type
def test_sigmoids_reach_one_and_never_pass_it(type, device):
    far = np.concatenate([np.linspace(3, 40, 20_000), 2.0 ** np.arange(6, 128), [np.inf]])
    x = np.concatenate([far, -far]).astype(DTYPES[type])
    starts = {"tanh": 9.1, "erf": 4} if type == "f32" else {"tanh": 19.1, "erf": 6}
    text = accuracy.program_text([FUNCTIONS[name] for name in starts], [[x], [x]])
    results = map(np.asarray, terrazzo.compile(text, device=device)(x, x))
    for start, result in zip(starts.values(), results, strict=True):
        assert abs(result).max() == 1
        assert np.array_equal(result[abs(x) >= start], np.sign(x[abs(x) >= start]))


def expanded_kernel(type, lanes, names=BOUNDS):
    """Applies each function to its own arguments, a vector or a scalar to a tile."""
    size = SIZES[type] + 784
    value, buffer = f"vector<{lanes}x{type}>" if lanes else type, f"memref<{size}x{type}>"
    dialect, types = ("vector", f"{buffer}, {value}") if lanes else ("memref", buffer)
    lines = ["%tile = gpu.block_id x", f"%i = arith.muli %tile, %{lanes or 1} : index"]
    inputs, outputs = {}, {}
    for name in names:
        arguments = [f"{name}_{i}" for i in range(FUNCTIONS[name].arity)]
        inputs |= dict.fromkeys(arguments, f"{size}x{type}")
        outputs[name] = f"{size}x{type}"
        lines += [f"%in_{a} = {dialect}.load %{a}[%i] : {types}" for a in arguments]
        operands = ", ".join(f"%in_{a}" for a in arguments)
        lines.append(f"%out_{name} = {BOUNDS[name][0]} {operands} : {value}")
        lines.append(f"{dialect}.store %out_{name}, %{name}[%i] : {types}")
    module = one_kernel(inputs, outputs, "\n".join(lines), size // (lanes or 1))
    expand_math(module)
    ir.verify(module)
    return module


def run_kernel(module, type):
    cpu = open_device("cpu")
    arguments = [argument for name in BOUNDS for argument in samples(name, type)[0]]
    return dict(zip(BOUNDS, cpu.load(build(module, cpu.target))(*arguments), strict=True))


@each_type
def test_each_lane_gives_what_a_scalar_does(type):
    scalars, vectors = (run_kernel(expanded_kernel(type, lanes), type) for lanes in (0, 7))
    for name in BOUNDS:
        np.testing.assert_array_equal(vectors[name], scalars[name], err_msg=name)


@each_type
def test_a_careless_device_loses_little(type):
    module = expanded_kernel(type, 0)
    for op in rounding.inexact_ops(module):
        with ir.before(op):
            op.replace([rounding.correctly_rounded(op).value])
    for name, result in run_kernel(degrade(module), type).items():
        bound = BOUNDS[name][1] + (DIVISION_ERRORS.get(name, 0) if type == "f32" else 0)
        assert_within(bound, name, type, result, may_flush=True)


def test_f32_needs_no_wider_type(mlir_opt):
    text = mlir_opt(expanded_kernel("f32", 4).to_text())
    assert "i64" not in text and "f64" not in text


@pytest.mark.parametrize("target", [AVX2, AARCH64], ids=["avx2", "aarch64"])
def test_no_library_is_called(target):
    assert not undefined_symbols(build(expanded_kernel("f32", 4), target).object_file)


@pytest.mark.parametrize(
    ("name", "most"), {"exp": 20, "tanh": 23, "log": 26, "erf": 31, "erfc": 36}.items()
)
def test_the_inner_loops_of_models_stay_short(name, most):
    ops = [op for op in expanded_kernel("f32", 0, [name]).walk() if op.results]
    free = arith.Constant | arith.Bitcast
    work = [op for op in ops if not isinstance(op, free) and op.results[0].type is not ir.index]
    assert len(work) - 1 <= most  # One is the load.
    assert sum(isinstance(op, arith.DivF) for op in work) <= 1
