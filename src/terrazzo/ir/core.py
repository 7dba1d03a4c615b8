"""The graph: operations hold regions, regions hold blocks, and blocks hold operations."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeVar

from terrazzo.ir.interning import Attribute, Type
from terrazzo.ir.notation import NOTATION
from terrazzo.ir.traits import Trait
from terrazzo.ir.types import ShapedType
from terrazzo.support import CompilerWarning, Error, Location, Remark
from terrazzo.support.diagnostics import warn

OpT = TypeVar("OpT", bound="Operation")
# Replacing so many one by one would take quadratic time, so it waits until they are read.
_MANY_OPERANDS = 64


class Value:
    """A result of an operation, or an argument of a block."""

    __slots__ = ("index", "owner", "type", "users")

    def __init__(self, type: Type, owner: Operation | Block, index: int) -> None:
        self.type = type
        self.owner = owner
        self.index = index
        # How many operands of each op are this value. Only `Operation` changes it.
        self.users: dict[Operation, int] = {}

    @property
    def op(self) -> Operation | None:
        """The op that defines this value; None for a block argument."""
        return None if isinstance(self.owner, Block) else self.owner

    @property
    def block(self) -> Block | None:
        return self.owner if isinstance(self.owner, Block) else self.owner.parent

    @property
    def shaped(self) -> ShapedType:
        """The type of a value that is known to be a tensor, vector or buffer."""
        assert isinstance(self.type, ShapedType), f"{self.type} has no shape"
        return self.type

    @property
    def has_one_use(self) -> bool:
        return len(self.users) == 1 and 1 in self.users.values()

    def replace_uses(self, new: Value) -> None:
        for user in list(self.users):
            user.replace_operand(self, new)

    def __repr__(self) -> str:
        source = "argument" if self.op is None else f"{self.op.name} result"
        return f"<{source} {self.index}: {self.type}>"


class _Erased(dict["Operation", int]):
    """The users of an erased op's result. None can join, and live values pay for no check."""

    __slots__ = ("op",)
    op: Operation

    def __setitem__(self, user: Operation, count: int) -> None:
        raise self.op.error(f"was erased, so '{user.name}' cannot use its result")


class Operation:
    """One instruction. Dialects declare their subclasses with `terrazzo.define.Op`."""

    __slots__ = (
        "_operands",
        "_renames",
        "attributes",
        "erased",
        "location",
        "next",
        "parent",
        "previous",
        "regions",
        "results",
        "successors",
    )
    name: ClassVar[str]
    traits: ClassVar[frozenset[Trait]] = frozenset()
    # The attributes that belong to the op itself. The generic form writes them in `<{...}>`.
    property_names: ClassVar[frozenset[str]] = frozenset()
    # In this op's regions, the custom form may leave out this dialect's prefix.
    default_dialect: ClassVar[str] = ""

    _operands: tuple[Value, ...]
    _renames: list[tuple[Value, Value]] | None  # Replacements that `_operands` does not show yet.
    results: tuple[Value, ...]
    attributes: dict[str, Attribute]
    regions: tuple[Region, ...]
    successors: tuple[Block, ...]
    location: Location | None
    parent: Block | None
    previous: Operation | None
    next: Operation | None
    erased: bool

    @classmethod
    def create(
        cls,
        operands: Iterable[Value] = (),
        result_types: Iterable[Type] = (),
        attributes: dict[str, Attribute] | None = None,
        regions: Iterable[Region] = (),
        successors: Iterable[Block] = (),
        location: Location | None = None,
    ) -> Self:
        """An op of these parts that is in no block yet. It takes over `attributes`."""
        op = cls.__new__(cls)
        op._assemble(operands, result_types, attributes or {}, regions, successors, location)
        return op

    def _assemble(
        self,
        operands: Iterable[Value],
        result_types: Iterable[Type],
        attributes: dict[str, Attribute],
        regions: Iterable[Region],
        successors: Iterable[Block],
        location: Location | None,
    ) -> None:
        self._operands = operands = tuple(operands)
        for operand in operands:
            users = operand.users
            users[self] = users[self] + 1 if self in users else 1
        types = tuple(result_types)
        if len(types) == 1:
            self.results = (Value(types[0], self, 0),)
        else:
            self.results = tuple([Value(type, self, i) for i, type in enumerate(types)])
        self.attributes = attributes
        self.regions = regions = tuple(regions)
        for region in regions:
            region.parent = self
        self.successors = tuple(successors)
        self.location = location
        self.parent = self.previous = self.next = self._renames = None
        self.erased = False

    # --- Operands ---

    @property
    def operands(self) -> tuple[Value, ...]:
        if self.erased:
            raise self._use_after_erasure()
        if self._renames:
            final: dict[Value, Value] = {}
            for old, new in reversed(self._renames):
                final[old] = final.get(new, new)
            self._operands = tuple(map(final.get, self._operands, self._operands))
            self._renames = None
        return self._operands

    @operands.setter
    def operands(self, values: Iterable[Value]) -> None:
        values = tuple(values)
        for old in self.operands:
            old.users.pop(self, None)
        self._operands = values
        for new in values:
            new.users[self] = new.users.get(self, 0) + 1

    def replace_operand(self, old: Value, new: Value) -> None:
        if len(self._operands) < _MANY_OPERANDS:
            self._operands = tuple([new if value is old else value for value in self.operands])
        elif self._renames is None:
            self._renames = [(old, new)]
        else:
            self._renames.append((old, new))
        count = old.users.pop(self)
        new.users[self] = new.users.get(self, 0) + count

    def form(self) -> Hashable:
        """A key that is equal for ops of one class, with the same types and attributes."""
        key: list[object] = [type(self), len(self.results), *self.attributes.items()]
        for value in self.operands:
            key.append(value.type)
        for value in self.results:
            key.append(value.type)
        return tuple(key)

    # --- Surroundings ---

    @property
    def parent_op(self) -> Operation | None:
        return self.parent.parent_op if self.parent is not None else None

    def ancestors(self) -> Iterator[Operation]:
        """The ops around this one, innermost first."""
        op = self.parent_op
        while op is not None:
            yield op
            op = op.parent_op

    def walk(self) -> Iterator[Operation]:
        """This op and all inside it, outer ones first. The caller may change what it has seen."""
        pending = [self]
        while pending:
            op = pending.pop()
            if op.erased:
                continue
            yield op
            if op.regions:
                for region in reversed(op.regions):
                    for block in reversed(region.blocks):
                        inner = block.last
                        while inner is not None:
                            pending.append(inner)
                            inner = inner.previous

    def find(self, kind: type[OpT]) -> list[OpT]:
        """Every op of a class, in the order of `walk`."""
        return [op for op in self.walk() if isinstance(op, kind)]

    # --- Changes ---

    def detach(self) -> Self:
        """Takes the op out of its block, with its operands and uses intact."""
        if self.parent is not None:
            self.parent._unlink(self)
        return self

    def erase(self) -> None:
        """Removes the op for good. Using it or its results afterwards is an error."""
        if self.erased:
            raise self._use_after_erasure()
        for result in self.results:
            if result.users and result.users.keys() != {self}:
                raise self.error(f"cannot be erased: '{next(iter(result.users)).name}' uses it")
        self.detach()
        for op in list(self.walk()) if self.regions else (self,):
            for operand in op.operands:
                operand.users.pop(op, None)
            op._operands, op.erased = (), True
            for result in op.results:
                result.users = closed = _Erased(result.users)
                closed.op = op

    def _use_after_erasure(self) -> Error:
        return self.error("was erased, and cannot be used any more")

    def replace(self, values: Iterable[Value]) -> None:
        """Gives the users of each result another value, and erases the op."""
        for result, value in zip(self.results, values, strict=True):
            result.replace_uses(value)
        self.erase()

    def clone(self, mapping: dict[Any, Any] | None = None) -> Self:
        """A deep copy in no block. It reads `mapping`, and adds each value and block to it."""
        mapping = {} if mapping is None else mapping
        operands, results = self.operands, self.results
        copy = object.__new__(type(self))
        copy._assemble(
            map(mapping.get, operands, operands),
            [result.type for result in results],
            self.attributes.copy(),
            self.regions and [region.clone(mapping) for region in self.regions],
            self.successors and [mapping.get(block, block) for block in self.successors],
            self.location,
        )
        for result in results:
            mapping[result] = copy.results[result.index]
        return copy

    def __deepcopy__(self, memo: object) -> Self:
        """Python's own way would recurse along the list of ops."""
        return self.clone()

    def __copy__(self) -> Self:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.name != "builtin.module":
            raise TypeError(f"only a module can be pickled, not a '{self.name}'")
        return NOTATION.parse, (self.to_text(debug_info=True), "<pickle>", True)

    # --- Checking and showing ---

    def check_declaration(self) -> None:
        """Raises an error where the op's parts are not as its class declares them.

        Of the ops with no regions or successors, only one of each `form` is checked.
        """

    def verify(self) -> None:
        """Raises an error where the op breaks a rule of its own. Its regions are valid."""

    def error(self, message: str) -> Error:
        """An error about this op, at the nearest place that is known."""
        return Error(f"'{self.name}' {message}", self._nearest_location())

    def blamed_for(self, error: Error) -> Error:
        """The error, at this op's place unless it has its own."""
        error.location = error.location or self._nearest_location()
        return error

    def warn(self, message: str) -> None:
        """Emits a warning at this op. Commands print it; Python callers get it from `warnings`."""
        warn(CompilerWarning(message, self._nearest_location()))

    def remark(self, message: str) -> None:
        """Reports a fact about this op, by the same way as a warning."""
        warn(Remark(message, self._nearest_location()))

    def _nearest_location(self) -> Location | None:
        return next((op.location for op in (self, *self.ancestors()) if op.location), None)

    def has_custom_form(self) -> bool:
        return False

    def print(self, printer: Any) -> None:
        """Writes the custom form, from just after the op's name."""
        raise NotImplementedError

    @classmethod
    def parse(cls, parser: Any) -> Self:
        """Reads the custom form, from just after the op's name."""
        raise NotImplementedError

    def to_text(self, generic: bool = False, debug_info: bool = False) -> str:
        return NOTATION.to_text(self, generic, debug_info)

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<{self.name}>"


class Block:
    """A list of operations, with arguments. While iterating, the current op or others may go."""

    __slots__ = ("arguments", "first", "last", "locations", "parent")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments = [Value(type, self, i) for i, type in enumerate(argument_types)]
        self.locations: dict[Value, Location] = {}  # Of the arguments that have one.
        self.first: Operation | None = None
        self.last: Operation | None = None
        self.parent: Region | None = None

    @property
    def parent_op(self) -> Operation | None:
        return self.parent.parent if self.parent is not None else None

    @property
    def terminator(self) -> Operation:
        assert self.last is not None, "the block is empty"
        return self.last

    def add_argument(self, type: Type) -> Value:
        self.arguments.append(Value(type, self, len(self.arguments)))
        return self.arguments[-1]

    def erase_argument(self, position: int) -> None:
        assert not self.arguments[position].users, "the argument is still used"
        self.locations.pop(self.arguments.pop(position), None)
        for argument in self.arguments[position:]:
            argument.index -= 1

    def insert(self, op: OpT, before: Operation | None = None) -> OpT:
        """Puts `op` before another, or else at the end. It leaves any block that it was in."""
        if op.parent is not None:
            op.parent._unlink(op)
        elif op.erased:
            raise op._use_after_erasure()
        previous = self.last if before is None else before.previous
        op.parent, op.previous, op.next = self, previous, before
        if previous is None:
            self.first = op
        else:
            previous.next = op
        if before is None:
            self.last = op
        else:
            before.previous = op
        return op

    def _unlink(self, op: Operation) -> None:
        if op.previous is None:
            self.first = op.next
        else:
            op.previous.next = op.next
        if op.next is None:
            self.last = op.previous
        else:
            op.next.previous = op.previous
        op.parent = op.previous = op.next = None

    def __iter__(self) -> Iterator[Operation]:
        op = self.first
        while op is not None:
            following = op.next
            yield op
            if following is not None and following.erased:
                following = self._still_here(op).next
            op = following

    def __reversed__(self) -> Iterator[Operation]:
        op = self.last
        while op is not None:
            preceding = op.previous
            yield op
            if preceding is not None and preceding.erased:
                preceding = self._still_here(op).previous
            op = preceding

    def _still_here(self, op: Operation) -> Operation:
        if op.parent is not self:
            raise op.error("and its neighbour are both gone, so iterate over list(block) instead")
        return op


class Region:
    """A list of blocks. Control enters at the first."""

    __slots__ = ("blocks", "parent")

    def __init__(self, *blocks: Block) -> None:
        self.blocks: list[Block] = []
        self.parent: Operation | None = None
        for block in blocks:
            self.append(block)

    @property
    def block(self) -> Block:
        """The entry block."""
        return self.blocks[0]

    def append(self, block: Block) -> Block:
        block.parent = self
        self.blocks.append(block)
        return block

    def take(self) -> Region:
        """Moves the blocks to a new region, for another op to hold."""
        blocks, self.blocks = self.blocks, []
        return Region(*blocks)

    def walk(self) -> Iterator[Operation]:
        for block in self.blocks:
            for op in block:
                if op.regions or op.erased:
                    yield from op.walk()
                else:
                    yield op

    def clone(self, mapping: dict[Any, Any] | None = None) -> Region:
        mapping = {} if mapping is None else mapping
        copy = Region()
        for block in self.blocks:
            mapping[block] = copy.append(Block(types_of(block.arguments)))
            mapping.update(zip(block.arguments, mapping[block].arguments, strict=True))
            if block.locations:
                mapping[block].locations = {
                    mapping.get(v, v): at for v, at in block.locations.items()
                }
        for block in self.blocks:
            insert = mapping[block].insert
            for op in block:
                insert(op.clone(mapping))
        if len(self.blocks) > 1 or (self.parent and Trait.GRAPH in self.parent.traits):
            # An op may use a value that is defined further down.
            for op in copy.walk():
                op.operands = [mapping.get(operand, operand) for operand in op.operands]
        return copy


def types_of(values: Sequence[Value]) -> tuple[Type, ...]:
    return tuple([value.type for value in values])
