"""Builds the stages of an attention's kernel from its inlined expression."""

import math
from collections.abc import Callable, Mapping, Sequence

from terrazzo import ir
from terrazzo.dialects import arith, tile
from terrazzo.dialects import math as math_ops
from terrazzo.dialects.tile.building import number_of
from terrazzo.dialects.tile.structure import Monoid
from terrazzo.support.index import Index, flatten, variable
from terrazzo.support.sizes import Size, Symbolic
from terrazzo.tiling.attention.matching import Attention, Wrapper
from terrazzo.tiling.inlining import Inliner

SUM = Monoid(arith.AddF, 0.0)
MAXIMUM = Monoid(arith.MaximumF, -math.inf)
ANY = Monoid(arith.MaxUI, 0)


class Code(Inliner):
    """The scalar code of a new stage, whose first axes are some of the attention's own."""

    def __init__(self, attention: Attention, axes: Sequence[int], extents: Sequence[int]) -> None:
        super().__init__(ir.Block())
        self.point, self._extents = tile.dimensions(extents), extents
        own = dict(zip(axes, self.point, strict=False))
        self.position = [own.get(axis, Index()) for axis in range(len(attention.shape))]

    def at(
        self, value: ir.Value, key: Index, given: Mapping[ir.Value, ir.Value] | None = None
    ) -> ir.Value:
        """A value of the attention's expression, at this stage's row and at a key."""
        return self.run([value], [*self.position, key], given)[0]

    def own(self, tensor: ir.Value, rank: int, *inner: tuple[Index, int]) -> ir.Value:
        """The element of a tensor over so many of the first axes, and then over some others."""
        indices, extents = [index for index, _ in inner], [extent for _, extent in inner]
        offset = flatten([*self.point[:rank], *indices], [*self._extents[:rank], *extents])
        return self.read(tensor, offset)


class Stages:
    """Makes stages at the insertion point, over some of the attention's axes and more extents."""

    def __init__(self, attention: Attention, axes: Sequence[int], *more: int) -> None:
        self._attention, self.axes = attention, list(axes)
        self.shape = (*(attention.shape[axis] for axis in axes), *more)

    def map(self, build: Callable[[Code], Sequence[ir.Value]]) -> list[ir.Value]:
        body = self._body(build, ())
        return list(tile.Map(self.shape, self._types(body), body=body).outputs)

    def fill(self, number: float, type: ir.Type) -> ir.Value:
        return self.map(lambda _: [arith.constant(number, type)])[0]

    def reduce(
        self, over: Sequence[int], monoid: Monoid, build: Callable[[Code], ir.Value]
    ) -> ir.Value:
        body = self._body(lambda code: [build(code)], over)
        [type] = ir.types_of(body.terminator.operands)
        init, combine = ir.Block(), ir.Block([type, type])
        with ir.at_end(init):
            tile.Yield([arith.constant(monoid.identity, type)])
        with ir.at_end(combine):
            tile.Yield(monoid.kind(*combine.arguments).results)
        types = self._types(body)
        stage = tile.Reduce(self.shape, types, tuple(over), body=body, init=init, combine=combine)
        return stage.outputs[0]

    def _body(self, build: Callable[[Code], Sequence[ir.Value]], over: Sequence[int]) -> ir.Block:
        code = Code(self._attention, self.axes, [*self.shape, *over])
        with ir.at_end(code.block):
            tile.Yield(build(code))
        return code.block

    def _types(self, body: ir.Block) -> list[ir.TensorType]:
        return [tile.flat_tensor(math.prod(self.shape), v.type) for v in body.terminator.operands]


def headroom(attention: Attention, type: ir.Type, inverted: bool = False) -> ir.Value:
    """The loop keeps its sums smaller by this, so that they overflow no sooner than a mean."""
    if not isinstance(attention.keys, Symbolic):
        return arith.constant(2.0 ** (attention.keys.bit_length() * (-1 if inverted else 1)), type)
    keys = arith.SIToFP(number_of(attention.keys), type).result
    room = arith.AddF(keys, keys).result
    return arith.DivF(arith.constant(1, type), room).result if inverted else room


def clamped(number: ir.Value, extent: Size) -> Index:
    """An `i32` that is not negative, as an index below `extent`."""
    nearest = arith.MinUI(number, number_of(extent - 1)).result
    return variable(arith.IndexCast(nearest, ir.index).result, extent)


def converted(value: ir.Value, type: ir.Type) -> ir.Value:
    """A float at another width."""
    if value.type is type:
        return value
    is_wider = ir.dtype_of(type).itemsize > ir.dtype_of(value.type).itemsize
    return (arith.ExtF if is_wider else arith.TruncF)(value, type).result


def exponential(attention: Attention, difference: ir.Value) -> ir.Value:
    """Of a difference of scores."""
    if attention.rate != 1:
        difference = arith.MulF(difference, arith.constant(attention.rate, difference.type)).result
    return math_ops.Exp(difference).result


def wrapped(wrapper: Wrapper, value: ir.Value, other: ir.Value) -> ir.Value:
    """The wrapper around another value, with `other` as its factor, divisor or condition."""
    if isinstance(wrapper.op, arith.Select):
        choices = value, arith.constant(0, value.type)
        return arith.Select(other, *(choices if wrapper.position == 1 else choices[::-1])).result
    scale = arith.MulF if isinstance(wrapper.op, arith.MulF) else arith.DivF
    return scale(value, converted(other, value.type)).result
