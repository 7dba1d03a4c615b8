"""Control flow.

Regions may use values from outside.
"""

from typing import Self

from terrazzo import ir
from terrazzo.define import Body, Op, Operand, Operands, Regions, Results
from terrazzo.dialects import func
from terrazzo.dialects.stablehlo.base import TENSOR_OR_TOKEN, Checked, scalar_type
from terrazzo.ir import Trait
from terrazzo.text import Argument, Parser, Printer, Use


class Return(Op, name="stablehlo.return", traits=(Trait.TERMINATOR,)):
    """Gives a region's values to the op that holds it."""

    values = Operands(TENSOR_OR_TOKEN)
    syntax = "$values attr-dict (`:` type($values)^)?"

    def verify(self) -> None:
        holder = self.parent_op
        if isinstance(holder, func.Func):
            # JAX ends the comparator of a custom call so.
            if ir.types_of(self.values) != (declared := holder.function_type.results):
                raise self.error(f"needs to give the declared ({ir.commas(declared)})")
        elif not isinstance(holder, Checked):
            raise self.error("must be directly inside a StableHLO op or a function")


class While(Checked, name="stablehlo.while", traits=(Trait.RECURSIVE_EFFECTS,)):
    """Starts from `inputs`, and replaces them with what `body` gives while `cond` holds."""

    inputs = Operands(TENSOR_OR_TOKEN)
    outputs = Results(TENSOR_OR_TOKEN)
    cond = Body()
    body = Body()
    quantization = "any"

    def verify_sized(self) -> None:
        carried = ir.types_of(self.inputs)
        self.check_types("its results", self.outputs, carried)
        self.check_types("the arguments of 'cond'", self.cond.arguments, carried)
        self.check_types("the arguments of 'body'", self.body.arguments, carried)
        condition = self.returned("'cond'", self.cond)
        self.check_types("the result of 'cond'", condition, [scalar_type(ir.i1)])
        self.check_types("the results of 'body'", self.returned("'body'", self.body), carried)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_binding() -> tuple[Argument, Use]:
            untyped = parser.parse_argument(ir.NoneType())
            parser.expect("=")
            return untyped, parser.parse_use()

        bindings = parser.parse_list(parse_binding, "()")
        types = parser.parse_types() if parser.accept(":") else []
        inputs = parser.resolve_all([use for _, use in bindings], types)
        attributes = parser.parse_optional_dictionary("attributes")
        arguments = [a._replace(type=type) for (a, _), type in zip(bindings, types, strict=True)]
        parser.expect("cond")
        cond = parser.parse_region(arguments)
        parser.expect("do")
        return cls.create(inputs, types, attributes, [cond, parser.parse_region(arguments)])

    def print(self, printer: Printer) -> None:
        pairs = zip(self.cond.arguments, self.inputs, strict=True)
        bindings = (f"{printer.name(inner)} = {printer.name(outer)}" for inner, outer in pairs)
        printer.write(f"({ir.commas(bindings)})")
        if self.inputs:
            printer.write(f" : {ir.commas(ir.types_of(self.inputs))}")
        printer.attributes(self, keyword="attributes")
        printer.share_names(self.cond.arguments, self.body.arguments)
        printer.newline()
        for keyword, region in zip(("cond ", " do "), self.regions, strict=True):
            printer.write(keyword)
            printer.region(region, arguments=False)


class Conditional(Checked, traits=(Trait.RECURSIVE_EFFECTS,)):
    """Runs one of its regions, and has that region's results."""

    quantization = "any"

    def verify_sized(self) -> None:
        if not self.regions:
            raise self.error("needs at least 1 branch")
        for position, region in enumerate(self.regions):
            what = f"branch {position}"
            if len(region.blocks) != 1 or region.block.arguments:
                raise self.error(f"needs {what} to be one block with no arguments")
            given = self.returned(what, region.block)
            self.check_types(f"the results of {what}", given, ir.types_of(self.results))


class If(Conditional, name="stablehlo.if"):
    pred = Operand(scalar_type(ir.i1))
    outputs = Results(TENSOR_OR_TOKEN)
    true_branch = Body()
    false_branch = Body()


class Case(Conditional, name="stablehlo.case"):
    """An `index` that is out of range picks the last branch."""

    index = Operand(scalar_type(ir.i32))
    outputs = Results(TENSOR_OR_TOKEN)
    branches = Regions()


class OptimizationBarrier(Checked, name="stablehlo.optimization_barrier", traits=(Trait.PURE,)):
    """Passes its operands on."""

    inputs = Operands(TENSOR_OR_TOKEN)
    outputs = Results(TENSOR_OR_TOKEN)
    quantization = "any"

    def verify_sized(self) -> None:
        self.check_types("its results", self.outputs, ir.types_of(self.inputs))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_dictionary()
        if parser.accept("("):
            parser.expect(")")
            return cls.create(attributes=attributes)
        uses = parser.parse_uses()
        parser.expect(":")
        types = parser.parse_types()
        return cls.create(parser.resolve_all(uses, types), types, attributes)

    def print(self, printer: Printer) -> None:
        printer.attributes(self)
        types = ir.commas(ir.types_of(self.inputs))
        printer.write(f" {printer.names(self.inputs)} : {types}" if self.inputs else "()")
