"""Finds the large tensors of which only small slices are ever read."""

from collections.abc import Iterable

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.lowering.decompose.regions import is_elementwise
from terrazzo.support.sizes import Size, typical
from terrazzo.tiling import tuning

SLICES = hlo.Slice, hlo.DynamicSlice, hlo.Gather
_LOCAL = (
    *(hlo.Elementwise, hlo.BroadcastInDim, hlo.Reshape, hlo.Transpose, hlo.Reverse),
    *(hlo.Pad, hlo.Concatenate, hlo.DynamicUpdateSlice, *SLICES),
)


def typical_size(value: ir.Value) -> int:
    """Its number of elements, for choices that change only the speed."""
    return typical(value.shaped.size)


def is_large(value: ir.Value) -> bool:
    return typical_size(value) >= tuning.LARGE_STATE


def is_little_of(count: Size, value: ir.Value) -> bool:
    return typical(count) <= typical_size(value) * tuning.SMALL_SHARE


def is_local(op: ir.Operation) -> bool:
    """Whether a slice of its result needs only a slice of each operand.

    That holds for an update that changes each element once at most, as it can become a `select`.
    """
    if not isinstance(op, hlo.Scatter):
        return isinstance(op, _LOCAL)
    walked = {*op.window_axes.values(), *op.batching_axes.values()}
    has_one_window = all(n == 1 or i in walked for i, n in enumerate(op.updates[0].shaped.shape))
    return has_one_window and len(op.inputs) == 1 and is_elementwise(op.update_computation)


def sliced_values(ops: Iterable[ir.Operation]) -> dict[ir.Value, int]:
    """The large results of some ops in order of which little is read, with about how much."""
    read: dict[ir.Value, int] = {}

    def demand(user: ir.Operation, value: ir.Value) -> int:
        if not is_local(user):
            return typical_size(value)
        result = user.results[0]
        is_slice = isinstance(user, SLICES) and user.operands[0] is value
        return read.get(result, typical_size(result if is_slice else value))

    for op in reversed(list(ops)):
        for value in filter(is_large, op.results):
            count = max((demand(user, value) for user in value.users), default=0)
            if is_little_of(count, value):
                read[value] = count
    return read
