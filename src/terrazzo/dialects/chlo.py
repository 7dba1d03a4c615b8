"""CHLO: the functions that frontends use and StableHLO itself lacks."""

from typing import ClassVar, Self

from terrazzo import ir
from terrazzo.define import Attr, Body, Operand, Operands, Result, Results, bools_like, kinds
from terrazzo.dialects.stablehlo.attributes import DimensionNumbers, Dimensions, DotDimensionNumbers
from terrazzo.dialects.stablehlo.base import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    TENSOR,
    Checked,
    T,
    other_dimensions,
    sizes_at,
    tensor_of,
)
from terrazzo.dialects.stablehlo.calls import CustomCall
from terrazzo.dialects.stablehlo.claims import (
    equal,
    ordered,
    same_shape,
)
from terrazzo.dialects.stablehlo.contractions import Contraction
from terrazzo.dialects.stablehlo.elementwise import INEXACT, NUMBER, Binary, Elementwise, Unary
from terrazzo.text import Parser, Printer

_SEGMENTS = "operandSegmentSizes", "resultSegmentSizes"


class TopK(Checked, name="chlo.top_k", traits=(ir.Trait.PURE,)):
    """The `k` greatest of each row, the greatest first, and of equal ones the earliest.

    Floats are in total order.
    """

    operand = Operand(tensor_of(BOOLEAN | INTEGER | FLOAT))
    k = Attr(kinds.SIZE)
    values = Result(TENSOR)
    indices = Result(TENSOR)
    syntax = """`(` $operand `,` `k` `=` $k `)` attr-dict
        `:` type($operand) `->` `(` type($values) `,` type($indices) `)`"""

    def verify_sized(self) -> None:
        operand = self.operand.shaped
        if not operand.rank or not ordered(0, self.k, operand.shape[-1]):
            raise self.error(f"cannot take {self.k} from each row of {operand}")
        values = operand.with_shape((*operand.shape[:-1], self.k))
        self.check_types("its results", self.results, [values, values.with_element(ir.i32)])


class RaggedDotDimensionNumbers(DimensionNumbers):
    mnemonic: ClassVar[str] = "#chlo.ragged_dot"
    lhs_batching_dimensions: Dimensions = ()
    rhs_batching_dimensions: Dimensions = ()
    lhs_contracting_dimensions: Dimensions = ()
    rhs_contracting_dimensions: Dimensions = ()
    lhs_ragged_dimensions: Dimensions = ()
    rhs_group_dimensions: Dimensions = ()


class RaggedDot(Contraction, name="chlo.ragged_dot"):
    """A `dot_general` in which one dimension of `lhs` is cut into groups of the given sizes.

    If that dimension is contracted, each group has a result of its own, along a new first
    dimension. If it is a batch dimension, the groups change nothing. Otherwise each group has its
    own slice of `rhs`. What lies beyond the last group counts as zero.
    """

    group_sizes = Operand(tensor_of(INTEGER))
    ragged_dot_dimension_numbers = Attr(
        kinds.attribute_of(RaggedDotDimensionNumbers, "a #chlo.ragged_dot")
    )
    result = Result(TENSOR)
    precision_config = Attr(kinds.ARRAY, default=None)

    @property
    def dot_dimension_numbers(self) -> DotDimensionNumbers:
        numbers = self.ragged_dot_dimension_numbers
        return DotDimensionNumbers(
            *(getattr(numbers, name) for name in DotDimensionNumbers._fields)
        )

    @property
    def ragged_axis(self) -> int:
        return self.ragged_dot_dimension_numbers.lhs_ragged_dimensions[0]

    @property
    def size_axes(self) -> Dimensions:
        """The dimension of `lhs` for each but the last of `group_sizes`."""
        numbers, ragged = self.ragged_dot_dimension_numbers, self.ragged_axis
        batch, summed = numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions
        free = other_dimensions(self.lhs.shaped.rank, batch + summed)
        order = batch + (summed if ragged in summed else free)
        return order[: order.index(ragged)] if self.group_sizes.shaped.rank > 1 else ()

    def verify_sized(self) -> None:
        super().verify_sized()
        numbers, lhs = self.ragged_dot_dimension_numbers, self.lhs.shaped
        grouped, count = numbers.rhs_group_dimensions, self.group_sizes.shaped.shape[-1:] or (1,)
        shape = self.product_shape(self.dot_dimension_numbers, grouped)
        self.check_length("'lhs_ragged_dimensions'", numbers.lhs_ragged_dimensions, 1)
        self.check_dimensions("'lhs_ragged_dimensions'", [self.ragged_axis], lhs.rank)
        sizes = sizes_at(lhs.shape, self.size_axes) + count
        self.check_shape("'group_sizes'", self.group_sizes, sizes)
        is_summed = self.ragged_axis in numbers.lhs_contracting_dimensions
        is_free = not is_summed and self.ragged_axis not in numbers.lhs_batching_dimensions
        if not same_shape(
            sizes_at(self.rhs.shaped.shape, grouped), wanted := count if is_free else ()
        ):
            raise self.error(f"needs the sizes {list(wanted)} at 'rhs_group_dimensions'")
        self.check_shape("its result", self.result, count + shape if is_summed else shape)


class Scan(Checked, name="chlo.scan", traits=(ir.Trait.RECURSIVE_EFFECTS,)):
    """Runs its body on each slice of the inputs along `dimension`, and on carried values.

    The body gives a slice of each output and then the next carried values. The results are the
    outputs and then the last carried values.
    """

    inputs = Operands(TENSOR)
    inits = Operands(TENSOR)
    dimension = Attr(kinds.I64)
    outputs_and_carries = Results(TENSOR)
    body = Body()
    scan_dim_size = Attr(kinds.I64, default=None)
    is_reverse = Attr(kinds.BOOL, default=False)
    is_associative = Attr(kinds.BOOL, default=None)

    @property
    def outputs(self) -> tuple[ir.Value, ...]:
        return self.results[: len(self.results) - len(self.inits)]

    @property
    def length(self) -> int:
        sizes = (value.shaped.shape[self.dimension] for value in (*self.inputs, *self.outputs))
        return next(sizes, self.scan_dim_size or 0)

    def verify_sized(self) -> None:
        carried, axis = ir.types_of(self.inits), self.dimension
        self.check_types("its last results", self.results[len(self.outputs) :], carried)
        for value in (*self.inputs, *self.outputs):
            self.check_dimensions("'dimension'", [axis], value.shaped.rank)
            if not equal(value.shaped.shape[axis], self.length):
                raise self.error(f"scans {self.length} slices, but has a {value.type}")
        given = self.scan_dim_size
        if given is not None and (given < 0 or not equal(given, self.length)):
            raise self.error(f"cannot have a 'scan_dim_size' of {given}")
        inputs, outputs = (tuple(map(self.slice_type, vs)) for vs in (self.inputs, self.outputs))
        self.check_region(
            "its body", self.body, ir.FunctionType(inputs + carried, outputs + carried)
        )

    def slice_type(self, value: ir.Value) -> ir.ShapedType:
        shape = value.shaped.shape
        return value.shaped.with_shape(shape[: self.dimension] + shape[self.dimension + 1 :])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        inputs = parser.parse_uses("()")
        parser.expect("inits")
        inits = parser.parse_uses("()")
        parser.expect("dimension", "=")
        attributes = {"dimension": kinds.I64.wrap(kinds.I64.parse(parser))}
        attributes |= parser.parse_optional_dictionary("attributes")
        body = parser.parse_region()
        parser.expect(":")
        signature = parser.parse_function_type()
        counts = len(inputs), len(signature.results) - len(inits)
        for name, count in zip(_SEGMENTS, counts, strict=True):
            attributes[name] = kinds.I32_ARRAY.wrap((count, len(inits)))
        operands = parser.resolve_all(inputs + inits, signature.inputs)
        return cls.create(operands, signature.results, attributes, [body])

    def print(self, printer: Printer) -> None:
        printer.write(f"({printer.names(self.inputs)}) inits ({printer.names(self.inits)})")
        printer.write(f" dimension={self.dimension}")
        printer.attributes(self, ["dimension", *_SEGMENTS], keyword="attributes")
        printer.write(" ")
        printer.region(self.regions[0])
        printer.write(f" : {printer.signature(self)}")


class Arrowed(Elementwise):
    """Written `%x, %y : type, type -> type`."""

    @classmethod
    def parse_signature(cls, parser: Parser, operand_count: int) -> ir.FunctionType:
        operands = tuple(parser.parse_types())
        parser.expect("->")
        return ir.FunctionType(operands, (parser.parse_type(),))

    def signature(self) -> str:
        return f"{ir.commas(ir.types_of(self.operands))} -> {self.result.type}"


class Function(Arrowed, Unary):
    """A function of one number."""


class Test(Arrowed):
    """A question about one float."""

    elements = FLOAT
    operand = Operand(T)
    result = Result(bools_like(T))


class Erf(Function, name="chlo.erf"):
    elements = FLOAT


class Erfc(Function, name="chlo.erfc"):
    elements = FLOAT


class ErfInv(Function, name="chlo.erf_inv"):
    elements = FLOAT


class Tan(Function, name="chlo.tan"):
    elements = INEXACT


class Sinh(Function, name="chlo.sinh"):
    elements = INEXACT


class Cosh(Function, name="chlo.cosh"):
    elements = INEXACT


class Asin(Function, name="chlo.asin"):
    elements = INEXACT


class Acos(Function, name="chlo.acos"):
    elements = INEXACT


class Atan(Function, name="chlo.atan"):
    elements = INEXACT


class Asinh(Function, name="chlo.asinh"):
    elements = INEXACT


class Acosh(Function, name="chlo.acosh"):
    elements = INEXACT


class Atanh(Function, name="chlo.atanh"):
    elements = INEXACT


class Conj(Function, name="chlo.conj"):
    elements = INEXACT


class Lgamma(Function, name="chlo.lgamma"):
    """The logarithm of the gamma function's magnitude."""

    elements = FLOAT


class Digamma(Function, name="chlo.digamma"):
    """The derivative of `lgamma`. NaN at its poles."""

    elements = FLOAT


class Polygamma(Arrowed, Binary, name="chlo.polygamma"):
    """The derivative of `digamma` whose order is `lhs`, at `rhs`."""

    elements = FLOAT


class Zeta(Arrowed, Binary, name="chlo.zeta"):
    """Hurwitz's function: the sum of (`rhs` + k) to the power of -`lhs`, for k from 0 up."""

    elements = FLOAT


class BesselI1e(Function, name="chlo.bessel_i1e"):
    """The modified Bessel function of order 1, times exp(-|x|)."""

    elements = FLOAT


class NextAfter(Arrowed, Binary, name="chlo.next_after"):
    """The float next to `lhs` on the way to `rhs`."""

    elements = FLOAT


class Mulhi(Arrowed, Binary, name="chlo.mulhi"):
    """The high half of the full product."""

    elements = INTEGER


class IsInf(Test, name="chlo.is_inf"):
    pass


class IsPosInf(Test, name="chlo.is_pos_inf"):
    pass


class IsNegInf(Test, name="chlo.is_neg_inf"):
    pass


class Square(Function, name="chlo.square"):
    elements = NUMBER


# JAX 0.12 writes these functions as calls to kernels of its own, one for each of its platforms.
KERNELS = {
    f"{platform}_{name}_ffi": function
    for platform in ("cpu", "cu", "hip")
    for name, function in (("lgamma", Lgamma), ("digamma", Digamma))
}


def replace_calls_to_functions(module: ir.Operation) -> None:
    """Replaces each custom call that means one of CHLO's functions with that op."""
    for call in module.find(CustomCall):
        if function := KERNELS.get(call.call_target_name):
            types = ir.types_of(call.inputs)
            is_unary = len(types) == 1 and types == ir.types_of(call.outputs)
            if not is_unary or not tensor_of(FLOAT).test(types[0]):
                raise call.error("needs one tensor of floats, and one result of the same type")
            with ir.before(call):
                call.replace(function(*call.inputs).results)
