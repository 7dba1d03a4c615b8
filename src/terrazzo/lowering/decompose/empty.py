"""Rules that take empty tensors out of a program. One that only may be empty stays."""

from terrazzo import ir, tensor
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import Checked
from terrazzo.dialects.stablehlo.build import loop_without
from terrazzo.ir import Value
from terrazzo.rewrite import RuleSet, m
from terrazzo.tensor import Tensor, Window, expands, wrap

RULES = RuleSet()


def _is_empty(value: Value) -> bool:
    return value.shaped.size == 0


def _zeros_like(value: Value) -> Value:
    return Tensor(value).like(0).value


def _is_constant(op: ir.Operation) -> bool:
    """One of symbolic size is a broadcast."""
    if isinstance(op, hlo.BroadcastInDim) and op.result.shaped.is_symbolic:
        return op.operand.shaped.rank == 0
    return isinstance(op, hlo.Constant)


_EMPTY = m.any().where(_is_empty)


@RULES.rule(m.op(Checked))
def fold_empty_results(root: ir.Operation) -> list[Value] | None:
    if not root.results or not all(map(_is_empty, root.results)) or _is_constant(root):
        return None
    return list(map(_zeros_like, root.results)) if ir.is_pure(root) else None


@RULES.rule(m.op(hlo.While))
def drop_empty_carried_values(root: hlo.While) -> list[Value] | None:
    empty = {output.index for output in root.outputs if _is_empty(output)}
    return loop_without(root, empty) if empty else None


@RULES.rule(m.op(hlo.If))
def drop_empty_branch_results(root: hlo.If) -> list[Value] | None:
    kept = [output for output in root.outputs if not _is_empty(output)]
    if len(kept) == len(root.outputs):
        return None
    for end in (root.true_branch.terminator, root.false_branch.terminator):
        end.operands = [end.operands[output.index] for output in kept]
    smaller = hlo.If(root.pred, ir.types_of(kept), *(region.take() for region in root.regions))
    replacements = dict(zip(kept, smaller.outputs, strict=True))
    return [replacements.get(output) or _zeros_like(output) for output in root.outputs]


@expands(RULES, hlo.Reduce)
def reduce_nothing(root: hlo.Reduce, first: Tensor, *_: Tensor) -> list[Tensor] | None:
    if first.size != 0:
        return None
    pairs = zip(wrap(root.init_values), wrap(root.outputs), strict=True)
    return [init.to(output.element).broadcast(output.shape) for init, output in pairs]


@expands(RULES, hlo.ReduceWindow)
def reduce_windows_of_padding(
    root: hlo.ReduceWindow, first: Tensor, *_: Tensor
) -> list[Tensor] | None:
    """Over an empty input, each window is full of initial values, which need not be neutral."""
    if first.size != 0:
        return None
    outputs, window = wrap(root.outputs), root.window_dimensions
    inits = [x.to(y.element) for x, y in zip(wrap(root.init_values), outputs, strict=True)]
    shape = [count + size - 1 for count, size in zip(outputs[0].shape, window, strict=True)]
    inputs, windows = [x.broadcast(shape) for x in inits], dict(enumerate(map(Window, window)))
    return tensor.Reducer(inits, tensor.body_of(root.body)).reduce_windows(inputs, windows)


@RULES.rule(m.commutative(hlo.Contraction, _EMPTY, m.any()))
def contract_nothing(root: hlo.Contraction) -> Value:
    return _zeros_like(root.result)


@expands(RULES, hlo.Concatenate)
def drop_empty_pieces(root: hlo.Concatenate, *pieces: Tensor) -> Tensor | None:
    kept = [piece for piece in pieces if piece.size != 0]
    return tensor.concatenate(kept, root.dimension) if len(kept) < max(len(pieces), 2) else None


@expands(RULES, hlo.Pad)
def pad_nothing(root: hlo.Pad, x: Tensor, fill: Tensor) -> Tensor | None:
    return fill.broadcast(root.result.shaped.shape) if x.size == 0 else None


@expands(RULES, hlo.Scatter)
def scatter_nothing(root: hlo.Scatter, *operands: Tensor) -> list[Tensor] | None:
    if operands[-1].size != 0:
        return None
    return [x.to(output.shaped.element) for x, output in zip(operands, root.outputs, strict=False)]


@RULES.rule(m.op(hlo.DynamicUpdateSlice))
def update_nothing(root: hlo.DynamicUpdateSlice) -> Value | None:
    return root.operand if _is_empty(root.update) else None
