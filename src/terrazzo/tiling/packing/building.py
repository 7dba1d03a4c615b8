"""Builds the stages that prepare a product's factors, once for all the products that need them."""

import math
from collections.abc import Callable, Hashable, Sequence

from terrazzo import ir
from terrazzo.dialects import arith, tile
from terrazzo.dialects.tile.structure import dependences
from terrazzo.support.index import Index, flatten
from terrazzo.support.sizes import Size
from terrazzo.tiling.inlining import Inliner

# Builds a value at the insertion point, for a point of a new stage.
Term = Callable[[Inliner, list[Index]], ir.Value]
# Builds a value at the insertion point, for a point of the stage that it is a part of.
Read = Callable[[Inliner, Sequence[Index]], ir.Value]


def body_of(extents: Sequence[Size], term: Term) -> ir.Block:
    code = Inliner(ir.Block())
    with ir.at_end(code.block):
        tile.Yield([term(code, tile.dimensions(extents))])
    return code.block


def map_of(shape: Sequence[Size], term: Term) -> tile.Map:
    body = body_of(shape, term)
    type = tile.flat_tensor(math.prod(shape), body.terminator.operands[0].type)
    return tile.Map(tuple(shape), [type], body=body)


def sum_of(shape: Sequence[Size], over: Sequence[Size], term: Term) -> tile.Reduce:
    body = body_of([*shape, *over], term)
    type = body.terminator.operands[0].type
    init, combine = ir.Block(), ir.Block([type, type])
    with ir.at_end(init):
        tile.Yield([arith.constant(0, type)])
    with ir.at_end(combine):
        add = arith.AddF if isinstance(type, ir.FloatType) else arith.AddI
        tile.Yield(add(*combine.arguments).results)
    types = [tile.flat_tensor(math.prod(shape), type)]
    return tile.Reduce(tuple(shape), types, tuple(over), body=body, init=init, combine=combine)


def axes_of(stage: tile.Stage, value: ir.Value) -> frozenset[int]:
    return dependences(stage)[value]


class Builder:
    """It builds at the insertion point, which must only move down in each block."""

    def __init__(self) -> None:
        self._built: dict[Hashable, tile.Stage] = {}

    def once(self, stage: tile.Stage) -> ir.Value:
        """The result of a new stage, or of an earlier one that is the same."""
        known = self._built.setdefault((stage.parent, ir.structure_of(stage)), stage)
        if known is not stage:
            stage.erase()
        return known.outputs[0]

    def stored(
        self, extents: Sequence[Size], axes: Sequence[int], term: Term, summed: int = 0
    ) -> Read:
        """Stores a term that varies along some axes of a space, or its sum over the last ones.

        It lies in the order of those axes.
        """
        rank = len(extents) - summed
        kept = [axis for axis in axes if axis < rank]
        shape = [extents[axis] for axis in kept]

        def in_order(code: Inliner, point: list[Index]) -> ir.Value:
            own = dict(zip(kept, point, strict=False))
            return term(code, [*(own.get(a, Index()) for a in range(rank)), *point[len(kept) :]])

        stage = sum_of(shape, extents[rank:], in_order) if summed else map_of(shape, in_order)
        tensor = self.once(stage)
        return lambda code, point: code.read(tensor, flatten([point[a] for a in kept], shape))
