"""What StableHLO's ops share: their types, their checks and the usual custom form."""

import itertools
import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar, Literal, NamedTuple, Self

from terrazzo import ir
from terrazzo.define import Constraint, Op, TypeVariable, kinds
from terrazzo.dialects.quant import UniformType
from terrazzo.dialects.stablehlo.attributes import Dimensions
from terrazzo.dialects.stablehlo.claims import (
    Claims,
    equal,
    has_known_encoding,
    has_open_types,
    ordered,
    same_shape,
    same_type,
    same_types,
    with_sizes,
)
from terrazzo.dialects.stablehlo.quantized import (
    baseline,
    check_parameters,
    or_quantized,
    uniform_of,
)
from terrazzo.support import Error
from terrazzo.support.sizes import Size, symbol
from terrazzo.text import Parser, Printer

Shape = tuple[int, ...]


def _is_integer(element: ir.Type, signedness: str) -> bool:
    return (
        isinstance(element, ir.IntegerType)
        and element.signedness == signedness
        and element.width in (2, 4, 8, 16, 32, 64)
    )


# Constraints on elements. StableHLO reads a signless integer as signed.
BOOLEAN = Constraint("booleans", lambda element: element is ir.i1)
SIGNED = Constraint("signed integers", lambda element: _is_integer(element, ""))
UNSIGNED = Constraint("unsigned integers", lambda element: _is_integer(element, "u"))
INTEGER = Constraint("integers", (SIGNED | UNSIGNED).test)
_FOREIGN_FLOATS = ("tf32", "f80", "f128")  # MLIR has them, and StableHLO does not.
FLOAT = Constraint(
    "floats",
    lambda element: isinstance(element, ir.FloatType) and element.name not in _FOREIGN_FLOATS,
)
COMPLEX = Constraint(
    "complex numbers", {ir.ComplexType(ir.f32), ir.ComplexType(ir.f64)}.__contains__
)
ANY_ELEMENT = Constraint("booleans or numbers", (FLOAT | INTEGER | BOOLEAN | COMPLEX).test)
# No device computes in these, so they are emulated on bytes.
NARROW = Constraint(
    "integers of 2 or 4 bits, or floats of 4, 6 or 8",
    lambda element: (
        (INTEGER.test(element) and bit_width(element) < 8)
        or (FLOAT.test(element) and bit_width(element) <= 8)
    ),
)
ORDINARY = Constraint(
    "booleans, integers of 8 to 64 bits, f16, bf16, f32, f64 or complex numbers",
    cache(lambda element: ANY_ELEMENT.test(element) and not NARROW.test(element)),
)


def tensor_of(elements: Constraint) -> Constraint:
    def test(type: ir.Type) -> bool:
        is_plain = isinstance(type, ir.TensorType) and has_known_encoding(type)
        return is_plain and elements.test(ir.element_of(type))

    return Constraint(f"a tensor of {elements.description}", test)


def scalar_of(elements: Constraint) -> Constraint:
    is_tensor = tensor_of(elements).test
    return Constraint(
        f"a rank-0 tensor of {elements.description}",
        lambda type: isinstance(type, ir.TensorType) and not type.shape and is_tensor(type),
    )


TENSOR = tensor_of(or_quantized(ANY_ELEMENT))
SCALAR = scalar_of(or_quantized(ANY_ELEMENT))
T = TypeVariable(TENSOR)
TOKEN = kinds.bare_type("!stablehlo.token")
TENSOR_OR_TOKEN = Constraint(
    f"{TENSOR.description}, or a token", lambda type: type is TOKEN or TENSOR.test(type)
)


def _is_value(type: ir.Type) -> bool:
    if isinstance(type, ir.TupleType):
        return all(map(_is_value, type.types))
    return TENSOR_OR_TOKEN.test(type)


VALUE = Constraint(f"{TENSOR.description}, a token or a tuple", _is_value)
# How most custom forms end.
SIGNATURE = "attr-dict `:` functional-type(operands, results)"


def scalar_type(element: ir.Type) -> ir.TensorType:
    return ir.TensorType((), element)


def bit_width(element: ir.Type) -> int:
    if isinstance(element, ir.ComplexType):
        return 2 * bit_width(element.element)
    if isinstance(element, UniformType):
        return element.storage.type.width
    assert isinstance(element, ir.IntegerType | ir.FloatType)
    return element.width


def other_dimensions(rank: int, taken: Sequence[int]) -> Dimensions:
    return tuple(dimension for dimension in range(rank) if dimension not in taken)


def sizes_at(shape: Shape, dimensions: Iterable[int]) -> Shape:
    return tuple(shape[dimension] for dimension in dimensions)


class Checked(Op):
    """An op with the checks that verifiers are made of. `what` names a part in their errors."""

    # The quantized tensors that it takes: none, those with one scale, or any.
    quantization: ClassVar[Literal["none", "per tensor", "any"]] = "per tensor"
    # Whether it computes on the floats that those stand for, and quantizes its results. Their
    # scales and zero points may then differ. Any other op passes raw integers on.
    dequantizes: ClassVar[bool] = False

    def tolerates(self, found: ir.Type, declared: ir.Type) -> bool:
        if self.dequantizes:
            return same_type(baseline(found), baseline(declared))
        return same_type(found, declared)

    def check_declaration(self) -> None:
        super().check_declaration()
        for value in (*self.operands, *self.results):
            if element := uniform_of(value):
                if self.quantization == "none":
                    raise self.error(f"takes no quantized tensors, but has a {value.type}")
                if self.quantization == "per tensor" and not element.is_per_tensor:
                    raise self.error(f"needs one scale for all of a tensor, but has a {value.type}")
                check_parameters(self, value, element)

    def verify(self) -> None:
        if has_open_types(self):
            signature = ir.FunctionType(ir.types_of(self.operands), ir.types_of(self.results))
            outlines = tuple(tuple(map(_Outline.of, region.blocks)) for region in self.regions)
            form: Any = type(self), signature, (*self.attributes.items(),), outlines
            _verify_with_unknowns(*form)
        else:
            self.verify_sized()

    def verify_sized(self) -> None:
        """The op's own rules, which see no `?`. They compare sizes by means of `claims`."""

    def check_length(self, what: str, items: Sequence[object], length: int) -> None:
        if not equal(len(items), length):
            raise self.error(f"needs {what} to have length {length}, not {len(items)}")

    def check_dimensions(self, what: str, dimensions: Sequence[int], rank: int) -> None:
        """They are distinct dimensions of a tensor of this rank."""
        for position, dimension in enumerate(dimensions):
            if not 0 <= dimension < rank:
                raise self.error(f"has dimension {dimension} in {what}, but the rank is {rank}")
            if dimension in dimensions[:position]:
                raise self.error(f"has dimension {dimension} twice in {what}")

    def check_at_least(self, what: str, numbers: Sequence[int], least: int) -> None:
        if not all(ordered(least, number) for number in numbers):
            raise self.error(f"needs {what} to be at least {least}, not {ir.commas(numbers)}")

    def check_shape(self, what: str, value: ir.Value, shape: Iterable[int]) -> None:
        shape = tuple(shape)
        if not same_shape(value.shaped.shape, shape):
            raise self.error(f"needs {what} to have shape {list(shape)}, but it is {value.type}")

    def check_element(self, what: str, value: ir.Value, element: ir.Type) -> None:
        found = value.shaped.element
        if found is not element and not self.tolerates(found, element):
            raise self.error(f"needs {what} to hold {element}, but it is {value.type}")

    def check_result(self, shape: Iterable[int], element: ir.Type) -> None:
        self.check_shape("its result", self.results[0], shape)
        self.check_element("its result", self.results[0], element)

    def check_types(self, what: str, values: Sequence[ir.Value], types: Sequence[ir.Type]) -> None:
        found = ir.types_of(values)
        if not same_types(found, types):
            raise self.error(f"needs {what} to be ({ir.commas(types)}), not ({ir.commas(found)})")

    def returned(self, what: str, block: ir.Block) -> tuple[ir.Value, ...]:
        """What a block of this op gives back."""
        if block.terminator.name != "stablehlo.return":
            raise self.error(f"needs {what} to end with 'stablehlo.return'")
        return block.terminator.operands

    def check_region(self, what: str, block: ir.Block, type: ir.FunctionType) -> None:
        self.check_types(f"the arguments of {what}", block.arguments, type.inputs)
        self.check_types(f"the results of {what}", self.returned(what, block), type.results)

    def check_same_shape(self, what: str, values: Sequence[ir.Value]) -> ir.ShapedType:
        """There is at least one. Returns the type of the first."""
        if not values:
            raise self.error("needs at least 1 input")
        for value in values:
            self.check_shape(f"each of {what}", value, values[0].shaped.shape)
        return values[0].shaped


_UNKNOWN = re.compile(r"\?[0-9]+\{0\.\.\}")
_FORMULAS = re.compile(r", #sizes\.of<[^>]*\?[^>]*>")


class _Outline(NamedTuple):
    """What a verifier sees of a block."""

    arguments: tuple[ir.Type, ...]
    terminator: type[ir.Operation]
    returned: tuple[ir.Type, ...]

    @classmethod
    def of(cls, block: ir.Block) -> Self:
        end = block.terminator
        return cls(ir.types_of(block.arguments), type(end), ir.types_of(end.operands))


@lru_cache(maxsize=1 << 10)
def _verify_with_unknowns(
    kind: type[Checked],
    type: ir.FunctionType,
    attributes: tuple[tuple[str, ir.Attribute], ...],
    outlines: tuple[tuple[_Outline, ...], ...],
) -> None:
    """Verifies a stand-in for an op, which has a symbol of its own for each `?`."""
    names = itertools.count()

    def close(size: Size) -> Size:
        return symbol(f"?{next(names)}", 0) if size == ir.DYNAMIC else size

    def taking(types: Sequence[ir.Type]) -> ir.Block:
        return ir.Block(with_sizes(each, close) for each in types)

    def block_of(outline: _Outline) -> ir.Block:
        block = taking(outline.arguments)
        block.insert(outline.terminator.create(taking(outline.returned).arguments))
        return block

    operands, results = (taking(types).arguments for types in (type.inputs, type.results))
    regions = [ir.Region(*map(block_of, blocks)) for blocks in outlines]
    try:
        with Claims():
            kind.create(operands, ir.types_of(results), dict(attributes), regions).verify_sized()
    except Error as error:
        raise Error(_UNKNOWN.sub("?", _FORMULAS.sub("", error.message))) from None


class UsualForm(Checked):
    """Written `%operands clauses {attributes} : types`, with one result.

    This is for the forms that `syntax` cannot describe. A subclass overrides the pieces.
    """

    # Whether one type is written in place of a signature whose types are all the same.
    abbreviates: ClassVar[bool] = False
    # The attributes that the clauses show.
    shown: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def parse_clauses(cls, parser: Parser) -> dict[str, Any]:
        """The values of the attribute fields that follow the operands."""
        return {}

    def clauses(self) -> str:
        return ""

    @classmethod
    def parse_signature(cls, parser: Parser, operand_count: int) -> ir.FunctionType:
        if parser.peek("(") or not cls.abbreviates:
            return parser.parse_function_type()
        type = parser.parse_type()
        return ir.FunctionType((type,) * operand_count, (type,))

    def signature(self) -> str:
        type = self.results[0].type
        if self.abbreviates and all(operand.type is type for operand in self.operands):
            return str(type)
        return Printer.signature(self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        if cls.syntax is not None:
            return super().parse(parser)
        uses, clauses = parser.parse_uses(), cls.parse_clauses(parser)
        attributes = parser.parse_optional_dictionary()
        for field in cls.layout.attributes:
            if field.name in clauses:
                field.store(attributes, clauses[field.name])
        parser.expect(":")
        signature = cls.parse_signature(parser, len(uses))
        return cls.create(parser.resolve_all(uses, signature.inputs), signature.results, attributes)

    def print(self, printer: Printer) -> None:
        if self.syntax is not None:
            super().print(printer)
            return
        printer.write(f" {printer.names(self.operands)}{self.clauses()}")
        printer.attributes(self, self.shown)
        printer.write(f" : {self.signature()}")


def accept_clause(parser: Parser, keyword: str) -> bool:
    """Reads `, keyword =` if that comes next."""
    start = parser.position
    if parser.accept(",") and parser.accept(keyword):
        parser.expect("=")
        return True
    parser.position = start
    return False
