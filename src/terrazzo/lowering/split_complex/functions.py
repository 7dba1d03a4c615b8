"""The elementary functions of complex numbers.

Branch cuts follow the sign of a zero, and infinities give what C's functions do. The inverse
functions and `tanh` use Kahan's formulas.
"""

import operator
from collections.abc import Callable
from math import inf, log, nan, pi

from terrazzo import ir
from terrazzo.dialects import chlo
from terrazzo.dialects import stablehlo as hlo
from terrazzo.lowering.decompose.terms import HUGE, ONE_SIDED, Term, copysign, is_infinite, is_nan
from terrazzo.lowering.split_complex.pairs import Pair, maximum, minimum, squared_ratio

Function = Callable[..., Pair]

# --- Exponentials ---


def _turn(angle: Term) -> Pair:
    return Pair(angle.apply(hlo.Cosine), angle.apply(hlo.Sine))


def _grown(direction: Pair, x: Term, exp: type[hlo.Unary] = hlo.Exponential) -> Pair:
    """`direction` times exp(x). That may overflow where the product does not, so it goes in two."""
    is_large = x > ONE_SIDED
    first = x.unless(is_large, x * 0.5).apply(exp)
    second = x.like(1).unless(is_large, first)
    return Pair(direction.re * first * second, direction.im * first * second)


def _exp(z: Pair, exp: type[hlo.Unary] = hlo.Exponential) -> Pair:
    w = _grown(_turn(z.im), z.re, exp)
    # With no angle, only the size is known.
    size_only = z.like(0).unless(z.re > 0, z.like(inf, nan))
    w = w.unless(is_infinite(z.re) & ~(abs(z.im) < inf), size_only)
    return Pair(w.re, w.im.unless(z.im == 0, z.im))


def _exp2(z: Pair) -> Pair:
    w = _exp(Pair(z.re, z.im * log(2)), hlo.Exp2)
    return Pair(w.re.unless(z.im == 0, z.re.apply(hlo.Exp2)), w.im)


def _expm1(z: Pair) -> Pair:
    w, half = _exp(z), (z.im * 0.5).apply(hlo.Sine)
    small = z.re.apply(hlo.ExponentialMinusOne) * z.im.apply(hlo.Cosine) - half * half * 2
    return Pair((w.re - 1).unless(abs(z.re) < 1, small), w.im)


def _logistic(z: Pair) -> Pair:
    """The exponential is of whichever sign makes it small."""
    is_negative, one = z.re < 0, z.like(1)
    small = _exp((-z).unless(is_negative, z))
    return one.unless(is_negative, small) / (one + small)


def _hyperbolic(of_cosine: Term, of_sine: Term, z: Pair) -> Pair:
    """`of_cosine` cos y + i `of_sine` sin y, where they are sinh x and cosh x in either order."""
    turn = _turn(z.im)
    halves = turn.re * copysign(0.5, of_cosine), turn.im * copysign(0.5, of_sine)
    w = Pair(of_cosine * turn.re, of_sine * turn.im)
    w = w.unless(abs(z.re) > ONE_SIDED, _grown(Pair(*halves), abs(z.re)))
    # A zero factor wins over an infinity or a NaN, and an infinity over an unknown angle.
    re = w.re.unless(is_nan(w.re) & ((of_cosine == 0) | is_infinite(z.re)), of_cosine)
    im = w.im.unless(is_nan(w.im) & (of_sine == 0), of_sine)
    return Pair(re, im.unless(z.im == 0, z.im * copysign(1, of_sine)))


def _sinh(z: Pair) -> Pair:
    return _hyperbolic(z.re.apply(chlo.Sinh), z.re.apply(chlo.Cosh), z)


def _cosh(z: Pair) -> Pair:
    sinh = copysign(z.re.apply(chlo.Sinh), z.re)
    return _hyperbolic(z.re.apply(chlo.Cosh), sinh, z)


def _tanh(z: Pair) -> Pair:
    tan, sinh = z.im.apply(hlo.Tan), z.re.apply(chlo.Sinh)
    secant2, sinh2 = tan * tan + 1, sinh * sinh
    scale = secant2 * sinh2 + 1
    w = Pair(secant2 * (sinh2 + 1).apply(hlo.Sqrt) * sinh / scale, tan / scale)
    fading = tan / secant2 * 4 * (abs(z.re) * -2).apply(hlo.Exponential)
    far = Pair(copysign(1, z.re), fading.unless(is_nan(tan), 0))
    w = w.unless(((abs(z.re) > ONE_SIDED) & ~is_nan(tan)) | is_infinite(z.re), far)
    return Pair(w.re.unless(z.re == 0, z.re), w.im.unless(z.im == 0, z.im))


# --- Logarithms and powers ---


def _angle(z: Pair) -> Term:
    return z.im.apply(hlo.Atan2, z.re)


def _log_abs(z: Pair) -> Term:
    """Near the unit circle, it comes from the distance to that."""
    large, small = z.sizes()
    is_near = (large > 0.5) & (large < 2)
    excess = squared_ratio(small, large).unless(is_near, (large - 1) * (large + 1) + small * small)
    size = large.unless(is_near, 1).apply(hlo.Log) + excess.apply(hlo.LogPlusOne) * 0.5
    return size.unless(z.is_infinite(), inf)


def _log(z: Pair) -> Pair:
    return Pair(_log_abs(z), _angle(z))


def _log2(z: Pair) -> Pair:
    size = (_log_abs(z) / log(2)).unless(z.im == 0, abs(z.re).apply(hlo.Log2))
    return Pair(size, _angle(z) / log(2))


def _log1p(z: Pair) -> Pair:
    w = _log(Pair(z.re + 1, z.im))
    small = (z.re * (z.re + 2) + z.im * z.im).apply(hlo.LogPlusOne) * 0.5
    return Pair(w.re.unless(z.sizes()[0] < 0.5, small), w.im)


def _power(base: Pair, exponent: Pair) -> Pair:
    w = _exp(exponent * _log(base))
    is_positive = (base.re >= 0) & (base.im == 0)
    is_plain = is_positive & (exponent.im == 0) & ((base.re > 0) | (exponent.re > 0))
    w = w.unless(is_plain, Pair(abs(base.re) ** exponent.re, base.re.like(0)))
    w = w.unless(base.is_zero() & (exponent.re > 0), w.like(0))
    return w.unless(exponent.is_zero() | (is_positive & (base.re == 1)), w.like(1))


def _moderated(z: Pair, root: int) -> tuple[Pair, Term]:
    """z scaled so that its size is a normal number, and what undoes that in a root of it."""
    is_small, step = z.sizes()[0] < 1, 2.0**12
    scale = z.re.like(step**-root).unless(is_small, step**root)
    return Pair(z.re * scale, z.im * scale), z.re.like(step).unless(is_small, 1 / step)


def _sqrt(z: Pair) -> Pair:
    scaled, undo = _moderated(z, 2)
    large = ((abs(scaled.re) + abs(scaled)) * 0.5).apply(hlo.Sqrt) * undo
    small = (abs(z.im) / (large * 2)).unless(large == 0, 0).unless(is_infinite(z.im), inf)
    w = Pair(large, small).unless(z.re < 0, Pair(small, large))
    return Pair(w.re.unless(is_infinite(z.im), inf), copysign(w.im, z.im))


def _cbrt(z: Pair) -> Pair:
    scaled, undo = _moderated(z, 3)
    size, turn = abs(scaled).apply(hlo.Cbrt) * undo, _turn(_angle(z) / 3)
    return Pair(size * turn.re, (size * turn.im).unless(turn.im == 0, turn.im))


def _sign(z: Pair) -> Pair:
    scaled = _moderated(z, 2)[0]
    size = abs(scaled)
    return Pair(scaled.re / size, scaled.im / size).unless(z.is_zero(), z)


# --- Inverse functions ---


def _atan2(y: Pair, x: Pair) -> Pair:
    return -_log((x + y.times_i()) / _sqrt(x * x + y * y)).times_i()


def _inverse_sine(z: Pair) -> tuple[Term, Term, Term]:
    """The real part of asin, that of acos, and the imaginary part of asin."""
    below, above = _sqrt(Pair(1 - z.re, -z.im)), _sqrt(Pair(z.re + 1, z.im))
    is_huge = (abs(z.re) > HUGE) | (abs(z.im) > HUGE)
    across = (below * above).re.unless(is_huge, abs(z.im))
    asin = z.re.apply(hlo.Atan2, across).unless(z.re == 0, z.re)
    acos = across.apply(hlo.Atan2, z.re).unless(z.re == 0, pi / 2)
    height = (below.conjugate() * above).im.apply(chlo.Asinh)
    return asin, acos, copysign(height.unless(is_huge, _log_abs(z) + log(2)), z.im)


def _asin(z: Pair) -> Pair:
    re, _, im = _inverse_sine(z)
    return Pair(re, im)


def _acos(z: Pair) -> Pair:
    _, re, im = _inverse_sine(z)
    return Pair(re, -im)


def _acosh(z: Pair) -> Pair:
    _, im, re = _inverse_sine(z)
    return Pair(abs(re), copysign(im, z.im))


def _atanh(z: Pair) -> Pair:
    x, y = abs(z.re), abs(z.im)
    re = (x * 4 / ((1 - x) * (1 - x) + y * y)).apply(hlo.LogPlusOne) * 0.25
    im = (y * 2).apply(hlo.Atan2, (1 - x) * (x + 1) - y * y) * 0.5
    re = re.unless((x == 1) & (y < 1 / HUGE), (log(2) - y.apply(hlo.Log)) * 0.5)
    is_huge, size = (x > HUGE) | (y > HUGE), abs(z)
    inverse = Pair(x / size / size, y / size / size).unless(z.is_infinite(), z.like(0))
    re = re.unless(is_huge, inverse.re).unless(x == 0, 0)
    im = im.unless(is_huge & ~is_nan(y), pi / 2 - inverse.im)
    return Pair(copysign(re, z.re), copysign(im, z.im))


def _swapping(function: Function) -> Function:
    """Between an odd hyperbolic function and its circular twin, either way."""
    return lambda z: function(z.swapped()).swapped()


FUNCTIONS: dict[type[ir.Operation], Function] = {
    hlo.Add: operator.add,
    hlo.Subtract: operator.sub,
    hlo.Multiply: operator.mul,
    hlo.Divide: operator.truediv,
    hlo.Negate: operator.neg,
    hlo.Maximum: maximum,
    hlo.Minimum: minimum,
    hlo.Clamp: lambda low, z, high: minimum(maximum(z, low), high),
    hlo.Sign: _sign,
    hlo.Exp2: _exp2,
    hlo.Exponential: _exp,
    hlo.ExponentialMinusOne: _expm1,
    hlo.Logistic: _logistic,
    hlo.Log: _log,
    hlo.Log2: _log2,
    hlo.LogPlusOne: _log1p,
    hlo.Power: _power,
    hlo.Sqrt: _sqrt,
    hlo.Rsqrt: lambda z: z.like(1) / _sqrt(z),
    hlo.Cbrt: _cbrt,
    hlo.Sine: _swapping(_sinh),
    hlo.Cosine: lambda z: _cosh(z.times_i()),
    hlo.Tan: _swapping(_tanh),
    hlo.Tanh: _tanh,
    hlo.Atan2: _atan2,
    chlo.Tan: _swapping(_tanh),
    chlo.Sinh: _sinh,
    chlo.Cosh: _cosh,
    chlo.Asin: _asin,
    chlo.Acos: _acos,
    chlo.Atan: _swapping(_atanh),
    chlo.Asinh: _swapping(_asin),
    chlo.Acosh: _acosh,
    chlo.Atanh: _atanh,
}
