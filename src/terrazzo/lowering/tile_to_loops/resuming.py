"""Lets a kernel suspend its loops, and resume them in its next launch.

So the host can look for Ctrl-C in an endless loop, no GPU's watchdog fires, and no invocation
reaches the number of iterations at which lavapipe silently ends its loops.
"""

import itertools
from collections.abc import Iterable

from terrazzo import ir
from terrazzo.dialects import arith, gpu, tile
from terrazzo.lowering.tile_to_loops.buffers import Buffer
from terrazzo.lowering.tile_to_loops.control import KernelBody
from terrazzo.lowering.tile_to_loops.storage import Storage
from terrazzo.lowering.tile_to_loops.tiles import LocalMemory, Tile
from terrazzo.support.index import Index
from terrazzo.support.sizes import least


class _Variable:
    """A number that each thread keeps for itself."""

    def __init__(self, memory: LocalMemory) -> None:
        self._buffer = memory.private(1, ir.i32)
        self._nest = self._buffer.nest

    def get(self) -> ir.Value:
        return self._buffer.load_now(Index(), 1)

    def set(self, value: ir.Value | int) -> None:
        number = self._nest.constant(value, ir.i32) if isinstance(value, int) else value
        self._buffer.store(number, Index(), 1)

    def compare(self, predicate: str, number: int) -> ir.Value:
        nest = self._nest
        return nest.pure(arith.CmpI, predicate, self.get(), nest.constant(number, ir.i32))


class ResumableBody(KernelBody):
    """A body that leaves its loops once it has spent its budget, and returns in the next launch.

    The loops are numbered from 1, outer ones first. `state` is 0 while the tile runs. It is -n on
    the way out of loop n, and n on the way back to it, and on both ways every stage is skipped. A
    tile that has finished is on its way to a loop that does not exist.
    """

    def __init__(self, kernel: tile.Kernel, place: Tile, storage: Storage) -> None:
        super().__init__(kernel, place, storage)
        self._numbers = {loop: n for n, loop in enumerate(tile.loops_in(kernel.ops), 1)}
        self._state, self._budget = _Variable(place.memory), _Variable(place.memory)
        self._finished = len(self._numbers) + 1
        self._in_loops = 0  # The iterations of one pass through all the loops.

    def build(self) -> int:
        nest, status, budget = self._nest, self._storage.status, self._kernel.budget
        assert status is not None and budget is not None
        own = self._place.number + 1
        self._state.set(status.load_now(own, 1))
        self._budget.set(budget)
        with nest.only_if(self._is_bound_for(self._kernel.ops)):
            for slot, frame in self._storage.saves:
                self._copy(slot, frame, restores=True)
        self._block(self._kernel.body)
        if self._place.target.threads > 1:
            nest.here(gpu.Barrier)

        def suspend() -> None:
            for slot, frame in self._storage.saves:
                self._copy(slot, frame, restores=False)
            number = nest.pure(arith.SubI, nest.constant(0, ir.i32), self._state.get())
            status.store(number, own, 1)
            status.store(nest.constant(1, ir.i32), Index(), 1)

        finish = nest.constant(self._finished, ir.i32)
        nest.if_else(self._state.compare("slt", 0), suspend, lambda: status.store(finish, own, 1))
        return nest.iterations + budget + 2 * self._in_loops

    def _copy(self, slot: Buffer, frame: Buffer, restores: bool) -> None:
        size, place = slot.size, self._place
        lanes = place.lanes_for(size)
        with place.distributed([size], [lanes]) as ([offset], _):
            ends = (slot, offset), (frame, place.number * size + offset)
            (target, to), (source, start) = ends if restores else reversed(ends)
            target.store(source.load_now(start, lanes), to, lanes)

    def _is_running(self) -> ir.Value:
        return self._state.compare("eq", 0)

    def _is_bound_for(self, ops: Iterable[ir.Operation]) -> ir.Value:
        """Whether the tile is on its way back to one of these ops, or into one."""
        numbers = [self._numbers[loop] for loop in tile.loops_in(ops)]
        if not numbers:
            return self._nest.constant(0, ir.i1)
        bounds = self._state.compare("sge", numbers[0]), self._state.compare("sle", numbers[-1])
        return self._nest.pure(arith.AndI, *bounds)

    def _block(self, block: ir.Block) -> None:
        holder = block.parent_op
        if isinstance(holder, tile.Control) and not any(map(tile.loops_in, holder.blocks)):
            self._ops(block)  # Only a running tile gets here.
            return
        for has_loop, ops in itertools.groupby(
            list(block)[:-1], lambda op: bool(tile.loops_in([op]))
        ):
            with self._nest.only_if(None if has_loop else self._is_running()):
                self._ops(ops)

    def _branch(self, op: tile.Branch, is_taken: ir.Value) -> None:
        if tile.loops_in([op]):
            choices = is_taken, self._is_bound_for(op.if_set)
            is_taken = self._nest.pure(arith.Select, self._is_running(), *choices)
        super()._branch(op, is_taken)

    def _loop(self, loop: tile.Loop) -> None:
        nest, number, before = self._nest, self._numbers[loop], self._nest.iterations
        wanted = _Variable(self._place.memory)  # Whether the loop's own condition held.

        def has_budget() -> ir.Value:
            holds = self._goes_on(loop)
            wanted.set(nest.pure(arith.ExtUI, holds, ir.i32))
            return nest.pure(arith.AndI, holds, self._budget.compare("sgt", 0))

        def enters_outer() -> ir.Value:
            enters = _Variable(self._place.memory)
            enters.set(nest.pure(arith.ExtUI, self._state.compare("sgt", 0), ir.i32))
            with nest.only_if(self._is_running()):
                enters.set(nest.pure(arith.ExtUI, has_budget(), ir.i32))
            return enters.compare("ne", 0)

        def body() -> None:
            self._block(loop.body)
            cost = nest.number(least(nest.iterations - before, self._kernel.budget or 0), ir.i32)
            self._budget.set(nest.pure(arith.SubI, self._budget.get(), cost))

        with nest.only_if(self._state.compare("eq", number)):
            self._state.set(0)
        with nest.only_if(nest.pure(arith.OrI, self._is_running(), self._is_bound_for(loop.body))):
            nest.repeat(enters_outer if tile.loops_in(loop.body) else has_budget, body, 1)
            with nest.only_if(nest.pure(arith.AndI, self._is_running(), wanted.compare("ne", 0))):
                self._state.set(-number)
        self._in_loops += nest.iterations - before if loop.parent is self._kernel.body else 0
