"""Makes an op of symbolic size static, once a call has given the symbols their values."""

from collections.abc import Mapping, Sequence
from typing import Any

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.claims import with_sizes
from terrazzo.support.sizes import Size, evaluate, symbols_in


def symbols_of(root: ir.Operation) -> list[str]:
    """The names in its types and attributes, and in those of the ops inside it."""
    formulas: list[Size] = []
    for op in root.walk():
        for part in (*op.attributes.values(), *ir.types_of(op.operands + op.results)):
            formulas += _formulas_in(part)
    return [each.name for each in symbols_in(*formulas)]


def _formulas_in(part: ir.Attribute) -> Sequence[Size]:
    if isinstance(part, ir.TupleType):
        return [size for each in part.types for size in _formulas_in(each)]
    if isinstance(part, ir.SizesAttr):
        return part.sizes
    return part.shape if isinstance(part, ir.TensorType) and part.is_symbolic else ()


def at_sizes(op: ir.Operation, inputs: Sequence[ir.Value], values: Mapping[str, int]) -> ir.Block:
    """A block with a static copy. It takes what the op reads, and gives its results."""
    block = ir.Block(ir.types_of(inputs))
    assert op.parent is not None
    block.parent = op.parent.parent  # What an op means may depend on its module.
    mapping: dict[Any, Any] = dict(zip(inputs, block.arguments, strict=True))
    copy = block.insert(op.clone(mapping))
    block.insert(hlo.Return.create(copy.results))

    def number(size: Size) -> int:
        return evaluate(size, values)

    for value in mapping.values():
        if isinstance(value, ir.Value):
            value.type = with_sizes(value.type, number)
    for inner in copy.walk():
        for name, attribute in inner.attributes.items():
            if isinstance(attribute, ir.SizesAttr):
                inner.attributes[name] = ir.SizesAttr(tuple(map(number, attribute.sizes)))
    return block
