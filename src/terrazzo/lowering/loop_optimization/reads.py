"""Finds the large tensors of which only small slices are ever read."""

from collections.abc import Callable, Iterable

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo

# Going over fewer elements than this costs about as much as starting to, so it is not avoided.
LARGE = 1024
# A part is worth handling apart if it is at most this share of the whole. Its elements cost more.
SMALL_SHARE = 1 / 4

SLICES = hlo.Slice, hlo.DynamicSlice, hlo.Gather
# A slice of the result of each needs only a slice of each operand.
_LOCAL = (
    *(hlo.Elementwise, hlo.BroadcastInDim, hlo.Reshape, hlo.Transpose, hlo.Reverse),
    *(hlo.Pad, hlo.Concatenate, *SLICES),
)


def is_large(value: ir.Value) -> bool:
    return value.shaped.size >= LARGE


def sliced_values(
    ops: Iterable[ir.Operation], is_local: Callable[[ir.Operation], bool] = lambda op: False
) -> dict[ir.Value, int]:
    """The results of which little is read, with about how many elements that is.

    `ops` are in order. `is_local` names others that need only a slice to give a slice.
    """
    read: dict[ir.Value, int] = {}

    def demand(user: ir.Operation, value: ir.Value) -> int:
        if not (isinstance(user, _LOCAL) or is_local(user)):
            return value.shaped.size
        result = user.results[0]
        is_slice = isinstance(user, SLICES) and user.operands[0] is value
        return read.get(result, (result if is_slice else value).shaped.size)

    for op in reversed(list(ops)):
        for value in filter(is_large, op.results):
            count = max((demand(user, value) for user in value.users), default=0)
            if count <= value.shaped.size * SMALL_SHARE:
                read[value] = count
    return read
