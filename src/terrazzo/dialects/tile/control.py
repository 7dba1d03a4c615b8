"""Loops and branches inside a kernel. Each tile takes them on its own.

They are steered by a flag: a tensor of booleans or of `i32`, which is set for a tile if any of the
tile's elements of it is not zero. A flag of one element is the same for all tiles. With any other,
a point's result must not depend on its neighbours' flags, or the choice of tile would change it.
"""

from collections.abc import Iterable

from terrazzo import ir
from terrazzo.define import Attr, Body, Constraint, Op, Operand, Operands, Results, kinds
from terrazzo.dialects.tile.accesses import FLAT_TENSOR, Yield
from terrazzo.dialects.tile.stages import Stage
from terrazzo.ir import Trait

FLAG = Constraint(
    "a flat tensor of i1 or i32",
    lambda type: FLAT_TENSOR.test(type) and ir.element_of(type) in (ir.i1, ir.i32),
)


class Control(Op, traits=(Trait.PURE,)):
    """An op whose blocks hold stages, and further loops and branches."""

    @property
    def blocks(self) -> list[ir.Block]:
        return [region.block for region in self.regions]

    @property
    def flag(self) -> ir.Value:
        raise NotImplementedError

    def verify(self) -> None:
        if not is_in_kernel(self):
            raise self.error("must be inside a 'tile.kernel'")
        for block in self.blocks:
            if not isinstance(block.last, Yield):
                raise self.error("needs its blocks to end in 'tile.yield'")
            for op in block:
                if not isinstance(op, Stage | Control | Yield):
                    raise op.error(f"cannot be directly inside a '{self.name}'")

    def _check_yields_results(self, block: ir.Block) -> None:
        if ir.types_of(block.terminator.operands) != (types := ir.types_of(self.results)):
            raise block.terminator.error(f"must give ({ir.commas(types)})")


class Loop(Control, name="tile.loop"):
    """Carries tiles from one iteration of `body` to the next, while `condition` sets its flag."""

    initial = Operands(FLAT_TENSOR)
    outputs = Results(FLAT_TENSOR)
    trip_count = Attr(kinds.SIZE, default=None)  # Where it is known. The condition still decides.
    condition = Body()
    body = Body()
    syntax = (
        "`(` $initial `)` (`times` $trip_count^)? attr-dict-with-keyword `while` $condition"
        " `do` $body `:` functional-type($initial, $outputs)"
    )

    @property
    def flag(self) -> ir.Value:
        return self.condition.terminator.operands[0]

    def verify(self) -> None:
        super().verify()
        carried = ir.types_of(self.outputs)
        entering = self.initial, self.condition.arguments, self.body.arguments
        if any(ir.types_of(values) != carried for values in entering):
            raise self.error(f"needs its operands, and its blocks, to take ({ir.commas(carried)})")
        self._check_yields_results(self.body)
        given = ir.types_of(self.condition.terminator.operands)
        if len(given) != 1 or not FLAG.test(given[0]):
            raise self.condition.terminator.error(f"must give {FLAG.description}")
        if loops_in(self.condition):
            raise self.error("cannot have a loop in its condition")


class Branch(Control, name="tile.branch"):
    """Runs one of two blocks."""

    condition = Operand(FLAG)
    outputs = Results(FLAT_TENSOR)
    if_set = Body()
    otherwise = Body()
    syntax = (
        "$condition attr-dict-with-keyword $if_set `else` $otherwise"
        " `:` functional-type($condition, $outputs)"
    )

    @property
    def flag(self) -> ir.Value:
        return self.condition

    def verify(self) -> None:
        super().verify()
        for block in self.blocks:
            if block.arguments:
                raise self.error("needs blocks with no arguments")
            self._check_yields_results(block)


def is_in_kernel(op: ir.Operation) -> bool:
    return any(outer.name == "tile.kernel" for outer in op.ancestors())


def nested_ops(ops: Iterable[ir.Operation]) -> list[ir.Operation]:
    """The ops, each followed by those in its blocks, without the scalar code of stages."""
    found = []
    for op in ops:
        found.append(op)
        for region in () if isinstance(op, Stage) else op.regions:
            for block in region.blocks:
                found += nested_ops(block)
    return found


def stages_in(ops: Iterable[ir.Operation]) -> list[Stage]:
    return [op for op in nested_ops(ops) if isinstance(op, Stage)]


def loops_in(ops: Iterable[ir.Operation]) -> list[Loop]:
    return [op for op in nested_ops(ops) if isinstance(op, Loop)]
