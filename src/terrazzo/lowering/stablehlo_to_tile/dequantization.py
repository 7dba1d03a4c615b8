"""Finds the dequantization of a weight, which joins its product or its lookup.

Doing that arithmetic again in each reader costs less than reading the weight from memory wide.
"""

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo

_VIEWS = hlo.BroadcastInDim, hlo.Reshape, hlo.Transpose, hlo.Slice, hlo.DynamicSlice
_CHEAP = (
    *(hlo.Convert, hlo.BitcastConvert, hlo.Add, hlo.Subtract, hlo.Multiply, hlo.Divide, hlo.Negate),
    *(hlo.And, hlo.Or, hlo.Xor, hlo.ShiftLeft, hlo.ShiftRightLogical, hlo.ShiftRightArithmetic),
    *(hlo.Compare, hlo.Select),
)
# No dequantization takes more ops than this. Decoding a small float takes the most.
_MOST_OPS = 32


def is_dequantization(op: ir.Operation) -> bool:
    """Whether the op is a step from a narrow weight to a wider factor or table, and to no more."""
    ends = _ends(op, [_MOST_OPS]) if isinstance(op, hlo.Elementwise) else None
    return bool(ends) and all(map(_widens_weight, ends or ()))


def _ends(op: ir.Operation, budget: list[int]) -> list[ir.Value] | None:
    """The factors and tables that it leads to. None if it leads to anything else."""
    found, result = [], op.results[0]
    for user in result.users:
        budget[0] -= 1
        if isinstance(user, hlo.DotGeneral | hlo.Convolution) or _is_table(result, user):
            found.append(result)
            continue
        may_go_on = budget[0] >= 0 and isinstance(user, (hlo.Elementwise, *_VIEWS))
        if (further := _ends(user, budget) if may_go_on else None) is None:
            return None
        found += further
    return found


def _is_table(value: ir.Value, user: ir.Operation) -> bool:
    return isinstance(user, hlo.Gather) and user.start_indices is not value


def _widens_weight(end: ir.Value) -> bool:
    """Whether all that it is made of, but for broadcast scales, is given and narrower."""
    pending, seen, weights = [end], set[ir.Value](), []
    while pending and len(seen) <= _MOST_OPS:
        if (value := pending.pop()) in seen or _is_broadcast(value):
            continue
        seen.add(value)
        if value.op is None or isinstance(value.op, hlo.Constant):
            weights.append(value)
        elif isinstance(value.op, _VIEWS):
            pending.append(value.op.operand)
        elif isinstance(value.op, _CHEAP):
            pending += value.op.operands
        else:
            return False
    return not pending and len(weights) == 1 and _bytes(weights[0]) < _bytes(end)


def _is_broadcast(value: ir.Value) -> bool:
    if isinstance(value.op, hlo.Constant):
        return value.op.value.is_splat
    return (
        isinstance(value.op, hlo.BroadcastInDim)
        and value.op.operand.shaped.size != value.shaped.size
    )


def _bytes(value: ir.Value) -> int:
    return ir.dtype_of(value.shaped.element).itemsize
