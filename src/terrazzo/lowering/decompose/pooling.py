"""The rule for `select_and_scatter`, which is the gradient of pooling."""

import operator
from collections.abc import Sequence

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo import build
from terrazzo.dialects.stablehlo.base import other_dimensions, scalar_type
from terrazzo.ir import Value
from terrazzo.lowering.decompose import tensors
from terrazzo.lowering.decompose.terms import Term
from terrazzo.rewrite import RuleSet, m

RULES = RuleSet()


@RULES.rule(m.op(hlo.SelectAndScatter))
def select_then_scatter(root: hlo.SelectAndScatter) -> Value:
    """Along an axis that the window neither spans nor skips, the scatters are independent."""
    type, source = root.result.shaped, root.source
    initial = build.broadcast(build.convert(root.init_value, type.element), type.shape)
    if not type.rank:
        return ir.inline_block(root.scatter, [initial, build.convert(source, type.element)])[0]
    windows = zip(root.window_dimensions, root.window_strides, root.padding, strict=True)
    moving = tuple(axis for axis, each in enumerate(windows) if each != (1, 1, (0, 0))) or (0,)
    fixed, column = other_dimensions(type.rank, moving), (*source.shaped.shape, 1)
    coordinates = [tensors.reshape(x, column) for x in _selected(root, moving)]
    numbers = hlo.ScatterDimensionNumbers((), moving, fixed, fixed, moving, type.rank)
    indices, body = tensors.concatenate(coordinates, type.rank), root.regions[1].take()
    scatter = hlo.Scatter([initial], indices, [source], numbers, [type], body)
    scatter.unique_indices = all(map(operator.le, root.window_dimensions, root.window_strides))
    return scatter.outputs[0]


def _selected(op: hlo.SelectAndScatter, axes: Sequence[int]) -> Sequence[Value]:
    """The coordinates of each window's choice. They are -1 in padding, which a scatter drops."""
    shape = op.operand.shaped.shape
    integer = ir.i32 if max(shape) < 2**31 else ir.i64
    inputs = [op.operand, *(tensors.iota(shape, axis, integer) for axis in axes)]
    body = ir.Block([scalar_type(input.shaped.element) for input in inputs] * 2)
    old, new = body.arguments[: len(inputs)], body.arguments[len(inputs) :]
    with ir.at_end(body):
        stays = Term(ir.inline_block(op.select, [old[0], new[0]])[0])
        stays = (stays & (Term(old[1]) >= 0)) | (Term(new[1]) < 0)
        hlo.Return([hlo.Select(stays.value, *pair).result for pair in zip(old, new, strict=True)])
    inits = [op.init_value, *[tensors.scalar(-1, integer)] * len(axes)]
    types = [input.shaped.with_shape(op.source.shaped.shape) for input in inputs]
    window = op.window_dimensions
    return hlo.ReduceWindow(
        inputs, inits, window, types, body, op.window_strides, padding=op.padding
    ).outputs[1:]
