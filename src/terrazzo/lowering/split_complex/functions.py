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
from terrazzo.lowering.decompose.functions import HUGE, ONE_SIDED
from terrazzo.lowering.split_complex.pairs import Pair, maximum, minimum, select, squared_ratio
from terrazzo.tensor import Tensor, copysign, where

Function = Callable[..., Pair]

# --- Exponentials ---


def _cis(angle: Tensor) -> Pair:
    """cos + i sin."""
    return Pair(angle.cos(), angle.sin())


def _grown(direction: Pair, x: Tensor, exp: type[hlo.Unary] = hlo.Exponential) -> Pair:
    """`direction` times exp(x). That may overflow where the product does not, so it goes in two."""
    is_large = x > ONE_SIDED
    first = where(is_large, x * 0.5, x).apply(exp)
    second = where(is_large, first, x.like(1))
    return Pair(direction.re * first * second, direction.im * first * second)


def _exp(z: Pair, exp: type[hlo.Unary] = hlo.Exponential) -> Pair:
    w = _grown(_cis(z.im), z.re, exp)
    # With no angle, only the size is known.
    size_only = select(z.re > 0, z.like(inf, nan), z.like(0))
    w = select(z.re.is_infinite() & ~z.im.is_finite(), size_only, w)
    return Pair(w.re, where(z.im == 0, z.im, w.im))


def _exp2(z: Pair) -> Pair:
    w = _exp(Pair(z.re, z.im * log(2)), hlo.Exp2)
    return Pair(where(z.im == 0, z.re.apply(hlo.Exp2), w.re), w.im)


def _expm1(z: Pair) -> Pair:
    w, half = _exp(z), (z.im * 0.5).sin()
    small = z.re.expm1() * z.im.cos() - half * half * 2
    return Pair(where(abs(z.re) < 1, small, w.re - 1), w.im)


def _logistic(z: Pair) -> Pair:
    """The exponential is of whichever sign makes it small."""
    is_negative, one = z.re < 0, z.like(1)
    small = _exp(select(is_negative, z, -z))
    return select(is_negative, small, one) / (one + small)


def _hyperbolic(of_cosine: Tensor, of_sine: Tensor, z: Pair) -> Pair:
    """`of_cosine` cos y + i `of_sine` sin y, where they are sinh x and cosh x in either order."""
    direction = _cis(z.im)
    halves = direction.re * copysign(0.5, of_cosine), direction.im * copysign(0.5, of_sine)
    w = Pair(of_cosine * direction.re, of_sine * direction.im)
    w = select(abs(z.re) > ONE_SIDED, _grown(Pair(*halves), abs(z.re)), w)
    # A zero factor wins over an infinity or a NaN, and an infinity over an unknown angle.
    re = where(w.re.is_nan() & ((of_cosine == 0) | z.re.is_infinite()), of_cosine, w.re)
    im = where(w.im.is_nan() & (of_sine == 0), of_sine, w.im)
    return Pair(re, where(z.im == 0, z.im * copysign(1, of_sine), im))


def _sinh(z: Pair) -> Pair:
    return _hyperbolic(z.re.apply(chlo.Sinh), z.re.apply(chlo.Cosh), z)


def _cosh(z: Pair) -> Pair:
    sinh = copysign(z.re.apply(chlo.Sinh), z.re)
    return _hyperbolic(z.re.apply(chlo.Cosh), sinh, z)


def _tanh(z: Pair) -> Pair:
    tan, sinh = z.im.tan(), z.re.apply(chlo.Sinh)
    secant2, sinh2 = tan * tan + 1, sinh * sinh
    scale = secant2 * sinh2 + 1
    w = Pair(secant2 * (sinh2 + 1).sqrt() * sinh / scale, tan / scale)
    fading = tan / secant2 * 4 * (abs(z.re) * -2).exp()
    far = Pair(copysign(1, z.re), where(tan.is_nan(), 0, fading))
    w = select(((abs(z.re) > ONE_SIDED) & ~tan.is_nan()) | z.re.is_infinite(), far, w)
    return Pair(where(z.re == 0, z.re, w.re), where(z.im == 0, z.im, w.im))


# --- Logarithms and powers ---


def _angle(z: Pair) -> Tensor:
    return z.im.atan2(z.re)


def _log_abs(z: Pair) -> Tensor:
    """Near the unit circle, it comes from the distance to that."""
    large, small = z.sizes()
    is_near = (large > 0.5) & (large < 2)
    excess = where(is_near, (large - 1) * (large + 1) + small * small, squared_ratio(small, large))
    size = where(is_near, 1, large).log() + excess.log1p() * 0.5
    return where(z.is_infinite(), inf, size)


def _log(z: Pair) -> Pair:
    return Pair(_log_abs(z), _angle(z))


def _log2(z: Pair) -> Pair:
    size = where(z.im == 0, abs(z.re).apply(hlo.Log2), _log_abs(z) / log(2))
    return Pair(size, _angle(z) / log(2))


def _log1p(z: Pair) -> Pair:
    w = _log(Pair(z.re + 1, z.im))
    small = (z.re * (z.re + 2) + z.im * z.im).log1p() * 0.5
    return Pair(where(z.sizes()[0] < 0.5, small, w.re), w.im)


def _power(base: Pair, exponent: Pair) -> Pair:
    w = _exp(exponent * _log(base))
    is_positive = (base.re >= 0) & (base.im == 0)
    is_plain = is_positive & (exponent.im == 0) & ((base.re > 0) | (exponent.re > 0))
    w = select(is_plain, Pair(abs(base.re) ** exponent.re, base.re.like(0)), w)
    w = select(base.is_zero() & (exponent.re > 0), w.like(0), w)
    return select(exponent.is_zero() | (is_positive & (base.re == 1)), w.like(1), w)


def _moderated(z: Pair, root: int) -> tuple[Pair, Tensor]:
    """z scaled so that its size is a normal number, and what undoes that in a root of it."""
    is_small, step = z.sizes()[0] < 1, 2.0**12
    scale = where(is_small, step**root, z.re.like(step**-root))
    return Pair(z.re * scale, z.im * scale), where(is_small, 1 / step, z.re.like(step))


def _sqrt(z: Pair) -> Pair:
    scaled, undo = _moderated(z, 2)
    large = ((abs(scaled.re) + abs(scaled)) * 0.5).sqrt() * undo
    small = where(z.im.is_infinite(), inf, where(large == 0, 0, abs(z.im) / (large * 2)))
    w = select(z.re < 0, Pair(small, large), Pair(large, small))
    return Pair(where(z.im.is_infinite(), inf, w.re), copysign(w.im, z.im))


def _cbrt(z: Pair) -> Pair:
    scaled, undo = _moderated(z, 3)
    size, direction = abs(scaled).apply(hlo.Cbrt) * undo, _cis(_angle(z) / 3)
    return Pair(size * direction.re, where(direction.im == 0, direction.im, size * direction.im))


def _sign(z: Pair) -> Pair:
    scaled = _moderated(z, 2)[0]
    size = abs(scaled)
    return select(z.is_zero(), z, Pair(scaled.re / size, scaled.im / size))


# --- Inverse functions ---


def _atan2(y: Pair, x: Pair) -> Pair:
    return -_log((x + y.times_i()) / _sqrt(x * x + y * y)).times_i()


def _inverse_sine(z: Pair) -> tuple[Tensor, Tensor, Tensor]:
    """The real part of asin, that of acos, and the imaginary part of asin."""
    below, above = _sqrt(Pair(1 - z.re, -z.im)), _sqrt(Pair(z.re + 1, z.im))
    is_huge = (abs(z.re) > HUGE) | (abs(z.im) > HUGE)
    across = where(is_huge, abs(z.im), (below * above).re)
    asin = where(z.re == 0, z.re, z.re.atan2(across))
    acos = where(z.re == 0, pi / 2, across.atan2(z.re))
    height = (below.conjugate() * above).im.apply(chlo.Asinh)
    return asin, acos, copysign(where(is_huge, _log_abs(z) + log(2), height), z.im)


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
    re = (x * 4 / ((1 - x) * (1 - x) + y * y)).log1p() * 0.25
    im = (y * 2).atan2((1 - x) * (x + 1) - y * y) * 0.5
    re = where((x == 1) & (y < 1 / HUGE), (log(2) - y.log()) * 0.5, re)
    is_huge, size = (x > HUGE) | (y > HUGE), abs(z)
    inverse = select(z.is_infinite(), z.like(0), Pair(x / size / size, y / size / size))
    re = where(x == 0, 0, where(is_huge, inverse.re, re))
    im = where(is_huge & ~y.is_nan(), pi / 2 - inverse.im, im)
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
