"""The ops that work on each element alone."""

import math
from collections.abc import Callable
from itertools import starmap
from typing import Any

import torch

from terrazzo import ir
from terrazzo.dialects import chlo
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import COMPLEX, SIGNED, bit_width
from terrazzo.frontends.torch.converters.table import ELEMENTS, Call, converts
from terrazzo.frontends.torch.converters.terms import (
    Term,
    expand,
    full,
    is_complex,
    is_float,
    operand,
    widen,
)
from terrazzo.lowering.decompose.terms import copysign, is_infinite, is_nan

Formula = Callable[..., Term]


def _op(kind: type[hlo.Elementwise]) -> Formula:
    return lambda x, *others: x.apply(kind, *others)


def _rounding(kind: type[hlo.Elementwise]) -> Formula:
    return lambda x: x.apply(kind) if is_float(x) else x


def _truncate(x: Term) -> Term:
    return x.apply(hlo.Floor).unless(x < 0, x.apply(hlo.Ceil)) if is_float(x) else x


def _gelu(x: Term, approximate: str) -> Term:
    if approximate == "tanh":
        inner = (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)
        return x * 0.5 * (inner.apply(hlo.Tanh) + 1)
    return x * 0.5 * ((x * math.sqrt(0.5)).apply(chlo.Erf) + 1)


def _elu(x: Term, alpha: Term, scale: Term, input_scale: Term) -> Term:
    return ((x * input_scale).apply(hlo.ExponentialMinusOne) * alpha).unless(x > 0, x) * scale


def _digamma(x: Term) -> Term:
    """PyTorch has infinities at the zeros, where CHLO has NaN."""
    return x.apply(chlo.Digamma).unless(x == 0, copysign(math.inf, -x))


def _is_pole(x: Term) -> Term:
    return (x <= 0) & (x == x.apply(hlo.Floor))


def _zeta(s: Term, q: Term) -> Term:
    """PyTorch has infinity at every pole, where CHLO has NaN unless `s` is even.

    And it has NaN where an infinite operand makes every term 0.
    """
    vanishes = (s > 1) & (q > 1) & (is_infinite(s) | is_infinite(q))
    return s.apply(chlo.Zeta, q).unless(_is_pole(q) & ~(s < 1), math.inf).unless(vanishes, math.nan)


def _shift_right(x: Term, amount: Term) -> Term:
    return x.apply(hlo.ShiftRightArithmetic, amount) if SIGNED.test(x.element) else x >> amount


def _ignoring_nan(kind: type[hlo.Binary]) -> Formula:
    return lambda x, y: x.apply(kind, y).unless(is_nan(x), y).unless(is_nan(y), x)


# Each formula gets its operands in the type and shape of the result.
_COMPLEX_FORMULAS: dict[str, Formula] = {
    "mul": _op(hlo.Multiply),
    "div.Tensor div.Scalar true_divide prims::div": _op(hlo.Divide),
    "prims::fma": lambda x, y, z: x * y + z,
    "neg": _op(hlo.Negate),
    "reciprocal": lambda x: 1 / x,
    "sqrt": _op(hlo.Sqrt),
    "rsqrt": _op(hlo.Rsqrt),
    "exp": _op(hlo.Exponential),
    "log": _op(hlo.Log),
    "sin": _op(hlo.Sine),
    "cos": _op(hlo.Cosine),
    "tanh": _op(hlo.Tanh),
    "expm1": _op(hlo.ExponentialMinusOne),
    "log1p": _op(hlo.LogPlusOne),
    "log2": lambda x: x.apply(hlo.Log) / math.log(2),
    "log10": lambda x: x.apply(hlo.Log) / math.log(10),
    "tan": _op(hlo.Tan),
    "sinh": _op(chlo.Sinh),
    "cosh": _op(chlo.Cosh),
    "sigmoid": _op(hlo.Logistic),
}
_REAL_FORMULAS: dict[str, Formula] = {
    "exp2": lambda x: x.like(2) ** x,
    "asin": _op(chlo.Asin),
    "acos": _op(chlo.Acos),
    "atan": _op(chlo.Atan),
    "atan2": _op(hlo.Atan2),
    "asinh": _op(chlo.Asinh),
    "acosh": _op(chlo.Acosh),
    "atanh": _op(chlo.Atanh),
    "erf": _op(chlo.Erf),
    "erfc": _op(chlo.Erfc),
    "erfinv": _op(chlo.ErfInv),
    "lgamma": _op(chlo.Lgamma),
    "digamma": _digamma,
    "special_i1e": _op(chlo.BesselI1e),
    "special_zeta": _zeta,
    "hypot": lambda x, y: abs(x.apply(hlo.Complex, y)),
    "copysign": copysign,
    "floor": _rounding(hlo.Floor),
    "ceil": _rounding(hlo.Ceil),
    "round.default": _rounding(hlo.RoundNearestEven),
    "trunc": _truncate,
    "sign": lambda x: x if x.element is ir.i1 else (x > 0).to(x.element) - (x < 0).to(x.element),
    "maximum": _op(hlo.Maximum),
    "minimum": _op(hlo.Minimum),
    "fmax": _ignoring_nan(hlo.Maximum),
    "fmin": _ignoring_nan(hlo.Minimum),
    "relu": lambda x: x.apply(hlo.Maximum, 0),
    "leaky_relu": lambda x, slope: (x * slope).unless(x > 0, x),
    "elu": _elu,
    "gelu": _gelu,
    "silu": lambda x: x * x.apply(hlo.Logistic),
    "bitwise_not": _op(hlo.Not),
    "bitwise_and": _op(hlo.And),
    "bitwise_or": _op(hlo.Or),
    "bitwise_xor": _op(hlo.Xor),
    "bitwise_left_shift __lshift__": _op(hlo.ShiftLeft),
    "bitwise_right_shift __rshift__": _shift_right,
}
_LOGIC = {
    "logical_not": hlo.Not,
    "logical_and": hlo.And,
    "logical_or": hlo.Or,
    "logical_xor": hlo.Xor,
}


# Beside f16 and bf16, these ops take a scalar with all its digits, unless it comes first.
_UNROUNDED = frozenset(("div", "elu", "floor_divide", "fma", "leaky_relu", "mul", "true_divide"))


def _operands(call: Call, *arguments: Any) -> list[Term]:
    """Each in the result's shape, rounded to its type, and then widened to compute with."""

    def prepared(position: int, x: Any) -> Any:
        if not isinstance(x, Term | int | float | complex):
            return x
        is_unrounded = position > 0 and call.name in _UNROUNDED and _is_scalar(x)
        return operand(x, call.shape, call.working if is_unrounded else call.element)

    terms = starmap(prepared, enumerate(arguments))
    return [widen(x) if isinstance(x, Term) else x for x in terms]


def _is_scalar(x: Term | complex) -> bool:
    return not isinstance(x, Term) or math.prod(x.shape) == 1


def _promoting(formula: Formula) -> Formula:
    return lambda call, *arguments: formula(*_operands(call, *arguments))


for _names, _formula in (_COMPLEX_FORMULAS | _REAL_FORMULAS).items():
    converts(_names, takes_complex=_names in _COMPLEX_FORMULAS)(_promoting(_formula))


@converts("add sub", takes_complex=True)
def add(call: Call, x: Term, y: Term | float, alpha: float) -> Term:
    call.check_fits(alpha)
    x, other, factor = _operands(call, x, y, alpha)
    other = other if alpha == 1 else other * factor
    return x + other if call.name == "add" else x - other


@converts("clamp hardtanh")
def clamp(call: Call, x: Term, *bounds: Term | float | None) -> Term:
    call.check_fits(*bounds)
    x, low, high = _operands(call, x, *bounds)
    x = x if low is None else x.apply(hlo.Maximum, low)
    return x if high is None else x.apply(hlo.Minimum, high)


@converts("abs", takes_complex=True)
def absolute(call: Call, x: Term) -> Term:
    return abs(x) if is_float(x) or is_complex(x) or SIGNED.test(x.element) else x


@converts("pow", takes_complex=True)
def power(call: Call, base: Term | float, exponent: Term | float) -> Term:
    """PyTorch has the same short cuts, and they differ from `pow` at zeros and infinities."""
    x, y = _operands(call, base, exponent)
    if isinstance(exponent, Term):
        return x**y
    call.check_fits(exponent)
    if isinstance(call.element, ir.IntegerType) and exponent < 0:
        call.fail("integers to negative integer powers are not allowed")
    return _POWERS[exponent](x) if exponent in _POWERS else x**y


_POWERS: dict[float, Formula] = {
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: _op(hlo.Sqrt),
    -0.5: _op(hlo.Rsqrt),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def _division(call: Call, dividend: Term | float, divisor: Term | float) -> list[Term]:
    x, y = _operands(call, dividend, divisor)
    if not is_float(x) and (isinstance(divisor, Term) or divisor == 0):
        call.fail_if(y == 0, RuntimeError, "ZeroDivisionError")
    return [x, y]


def _overshoots(rest: Term, divisor: Term) -> Term:
    """Whether rounding a quotient towards zero has rounded it up."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


@converts("fmod remainder")
def remainder(call: Call, *operands: Term | float) -> Term:
    x, y = _division(call, *operands)
    rest = x % y
    return rest if call.name == "fmod" else rest.unless(_overshoots(rest, y), rest + y)


@converts("div.Tensor_mode div.Scalar_mode floor_divide")
def divide(call: Call, dividend: Term, divisor: Term | float, mode: str | None = "floor") -> Term:
    x, y = _division(call, dividend, divisor)
    if mode is None:
        return x / y
    if mode == "trunc":
        return _truncate(x / y if _is_scalar(divisor) else (x / y).to(call.element))
    rest = x % y
    quotient = (x - rest) / y - _overshoots(rest, y).to(x.element)
    return quotient.apply(hlo.RoundNearestEven).unless(y == 0, x / y) if is_float(x) else quotient


@converts("polygamma")
def polygamma(call: Call, order: int, x: Term) -> Term:
    x = x.to(call.working)
    if not order:
        return _digamma(x)
    y = x.like(order).apply(chlo.Polygamma, x)
    if order == 1:
        return y.unless(x == -math.inf, math.nan)
    return y.unless(_is_pole(x), math.inf if order % 2 else -math.inf)


@converts("round.decimals")
def round_decimals(call: Call, x: Term, decimals: int) -> Term:
    x, scale = widen(x), 10.0 ** abs(decimals)
    if decimals < 0:
        return (x / scale).apply(hlo.RoundNearestEven) * scale
    return (x * scale).apply(hlo.RoundNearestEven) / scale


@converts("eq ne lt le gt ge", takes_complex=True)
def compare(call: Call, *operands: Term | float) -> Term:
    element = ELEMENTS[torch.result_type(*call.examples)]
    x, y = (operand(each, call.shape, element) for each in operands)
    return x.compare(call.name.upper(), y)


@converts(" ".join(_LOGIC))
def logic(call: Call, *operands: Term) -> Term:
    return _op(_LOGIC[call.name])(*_operands(call, *operands))


@converts("isnan isinf signbit")
def classify(call: Call, x: Term) -> Term:
    if call.name == "signbit":
        return (x.bits() if is_float(x) else x) < 0
    if not is_float(x):
        return full(x.shape, False, ir.i1)
    return is_nan(x) if call.name == "isnan" else is_infinite(x)


@converts("nextafter")
def next_after(call: Call, *operands: Term) -> Term:
    return _op(chlo.NextAfter)(*(operand(x, call.shape, call.element) for x in operands))


@converts("angle", takes_complex=True)
def angle(call: Call, x: Term) -> Term:
    if is_complex(x):
        return x.apply(hlo.Imag).apply(hlo.Atan2, x.apply(hlo.Real))
    x = x.to(call.working)
    return x.like(0).unless(x < 0, math.pi).unless(is_nan(x), x)


@converts("where.self", takes_complex=True)
def where(call: Call, condition: Term, *choices: Term) -> Term:
    chosen, other = (operand(x, call.shape, call.element) for x in choices)
    return other.unless(operand(condition, call.shape, ir.i1), chosen)


@converts("_to_copy prims::convert_element_type", takes_complex=True)
def convert(call: Call, x: Term, *_: Any) -> Term:
    if call.element is ir.i1:
        return x != 0
    if is_complex(x) and not COMPLEX.test(call.element):
        x = x.apply(hlo.Real)
    if is_float(x) and isinstance(call.element, ir.IntegerType) and bit_width(call.element) < 32:
        x = x.to(ir.i32)  # So that it wraps, as in PyTorch. StableHLO would saturate.
    return x


@converts("copy", takes_complex=True)
def copy(call: Call, _: Term, source: Term, *__: Any) -> Term:
    return expand(convert(call, source), call.shape)


@converts("complex polar", takes_complex=True)
def make_complex(call: Call, first: Term, second: Term) -> Term:
    x, y = expand(first, call.shape), expand(second, call.shape)
    if call.name == "polar":
        x, y = x * y.apply(hlo.Cosine), x * y.apply(hlo.Sine)
    return x.apply(hlo.Complex, y)


@converts("_conj _conj_physical conj_physical", takes_complex=True)
def conjugate(call: Call, x: Term) -> Term:
    return x.apply(chlo.Conj) if is_complex(x) else x
