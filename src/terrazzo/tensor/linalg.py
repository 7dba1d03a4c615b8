"""Products, and the other ops on the last two axes."""

from collections.abc import Sequence

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import sizes_at
from terrazzo.support.sequences import without
from terrazzo.support.sizes import Size
from terrazzo.tensor.core import Tensor, iota, tensor_type
from terrazzo.tensor.indexing import Selection, gather, stack
from terrazzo.tensor.sizes import are_static, broadcast_shapes

AxisPairs = Sequence[tuple[int, int]]  # An axis of the left operand, and one of the right.


def dot(
    left: Tensor,
    right: Tensor,
    summed: AxisPairs,
    batch: AxisPairs = (),
    *,
    element: ir.Type | None = None,
) -> Tensor:
    """Sums of products. The result has the batch axes, the rest of `left`, the rest of `right`.

    The sums are of the type `element`, or else of the left operand's.
    """
    shared = {theirs: left.shape[ours] for ours, theirs in (*summed, *batch)}
    right = right.assume_shape(shared.get(axis, size) for axis, size in enumerate(right.shape))
    sides = [tuple(pair[side] for pair in pairs) for pairs in (batch, summed) for side in (0, 1)]
    own = without(left.shape, sides[0] + sides[2]) + without(right.shape, sides[1] + sides[3])
    type = tensor_type(sizes_at(left.shape, sides[0]) + own, element or left.element)
    numbers = hlo.DotDimensionNumbers(*sides)
    return Tensor(hlo.DotGeneral(left.value, right.value, numbers, type).result)


def matmul(
    left: Tensor, right: Tensor, transpose_left: bool = False, transpose_right: bool = False
) -> Tensor:
    """The products of matrices, whose leading axes broadcast."""
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (x.broadcast((*batch, *x.shape[-2:])) for x in (left, right))
    summed = len(batch) + (not transpose_left), len(batch) + transpose_right
    return dot(left, right, [summed], [(axis, axis) for axis in range(len(batch))])


def diagonal(x: Tensor, length: Size, offset: int = 0) -> Tensor:
    """The first elements of each matrix's diagonal, or of one so far above it."""
    *batch, rows, columns = x.shape
    if not are_static(rows, columns, length):
        places = iota([length], 0)
        indices = stack([places + max(-offset, 0), places + max(offset, 0)], 1)
        return gather(
            x, Selection(indices, (x.rank - 2, x.rank - 1), whole=tuple(range(len(batch))))
        )
    start = offset if offset >= 0 else -offset * columns
    stop = start + (length - 1) * (columns + 1) + 1
    return x.reshape((*batch, rows * columns)).slice(len(batch), start, stop, columns + 1)
