"""Copies the tensors that could not otherwise give up their buffers.

An update, a loop, a branch and a return each take over the buffer of an operand. That is safe where
the block owns the operand, and nothing reads it afterwards. A block owns what it makes and what its
loop carries. The blocks of a branch also own what the block around them owns and needs no longer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from terrazzo import ir
from terrazzo.dialects import func, scf, tile
from terrazzo.tiling.outlining import Kernels

_REASON = "a copy: the buffer is still needed"


def insert_copies(module: ir.Operation) -> None:
    """Adds the copies that let updates, loops, branches and results work in place."""
    kernels, tables = Kernels(module), ir.SymbolTables()
    for function in module.find(func.Func):
        for block in function.region.blocks:
            _Copier(block, (), kernels, tables).run()


def taken_over(op: ir.Operation, tables: ir.SymbolTables) -> dict[int, ir.Value | None]:
    """The position of each operand whose buffer the op takes, and the result that it becomes."""
    if isinstance(op, tile.Launch):
        kernel = tables.lookup(op, op.kernel)
        assert isinstance(kernel, tile.Kernel)
        return {argument: op.outputs[result] for result, argument in kernel.in_place.items()}
    if isinstance(op, scf.While):
        return dict(enumerate(op.outputs))
    return dict.fromkeys(range(len(op.operands))) if isinstance(op, scf.Yield | func.Return) else {}


class _Copier:
    def __init__(
        self,
        block: ir.Block,
        given: Collection[ir.Value],
        kernels: Kernels,
        tables: ir.SymbolTables,
    ) -> None:
        self._block, self._kernels, self._tables = block, kernels, tables
        self._given = set(given)  # What the block owns, besides what its ops make.
        self._times = {op: time for time, op in enumerate(block)}
        # For each tensor that has taken over a buffer, the first tensor that was in it.
        self._origins: dict[ir.Value, ir.Value] = {}

    def run(self) -> None:
        for op in list(self._block):
            taken = taken_over(op, self._tables)
            self._copy(op, self._still_needed(op, taken))
            for position, result in taken.items():
                if result is not None:
                    self._origins[result] = self._origin(op.operands[position])
            if isinstance(op, scf.While):
                self._visit_loop(op)
            elif isinstance(op, scf.If):
                self._visit_branch(op)

    def _visit(self, block: ir.Block, given: Collection[ir.Value]) -> _Copier:
        copier = _Copier(block, given, self._kernels, self._tables)
        copier.run()
        return copier

    def _visit_loop(self, loop: scf.While) -> None:
        self._visit(loop.before, ())
        carried = loop.after.arguments
        self._visit(loop.after, carried)._yield_in(dict(enumerate(carried)))

    def _visit_branch(self, branch: scf.If) -> None:
        """A result takes the buffer of a captured tensor that some block passes on or updates."""
        dying = {value for value in ir.captured_values(branch) if self._dies_at(branch, value)}
        copiers = [self._visit(block, dying) for r in branch.regions for block in r.blocks]
        homes: dict[int, ir.Value] = {}
        for copier in copiers:
            for position, origin in enumerate(copier._yielded_origins()):
                if origin in dying and origin not in homes.values():
                    homes.setdefault(position, origin)
        for copier in copiers:
            copier._yield_in(homes)
        for position, home in homes.items():
            self._origins[branch.results[position]] = self._origin(home)

    def _origin(self, value: ir.Value) -> ir.Value:
        return self._origins.get(value, value)

    def _yielded_origins(self) -> list[ir.Value]:
        return [self._origin(value) for value in self._block.terminator.operands]

    def _readers(self, value: ir.Value) -> Iterator[ir.Operation]:
        """The ops of this block that use the value, themselves or inside."""
        for user in value.users:
            yield from (op for op in (user, *user.ancestors()) if op.parent is self._block)

    def _last_read(self, value: ir.Value) -> int:
        return max((self._times[reader] for reader in self._readers(value)), default=-1)

    def _dies_at(self, op: ir.Operation, value: ir.Value) -> bool:
        """Whether the block owns the value, and reads it no later than in this op."""
        is_made = value.op in self._times and ir.constant_of(value) is None
        # A copy that was made for this op has the same time, and reads the value just before it.
        return (is_made or value in self._given) and self._last_read(value) <= self._times[op]

    def _still_needed(self, op: ir.Operation, positions: Collection[int]) -> list[int]:
        """Those of the operands whose buffers the op may not take."""
        if not positions:
            return []
        needed, uses = [], Counter((*op.operands, *ir.captured_values(op)))
        for position in positions:
            value = op.operands[position]
            if uses[value] > 1 or not self._dies_at(op, value):
                needed.append(position)
                uses[value] -= 1
        return needed

    def _copy(self, user: ir.Operation, positions: list[int]) -> None:
        if not positions:
            return
        operands = list(user.operands)
        with ir.before(user):
            stages = {
                i: tile.Map.copy_of(operands[i]) for i in positions if operands[i].shaped.size
            }
            for position, stage in stages.items():
                operands[position] = stage.outputs[0]
            user.operands = operands
            for stage in stages.values():
                copy = self._kernels.launch([stage], stage.shape, _REASON)
                self._times[copy] = self._times[user]

    def _yield_in(self, homes: dict[int, ir.Value]) -> None:
        """Makes what is yielded at each of these positions end in that given tensor's buffer.

        It must be there already, or else be made after the last read of what is there.
        """
        end, origins = self._block.terminator, enumerate(self._yielded_origins())
        self._copy(end, [i for i, v in origins if v in self._given and v is not homes.get(i)])
        last_reads = {home: self._last_read(home) for home in homes.values()}
        for value, origin in self._origins.items():
            if origin in last_reads:
                last_reads[origin] = max(last_reads[origin], self._last_read(value))
        made = {i: v.op for i, v in enumerate(self._yielded_origins()) if v.op in self._times}
        early = (
            i for i in homes if (op := made.get(i)) and last_reads[homes[i]] >= self._times[op]
        )
        self._copy(end, list(early))
