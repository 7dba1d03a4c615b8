"""PyTorch's symbolic sizes, which are SymPy expressions, as our formulas.

Nothing here compares a `SymInt`: PyTorch would answer for the sizes that it traced with, and add a
guard that nobody checks any more.
"""

import math
import operator
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import reduce
from typing import Any

import torch

from terrazzo.frontends.torch import private
from terrazzo.frontends.torch.private import Expression, expression_of
from terrazzo.support.sizes import (
    MOST_SIZE,
    Size,
    Undecided,
    at_most,
    greatest,
    is_below,
    least,
    plain_text,
    symbol,
    symbols_in,
)
from terrazzo.tensor import Shape

# A float this simple multiplies any size exactly.
_MOST_FRACTION = 2**20


def undecided(expression: Expression) -> Undecided:
    """The error for a use that needs the value while compiling."""
    message = f"a static number is needed here, but {expression} is known only at the call"
    return Undecided(message).about(sum(symbol(each.name) for each in expression.free_symbols))


def symbols_of(example: Any) -> set[Expression]:
    """PyTorch's symbols in a number, or in the shapes of some tensors."""
    if isinstance(example, list | tuple):
        return set().union(*map(symbols_of, example))
    if isinstance(example, torch.Tensor):
        return symbols_of(example.shape)
    return expression_of(example).free_symbols if private.is_symbolic(example) else set()


class SizeTable:
    """The formula for each of PyTorch's symbols in one program.

    An expression that has no formula, such as `int(1.1 * s)`, may be entered whole.
    """

    def __init__(self) -> None:
        self._known: dict[Expression, Size] = {}
        self._origins: dict[str, set[str]] = {}  # The symbols behind each whole expression.

    def of(self, number: Any) -> Size:
        """The formula for an `int` or a `SymInt`."""
        return number if isinstance(number, int) else self.formula(expression_of(number))

    def find(self, number: Any) -> Size | None:
        try:
            return self.of(number)
        except Undecided:
            return None

    def shape_of(self, example: torch.Tensor) -> Shape:
        return tuple(map(self.of, example.shape))

    def is_empty(self, example: torch.Tensor) -> bool:
        """Whether its shape is known, and is sure to hold no element."""
        shape = list(map(self.find, example.shape))
        return 0 in shape and None not in shape

    def origins(self, size: Size) -> set[str]:
        """The names of PyTorch's symbols that a formula depends on."""
        names = [each.name for each in symbols_in(size)]
        return set().union(*(self._origins.get(name, {name}) for name in names))

    def text(self, expression: Expression) -> str:
        """With our names for the symbols."""
        names = {x.name: plain_text(self.formula(x)) for x in expression.free_symbols}
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(expression))

    # --- Learning ---

    def bind(self, number: Any, size: Size) -> None:
        """Notes that a `SymInt` is a size. That settles its one unknown symbol, if it is linear."""
        if self.find(number) is None:
            expression = expression_of(number)
            if line := self._line(expression):
                unknown, slope, offset = line
                self._known[unknown] = (size - offset) // slope
            self._known[expression] = size

    def introduce(self, number: Any, is_axis: bool = False) -> list[Size]:
        """Gives a `SymInt` a formula, and returns the sizes that a call must supply for that.

        One that may be negative is the difference of two: its positive and its negative part.
        """
        if self.find(number) is not None:
            return []
        expression = expression_of(number)
        low, high = private.range_of(number, expression)
        low = max(low, 0) if is_axis else low
        if low >= 0 and (line := self._line(expression)):
            unknown = line[0]
            if (ends := private.range_of(number, unknown))[0] >= 0:
                unit = private.known_factor(number, unknown)
                self._known[unknown] = _multiple(unknown.name, unit, *ends)
                return [self.of(number)]
        parts = [self._part(expression, low, high)]
        parts += [self._part(expression, -high, -low)] if low < 0 else []
        self.bind(number, parts[0] - sum(parts[1:]))
        return parts

    def _part(self, expression: Expression, low: float, high: float) -> Size:
        name = f"n{len(self._origins)}"
        self._origins[name] = {each.name for each in expression.free_symbols}
        return _multiple(name, 1, max(low, 0), max(high, 0))

    def _line(self, expression: Expression) -> tuple[Expression, int, int] | None:
        """The symbol, slope and offset of an expression that is linear in one unknown symbol."""
        offset, term = expression.as_coeff_Add()
        slope, unknown = term.as_coeff_Mul()
        if unknown.is_Symbol and unknown not in self._known and slope.is_Integer:
            return (unknown, int(slope), int(offset)) if offset.is_Integer else None
        return None

    # --- Translating ---

    def formula(self, expression: Expression) -> Size:
        if expression.is_Integer:
            return int(expression)
        if expression in self._known:
            return self._known[expression]
        values = {each: self._known.get(each) for each in expression.free_symbols}
        if all(isinstance(value, int) for value in values.values()):
            return int(expression.subs(values))
        name, operands = type(expression).__name__, expression.args
        if name in _ROUNDINGS:
            with suppress(Undecided):
                return _ROUNDINGS[name](*self._fraction(operands[0]))
        if name in ("Pow", "PowByNatural") and operands[1].is_Integer and operands[1] >= 0:
            return math.prod([self.formula(operands[0])] * int(operands[1]))
        if name in _ARITHMETIC:
            return reduce(_ARITHMETIC[name], map(self.formula, operands))
        raise undecided(expression)

    def _fraction(self, expression: Expression) -> tuple[Size, Size]:
        """The numerator and the denominator of a float, where rounding it cannot go astray."""
        name, operands = type(expression).__name__, expression.args
        if name in ("IntTrueDiv", "FloatTrueDiv"):
            (a, b), (c, d) = map(self._exact_fraction, operands)
            return a * d, b * c
        return self._exact_fraction(expression)

    def _exact_fraction(self, expression: Expression) -> tuple[Size, Size]:
        name, operands = type(expression).__name__, expression.args
        if name == "ToFloat":
            return self.formula(operands[0]), 1
        if expression.is_integer:
            return self.formula(expression), 1
        if expression.is_Float and expression.is_finite:
            numerator, denominator = float(expression).as_integer_ratio()
            if max(abs(numerator), denominator) <= _MOST_FRACTION:
                return numerator, denominator
        if name in ("Mul", "Add") and len(operands) == 2:
            (a, b), (c, d) = map(self._exact_fraction, operands)
            return a * c if name == "Mul" else a * d + c * b, b * d
        raise undecided(expression)

    def margin(self, condition: Expression) -> Size:
        """A formula that is negative just where the condition is false."""
        name, operands = type(condition).__name__, condition.args
        if name in ("BooleanTrue", "BooleanFalse"):
            return 0 if condition else -1
        if name in _CONNECTIVES:
            return _CONNECTIVES[name](map(self.margin, operands))
        if name in _RELATIONS:
            (a, b), (c, d) = map(self._fraction, operands)
            return _RELATIONS[name](a * _positive(d) - c * _positive(b))
        raise undecided(condition)


def _multiple(name: str, unit: int, low: float, high: float) -> Size:
    """A new size that `unit` divides. The call refuses one beyond the greatest size."""
    low, high = (int(min(end, MOST_SIZE)) for end in (low, high))
    return unit * symbol(name, -(-low // unit), high // unit)


def _positive(divisor: Size) -> Size:
    """A formula's quotient means nothing for any other divisor, and PyTorch refuses 0 itself."""
    if not at_most(0, divisor):
        operator.index(divisor)  # Raises `Undecided`, unless it is a number.
    return divisor


def _floor(dividend: Size, divisor: Size) -> Size:
    return -dividend // -divisor if is_below(divisor, 0) else dividend // _positive(divisor)


def _ceiling(dividend: Size, divisor: Size) -> Size:
    return -_floor(-dividend, divisor)


def _truncated(dividend: Size, divisor: Size) -> Size:
    return greatest(_floor(dividend, divisor), 0) + least(_ceiling(dividend, divisor), 0)


def _not(margins: Iterable[Size]) -> Size:
    [margin] = margins
    return -1 - margin


# By the names of SymPy's classes, and of those that PyTorch adds.
_ARITHMETIC: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Min": least,
    "Max": greatest,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), _floor),
    **dict.fromkeys(("Mod", "PythonMod"), lambda a, b: a - _floor(a, b) * b),
}
_ROUNDINGS = {"FloorToInt": _floor, "CeilToInt": _ceiling, "TruncToInt": _truncated}
_CONNECTIVES: dict[str, Callable[[Iterable[Size]], Size]] = {
    "And": lambda margins: least(*margins),
    "Or": lambda margins: greatest(*margins),
    "Not": _not,
}
# The margin, from the left side less the right.
_RELATIONS: dict[str, Callable[[Size], Size]] = {
    "Equality": lambda gap: least(gap, -gap),
    "Unequality": lambda gap: greatest(gap, -gap) - 1,
    "GreaterThan": lambda gap: gap,
    "StrictGreaterThan": lambda gap: gap - 1,
    "LessThan": lambda gap: -gap,
    "StrictLessThan": lambda gap: -gap - 1,
}
