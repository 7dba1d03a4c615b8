"""Builds StableHLO for the nodes of an ATen graph, at the sizes that PyTorch traced them with."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from terrazzo import ir
from terrazzo.dialects import builtin
from terrazzo.frontends.torch import private
from terrazzo.frontends.torch.converters import CONVERTERS, ELEMENTS, Call, Fault, by_schema
from terrazzo.frontends.torch.numbers import NUMBERS, Number, computed
from terrazzo.frontends.torch.sizes import SizeTable
from terrazzo.lowering.entry import ENTRY
from terrazzo.support.sizes import Symbolic
from terrazzo.tensor import Tensor, full, function


def example_of(argument: Any) -> Any:
    """With a number, or a tensor that has sizes but no data, in place of each node."""
    return fx.map_arg(argument, lambda node: node.meta.get("val"))


def sizes_in(node: fx.Node) -> Any:
    """Examples of all that the node needs as sizes."""
    if not isinstance(node.target, private.OpOverload):
        return []
    arguments = zip(example_of(by_schema(node)), private.size_parameters(node.target), strict=True)
    return [example_of(node), *(x for x, is_size in arguments if is_size or torch.is_tensor(x))]


def module_of(types: Sequence[ir.Type], main: Callable[..., Sequence[Tensor]]) -> ir.Operation:
    with ir.at_end(top := ir.Block()):
        function(ENTRY, types, main)
    return builtin.Module(body=top)


class Translator:
    """Converts nodes in turn. A node's value is a `Tensor`, a list of them, or a number.

    A number is Python's own if it is static, else a formula if it has one, and else a `Number`.
    """

    def __init__(self, sizes: SizeTable) -> None:
        self.sizes = sizes
        self.values: dict[fx.Node, Any] = {}
        self.flags: dict[Fault, Tensor] = {}

    def convert(self, node: fx.Node) -> None:
        example = example_of(node)
        if node.target is operator.getitem:
            value = operator.getitem(*self.values_of(node.args))
        elif isinstance(example, NUMBERS):
            value = self._number(node, example)
        elif isinstance(example, torch.Tensor):
            [value] = self._tensors(node, [example])
        else:
            value = self._tensors(node, example)
        self.values[node] = value

    def values_of(self, argument: Any) -> Any:
        return fx.map_arg(argument, self.values.__getitem__)

    def _number(self, node: fx.Node, example: Any) -> Any:
        if isinstance(example, int | float):
            return example
        if isinstance(example, torch.SymInt) and (size := self.sizes.find(example)) is not None:
            return size
        if isinstance(node.target, private.OpOverload):  # It reads a size or a stride.
            return self.sizes.of(example)
        return computed(node, self.values_of(node.args))

    def _tensors(self, node: fx.Node, wanted: Sequence[Any]) -> list[Tensor | None]:
        results: Any = [None] * len(wanted)
        converter = CONVERTERS[node.target]
        is_empty = all(each is None or self.sizes.is_empty(each) for each in wanted)
        if converter.checks_empty or not is_empty:
            arguments = by_schema(node)
            call = Call(node.target, example_of(arguments), wanted, self.sizes, self.flags)
            values = map(self._argument, arguments, private.size_parameters(node.target))
            results = converter.convert(call, *values)
        return list(map(self._fit, [results] if isinstance(results, Tensor) else results, wanted))

    def _argument(self, argument: Any, is_size: bool) -> Any:
        """A formula where the schema has a `Scalar` is no size, and becomes a `Number` too."""
        value = self.values_of(argument)
        if isinstance(value, Symbolic) and not is_size:
            return Number(value, example_of(argument))
        return value

    def _fit(self, result: Tensor | None, example: torch.Tensor | None) -> Tensor | None:
        if example is None:
            return None
        if result is not None and result.rank == example.ndim:
            for number, size in zip(example.shape, result.shape, strict=True):
                self.sizes.bind(number, size)  # PyTorch may have made a new symbol for it.
        shape, element = self.sizes.shape_of(example), ELEMENTS[example.dtype]
        if result is None or 0 in shape:
            return full(shape, 0, element)
        return result.to(element).reshape(shape)
