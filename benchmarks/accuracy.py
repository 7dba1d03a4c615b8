"""Measures the worst error of each elementary function, in units in the last place (ULP).

    python benchmarks/accuracy.py [--devices cpu vulkan] [--samples N] [--only exp log]

It prints the table of docs/accuracy.md. The tests use the same samples and judges, fewer of them.
"""

import argparse
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mpmath import mp
from scipy import special

import terrazzo

TYPES = {"f32": np.float32, "f64": np.float64}
# mpmath is this much slower than NumPy, so f64 gets fewer samples.
F64_SHARE = 50


class Function(NamedTuple):
    op: str
    in_f64: Callable  # Judges f32, and the special values of f64.
    exactly: Callable  # Judges the rest of f64.
    # Makes the arguments at which the function is hardest, from a generator, a count and a finfo.
    hard_cases: Callable | None = None
    arity: int = 1
    # Takes the arguments that were drawn to those that are measured.
    domain: Callable = lambda *arguments: arguments


def around(*centres):
    """Arguments at every distance from some points."""

    def draw(rng, count, info):
        distances = rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant - 2, 0, count)
        return [rng.choice(centres, count) + distances]

    return draw


def exponent_range(rng, count, info):
    """From where exp underflows to where it overflows."""
    return [rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, count) * math.log(2)]


def erfc_tail(rng, count, info):
    return [rng.uniform(0, math.sqrt((info.nmant - info.minexp + 2) * math.log(2)), count)]


def near_multiples_of_half_pi(rng, count, info):
    """Random multiples, and for many exponents the float that comes closest to one."""
    multiples = np.rint(2 ** rng.uniform(0, info.nmant + 4, count)) * (math.pi / 2)
    exponents = range(-info.nmant, info.maxexp - info.nmant)
    closest = [closest_to_half_pi(e, info) for e in exponents[:: 1 + len(exponents) // count]]
    return [np.concatenate([closest, multiples])[:count]]


def closest_to_half_pi(exponent, info):
    """Of the floats n 2^exponent: n is a denominator of the continued fraction of 2^e 2/pi."""
    with mp.workprec(info.maxexp + 300):
        rest, before, best = mp.frac(mp.ldexp(2 / mp.pi, exponent)), 0, 1
        while (following := int(1 / rest) * best + before) < 2 ** (info.nmant + 1):
            rest, before, best = mp.frac(1 / rest), best, following
    return math.ldexp(best, exponent)


def powers_in_range(rng, count, info):
    """Bases near 1 and far from it, with exponents that spread the results over every float."""
    logarithms = rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant, 6, count)
    logarithms[::2] = rng.uniform(-1, 1, len(logarithms[::2]))
    bases, exponents = np.exp(logarithms), exponent_range(rng, count, info)[0] / logarithms
    bases[::3], exponents[::3] = -bases[::3], np.rint(exponents[::3])
    return [bases, exponents]


def signed_erf_inv(x):
    """SciPy's loses the sign of a zero."""
    return np.copysign(special.erfinv(x), x)


def exact_erf_inv(x):
    """One of Newton's steps from SciPy's value. mpmath's own search takes milliseconds."""
    guess = mp.mpf(special.erfinv(float(x)))
    return guess - (mp.erf(guess) - x) * mp.exp(guess**2) * mp.sqrt(mp.pi) / 2


def exact_remainder(x, y):
    """Python's is exact already, and far faster than mpmath's across a wide gap of exponents."""
    return mp.mpf(math.fmod(x, y))


def lgamma(x):
    """SciPy's overflows for a subnormal."""
    return np.where(x < 1e-300, -np.log(x), special.gammaln(x))


def positive(x):
    return [np.where(x == 0, 1, abs(x))]


def up_to_twelve(rng, count, info):
    """Across the steps of the recurrences, and close to the zeros of lgamma and digamma."""
    near_zeros = around(1, 2, 1.4616321449683623)(rng, count, info)[0]
    return [np.where(rng.random(count) < 0.5, near_zeros, rng.uniform(0, 12, count))]


def moderate(x):
    """Those from 2^-12 to 2^12 keep their magnitude."""
    return np.nan_to_num(abs(x), nan=1).clip(2.0**-12, 2.0**12)


FUNCTIONS = {
    "exp": Function("stablehlo.exponential", np.exp, mp.exp, exponent_range),
    "exp2": Function("stablehlo.exp2", np.exp2, lambda x: 2**x, exponent_range),
    "expm1": Function("stablehlo.exponential_minus_one", np.expm1, mp.expm1, exponent_range),
    "log": Function("stablehlo.log", np.log, mp.log, around(1)),
    "log2": Function("stablehlo.log2", np.log2, lambda x: mp.log(x, 2), around(1)),
    "log1p": Function("stablehlo.log_plus_one", np.log1p, mp.log1p, around(-1, 0)),
    "logistic": Function(
        "stablehlo.logistic", lambda x: np.exp(-np.logaddexp(0, -x)), mp.sigmoid, exponent_range
    ),
    "tanh": Function("stablehlo.tanh", np.tanh, mp.tanh, around(0)),
    "sinh": Function("chlo.sinh", np.sinh, mp.sinh, exponent_range),
    "cosh": Function("chlo.cosh", np.cosh, mp.cosh, exponent_range),
    "asinh": Function("chlo.asinh", np.arcsinh, mp.asinh, around(0)),
    "acosh": Function("chlo.acosh", np.arccosh, mp.acosh, around(1)),
    "atanh": Function("chlo.atanh", np.arctanh, mp.atanh, around(-1, 0, 1)),
    "erf": Function("chlo.erf", special.erf, mp.erf, around(0, 1)),
    "erfc": Function("chlo.erfc", np.vectorize(math.erfc), mp.erfc, erfc_tail),
    "erf_inv": Function("chlo.erf_inv", signed_erf_inv, exact_erf_inv, around(-1, 0, 1)),
    "sin": Function("stablehlo.sine", np.sin, mp.sin, near_multiples_of_half_pi),
    "cos": Function("stablehlo.cosine", np.cos, mp.cos, near_multiples_of_half_pi),
    "tan": Function("stablehlo.tan", np.tan, mp.tan, near_multiples_of_half_pi),
    "asin": Function("chlo.asin", np.arcsin, mp.asin, around(-1, 0, 1)),
    "acos": Function("chlo.acos", np.arccos, mp.acos, around(-1, 0, 1)),
    "atan": Function("chlo.atan", np.arctan, mp.atan),
    "atan2": Function("stablehlo.atan2", np.arctan2, mp.atan2, arity=2),
    "pow": Function("stablehlo.power", np.power, mp.power, powers_in_range, arity=2),
    "sqrt": Function("stablehlo.sqrt", np.sqrt, mp.sqrt),
    "rsqrt": Function("stablehlo.rsqrt", lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x)),
    "cbrt": Function("stablehlo.cbrt", np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "remainder": Function("stablehlo.remainder", np.fmod, exact_remainder, arity=2),
    "lgamma": Function("chlo.lgamma", lgamma, mp.loggamma, up_to_twelve, domain=positive),
    "digamma": Function("chlo.digamma", special.digamma, mp.digamma, up_to_twelve, domain=positive),
    "polygamma": Function(
        "chlo.polygamma",
        special.polygamma,
        mp.psi,
        arity=2,
        domain=lambda n, x: [np.floor(moderate(n)) % 8 + 1, moderate(x)],
    ),
    "zeta": Function(
        "chlo.zeta",
        special.zeta,
        mp.zeta,
        arity=2,
        domain=lambda s, q: [moderate(s) % 8 + 1, moderate(q)],
    ),
    "bessel_i1e": Function(
        "chlo.bessel_i1e",
        lambda x: np.copysign(special.i1e(x), x),
        lambda x: mp.besseli(1, x) / mp.exp(abs(x)),
        up_to_twelve,
    ),
}


def special_values(dtype):
    info = np.finfo(dtype)
    ends = [info.smallest_subnormal, info.tiny - info.smallest_subnormal, info.tiny, info.max]
    near_one = [1 - info.epsneg, 1, 1 + info.eps]
    largest_odd = 2.0 ** (info.nmant + 1) - 1
    positive = np.array([0, *ends, *near_one, 0.5, 2, 3, largest_odd, np.inf, np.nan], dtype)
    return np.concatenate([positive, -positive])


def draw_arguments(function, dtype, count, seed=0):
    """Every combination of special values, and then equal shares of four kinds of sample."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    specials = np.array(list(itertools.product(special_values(dtype), repeat=function.arity))).T
    shape = (function.arity, count // 4)
    any_bits = np.frombuffer(rng.bytes(math.prod(shape) * info.bits // 8), dtype).reshape(shape)
    spread = rng.choice([-1, 1], shape) * 2 ** rng.uniform(-12, 12, shape)
    small = rng.uniform(-4, 4, shape)
    hard = function.hard_cases(rng, shape[1], info) if function.hard_cases else small / 3
    with np.errstate(over="ignore", invalid="ignore"):
        parts = [np.asarray(part, dtype) for part in (specials, any_bits, spread, small, hard)]
        return list(function.domain(*np.concatenate(parts, axis=1)))


def true_values(function, arguments):
    """Each true value as two f64: the nearest one, and what is left over in ULPs of that."""
    with np.errstate(all="ignore"):
        nearest = function.in_f64(*(argument.astype(np.float64) for argument in arguments))
    rest = np.zeros_like(nearest)
    if arguments[0].dtype == np.float64:
        is_ordinary = np.all([np.isfinite(a) & (a != 0) for a in (*arguments, nearest)], axis=0)
        with mp.workprec(160):
            for i in np.flatnonzero(is_ordinary):
                exact = function.exactly(*(mp.mpf(argument[i]) for argument in arguments))
                nearest[i] = float(exact)
                rest[i] = (exact - float(exact)) / math.ulp(nearest[i])
    return nearest, rest


def ulp_errors(results, truth):
    """Infinite where a NaN, an infinity or the sign of a zero is wrong."""
    nearest, rest = truth
    info = np.finfo(results.dtype)
    with np.errstate(all="ignore"):
        rounded = nearest.astype(results.dtype)
        exponents = np.frexp(np.maximum(abs(nearest), info.tiny))[1]
        errors = abs((results - nearest) / np.ldexp(1.0, exponents - 1 - info.nmant) - rest)
    has_same_sign = np.signbit(results) == np.signbit(rounded)
    is_same = ((results == rounded) & has_same_sign) | (np.isnan(results) & np.isnan(rounded))
    is_zero = (nearest == 0) & (rest == 0)
    is_special = ~np.isfinite(rounded) | ~np.isfinite(results) | is_zero | ~has_same_sign
    return np.where(is_special, np.where(is_same, 0, np.inf), errors)


def touches_subnormals(arguments, truth):
    """Where a device that flushes subnormals to zero may give another answer."""
    tiny = np.finfo(arguments[0].dtype).tiny
    with np.errstate(invalid="ignore"):
        is_subnormal = [(a != 0) & (abs(a) < tiny) for a in arguments]
    return np.any([*is_subnormal, (truth[0] != 0) & (abs(truth[0]) <= tiny)], axis=0)


def program_text(functions, arguments):
    """One program that applies each function to its own arguments."""
    parameters, lines, types = [], [], []
    for i, (function, arrays) in enumerate(zip(functions, arguments, strict=True)):
        type = f"tensor<{arrays[0].size}xf{8 * arrays[0].itemsize}>"
        names = [f"%x{i}_{j}" for j in range(function.arity)]
        parameters += [f"{name}: {type}" for name in names]
        signature = f"({', '.join([type] * function.arity)}) -> {type}"
        lines.append(f'%y{i} = "{function.op}"({", ".join(names)}) : {signature}')
        types.append(type)
    results = ", ".join(f"%y{i}" for i in range(len(types)))
    header = f"func.func @main({', '.join(parameters)}) -> ({', '.join(types)}) {{"
    return "\n".join([header, *lines, f"return {results} : {', '.join(types)}", "}"])


def worst_errors(function, dtype, count, devices):
    arguments = draw_arguments(function, dtype, count)
    truth = true_values(function, arguments)
    for device in devices:
        program = terrazzo.compile(program_text([function], [arguments]), device=device)
        errors = ulp_errors(np.asarray(program(*arguments)[0]), truth)
        yield max(errors if device == "cpu" else errors[~touches_subnormals(arguments, truth)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--devices", nargs="+", default=["cpu", "vulkan"])
    parser.add_argument("--samples", type=int, default=2_000_000, help="for each f32 function")
    parser.add_argument("--only", nargs="+", choices=FUNCTIONS, default=FUNCTIONS)
    options = parser.parse_args()
    columns = [f"{name} {device}" for name in TYPES for device in options.devices]
    print(f"| Function | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    counts = {np.float32: options.samples, np.float64: options.samples // F64_SHARE}
    for name in options.only:
        rows = [worst_errors(FUNCTIONS[name], *case, options.devices) for case in counts.items()]
        cells = [f"{error:.2f}" for row in rows for error in row]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
