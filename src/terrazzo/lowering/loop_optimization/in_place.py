"""Turns a new state that differs from the old one only in a few windows into updates of those.

If `new` equals `old` outside some windows, it is `old` with the windows of `new` written into it.
Then only slices of `new` are read, and later steps see to it that only those are computed. That
covers `where(flag, x.at[i].set(v), x)`, and the `total + zeros.at[i].set(v)` of a gradient.
"""

from terrazzo import ir, tensor
from terrazzo.dialects import stablehlo as hlo
from terrazzo.lowering.counted_loops import count_turns
from terrazzo.lowering.loop_optimization.control import after, peel, yielded
from terrazzo.lowering.loop_optimization.reads import is_large
from terrazzo.lowering.loop_optimization.sparsity import Sparsity
from terrazzo.lowering.loop_optimization.tracking import Tracker, needs_buffer, patched
from terrazzo.lowering.loop_optimization.zeros import has_no_negative_zero


def peel_for_zeros(function: ir.Operation) -> bool:
    """Peels each loop that adds sparse terms to a state that may hold -0.0. Returns if any.

    Adding zeros in the first iteration clears each -0.0 outside the windows of the first term. So
    later iterations can skip the zeros, if they take in those windows too.
    """
    known = function.find(hlo.While)
    pending, peeled = known[::-1], False
    while pending:
        if _gains_from_peeling(loop := pending.pop()):
            peel(loop)
            copies = [copy for copy in function.find(hlo.While) if copy not in known]
            known, pending, peeled = known + copies, pending + copies[::-1], True
    return peeled


def _gains_from_peeling(loop: hlo.While) -> bool:
    if not any(map(is_large, loop.inputs)) or count_turns(loop) in (0, 1):
        return False
    steps = list(zip(loop.body.arguments, loop.body.terminator.operands, strict=True))
    return any(
        has_no_negative_zero(base, old) and has_no_negative_zero(new, term)
        for op, base, term in Sparsity.for_loop(loop).unproven
        if loop in op.ancestors()
        for old, new in steps
        if old.type is base.type
    )


def update_in_place(loop: hlo.While) -> None:
    """Follows each large state back through the ops that hand its buffer on, and rewrites those."""
    pending, seen = list(filter(is_large, loop.body.terminator.operands)), set()
    if not pending:
        return
    tracker = Tracker(loop)
    while pending:
        if (value := pending.pop()) not in seen and value.op in tracker.ops:
            seen.add(value)
            pending += _rewrite(value, tracker)


def _rewrite(value: ir.Value, tracker: Tracker) -> list[ir.Value]:
    """Returns the values whose buffer this one then takes."""
    op, found = value.op, tracker.sparsity.of(value)
    if isinstance(op, hlo.DynamicUpdateSlice | hlo.Scatter | hlo.While):
        return [op.operands[value.index]]
    if isinstance(op, hlo.If):
        return _rewrite_branch(op, value, tracker)
    if isinstance(op, hlo.Reshape):
        return [op.operand]
    if not (op and found and isinstance(found.base, ir.Value)):
        return []
    # A later version that must be stored anyway will take the base's buffer, and serves as well.
    stored = (part for part in found.parts if _is_stored(part))
    target = next((v for v in stored if found.base in tracker.sparsity.lineage(v)), found.base)
    windows, users = tracker.windows_of(value), list(value.users)
    with after(op):
        new = patched(target, windows, value)
    for user in users:
        user.replace_operand(value, new)
    return [target]


def _is_stored(value: ir.Value) -> bool:
    return needs_buffer(value.op.operand.op if isinstance(value.op, hlo.Reshape) else value.op)


def _rewrite_branch(branch: hlo.If, value: ir.Value, tracker: Tracker) -> list[ir.Value]:
    """A branch that only picks one of two versions of a tensor is a `select`."""
    given = yielded(value)
    is_inside = any(v.op and v.op.parent_op is branch for v in given)
    if is_inside or not tracker.sparsity.either(*given):
        return given
    with ir.before(branch) as point:
        chosen = tensor.where(*tensor.wrap([branch.pred, *given])).value
    tracker.adopt(point.inserted)
    value.replace_uses(chosen)
    return [chosen]
