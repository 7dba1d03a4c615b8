"""Evaluates the sizes and the conditions that an exported program holds as text.

A size is written as calls of SymPy's classes, and a condition in Python. Both are only parsed: the
tables below have all that they may do.
"""

import ast
import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from terrazzo.frontends.torch.numbers import NUMBERS
from terrazzo.frontends.torch.private import sym_sqrt
from terrazzo.support import Error

# Gives the value of a symbol from its name, or of a part of an input from the steps to it.
Lookup = Callable[[tuple[str | int, ...]], Any]
_MOST_EXPONENT = 64


def _bounded(op: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """A few characters could otherwise ask for an integer that fills the memory."""

    def apply(base: Any, exponent: Any) -> Any:
        if isinstance(exponent, int) and exponent > _MOST_EXPONENT:
            raise Error(f"it has an exponent of {exponent}, but the limit is {_MOST_EXPONENT}")
        return op(base, exponent)

    return apply


def _folding(op: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(op, operands)


_PLAIN = "abs add and_ eq floordiv ge gt le lt mod mul ne neg or_ pos rshift sub truediv xor"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    # As a graph's nodes and Python's text name them.
    **{f"_operator.{name}": getattr(operator, name) for name in _PLAIN.split()},
    "_operator.pow": _bounded(operator.pow),
    "_operator.lshift": _bounded(operator.lshift),
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "math.trunc": math.trunc,
    "torch.sym_float": torch.sym_float,
    "torch.sym_int": torch.sym_int,
    "torch.sym_ite": torch.sym_ite,
    "torch.sym_not": torch.sym_not,
    "abs": abs,
    **dict.fromkeys(("math.sqrt", "torch._sym_sqrt", "torch.sym_sqrt"), sym_sqrt),
    **dict.fromkeys(("torch.sym_max", "max", "Max"), _folding(torch.sym_max)),
    **dict.fromkeys(("torch.sym_min", "min", "Min"), _folding(torch.sym_min)),
    # SymPy's.
    "Integer": operator.pos,
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Pow": _bounded(operator.pow),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
}
_SYNTAX: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.USub: "neg",
    ast.And: "and_",
    ast.Or: "or_",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def is_arithmetic(name: str) -> bool:
    return "." in name and name in _FUNCTIONS


def apply(name: str, *operands: Any) -> Any:
    if not all(isinstance(each, NUMBERS) for each in operands):
        raise Error(f"it applies {name} to what is no number")
    return _FUNCTIONS[name](*operands)


def evaluate(text: str, lookup: Lookup) -> Any:
    def value(node: ast.AST) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
                return lookup((name,))
            case ast.Call(function, operands, []) if ast.unparse(function) in _FUNCTIONS:
                return apply(ast.unparse(function), *map(value, operands))
            case ast.UnaryOp(ast.Not(), operand):
                return apply("torch.sym_not", value(operand))
            case ast.UnaryOp(op, operand) if type(op) in _SYNTAX:
                return by_syntax(op, value(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _SYNTAX
            ):
                return by_syntax(op, value(left), value(right))
            case ast.BoolOp(op, operands):
                return reduce(lambda a, b: by_syntax(op, a, b), map(value, operands))
        return lookup(steps(node))

    def by_syntax(op: ast.AST, *operands: Any) -> Any:
        return apply(f"_operator.{_SYNTAX[type(op)]}", *operands)

    def steps(node: ast.AST) -> tuple[str | int, ...]:
        """`L['x'].size()[1]` is ('x', 'size', 1)."""
        match node:
            case ast.Name("L"):
                return ()
            case ast.Subscript(owner, ast.Constant(str() | int() as key)):
                return *steps(owner), key
            case ast.Attribute(owner, name) | ast.Call(ast.Attribute(owner, name), [], []):
                return *steps(owner), name
        raise SyntaxError

    try:
        return value(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, ArithmeticError) as error:
        raise Error(f"it has the formula {text!r:.200}, which is not supported") from error
