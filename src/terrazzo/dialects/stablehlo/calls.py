"""The ops that run a function: one of the module's, a region, or one from outside."""

from dataclasses import dataclass
from typing import ClassVar, Self

from terrazzo import ir
from terrazzo.define import Attr, Body, Op, Operands, Result, Results, kinds
from terrazzo.dialects import func
from terrazzo.dialects.stablehlo.base import SIGNATURE, TENSOR, VALUE, Checked, scalar_type
from terrazzo.dialects.stablehlo.claims import (
    ordered,
    same_shape,
    same_type,
)
from terrazzo.dialects.stablehlo.sorting import comparator_type
from terrazzo.ir import Trait
from terrazzo.support import Error

# Targets that only say where a value lives, and so pass their operands on.
ANNOTATIONS = {
    "LayoutConstraint",
    "SPMDFullToShardShape",
    "SPMDShardToFullShape",
    "Sharding",
    "annotate_device_placement",
    "xla.sdy.FuncResultSharding",
}


def _function(op: Op, tables: ir.SymbolTables, name: str, type: ir.FunctionType) -> func.Func:
    function = tables.lookup(op, name)
    if not isinstance(function, func.Func) or len(function.region.blocks) != 1:
        raise op.error(f"names @{name}, which is not a function of one block here")
    if function.function_type is not type:
        raise op.error(f"uses @{name} as {type}, but it is {function.function_type}")
    return function


class Composite(Op, name="stablehlo.composite"):
    """An op that is known by a name, and means what the function `decomposition` does."""

    composite_name = Attr(kinds.STRING, key="name")
    inputs = Operands(VALUE)
    decomposition = Attr(kinds.SYMBOL)
    outputs = Results(VALUE)
    composite_attributes = Attr(kinds.attribute_of(ir.DictAttr, "a dictionary"), default=None)
    version = Attr(kinds.I32, default=0)
    syntax = f"$composite_name $inputs {SIGNATURE}"

    def verify_symbols(self, tables: ir.SymbolTables) -> None:
        used = ir.FunctionType(ir.types_of(self.inputs), ir.types_of(self.outputs))
        _function(self, tables, self.decomposition, used)

    def replace_with_call(self) -> None:
        with ir.before(self):
            call = func.Call(self.decomposition, self.inputs, ir.types_of(self.outputs))
        self.replace(call.outputs)


class Map(Checked, name="stablehlo.map", traits=(Trait.RECURSIVE_EFFECTS,)):
    """Runs its region on the elements at each position."""

    inputs = Operands(TENSOR)
    dimensions = Attr(kinds.I64_ARRAY)
    result = Result(TENSOR)
    computation = Body()

    def verify_sized(self) -> None:
        first = self.check_same_shape("'inputs'", self.inputs)
        if self.dimensions != tuple(range(first.rank)):
            raise self.error(f"needs 'dimensions' to be {list(range(first.rank))}")
        self.check_shape("its result", self.result, first.shape)
        *inputs, result = (scalar_type(v.shaped.element) for v in (*self.inputs, self.result))
        self.check_region("its region", self.computation, ir.FunctionType(tuple(inputs), (result,)))


class CustomCall(Op, name="stablehlo.custom_call"):
    """Calls something that is outside the program."""

    call_target_name = Attr(kinds.SYMBOL_NAME)
    inputs = Operands()
    outputs = Results()
    has_side_effect = Attr(kinds.BOOL, default=False)
    backend_config = Attr(kinds.ATTRIBUTE, default=None)
    api_version = Attr(kinds.I32, default=None)
    called_computations = Attr(kinds.ARRAY, default=None)
    operand_layouts = Attr(kinds.ARRAY, default=None)
    result_layouts = Attr(kinds.ARRAY, default=None)
    output_operand_aliases = Attr(kinds.ARRAY, default=None)
    syntax = "$call_target_name `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)"

    @property
    def is_annotation(self) -> bool:
        keeps_types = ir.types_of(self.inputs) == ir.types_of(self.outputs)
        return keeps_types and self.call_target_name in ANNOTATIONS

    def option(self, name: str) -> int | None:
        """An integer of its configuration, which JAX writes under either of two names."""
        config = self.attributes.get("mhlo.backend_config", self.backend_config)
        stored = dict(config.entries).get(name) if isinstance(config, ir.DictAttr) else None
        return stored.value if isinstance(stored, ir.IntegerAttr) else None

    def called_function(
        self, tables: ir.SymbolTables, type: ir.FunctionType, what: str
    ) -> func.Func:
        names = self.called_computations.items if self.called_computations else ()
        if len(names) != 1 or not kinds.SYMBOL.accepts(names[0]):
            raise self.error(f"needs one {what} in 'called_computations'")
        return _function(self, tables, kinds.SYMBOL.unwrap(names[0]), type)

    def unknown(self) -> Error:
        return self.error(f"calls @{self.call_target_name}, which is not supported")


@dataclass(frozen=True)
class ApproxTopK:
    """What JAX's custom call of that name asks for. We give the exact answer, as XLA's CPU does.

    That is the start of its sorted inputs. Their initial values, which follow them, go unused.
    """

    target: ClassVar[str] = "ApproxTopK"
    inputs: tuple[ir.Value, ...]
    axis: int
    comparator: func.Func

    @classmethod
    def of(cls, call: CustomCall, tables: ir.SymbolTables) -> Self:
        inputs, axis = call.inputs[: len(call.outputs)], call.option("reduction_dim")
        if axis is None or not _is_start(call, axis):
            raise call.error("needs results that are its inputs, cut short along 'reduction_dim'")
        return cls(
            inputs, axis, call.called_function(tables, comparator_type(inputs), "comparator")
        )


def _is_start(call: CustomCall, axis: int) -> bool:
    values = (*call.inputs, *call.outputs)
    if not 0 < len(call.outputs) <= len(call.inputs) or not all(
        TENSOR.test(v.type) for v in values
    ):
        return False
    long, short = call.inputs[0].shaped.shape, call.outputs[0].shaped.shape
    if not 0 <= axis < len(long) == len(short) or not ordered(short[axis], long[axis]):
        return False
    return same_shape(short, (*long[:axis], short[axis], *long[axis + 1 :])) and all(
        same_shape(input.shaped.shape, long)
        and same_type(output.type, input.shaped.with_shape(short))
        for input, output in zip(call.inputs, call.outputs, strict=False)
    )
