"""The attributes and the arithmetic of a window that slides over a tensor."""

from typing import Any, TypeVar

from terrazzo import ir
from terrazzo.define import Attr, Op, kinds
from terrazzo.dialects.stablehlo.base import Checked, Shape
from terrazzo.support.limits import MOST_RANK
from terrazzo.support.sizes import Symbolic, greatest
from terrazzo.text import Parser

T = TypeVar("T")
Padding = tuple[tuple[int, int], ...]


def _is_padding(attribute: ir.Attribute) -> bool:
    if isinstance(attribute, ir.SizesAttr):
        return len(attribute.sizes) % 2 == 0
    if not isinstance(attribute, ir.DenseElements):
        return False
    type = attribute.type
    return type.element is ir.i64 and type.shape[1:] == (2,) and type.shape[0] <= MOST_RANK


def _wrap_padding(rows: Padding) -> ir.Attribute:
    """With a formula in it, it is one flat list."""
    if Symbolic in map(type, edges := [edge for row in rows for edge in row]):
        return kinds.SIZES.wrap(tuple(edges))
    return ir.DenseElements.of(ir.TensorType((len(rows), 2), ir.i64), rows)


def _unwrap_padding(attribute: Any) -> Padding:
    if isinstance(attribute, ir.SizesAttr):
        return tuple(zip(attribute.sizes[::2], attribute.sizes[1::2], strict=True))
    return tuple(map(tuple, attribute.array.tolist()))


def _parse_edges(parser: Parser) -> tuple[int, int]:
    parser.expect("[")
    low = kinds.SIZE.parse(parser)
    parser.expect(",")
    high = kinds.SIZE.parse(parser)
    parser.expect("]")
    return low, high


def _parse_flag(parser: Parser) -> bool:
    return bool(parser.parse_number(ir.i1).value)


PADDING = kinds.Kind[Padding](
    "a tensor of i64 with a row of two for each dimension",
    accepts=_is_padding,
    wrap=_wrap_padding,
    unwrap=_unwrap_padding,
    parse=lambda parser: tuple(parser.parse_list(lambda: _parse_edges(parser), "[]")),
    text=lambda rows: str([list(row) for row in rows]),
)
FLAGS = kinds.Kind[tuple[bool, ...]](
    "an array of i1",
    accepts=kinds.integers(ir.i1).accepts,
    wrap=kinds.integers(ir.i1).wrap,
    unwrap=lambda attribute: tuple(map(bool, attribute.values)),
    parse=lambda parser: tuple(parser.parse_list(lambda: _parse_flag(parser), "[]")),
    text=lambda flags: f"[{ir.commas(map(kinds.BOOL.text, flags))}]",
)


class PerDimension(Attr[tuple[T, ...]]):
    """An item for each dimension of a window. Where it is left out, every item reads as `fill`."""

    def __init__(self, kind: kinds.Kind[tuple[T, ...]], fill: T) -> None:
        super().__init__(kind)
        self.default = None
        self.fill = fill

    def __get__(self, op: Op, owner: type) -> tuple[T, ...]:
        assert isinstance(op, Windowed)
        return super().__get__(op, owner) or (self.fill,) * op.window_rank


class Windowed(Checked):
    @property
    def window_rank(self) -> int:
        raise NotImplementedError

    def check_window(self) -> None:
        """Each attribute of the window is as long as its rank. Steps are positive."""
        for field in self.layout.attributes:
            if isinstance(field, PerDimension):
                items: tuple[Any, ...] = getattr(self, field.name)
                self.check_length(f"'{field.name}'", items, self.window_rank)
                if field.kind in (kinds.I64_ARRAY, kinds.SIZES):
                    self.check_at_least(f"'{field.name}'", items, 1)


def window_counts(
    shape: Shape,
    base_dilations: Shape,
    padding: Padding,
    window: Shape,
    window_dilations: Shape,
    strides: Shape,
) -> Shape:
    """In how many places the window fits, along each dimension."""
    bases, spans = map(_dilated, shape, base_dilations), map(_dilated, window, window_dilations)
    return tuple(
        greatest((low + base + high - span) // stride + 1, 0)
        for base, (low, high), span, stride in zip(bases, padding, spans, strides, strict=True)
    )


def _dilated(size: int, dilation: int) -> int:
    return size + greatest(size - 1, 0) * (dilation - 1)
