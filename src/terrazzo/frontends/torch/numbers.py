"""Python numbers that only the call knows, and Python's arithmetic on them."""

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import fx

from terrazzo import ir, nn
from terrazzo.frontends.torch import private
from terrazzo.frontends.torch.sizes import undecided
from terrazzo.support.sizes import Size
from terrazzo.tensor import Tensor, full, where

NUMBERS = torch.SymInt, torch.SymFloat, torch.SymBool, int, float


def dtype_of(number: object) -> torch.dtype:
    """The type that holds a Python number, symbolic or not."""
    if isinstance(number, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(number, int | torch.SymInt) else torch.float64


class Number:
    """A formula, or a tensor of rank 0, which a converter gets in place of a Python number.

    It can become an operand. Any other use raises `Undecided`, so none can go wrong unnoticed.
    """

    __array_ufunc__ = None

    def __init__(self, value: Tensor | Size, example: Any) -> None:
        self.value, self.example = value, example

    def to(self, element: ir.Type) -> Tensor:
        value = self.value
        return value.to(element) if isinstance(value, Tensor) else full((), value, element)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise undecided(private.expression_of(self.example))

    __array__ = __bool__ = __float__ = __hash__ = __index__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __abs__ = __neg__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse


def computed(node: fx.Node, operands: list[Any]) -> Any:
    """The value of a node whose operands and result are numbers."""
    op: Any = node.target
    example, operands = node.meta["val"], private.tree_leaves(operands)
    if all(isinstance(each, int | float) for each in operands):
        return sum(operands) if op is torch.sym_sum else op(*operands)
    if op not in _FORMULAS:
        raise undecided(private.expression_of(example))
    examples = private.tree_leaves(fx.map_arg(node.args, lambda each: each.meta["val"]))
    element = max((_ELEMENTS[dtype_of(x)] for x in (example, *examples)), key=_WIDENING.index)
    tensors = [x.to(element) if isinstance(x, Number) else full((), x, element) for x in operands]
    return Number(_FORMULAS[op](*tensors).to(_ELEMENTS[dtype_of(example)]), example)


_ELEMENTS: dict[torch.dtype, ir.Type] = {
    torch.bool: ir.i1,
    torch.int64: ir.i64,
    torch.float64: ir.f64,
}
_WIDENING = list(_ELEMENTS.values())
_SAME_ON_TENSORS = "abs add and_ eq ge gt le lshift lt mul ne neg or_ pow sub truediv xor"
# Each gets its operands in the widest of their types and the result's.
_FORMULAS: dict[Any, Callable[..., Tensor]] = {
    **{(op := getattr(operator, name)): op for name in _SAME_ON_TENSORS.split()},
    **dict.fromkeys((operator.pos, torch.sym_float), lambda x: x),
    **dict.fromkeys((math.trunc, torch.sym_int), nn.truncate),
    **dict.fromkeys((math.sqrt, private.sym_sqrt), Tensor.sqrt),
    operator.floordiv: nn.floor_divide,
    operator.mod: nn.floor_mod,
    operator.rshift: lambda x, bits: nn.floor_divide(x, x.like(1) << bits.minimum(62)),
    math.floor: lambda x: x.floor() if x.is_float else x,
    math.ceil: lambda x: x.ceil() if x.is_float else x,
    torch.sym_max: Tensor.maximum,
    torch.sym_min: Tensor.minimum,
    torch.sym_not: operator.invert,
    torch.sym_ite: lambda condition, x, y: where(condition.to(ir.i1), x, y),
    torch.sym_sum: lambda first, *rest: sum(rest, first),
}
