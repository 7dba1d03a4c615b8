"""The ops that combine many elements into one with a region."""

from collections.abc import Sequence
from typing import Self

from terrazzo import ir
from terrazzo.define import Attr, Body, Operands, Results, kinds
from terrazzo.dialects.quant import UniformType
from terrazzo.dialects.stablehlo.base import (
    BOOLEAN,
    COMPLEX,
    FLOAT,
    INTEGER,
    SCALAR,
    TENSOR,
    Checked,
    Shape,
    bit_width,
    other_dimensions,
    scalar_type,
    sizes_at,
)
from terrazzo.dialects.stablehlo.control import Return
from terrazzo.dialects.stablehlo.elementwise import Binary
from terrazzo.dialects.stablehlo.windows import PADDING, PerDimension, Windowed, window_counts
from terrazzo.ir import Trait, registry
from terrazzo.support import Location
from terrazzo.text import Argument, Parser, Printer, Use


def is_promotable(narrow: ir.Type, wide: ir.Type) -> bool:
    if isinstance(narrow, UniformType) and isinstance(wide, UniformType):
        return narrow.expressed is wide.expressed and bit_width(narrow) <= bit_width(wide)
    alike = any(
        kind.test(narrow) and kind.test(wide) for kind in (BOOLEAN, INTEGER, FLOAT, COMPLEX)
    )
    return alike and bit_width(narrow) <= bit_width(wide)


class Combining(Checked, traits=(Trait.RECURSIVE_EFFECTS,)):
    """An op with n results, whose region takes n scalars so far and n more, and gives n.

    The region works in the element types of the results. Operands may be narrower than that.
    """

    equal_groups = True

    @property
    def combiner(self) -> Binary | None:
        """The op that is all of the region, if it takes the two arguments in order or commutes."""
        block = self.regions[0].block
        op, end = block.first, block.terminator
        if not isinstance(op, Binary) or op.next is not end or end.operands != op.results:
            return None
        is_swapped = Trait.COMMUTATIVE in op.traits and [op.rhs, op.lhs] == block.arguments
        return op if is_swapped or [op.lhs, op.rhs] == block.arguments else None

    def check_alike(self, what: str, values: Sequence[ir.Value]) -> ir.ShapedType:
        """There is one for each result, and they have one shape. Returns the type of the first."""
        first = self.check_same_shape(what, values)
        self.check_length(what, values, len(self.results))
        for value, result in zip(values, self.results, strict=True):
            narrow, wide = value.shaped.element, result.shaped.element
            if not is_promotable(narrow, wide):
                raise self.error(f"cannot promote {narrow} in {what} to its result's {wide}")
        return first

    def check_results(self, shape: Shape) -> None:
        scalars = tuple(scalar_type(result.shaped.element) for result in self.results)
        type = ir.FunctionType(scalars * 2, scalars)
        self.check_region("its region", self.regions[0].block, type)
        for result in self.results:
            self.check_shape("its result", result, shape)


class Reduce(Combining, name="stablehlo.reduce"):
    """Combines along `dimensions`. The body is taken to be associative."""

    inputs = Operands(TENSOR)
    init_values = Operands(SCALAR)
    dimensions = Attr(kinds.I64_ARRAY)
    outputs = Results(TENSOR)
    body = Body()

    def verify_sized(self) -> None:
        input = self.check_alike("'inputs'", self.inputs)
        self.check_alike("'init_values'", self.init_values)
        self.check_dimensions("'dimensions'", self.dimensions, input.rank)
        self.check_results(sizes_at(input.shape, other_dimensions(input.rank, self.dimensions)))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        pairs = parser.parse_list(lambda: _parse_input(parser))
        location = Location(parser.source, parser.position)
        applied = _parse_applied(parser) if parser.accept("applies") else None
        parser.expect("across", "dimensions", "=")
        dimensions = kinds.I64_ARRAY.wrap(kinds.I64_ARRAY.parse(parser))
        attributes = parser.parse_optional_dictionary() | {"dimensions": dimensions}
        parser.expect(":")
        signature = parser.parse_function_type()
        uses = [input for input, _ in pairs] + [init for _, init in pairs]
        operands = parser.resolve_all(uses, signature.inputs)
        if applied:
            body = _applying(applied, ir.element_of(operands[0].type), location)
        else:
            body = _parse_reducer(parser, len(pairs))
        return cls.create(operands, signature.results, attributes, [body])

    def print(self, printer: Printer) -> None:
        pairs = zip(self.inputs, self.init_values, strict=True)
        printer.write(ir.commas(f"({printer.name(a)} init: {printer.name(b)})" for a, b in pairs))
        applied = self._applied()
        if applied:
            printer.write(f" applies {applied.name}")
        printer.write(f" across dimensions = {list(self.dimensions)}")
        printer.attributes(self, ["dimensions"])
        printer.write(f" : {printer.signature(self)}")
        if not applied:
            printer.newline()
            printer.write(" reducer")
            count = len(self.inputs)
            for first in range(count):
                printer.write(f"({printer.typed_names(self.body.arguments[first::count])}) ")
            printer.region(self.regions[0], arguments=False)

    def _applied(self) -> Binary | None:
        """The op that the short form names in place of the body, where that loses nothing."""
        op = self.combiner
        if op is None or Trait.COMMUTATIVE not in op.traits or op.lhs.index != 0:
            return None
        is_plain = not op.attributes and not self.body.terminator.attributes
        return (
            op if is_plain and op.result.shaped.element is self.inputs[0].shaped.element else None
        )


def _parse_input(parser: Parser) -> tuple[Use, Use]:
    parser.expect("(")
    input = parser.parse_use()
    parser.expect("init", ":")
    init = parser.parse_use()
    parser.expect(")")
    return input, init


def _parse_applied(parser: Parser) -> type[Binary]:
    start, found = parser.position, registry.find_op(parser.parse_keyword())
    if found is None or not issubclass(found, Binary):
        raise parser.error("expected a binary op such as 'stablehlo.add'", start)
    return found


def _applying(kind: type[Binary], element: ir.Type, location: Location) -> ir.Region:
    block = ir.Block([scalar_type(element)] * 2)
    op = block.insert(kind.create(block.arguments, [scalar_type(element)], location=location))
    block.insert(Return.create(op.results, location=location))
    return ir.Region(block)


def _parse_reducer(parser: Parser, count: int) -> ir.Region:
    """The arguments are written in pairs, one for each input."""
    firsts: list[Argument] = []
    seconds: list[Argument] = []
    parser.expect("reducer")
    for _ in range(count):
        parser.expect("(")
        firsts.append(parser.parse_argument())
        parser.expect(",")
        seconds.append(parser.parse_argument())
        parser.expect(")")
    return parser.parse_region(firsts + seconds)


class ReduceWindow(Combining, Windowed, name="stablehlo.reduce_window"):
    """Combines each window. Padding and the holes of a dilated input hold the initial values."""

    inputs = Operands(TENSOR)
    init_values = Operands(SCALAR)
    window_dimensions = Attr(kinds.SIZES)
    outputs = Results(TENSOR)
    body = Body()
    window_strides = PerDimension(kinds.SIZES, 1)
    base_dilations = PerDimension(kinds.SIZES, 1)
    window_dilations = PerDimension(kinds.SIZES, 1)
    padding = PerDimension(PADDING, (0, 0))

    @property
    def window_rank(self) -> int:
        return len(self.window_dimensions)

    def verify_sized(self) -> None:
        input = self.check_alike("'inputs'", self.inputs)
        self.check_alike("'init_values'", self.init_values)
        self.check_length("'window_dimensions'", self.window_dimensions, input.rank)
        self.check_at_least("'window_dimensions'", self.window_dimensions, 1)
        self.check_window()
        base = input.shape, self.base_dilations, self.padding
        window = self.window_dimensions, self.window_dilations, self.window_strides
        self.check_results(window_counts(*base, *window))
