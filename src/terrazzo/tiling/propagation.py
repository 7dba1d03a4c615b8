"""Carries the tiles that a user pins to the StableHLO ops around them.

Each axis of an operand or a result has a label, as in an einsum. Axes with the same label get the
same tile size, and an axis that the other side lacks is taken whole. Reshapes have their own rule.
"""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence

from terrazzo import ir
from terrazzo.define import kinds
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.claims import has_open_types
from terrazzo.support import Error
from terrazzo.support.sizes import typical
from terrazzo.tiling.reshapes import Shape, derive_reshape_tile

TILE = "terrazzo.tile"
# On a reshape that a tile could not cross. Its operand is stored, and a new kernel reads it.
BOUNDARY = "terrazzo.kernel_boundary"

Labels = Sequence[Hashable]
_CARRIERS = (
    hlo.Elementwise,
    hlo.BroadcastInDim,
    hlo.Transpose,
    hlo.Slice,
    hlo.Reshape,
    hlo.Reduce,
    hlo.Dot,
    hlo.DotGeneral,
    hlo.Convolution,
)


def derive_tiles(module: ir.Operation) -> None:
    """Carries each `terrazzo.tile` forwards and backwards, to the ops that have none."""
    pending = deque(filter(_holds_pin, [op for op in module.walk() if TILE in op.attributes]))
    while pending:
        op = pending.popleft()
        for neighbour, tile in (*_forwards(op), *_backwards(op)):
            if tile is not None and TILE not in neighbour.attributes:
                neighbour.attributes[TILE] = kinds.I64_ARRAY.wrap(tile)
                pending.append(neighbour)


def rederive_tiles(root: ir.Operation) -> None:
    """The same after rewrites, which may have passed a tile to an op that cannot carry it."""
    for op in root.walk():
        if TILE in op.attributes and not _can_carry(op):
            del op.attributes[TILE]
    derive_tiles(root)


def tile_of(op: ir.Operation) -> Shape | None:
    return kinds.I64_ARRAY.unwrap(op.attributes[TILE]) if TILE in op.attributes else None


def _can_carry(op: ir.Operation) -> bool:
    if not isinstance(op, _CARRIERS) or has_open_types(op):
        return False
    return typical(op.results[0].shaped.size) > 0


def _extents(value: ir.Value) -> Shape:
    """A tile changes only the speed, so a symbolic axis counts at its typical size."""
    return tuple(map(typical, value.shaped.shape))


def _holds_pin(op: ir.Operation) -> bool:
    pin = op.attributes[TILE]
    if not _can_carry(op):
        op.warn(f"'{op.name}' cannot carry a tile, so its '{TILE}' is ignored")
        del op.attributes[TILE]
        return False
    rank = op.results[0].shaped.rank
    sizes = kinds.I64_ARRAY.unwrap(pin) if kinds.I64_ARRAY.accepts(pin) else None
    if sizes is None or len(sizes) != rank or min(sizes, default=1) < 1:
        raise op.error(f"needs '{TILE}' to be an array<i64> of {rank} positive sizes, not {pin}")
    return True


def _forwards(op: ir.Operation) -> Iterator[tuple[ir.Operation, Shape | None]]:
    for result in op.results:
        for user in filter(_can_carry, result.users):
            ends = _labels(user, user.operands.index(result))
            yield user, _carry(user, result, user.results[0], *ends)


def _backwards(op: ir.Operation) -> Iterator[tuple[ir.Operation, Shape | None]]:
    for position, operand in enumerate(op.operands):
        if operand.op is not None and _can_carry(operand.op):
            yield operand.op, _carry(op, op.results[0], operand, *reversed(_labels(op, position)))


def _carry(
    op: ir.Operation, source: ir.Value, target: ir.Value, known: Labels, wanted: Labels
) -> Shape | None:
    """The tile of `target`, which is on the other side of `op` from `source`."""
    assert source.op is not None
    tile = tile_of(source.op) or ()
    if isinstance(op, hlo.Reshape):
        return _cross(op, _extents(source), _extents(target), tile)
    sizes = dict(zip(known, tile, strict=False))
    if not any(label in sizes for label in wanted):
        return None
    pairs = zip(wanted, _extents(target), strict=True)
    return tuple(sizes.get(label, extent) for label, extent in pairs)


def _cross(reshape: hlo.Reshape, source: Shape, target: Shape, tile: Shape) -> Shape | None:
    if BOUNDARY in reshape.attributes:
        return None
    try:
        return derive_reshape_tile(source, target, tile)
    except Error as error:
        reshape.attributes[BOUNDARY] = ir.UnitAttr()
        reshape.warn(
            f"the tile {list(tile)} cannot cross this reshape from {list(source)} to"
            f" {list(target)}: {error}; a new kernel begins here"
        )
        return None


def _labels(op: ir.Operation, position: int) -> tuple[Labels, Labels]:
    """Those of an operand, and those of the result. An axis of its own is labelled by a string."""
    operand, result = op.operands[position].shaped, op.results[0].shaped
    own: list[Hashable] = [f"operand {axis}" for axis in range(operand.rank)]
    for axis, partner in _shared_axes(op, position):
        own[axis] = partner
    return own, range(result.rank)


def _shared_axes(op: ir.Operation, position: int) -> list[tuple[int, int]]:
    """The axes of an operand that go to the result, each with the axis that it becomes."""
    shape, result = op.operands[position].shaped.shape, op.results[0].shaped.shape
    axes = range(len(shape))
    match op:
        case hlo.Elementwise() if shape == result:
            return list(zip(axes, axes, strict=True))
        case hlo.BroadcastInDim():
            return [(a, b) for a, b in enumerate(op.broadcast_dimensions) if shape[a] == result[b]]
        case hlo.Transpose():
            return list(zip(op.permutation, axes, strict=True))
        case hlo.Slice():
            return [(axis, axis) for axis in axes if op.strides[axis] == 1]
        case hlo.Reduce():
            return [(a, b) for b, a in enumerate(a for a in axes if a not in op.dimensions)]
        case hlo.Dot() | hlo.DotGeneral():
            numbers = op.dot_dimension_numbers
            batch = (numbers.lhs_batching_dimensions, numbers.rhs_batching_dimensions)[position]
            summed = (numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions)
            free = [axis for axis in axes if axis not in batch + summed[position]]
            first = len(result) - len(free) if position else len(batch)
            return [(a, b) for b, a in (*enumerate(batch), *enumerate(free, first))]
    return []
