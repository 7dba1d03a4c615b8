"""The ops whose region compares two elements."""

from collections.abc import Sequence

from terrazzo import ir
from terrazzo.define import Attr, Body, Operand, Operands, Result, Results, kinds
from terrazzo.dialects.stablehlo.base import SCALAR, TENSOR, Checked, scalar_type
from terrazzo.dialects.stablehlo.reductions import is_promotable
from terrazzo.dialects.stablehlo.windows import PADDING, PerDimension, Windowed, window_counts
from terrazzo.ir import Trait


def comparator_type(inputs: Sequence[ir.Value]) -> ir.FunctionType:
    """A comparator takes a left and a right element of each input in turn."""
    scalars = (scalar_type(input.shaped.element) for input in inputs for _ in range(2))
    return ir.FunctionType(tuple(scalars), (scalar_type(ir.i1),))


class Sort(Checked, name="stablehlo.sort", traits=(Trait.RECURSIVE_EFFECTS,)):
    """Reorders all its inputs alike along one dimension.

    The comparator says whether its left element goes first. Our sorts are always stable.
    """

    inputs = Operands(TENSOR)
    outputs = Results(TENSOR)
    comparator = Body()
    dimension = Attr(kinds.I64, default=-1)
    is_stable = Attr(kinds.BOOL, default=False)

    @property
    def axis(self) -> int:
        """A negative `dimension` counts from the end."""
        return self.dimension + (self.inputs[0].shaped.rank if self.dimension < 0 else 0)

    def verify_sized(self) -> None:
        first = self.check_same_shape("'inputs'", self.inputs)
        self.check_dimensions("'dimension'", [self.axis], first.rank)
        self.check_types("its results", self.outputs, ir.types_of(self.inputs))
        self.check_region("its comparator", self.comparator, comparator_type(self.inputs))


class SelectAndScatter(
    Windowed, name="stablehlo.select_and_scatter", traits=(Trait.RECURSIVE_EFFECTS,)
):
    """The gradient of pooling: each window sends its element of `source` to the place it selects.

    `select` says whether to keep the choice so far, and never sees padding. `scatter` combines
    what arrives at one place, starting from `init_value`.
    """

    operand = Operand(TENSOR)
    source = Operand(TENSOR)
    init_value = Operand(SCALAR)
    result = Result(TENSOR)
    select = Body()
    scatter = Body()
    window_dimensions = PerDimension(kinds.SIZES, 1)
    window_strides = PerDimension(kinds.SIZES, 1)
    padding = PerDimension(PADDING, (0, 0))

    @property
    def window_rank(self) -> int:
        return self.operand.shaped.rank

    def verify_sized(self) -> None:
        operand, element = self.operand.shaped, self.result.shaped.element
        self.check_window()
        ones = (1,) * operand.rank
        window = self.window_dimensions, ones, self.window_strides
        counts = window_counts(operand.shape, ones, self.padding, *window)
        self.check_shape("'source'", self.source, counts)
        self.check_shape("its result", self.result, operand.shape)
        self.check_element("'source'", self.source, operand.element)
        self.check_element("'init_value'", self.init_value, operand.element)
        if not is_promotable(operand.element, element):
            raise self.error(f"cannot promote {operand.element} to its result's {element}")
        self.check_region("'select'", self.select, comparator_type([self.operand]))
        scalar = scalar_type(element)
        self.check_region("'scatter'", self.scatter, ir.FunctionType((scalar, scalar), (scalar,)))
