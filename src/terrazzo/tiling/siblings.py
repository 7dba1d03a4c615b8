"""Makes one stage of the reductions that go over the same tensor, so that it is read once."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from terrazzo import ir
from terrazzo.dialects import func, tile
from terrazzo.dialects.tile.structure import monoids_of
from terrazzo.passes.cse import cse
from terrazzo.support.sizes import typical
from terrazzo.tiling import tuning
from terrazzo.tiling.costs import code_length, matmul_of
from terrazzo.tiling.outlining import host_blocks


def merge_reductions(module: ir.Operation) -> None:
    """Merges independent reductions of one tensor, such as its sum and its maximum."""
    for function in module.find(func.Func):
        for block in host_blocks(function):
            _Merger(block).run()


class _Merger:
    def __init__(self, block: ir.Block) -> None:
        self._block = block
        self._times = {op: time for time, op in enumerate(block)}

    def run(self) -> None:
        seen: dict[Hashable, list[tile.Reduce]] = defaultdict(list)
        for stage in [op for op in self._block if isinstance(op, tile.Reduce)]:
            for earlier in (
                each for key in _readings(stage) for each in seen[key][-tuning.MOST_MERGE_TRIES :]
            ):
                if earlier in self._times and (merged := self._merge(earlier, stage)):
                    stage = merged
                    break
            for key in _readings(stage):
                seen[key].append(stage)

    def _merge(self, first: tile.Reduce, second: tile.Reduce) -> tile.Reduce | None:
        if len(first.outputs) + len(second.outputs) > tuning.MOST_REDUCTION_RESULTS:
            return None
        if code_length(first) + code_length(second) > tuning.LIGHT_BODY:
            return None
        if (place := self._meeting_place(first, second)) is None:
            return None
        with ir.before(place):
            merged = _side_by_side(first, second)
        self._times[merged] = self._times[place]
        results = iter(merged.outputs)
        for stage in (first, second):
            stage.replace([next(results) for _ in stage.outputs])
            del self._times[stage]
        cse(merged)
        return merged

    def _meeting_place(self, first: tile.Reduce, second: tile.Reduce) -> tile.Reduce | None:
        """The one that the other can move to."""
        makers = (value.op for value in ir.captured_values(second))
        if all(self._times[op] < self._times[first] for op in makers if op in self._times):
            return first
        users = (user for output in first.outputs for user in output.users)
        readers = (op for user in users for op in (user, *user.ancestors()) if op in self._times)
        return second if all(self._times[op] > self._times[second] for op in readers) else None


def _readings(stage: tile.Reduce) -> Iterator[Hashable]:
    """A key for each large tensor that the stage goes through, and the way that it does."""
    is_plain = monoids_of(stage) and not matmul_of(stage) and stage.pin is None
    for load in stage.loads if is_plain else ():
        is_large = (
            typical(load.source.shaped.size) >= typical(stage.work) > tuning.THREAD.little_work
        )
        if is_large and not load.symbols:
            yield stage.shape, stage.over, stage.elements[0], load.source, load.map


def _side_by_side(first: tile.Reduce, second: tile.Reduce) -> tile.Reduce:
    elements, split = first.elements + second.elements, len(first.outputs)
    body, init, combine = ir.Block(), ir.Block(), ir.Block(elements * 2)
    old, new = combine.arguments[: len(elements)], combine.arguments[len(elements) :]
    with ir.at_end(body):
        tile.Yield(ir.inline_block(first.body, ()) + ir.inline_block(second.body, ()))
    with ir.at_end(init):
        tile.Yield(ir.inline_block(first.init, ()) + ir.inline_block(second.init, ()))
    with ir.at_end(combine):
        left = ir.inline_block(first.combine, [*old[:split], *new[:split]])
        tile.Yield(left + ir.inline_block(second.combine, [*old[split:], *new[split:]]))
    types = ir.types_of([*first.outputs, *second.outputs])
    return tile.Reduce(first.shape, types, over=first.over, body=body, init=init, combine=combine)
