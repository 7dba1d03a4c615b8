"""Builds the code that finds, as a loop runs, the windows that `Sparsity` has shown to exist.

Where a sparse tensor would still be stored whole, it sees to it that only its windows are touched.
"""

from collections.abc import Callable
from itertools import accumulate

from terrazzo import ir, tensor
from terrazzo.dialects import stablehlo as hlo
from terrazzo.lowering.counted_loops import count_turns
from terrazzo.lowering.loop_optimization.control import (
    add_carried,
    add_result,
    after,
    lend,
    tensor_ops,
    yielded,
)
from terrazzo.lowering.loop_optimization.masking import is_maskable
from terrazzo.lowering.loop_optimization.sparsity import Number, Sparsity, one_hot
from terrazzo.lowering.loop_optimization.windows import Windows, updated_windows
from terrazzo.tensor import Shape, Tensor


class Tracker:
    def __init__(self, loop: hlo.While) -> None:
        self.ops = set(tensor_ops(loop))
        self.sparsity = Sparsity.for_loop(loop)
        self._windows: dict[ir.Value, list[Windows]] = {}

    def adopt(self, ops: list[ir.Operation]) -> None:
        """Takes in ops that are new in the loop."""
        self.ops.update(ops)
        self.sparsity.add(ops)

    def windows_of(self, value: ir.Value) -> list[Windows]:
        """Builds the windows of the value's `Difference`, where all its users can see them."""
        if value not in self._windows:
            self._windows[value] = list(dict.fromkeys(self._build(value)))
        return self._windows[value]

    def _build(self, value: ir.Value) -> list[Windows]:
        found, fill, op = self.sparsity.of(value), self.sparsity.fill(value), value.op
        assert found is not None and op is not None
        if fill is not None and isinstance(op, hlo.If):
            return self.windows_of(self._export(op, value, fill))
        inherited = {part: self.windows_of(part) for part in found.parts}
        with after(op) if isinstance(op, hlo.While) else ir.before(op):
            windows = _through(op, inherited) + self._own_windows(op, value)
        if fill is not None and op in self.ops and needs_buffer(op):
            _work_in_scratch(value, fill, inherited[found.parts[0]], windows)
        return windows

    def _own_windows(self, op: ir.Operation, value: ir.Value) -> list[Windows]:
        shape = value.shaped.shape
        match op:
            case hlo.DynamicUpdateSlice() | hlo.Scatter():
                return [updated_windows(op)]
            case hlo.Compare() if found := one_hot(op):
                axis, index = found
                return [Windows.at(shape, tensor.replaced(shape, axis, 1), {axis: Tensor(index)})]
            case hlo.Pad() | hlo.Concatenate():
                return [
                    Windows.at(shape, piece.shaped.shape, dict(enumerate(map(tensor.scalar, at))))
                    for piece, at in _pieces(op)
                    if self.sparsity.fill(piece) is None
                ]
            case hlo.While():
                parts = self.sparsity.changes(op, value.index)
                return [_logged(op, each) for part in parts for each in self.windows_of(part)]
        return []

    def _export(self, branch: hlo.If, value: ir.Value, fill: Number) -> ir.Value:
        """Makes a branch give only the windows of a sparse result, which is then built outside."""
        users, versions = list(value.users), []
        with after(branch) as point:
            for region, given in zip(branch.regions, yielded(value), strict=True):
                block, version = region.block, _full(value, fill)
                for inner in self.windows_of(given):
                    with ir.before(block.terminator):
                        # Finding the windows may have replaced `given`.
                        elements = inner.read(block.terminator.operands[value.index])
                    starts = {a: Tensor(_from(block, s.value)) for a, s in inner.starts.items()}
                    outer = Windows(inner.shape, inner.sizes, starts)
                    version = outer.write(version, _from(block, elements))
                versions.append(version)
            new = tensor.where(Tensor(branch.pred), *tensor.wrap(versions)).value
        self.adopt(point.inserted)
        for user in users:
            user.replace_operand(value, new)
        return new


def needs_buffer(op: ir.Operation | None) -> bool:
    """Whether it changes a tensor in a way that no slice of the result can be computed alone."""
    return isinstance(op, hlo.Scatter | hlo.While) and not is_maskable(op)


def patched(target: ir.Value, windows: list[Windows], source: ir.Value) -> ir.Value:
    """The target, with the source's elements in the windows."""
    for each, elements in [(each, each.read(source)) for each in windows]:
        target = each.write(target, elements)
    return target


def _full(like: ir.Value, fill: Number) -> ir.Value:
    return Tensor(like).like(fill.value).value


def _through(op: ir.Operation, parts: dict[ir.Value, list[Windows]]) -> list[Windows]:
    """Where the windows of some parts are in the op's result."""
    shape = op.results[0].shaped.shape
    if isinstance(op, hlo.Pad | hlo.Concatenate | hlo.Slice):
        return [
            each.within(piece.shaped.shape).shifted(shape, offsets)
            for piece, offsets in _pieces(op)
            for each in parts.get(piece, ())
        ]
    windows = [each for part in parts.values() for each in part]
    if not isinstance(op, hlo.Transpose | hlo.Reverse | hlo.BroadcastInDim):
        return windows
    source = op.operand.shaped.shape
    windows = [each.within(source) for each in windows]
    if isinstance(op, hlo.Reverse):
        return [each.reversed(op.dimensions) for each in windows]
    if isinstance(op, hlo.Transpose):
        axes = {old: new for new, old in enumerate(op.permutation)}
    else:
        axes = {old: new for old, new in enumerate(op.broadcast_dimensions) if source[old] > 1}
    return [each.moved(shape, axes) for each in windows]


def _pieces(op: hlo.Pad | hlo.Concatenate | hlo.Slice) -> list[tuple[ir.Value, Shape]]:
    """Each operand that is moved whole, and where it starts in the result."""
    if isinstance(op, hlo.Pad):
        return [(op.operand, op.edge_padding_low)]
    if isinstance(op, hlo.Slice):
        return [(op.operand, tuple(-start for start in op.start_indices))]
    starts = accumulate((piece.shaped.shape[op.dimension] for piece in op.inputs), initial=0)
    origin, pairs = [0] * op.result.shaped.rank, zip(op.inputs, starts, strict=False)
    return [(piece, tensor.replaced(origin, op.dimension, start)) for piece, start in pairs]


def _from(block: ir.Block, value: ir.Value) -> ir.Value:
    """A new result of a branch: the value if this block runs, and otherwise zeros."""
    branch = block.parent_op
    assert branch is not None
    with ir.before(branch):
        zeros = Tensor(value).like(0).value
    return add_result(branch, {region.block: zeros for region in branch.regions} | {block: value})


def _logged(loop: hlo.While, windows: Windows) -> Windows:
    """The windows of all the iterations of a counted loop, which keeps a log of their starts."""

    def carry(shape: Shape, step: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        with ir.before(loop):
            argument = Tensor(add_carried(loop, tensor.full(shape, 0, ir.i32).value))
        with ir.before(loop.body.terminator):
            return argument, Tensor(add_result(loop, {loop.body: step(argument).value}))

    def log(start: Tensor) -> Tensor:
        shape = (count_turns(loop) or 0, *start.shape)
        return carry(shape, lambda old: tensor.update_slice(old, 0, counter, start.expand_dims(0)))[
            1
        ]

    counter, _ = carry((), lambda count: count + 1)
    return Windows.at(windows.shape, windows.sizes, {a: log(s) for a, s in windows.starts.items()})


def _work_in_scratch(value: ir.Value, fill: Number, old: list[Windows], new: list[Windows]) -> None:
    """Gives an update a buffer that the loop carries, and that is all `fill` between uses.

    `old` and `new` are the windows of its target and of its result. A scatter could instead add
    straight into the total, but would then round differently where an index repeats.
    """
    op, block = value.op, value.block
    assert op is not None and block is not None

    def use(scratch: ir.Value) -> ir.Value:
        with ir.before(op):
            target = patched(scratch, old, op.operands[value.index])
        op.operands = tensor.replaced(op.operands, value.index, target)
        with ir.before(block.terminator):
            return patched(value, new, _full(value, fill))

    lend(block, lambda: _full(value, fill), use)
