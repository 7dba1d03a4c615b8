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
    ends = _ends(op.results[0]) if isinstance(op, hlo.Elementwise) else ()
    return bool(ends) and all(map(_widens_weight, ends))


def _ends(start: ir.Value) -> set[ir.Value]:
    """The factors and tables that it leads to, or none if it also leads to anything else."""
    pending, seen, ends = [start], {start}, set()
    while pending:
        for user in (value := pending.pop()).users:
            if isinstance(user, hlo.DotGeneral | hlo.Convolution) or _is_table(value, user):
                ends.add(value)
            elif len(seen) > _MOST_OPS or not isinstance(user, (hlo.Elementwise, *_VIEWS)):
                return set()
            elif user.results[0] not in seen:
                seen.add(user.results[0])
                pending.append(user.results[0])
    return ends


def _is_table(value: ir.Value, user: ir.Operation) -> bool:
    return isinstance(user, hlo.Gather) and user.start_indices is not value


def _widens_weight(end: ir.Value) -> bool:
    """Whether all that it is made of, but for broadcast scales, is given and narrower."""
    pending, seen, widths = [end], set[ir.Value](), []
    while pending and len(seen) <= _MOST_OPS:
        if (value := pending.pop()) in seen or _is_broadcast(value):
            continue
        seen.add(value)
        if value.op is None or isinstance(value.op, hlo.Constant):
            widths.append(_bytes(value))
        elif _unpacks_fields(value.op):
            widths.append(1)
        elif isinstance(value.op, _VIEWS):
            pending.append(value.op.operand)
        elif isinstance(value.op, _CHEAP):
            pending += value.op.operands
        else:
            return False
    return not pending and len(widths) == 1 and widths[0] < _bytes(end)


def _unpacks_fields(op: ir.Operation) -> bool:
    """Whether it shifts copies of each word, as one does where several weights share a word."""
    is_shift = isinstance(op, hlo.ShiftRightLogical | hlo.ShiftRightArithmetic)
    return is_shift and _is_broadcast(op.operands[0])


def _is_broadcast(value: ir.Value) -> bool:
    if isinstance(value.op, hlo.Constant):
        return value.op.value.is_splat
    return (
        isinstance(value.op, hlo.BroadcastInDim)
        and value.op.operand.shaped.size != value.shaped.size
    )


def _bytes(value: ir.Value) -> int:
    return ir.dtype_of(value.shaped.element).itemsize
