"""The ops that make tensors, or move their elements to places that are known in advance."""

from typing import Any, Self

from terrazzo import ir
from terrazzo.define import Attr, Operand, Operands, Result, kinds
from terrazzo.dialects.stablehlo.base import (
    INTEGER,
    SCALAR,
    SIGNATURE,
    TENSOR,
    Checked,
    T,
    UsualForm,
    bit_width,
    sizes_at,
    tensor_of,
)
from terrazzo.dialects.stablehlo.claims import (
    equal,
    ordered,
)
from terrazzo.dialects.stablehlo.elementwise import NUMBER
from terrazzo.dialects.stablehlo.quantized import (
    check_moved,
    or_quantized,
    reshaped_axes,
    uniform_of,
)
from terrazzo.ir import Trait
from terrazzo.support.numbers import ceil_div
from terrazzo.support.sizes import greatest
from terrazzo.text import Parser, Printer


class Constant(Checked, name="stablehlo.constant", traits=(Trait.CONSTANT, Trait.PURE)):
    """The `value` of a quantized one has its raw integers, with either signedness."""

    value = Attr(kinds.DENSE)
    result = Result(TENSOR)
    quantization = "any"

    def __init__(self, value: ir.DenseElements, type: ir.Type | None = None) -> None:
        super().__init__(value, type or value.type)

    def verify_sized(self) -> None:
        type, quantized = self.value.type, uniform_of(self.result)
        element = type.element
        if quantized and INTEGER.test(element) and bit_width(element) == bit_width(quantized):
            type = type.with_element(quantized)
        self.check_types("its result", self.results, [type])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        if parser.accept("("):  # The generic form, but for the quotes.
            parser.expect(")")
            has_properties = parser.accept("<")
            attributes = parser.parse_dictionary()
            if has_properties:
                parser.expect(">")
                attributes |= parser.parse_optional_dictionary()
            parser.expect(":", "(", ")", "->")
            return cls.create((), [parser.parse_type()], attributes)
        attributes, value = parser.parse_optional_dictionary(), kinds.DENSE.parse(parser)
        return cls.create((), [value.type], attributes | {"value": value})

    def print(self, printer: Printer) -> None:
        if uniform_of(self.result):
            printer.write(f"() <{{value = {self.value}}}>")
            printer.attributes(self, ["value"])
            printer.write(f" : () -> {self.result.type}")
        else:
            printer.attributes(self, ["value"])
            printer.write(f" {self.value}")


class Iota(Checked, name="stablehlo.iota", traits=(Trait.PURE,)):
    """Each element is its own index along one dimension."""

    iota_dimension = Attr(kinds.I64)
    result = Result(tensor_of(or_quantized(NUMBER)))
    quantization = "any"
    dequantizes = True
    syntax = "`dim` `=` $iota_dimension attr-dict `:` type($result)"

    def verify_sized(self) -> None:
        self.check_dimensions("'iota_dimension'", [self.iota_dimension], self.result.shaped.rank)


class BroadcastInDim(Checked, name="stablehlo.broadcast_in_dim", traits=(Trait.PURE,)):
    """Dimension `i` becomes `broadcast_dimensions[i]`, and may grow if its size is 1."""

    operand = Operand(TENSOR)
    broadcast_dimensions = Attr(kinds.I64_ARRAY)
    result = Result(TENSOR)
    quantization = "any"
    syntax = f"$operand `,` `dims` `=` $broadcast_dimensions {SIGNATURE}"

    def verify_sized(self) -> None:
        check_broadcast(self, self.broadcast_dimensions)


def check_broadcast(op: Checked, dimensions: tuple[int, ...]) -> None:
    operand, result = op.operands[0].shaped, op.results[0].shaped
    op.check_length("'broadcast_dimensions'", dimensions, operand.rank)
    op.check_dimensions("'broadcast_dimensions'", dimensions, result.rank)
    check_moved(op, dict(enumerate(dimensions)))
    for size, dimension in zip(operand.shape, dimensions, strict=True):
        if size != 1 and not equal(size, result.shape[dimension]):
            raise op.error(f"cannot broadcast size {size} to {result.shape[dimension]}")


class Reshape(Checked, name="stablehlo.reshape", traits=(Trait.PURE,)):
    """The same elements in the same row-major order."""

    operand = Operand(TENSOR)
    result = Result(TENSOR)
    quantization = "any"
    syntax = f"$operand {SIGNATURE}"

    def verify_sized(self) -> None:
        check_reshape(self)


def check_reshape(op: Checked) -> None:
    operand, result = op.operands[0].shaped, op.results[0].shaped
    check_moved(op, reshaped_axes(op))
    if not equal(operand.size, result.size):
        raise op.error(f"cannot make {result.size} elements out of {operand.size}")


class Transpose(Checked, name="stablehlo.transpose", traits=(Trait.PURE,)):
    """Dimension `i` of the result is dimension `permutation[i]` of the operand."""

    operand = Operand(TENSOR)
    permutation = Attr(kinds.I64_ARRAY)
    result = Result(TENSOR)
    quantization = "any"
    syntax = f"$operand `,` `dims` `=` $permutation {SIGNATURE}"

    def verify_sized(self) -> None:
        operand = self.operand.shaped
        self.check_length("'permutation'", self.permutation, operand.rank)
        self.check_dimensions("'permutation'", self.permutation, operand.rank)
        self.check_shape("its result", self.result, sizes_at(operand.shape, self.permutation))
        check_moved(self, {source: axis for axis, source in enumerate(self.permutation)})


class Slice(UsualForm, name="stablehlo.slice", traits=(Trait.PURE,)):
    operand = Operand(TENSOR)
    start_indices = Attr(kinds.SIZES)
    limit_indices = Attr(kinds.SIZES)
    strides = Attr(kinds.SIZES)
    result = Result(TENSOR)
    quantization = "any"  # It keeps the element type, and so all of a quantized axis.
    shown = ("start_indices", "limit_indices", "strides")

    @property
    def ranges(self) -> list[tuple[int, int, int]]:
        """The start, limit and stride of each dimension."""
        return list(zip(self.start_indices, self.limit_indices, self.strides, strict=True))

    def verify_sized(self) -> None:
        operand = self.operand.shaped
        for name in self.shown:
            self.check_length(f"'{name}'", getattr(self, name), operand.rank)
        self.check_at_least("'strides'", self.strides, 1)
        for (start, limit, _), size in zip(self.ranges, operand.shape, strict=True):
            if not ordered(0, start, limit, size):
                raise self.error(f"cannot take {start}:{limit} from a dimension of size {size}")
        shape = (ceil_div(limit - start, stride) for start, limit, stride in self.ranges)
        self.check_result(shape, operand.element)

    @classmethod
    def parse_clauses(cls, parser: Parser) -> dict[str, Any]:
        def parse_range() -> tuple[int, int, int]:
            start = kinds.SIZE.parse(parser)
            parser.expect(":")
            limit = kinds.SIZE.parse(parser)
            return start, limit, kinds.SIZE.parse(parser) if parser.accept(":") else 1

        ranges = parser.parse_list(parse_range, "[]")
        return {name: [each[i] for each in ranges] for i, name in enumerate(cls.shown)}

    def clauses(self) -> str:
        def text(start: int, limit: int, stride: int) -> str:
            return f"{start}:{limit}" + ("" if stride == 1 else f":{stride}")

        return f" [{ir.commas(text(*each) for each in self.ranges)}]"


class Reverse(UsualForm, name="stablehlo.reverse", traits=(Trait.PURE,)):
    operand = Operand(T)
    dimensions = Attr(kinds.I64_ARRAY)
    result = Result(T)
    abbreviates = True
    shown = ("dimensions",)

    def verify_sized(self) -> None:
        self.check_dimensions("'dimensions'", self.dimensions, self.operand.shaped.rank)

    @classmethod
    def parse_clauses(cls, parser: Parser) -> dict[str, Any]:
        parser.expect(",", "dims", "=")
        return {"dimensions": kinds.I64_ARRAY.parse(parser)}

    def clauses(self) -> str:
        return f", dims = {list(self.dimensions)}"


class Concatenate(Checked, name="stablehlo.concatenate", traits=(Trait.PURE,)):
    inputs = Operands(TENSOR)
    dimension = Attr(kinds.I64)
    result = Result(TENSOR)
    syntax = f"$inputs `,` `dim` `=` $dimension {SIGNATURE}"

    def verify_sized(self) -> None:
        if not self.inputs:
            raise self.error("needs at least 1 operand")
        first, along = self.inputs[0].shaped, self.dimension
        self.check_dimensions("'dimension'", [along], first.rank)
        before, after, total = first.shape[:along], first.shape[along + 1 :], 0
        for position, input in enumerate(self.inputs):
            what, shape = f"operand {position}", input.shaped.shape
            self.check_length(f"the shape of {what}", shape, first.rank)
            self.check_shape(what, input, (*before, shape[along], *after))
            self.check_element(what, input, first.element)
            total += shape[along]
        self.check_result((*before, total, *after), first.element)


class Pad(Checked, name="stablehlo.pad", traits=(Trait.PURE,)):
    """Puts a value between the elements and then around them. Negative edges crop."""

    operand = Operand(TENSOR)
    padding_value = Operand(SCALAR)
    edge_padding_low = Attr(kinds.SIZES)
    edge_padding_high = Attr(kinds.SIZES)
    interior_padding = Attr(kinds.SIZES)
    result = Result(TENSOR)
    syntax = f"""$operand `,` $padding_value `,` `low` `=` $edge_padding_low
        `,` `high` `=` $edge_padding_high `,` `interior` `=` $interior_padding {SIGNATURE}"""

    def verify_sized(self) -> None:
        operand = self.operand.shaped
        self.check_element("'padding_value'", self.padding_value, operand.element)
        for field in self.layout.attributes:
            self.check_length(f"'{field.name}'", getattr(self, field.name), operand.rank)
        self.check_at_least("'interior_padding'", self.interior_padding, 0)
        amounts = self.edge_padding_low, self.edge_padding_high, self.interior_padding
        shape = (
            low + size + greatest(size - 1, 0) * interior + high
            for size, low, high, interior in zip(operand.shape, *amounts, strict=True)
        )
        self.check_result(shape, operand.element)
