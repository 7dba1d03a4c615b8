"""Computes only the elements of a stage that are read, where those are few."""

from __future__ import annotations

import math
from collections.abc import Iterable

from terrazzo import ir
from terrazzo.dialects import scf, tile
from terrazzo.dialects.tile.structure import ops_behind
from terrazzo.lowering.loop_optimization.reads import is_little_of
from terrazzo.support.index import Index, flatten, unflatten, variable
from terrazzo.support.sequences import without
from terrazzo.support.sizes import at_most, least, typical
from terrazzo.tiling import tuning
from terrazzo.tiling.inlining import Inliner


class Footprint:
    """The elements that one load reads: one for each point of the dimensions that it depends on."""

    def __init__(self, load: ir.Operation) -> None:
        stage = load.parent_op
        assert isinstance(load, tile.Load) and isinstance(stage, tile.Stage) and load.parent
        self.load, self.stage = load, stage
        self._address = ops_behind([load.result])[:-1]  # The scalar code for its index and mask.
        accesses = [op for op in (*self._address, load) if isinstance(op, tile.Access)]
        names = {variable.name for op in accesses for variable in op.map.expression.variables}
        self._axes = [axis for axis in range(len(stage.extents)) if tile.dimension(axis) in names]
        self.shape = tuple(stage.extents[axis] for axis in self._axes)
        # Where the load's stage is empty, the address may mean nothing, so nothing is read.
        if (ever := least(1, *without(stage.extents, self._axes))) != 1:
            self.shape += (ever,)
        self.size = math.prod(self.shape)

    @property
    def inputs(self) -> list[ir.Value]:
        """The tensors that say where it reads."""
        return [op.source for op in self._address if isinstance(op, tile.Load)]

    def copy(self) -> tile.Stage:
        """Builds a stage that copies those elements, and makes the load read that instead."""
        body = ir.Block()
        with ir.at_end(body):
            tile.Yield(Inliner(body).run([self.load.result], self._point()))
        return self._redirect(tile.Map(self.shape, self._types([self.load.source]), body=body), 0)

    def compute(self, producer: tile.Map | tile.Reduce) -> tile.Stage:
        """Builds a stage that computes just those elements, for the load to read instead."""
        body, point = ir.Block(), self._point()
        with ir.at_end(body):
            inliner = Inliner(body)
            symbols = inliner.run(self.load.symbols, point)
            offset = self.load.map.at(point, [variable(symbol) for symbol in symbols])
            if self.load.mask:
                offset %= producer.size  # What is masked may be out of range.
            over = tile.dimensions(self.shape + producer.over)[len(self.shape) :]
            yielded = producer.body.terminator.operands
            tile.Yield(inliner.run(yielded, unflatten(offset, producer.shape) + over))
        regions = [ir.Region(body), *(region.clone() for region in producer.regions[1:])]
        types, attributes = self._types(producer.outputs), dict(producer.attributes)
        stage = ir.insert(producer.create((), types, attributes, regions, (), producer.location))
        stage.shape = self.shape
        return self._redirect(stage, self.load.source.index)

    def _types(self, tensors: Iterable[ir.Value]) -> list[ir.TensorType]:
        return [tile.flat_tensor(self.size, tensor.shaped.element) for tensor in tensors]

    def _point(self) -> list[Index]:
        """The point of the load's stage, in terms of the footprint's dimensions."""
        own = dict(zip(self._axes, tile.dimensions(self.shape), strict=False))
        return [own.get(axis, Index()) for axis in range(len(self.stage.extents))]

    def _redirect(self, source: tile.Stage, result: int) -> tile.Stage:
        point = tile.dimensions(self.stage.extents)
        offset = flatten([point[axis] for axis in self._axes], self.shape[: len(self._axes)])
        with ir.before(self.load):
            self.load.replace(tile.Load.of(offset, source.outputs[result]).results)
        for op in reversed(self._address):
            if ir.is_dead(op):
                op.erase()
        return source


def blocks_of(holder: ir.Operation) -> list[ir.Block]:
    """The blocks of a loop or a function and of its branches, without those of inner loops."""
    blocks = [block for region in holder.regions for block in region.blocks]
    for block in blocks:
        branches = (op for op in block if isinstance(op, scf.If))
        blocks += (inner for op in branches for region in op.regions for inner in region.blocks)
    return blocks


def narrow_stages(loop: ir.Operation, *kinds: type[tile.Map | tile.Reduce]) -> bool:
    """Replaces each large stage of these kinds of which little is read. Returns if any.

    It goes backwards, since a narrowed stage reads little of those before it.
    """
    blocks, changed = blocks_of(loop), False
    for block in reversed(blocks):
        for stage in reversed(list(block)):
            if not isinstance(stage, kinds):
                continue
            if _is_little_read(stage, blocks):
                while loads := _users(stage):
                    footprint = Footprint(loads[0])
                    with ir.before(footprint.stage):
                        footprint.compute(stage)
                stage.erase()
                changed = True
    return changed


def _users(stage: tile.Stage) -> list[ir.Operation]:
    return [user for output in stage.outputs for user in output.users]


def _is_little_read(stage: tile.Stage, blocks: list[ir.Block]) -> bool:
    """Whether all the uses of a large stage are loads of little of it, in these blocks."""
    if (
        typical(stage.work) < tuning.LARGE_STATE
        or stage.pin is not None
        or len(users := _users(stage)) > tuning.MOST_NARROWED_LOADS
    ):
        return False
    if not all(isinstance(user, tile.Load) for user in users):
        return False
    footprints = list(map(Footprint, users))
    if any(each.load.mask for each in footprints) and not at_most(1, stage.size):
        return False  # There may be no element to compute in place of one that is masked.
    is_near = all(footprint.stage.parent in blocks for footprint in footprints)
    return is_near and is_little_of(sum(each.size for each in footprints), stage.outputs[0])
