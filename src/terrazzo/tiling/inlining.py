"""Copies scalar code from stage to stage, and through the maps that it reads."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from terrazzo import ir
from terrazzo.dialects import arith, tile
from terrazzo.dialects.tile.structure import ops_behind
from terrazzo.support.index import Index, unflatten, variable

# Inlining is recursive.
MOST_DEPTH = 32


class Inliner:
    """Builds scalar code at the end of a block, where expressions that are equal are one value.

    So two stages compute the same at two points if running them here gives the same value.
    """

    def __init__(
        self,
        block: ir.Block,
        inlines: Callable[[tile.Map], bool] = lambda _: False,
        aliases: Mapping[ir.Value, ir.Value] | None = None,
    ) -> None:
        """`inlines` chooses the maps whose code replaces their loads. `aliases` renames tensors."""
        self.block = block
        self.inlined: set[tile.Map] = set()
        self._inlines, self._aliases = inlines, aliases or {}
        self._built: dict[Hashable, ir.Value] = {}
        self._depth = 0

    def run(
        self,
        values: Sequence[ir.Value],
        point: Sequence[Index],
        given: Mapping[ir.Value, ir.Value] | None = None,
    ) -> list[ir.Value]:
        """What some values of a stage's scalar code are at a point, if others are as given."""
        known = dict(given or {})
        for op in ops_behind(values, known):
            with ir.at_end(self.block, op.location):
                known[op.results[0]] = self._copy(op, point, known)
        return [known[value] for value in values]

    def read(self, tensor: ir.Value, offset: Index, mask: ir.Value | None = None) -> ir.Value:
        tensor = self._aliases.get(tensor, tensor)
        if (key := (tensor, offset, mask)) not in self._built:
            self._built[key] = self._build_read(tensor, offset, mask)
        return self._built[key]

    def _build_read(self, tensor: ir.Value, offset: Index, mask: ir.Value | None) -> ir.Value:
        stage = tensor.op
        can_inline = mask is None and self._depth < MOST_DEPTH
        if not (can_inline and isinstance(stage, tile.Map) and self._inlines(stage)):
            with ir.at_end(self.block):
                return tile.Load.of(offset, tensor, mask).result
        self.inlined.add(stage)
        self._depth += 1
        yielded = stage.body.terminator.operands[tensor.index]
        [value] = self.run([yielded], unflatten(offset, stage.shape))
        self._depth -= 1
        return value

    def _copy(
        self, op: ir.Operation, point: Sequence[Index], known: dict[ir.Value, ir.Value]
    ) -> ir.Value:
        if isinstance(op, arith.Select) and (holds := _decided(known[op.operands[0]])) is not None:
            return known[op.operands[1 if holds else 2]]
        if not isinstance(op, tile.Access):
            operands, types = [known[value] for value in op.operands], ir.types_of(op.results)
            key: Hashable = op.name, types, *operands, frozenset(op.attributes.items())
            return self._once(key, lambda: op.create(operands, types, dict(op.attributes)))
        index = op.map.at(point, [variable(known[symbol]) for symbol in op.symbols])
        if isinstance(op, tile.Load):
            mask = known[op.mask] if op.mask else None
            if (holds := _decided(mask) if mask else True) is False:
                return self._constant(0, op.result.type)
            return self.read(op.source, index, None if holds else mask)
        if isinstance(op, tile.Within) and index.is_within(op.extent):
            return self._constant(1, ir.i1)
        if isinstance(op, tile.Within) and index.is_outside(op.extent):
            return self._constant(0, ir.i1)
        last = op.extent if isinstance(op, tile.Within) else op.results[0].type
        return self._once((op.name, index, last), lambda: op.of(index, last))

    def _constant(self, number: int, type: ir.Type) -> ir.Value:
        value = ir.number_attr(number, type)
        return self._once(value, lambda: arith.Constant(value))

    def _once(self, key: Hashable, build: Callable[[], ir.Operation]) -> ir.Value:
        if key not in self._built:
            op = build()
            self._built[key] = (op if op.parent else ir.insert(op)).results[0]
        return self._built[key]

    def discard(self) -> None:
        """Erases the code, so that it no longer counts as a user of any tensor."""
        for op in reversed(list(self.block)):
            op.erase()


def _decided(condition: ir.Value) -> bool | None:
    """At a point within one part of a concatenation, its tests are constant."""
    constant = ir.constant_of(condition)
    return bool(constant.value) if isinstance(constant, ir.IntegerAttr) else None
