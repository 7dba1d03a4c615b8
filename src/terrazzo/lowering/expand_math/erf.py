"""The error function and its complement."""

import math

from terrazzo.lowering.expand_math.exponential import LN_2, LOG2_E, exp_near_zero, minus_ln2_times
from terrazzo.lowering.expand_math.floats import (
    high_half,
    nearest_integer,
    power_of_two,
    rough_quotient,
)
from terrazzo.lowering.expand_math.generated.coefficients import (
    ERF,
    ERF_TAIL,
    ERFC_P,
    ERFC_Q,
)
from terrazzo.lowering.terms import Term, at_most, copysign, fma, polynomial, where

# From these arguments on, erf rounds to 1 and erfc to 0.
ERF_SATURATES = {32: 4.0, 64: 6.0}
ERFC_VANISHES = {32: 10.1, 64: 27.3}


def erf(x: Term) -> Term:
    a = at_most(abs(x), ERF_SATURATES[x.width])
    near_zero = fma(a, polynomial(a * a, ERF[x.width]), a)
    # Taking it from 1 hides most of erfc's digits, so in f32 a cheaper erfc will do.
    complement = _rough_erfc(a) if x.width == 32 else _erfc_of_positive(a)
    return copysign(where(a < 1, near_zero, 1 - complement), x)


def _rough_erfc(a: Term) -> Term:
    logarithm = polynomial(a, ERF_TAIL[a.width])
    k, biased = nearest_integer(logarithm, LOG2_E, a.format.bias)
    return exp_near_zero(fma(k, -LN_2, logarithm)) * power_of_two(biased, a)


def erfc(x: Term) -> Term:
    positive = _erfc_of_positive(at_most(abs(x), ERFC_VANISHES[x.width]))
    return where(x < 0, 2 - positive, positive)


def _erfc_of_positive(a: Term) -> Term:
    """erfc(a) = exp(-a^2) / (1 + sqrt(pi) a - a P/Q).

    The term in P/Q is small, so the rounding errors of both polynomials hardly count.
    """
    p = polynomial(a, [-coefficient for coefficient in ERFC_P[a.width]])
    q = polynomial(a, ERFC_Q[a.width])
    return _times_gaussian(rough_quotient(q, fma(a, fma(q, math.sqrt(math.pi), p), q)), a)


def _times_gaussian(factor: Term, a: Term) -> Term:
    """factor exp(-a^2). The square is taken in two parts, since rounding it would cost a^2 ULP."""
    # 2^k can be subnormal, so it borrows from the polynomial.
    loan = 2 * a.format.precision
    k, biased = nearest_integer(a * a, -LOG2_E, a.format.bias + loan)
    head = high_half(a)
    r = fma(head - a, head + a, minus_ln2_times(k, -(head * head)))
    return exp_near_zero(r, 2.0**-loan) * factor * power_of_two(biased, a)
