"""Checks that IR is well formed: each op by its own rules, and all by those of SSA."""

from collections.abc import Hashable, Iterator

from terrazzo.ir import registry
from terrazzo.ir.core import Block, Operation, Region, Value
from terrazzo.ir.dominance import Dominance
from terrazzo.ir.interning import Attribute
from terrazzo.ir.symbols import SymbolTables, is_symbol_user
from terrazzo.ir.traits import Trait
from terrazzo.support import Error
from terrazzo.support.limits import SHALLOW, check_nesting

_OUT_OF_SCOPE = "is defined in a region that is not in scope"


def verify(root: Operation) -> None:
    """Raises an `Error` at the first op that is not valid."""
    _Verifier(root).run()


class _Verifier:
    """An op's own rules run last, so that they can rely on its parts and on the ops inside."""

    def __init__(self, root: Operation) -> None:
        self._root = root
        self._declared: set[Hashable] = set()  # The forms that have passed `check_declaration`.
        # The values defined above, in this block or those around it, up to an isolated op.
        self._visible: set[Value] = set()
        self._dominance: dict[Region, Dominance] = {}
        # These wait, as in MLIR, until the ops around them have passed their own rules.
        self._misuses: list[Error] = []
        self._symbol_users: list[Operation] = []

    def run(self) -> None:
        # A stack of visits in place of recursion: each yields the ops whose insides come next.
        visits = [self._visit_ops([self._root])]
        while visits:
            if (holder := next(visits[-1], None)) is None:
                visits.pop()
            else:
                if len(visits) > SHALLOW:
                    check_depth(holder, len(visits))
                visits.append(self._visit_inside(holder))
        if self._misuses:
            raise self._misuses[0]
        tables = SymbolTables()
        for op in self._symbol_users:
            if Trait.SYMBOL_TABLE in op.traits:
                tables.symbols(op)
            if is_symbol_user(op):
                op.verify_symbols(tables)

    def _visit_ops(self, ops: Block | list[Operation]) -> Iterator[Operation]:
        declared, visible = self._declared, self._visible
        defined: list[Value] = []
        for op in ops:
            if op.regions or op.successors:
                _check_declaration(op)
                _check_successors(op)
            elif (form := op.form()) not in declared:
                _check_declaration(op)
                declared.add(form)
            if Trait.TERMINATOR in op.traits and op.next is not None:
                raise op.error("must be the last op of its block")
            if not visible.issuperset(op.operands):
                self._check_operands(op)
            if op.regions or is_symbol_user(op):
                self._symbol_users.append(op)
            if op.regions:
                yield op
            try:
                op.verify()
            except Error as error:
                raise op.blamed_for(error) from None
            visible.update(op.results)
            defined += op.results
        visible.difference_update(defined)

    def _visit_inside(self, holder: Operation) -> Iterator[Operation]:
        outer = self._visible
        if Trait.ISOLATED in holder.traits:
            self._visible = set()
        for region in holder.regions:
            for block in region.blocks:
                self._visible.update(block.arguments)
                yield from self._visit_ops(block)
                _check_start(holder, region, block)
                self._visible.difference_update(block.arguments)
                _check_end(holder, region, block)
        self._visible = outer
        if self._misuses and Trait.ISOLATED in holder.traits:
            raise self._misuses[0]

    def _check_operands(self, op: Operation) -> None:
        for position, operand in enumerate(op.operands):
            if operand not in self._visible and (fault := self._fault(operand, op)):
                self._misuses.append(op.error(f"operand {position} {fault}"))

    def _fault(self, value: Value, user: Operation) -> str | None:
        """For a value that is not defined further up in a block around its user."""
        home = value.block
        if home is None:
            return "is the result of an op that is in no block"
        while user is not self._root:
            block, holder = user.parent, user.parent_op
            assert block is not None and block.parent is not None and holder is not None
            if block.parent is home.parent:
                reaches = self._reaches(home, block, block.parent, holder)
                return None if reaches else "is used where its definition may not have run"
            if Trait.ISOLATED in holder.traits:
                if _holds(holder, home):
                    return _OUT_OF_SCOPE
                return f"is defined outside the '{holder.name}' around it"
            user = holder
        # When only a part is verified, values from the rest of the IR are taken on trust.
        return None if user.parent is not None else _OUT_OF_SCOPE

    def _reaches(self, home: Block, block: Block, region: Region, holder: Operation) -> bool:
        if len(region.blocks) == 1:
            return Trait.GRAPH in holder.traits
        if region not in self._dominance:
            self._dominance[region] = Dominance(region)
        if home is block:
            return not self._dominance[region].is_reachable(block)
        return self._dominance[region].dominates(home, block)


def check_depth(holder: Operation, depth: int) -> None:
    """For an op whose regions lie inside `depth - 1` others."""
    try:
        check_nesting(depth)
    except Error as error:
        raise holder.blamed_for(error) from None


def _check_declaration(op: Operation) -> None:
    try:
        op.check_declaration()
    except Error as error:
        raise op.blamed_for(error) from None
    for name, value in op.attributes.items():
        if not isinstance(value, Attribute):
            raise op.error(f"needs '{name}' to be an attribute, but it is Python's {value!r}")
        if "." in name and (check := registry.find_attribute_check(name)):
            check(op, name)


def _check_successors(op: Operation) -> None:
    if op.successors and op.next is not None:
        raise op.error("must be the last op of its block")
    for successor in op.successors:
        if op.parent is None or successor.parent is not op.parent.parent:
            raise op.error("branches to a block of another region")


def _needs_terminators(owner: Operation, region: Region) -> bool:
    is_unknown = Trait.UNREGISTERED in owner.traits and len(region.blocks) == 1
    return not is_unknown and Trait.NO_TERMINATOR not in owner.traits


def _check_start(owner: Operation, region: Region, block: Block) -> None:
    if block.last is None and _needs_terminators(owner, region):
        raise owner.error("has an empty block, which needs a terminator")
    if block.last is not None and region.block in block.last.successors:
        raise owner.error("has a branch to the entry block of its region")


def _check_end(owner: Operation, region: Region, block: Block) -> None:
    last = block.last
    is_open = last and last.traits.isdisjoint((Trait.TERMINATOR, Trait.UNREGISTERED))
    if last and is_open and _needs_terminators(owner, region):
        raise last.error("ends a block, but is not a terminator")


def _holds(op: Operation, block: Block) -> bool:
    owner = block.parent_op
    return owner is not None and op in (owner, *owner.ancestors())
