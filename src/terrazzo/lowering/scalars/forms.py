"""The table from each op to its scalar form."""

import operator
from collections.abc import Callable, Sequence
from math import inf

from terrazzo import ir
from terrazzo.dialects import chlo, math, stablehlo
from terrazzo.lowering.scalars import conversions, integers
from terrazzo.lowering.scalars.conversions import is_unsigned, signless, widened
from terrazzo.lowering.terms import FORMATS, Term, copysign, maximum, minimum, where
from terrazzo.rewrite import m

Form = Callable[..., Term]
Table = dict[type[ir.Operation], Form]

_DIRECTIONS: dict[str, Callable[[Term, Term], Term]] = {
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}
# The powers that plain arithmetic gives as accurately as `math.powf` does, special values included.
_SHORT_POWERS: dict[float, Form] = {
    -1: lambda x: 1 / x,
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}
_CONSTANT = m.constant_float("number")


def _one_op(op: type[ir.Operation]) -> Form:
    return lambda x, *others: x.apply(op, *others)


def _clamp(low: Term, x: Term, high: Term) -> Term:
    return minimum(maximum(x, low), high)


def _float_sign(x: Term) -> Term:
    return where(abs(x) > 0, copysign(1, x), x)


def _logistic(x: Term) -> Term:
    """exp(-|x|) never overflows, so the result fades through the subnormals."""
    wide = widened(x)
    e = (-abs(wide)).apply(math.Exp)
    return (where(wide < 0, e, 1) / (e + 1)).to(x.element)


def _float_power(x: Term, y: Term) -> Term:
    constant = _CONSTANT.match(y.value)
    if constant is not None and constant["number"] in _SHORT_POWERS:
        return _SHORT_POWERS[constant["number"]](widened(x)).to(x.element)
    return x.apply(math.PowF, y)


def _total_order_key(x: Term) -> Term:
    """An integer that sorts as -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    bits = x.bits()
    return bits ^ ((bits >> x.width - 1).unsigned >> 1)


_BITWISE: Table = {
    stablehlo.And: operator.and_,
    stablehlo.Or: operator.or_,
    stablehlo.Xor: operator.xor,
    stablehlo.Not: operator.invert,
    stablehlo.Select: where,
}
_ARITHMETIC: Table = {
    stablehlo.Abs: abs,
    stablehlo.Negate: operator.neg,
    stablehlo.Add: operator.add,
    stablehlo.Subtract: operator.sub,
    stablehlo.Multiply: operator.mul,
    stablehlo.Maximum: maximum,
    stablehlo.Minimum: minimum,
    stablehlo.Clamp: _clamp,
    stablehlo.Select: where,
    chlo.Square: lambda x: x * x,
}
_BOOLEAN_FORMS: Table = _BITWISE | {
    stablehlo.Add: operator.or_,
    stablehlo.Multiply: operator.and_,
    stablehlo.Maximum: operator.or_,
    stablehlo.Minimum: operator.and_,
    stablehlo.Clamp: lambda low, x, high: (x | low) & high,
}
_INTEGER_FORMS: Table = {
    **_BITWISE,
    **_ARITHMETIC,
    stablehlo.Divide: integers.divide,
    stablehlo.Remainder: integers.remainder,
    stablehlo.Power: integers.power,
    stablehlo.Sign: integers.sign,
    stablehlo.ShiftLeft: integers.shift_left,
    stablehlo.ShiftRightArithmetic: integers.shift_right_arithmetic,
    stablehlo.ShiftRightLogical: integers.shift_right_logical,
    stablehlo.Popcnt: _one_op(math.CtPop),
    stablehlo.CountLeadingZeros: _one_op(math.Ctlz),
}
_FLOAT_FORMS: Table = _ARITHMETIC | {
    stablehlo.Divide: operator.truediv,
    stablehlo.Remainder: operator.mod,
    stablehlo.Power: _float_power,
    stablehlo.Sign: _float_sign,
    stablehlo.Logistic: _logistic,
    stablehlo.IsFinite: lambda x: abs(x) < inf,
    stablehlo.Real: lambda x: x,
    stablehlo.Imag: lambda x: x.like(0),
    stablehlo.Atan2: _one_op(math.Atan2),
    stablehlo.Cbrt: _one_op(math.Cbrt),
    stablehlo.Ceil: _one_op(math.Ceil),
    stablehlo.Cosine: _one_op(math.Cos),
    stablehlo.Exp2: _one_op(math.Exp2),
    stablehlo.Exponential: _one_op(math.Exp),
    stablehlo.ExponentialMinusOne: _one_op(math.ExpM1),
    stablehlo.Floor: _one_op(math.Floor),
    stablehlo.Fma: _one_op(math.Fma),  # Decomposing leaves it only where that is fused.
    stablehlo.Log: _one_op(math.Log),
    stablehlo.Log2: _one_op(math.Log2),
    stablehlo.LogPlusOne: _one_op(math.Log1p),
    stablehlo.RoundNearestAfz: _one_op(math.Round),
    stablehlo.RoundNearestEven: _one_op(math.RoundEven),
    stablehlo.Rsqrt: _one_op(math.Rsqrt),
    stablehlo.Sine: _one_op(math.Sin),
    stablehlo.Sqrt: _one_op(math.Sqrt),
    stablehlo.Tan: _one_op(math.Tan),
    stablehlo.Tanh: _one_op(math.Tanh),
    chlo.Erf: _one_op(math.Erf),
    chlo.Erfc: _one_op(math.Erfc),
    chlo.Tan: _one_op(math.Tan),
}


def scalar_form(op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Value:
    """Builds one element of the result of an elementwise op, at the insertion point.

    `op` gives the element types. `operands` holds an element of each of its operands, of the
    `signless` type. The result may be one of them.
    """
    _check_elements(op)
    pairs = zip(operands, op.operands, strict=True)
    terms = [Term(scalar, is_unsigned(ir.element_of(whole.type))) for scalar, whole in pairs]
    return _form_of(op)(*terms).value


def _check_elements(op: ir.Operation) -> None:
    for value in (*op.operands, *op.results):
        element = ir.element_of(value.type)
        is_integer = signless(element) in (ir.i1, ir.i8, ir.i16, ir.i32, ir.i64)
        if not is_integer and element not in FORMATS:
            raise op.error(f"cannot be compiled for elements of type {element}")


def _form_of(op: ir.Operation) -> Form:
    if isinstance(op, stablehlo.Convert):
        return lambda x: conversions.convert(x, op.result.shaped.element)
    if isinstance(op, stablehlo.BitcastConvert):
        if op.operand.shaped.shape != op.result.shaped.shape:
            raise op.error("cannot be compiled between types of different widths")
        return lambda x: x.bitcast(signless(op.result.shaped.element))
    if isinstance(op, stablehlo.ReducePrecision):
        return lambda x: conversions.reduce_precision(x, op.exponent_bits, op.mantissa_bits)
    if isinstance(op, stablehlo.Compare):
        compare = _DIRECTIONS[op.comparison_direction]
        if op.compare_type == "TOTALORDER":
            return lambda x, y: compare(_total_order_key(x), _total_order_key(y))
        return compare
    if isinstance(op, stablehlo.Elementwise):
        element = op.operands[-1].shaped.element
        whole_numbers = _BOOLEAN_FORMS if element is ir.i1 else _INTEGER_FORMS
        if form := (_FLOAT_FORMS if element in FORMATS else whole_numbers).get(type(op)):
            return form
    raise op.error("cannot be compiled element by element")
