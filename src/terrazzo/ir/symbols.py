"""Finding the ops that `@names` refer to."""

from collections.abc import Iterator
from typing import Protocol, TypeGuard

from terrazzo.ir.analysis import children
from terrazzo.ir.attributes import ArrayAttr, DictAttr, StringAttr, SymbolRef
from terrazzo.ir.core import Operation
from terrazzo.ir.interning import Attribute
from terrazzo.ir.traits import Trait


def symbol_name(op: Operation) -> str | None:
    name = op.attributes.get("sym_name")
    return name.value if isinstance(name, StringAttr) else None


def check_symbol(op: Operation) -> None:
    """Raises an error where an op that has a name is out of place, or oddly visible."""
    holder, visibility = op.parent_op, op.attributes.get("sym_visibility")
    if holder and holder.traits.isdisjoint((Trait.SYMBOL_TABLE, Trait.UNREGISTERED)):
        raise op.error(f"is a symbol, which a '{holder.name}' cannot hold")
    if visibility not in (None, *map(StringAttr, ("public", "private", "nested"))):
        raise op.error("must be public, private or nested")


def symbol_uses(op: Operation) -> Iterator[SymbolRef]:
    """The references among an op's own attributes."""
    pending: list[Attribute] = list(op.attributes.values())
    while pending:
        match pending.pop():
            case SymbolRef() as reference:
                yield reference
            case ArrayAttr(items=items):
                pending += items
            case DictAttr(entries=entries):
                pending += (value for _, value in entries)


class SymbolTables:
    """Looks symbols up. It remembers each table, so make a new one after adding a symbol."""

    def __init__(self) -> None:
        self._tables: dict[Operation, dict[str, Operation]] = {}

    def symbols(self, table: Operation) -> dict[str, Operation]:
        if table not in self._tables:
            symbols: dict[str, Operation] = {}
            for op in children(table):
                name = symbol_name(op)
                if name is not None and symbols.setdefault(name, op) is not op:
                    raise op.error(f"redefines the symbol {SymbolRef((name,))}")
            self._tables[table] = symbols
        return self._tables[table]

    def lookup(self, user: Operation, reference: SymbolRef | str) -> Operation | None:
        """The symbol as seen from the nearest table around `user`."""
        found = next((op for op in user.ancestors() if Trait.SYMBOL_TABLE in op.traits), None)
        for name in (reference,) if isinstance(reference, str) else reference.path:
            if found is None or Trait.SYMBOL_TABLE not in found.traits:
                return None
            found = self.symbols(found).get(name)
        return found


class SymbolUser(Protocol):
    """An op that names symbols. The verifier checks those once all else is valid."""

    def verify_symbols(self, tables: SymbolTables) -> None:
        """Raises an error where a symbol that the op names is missing or does not suit it."""


def is_symbol_user(op: object) -> TypeGuard[SymbolUser]:
    return hasattr(op, "verify_symbols")
