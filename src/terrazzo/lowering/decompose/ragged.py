"""The rule for products whose rows come in groups of unequal size."""

from terrazzo import ir
from terrazzo.dialects import chlo
from terrazzo.dialects import stablehlo as hlo
from terrazzo.rewrite import RuleSet, m
from terrazzo.tensor import Tensor, cumulative, iota, where

RULES = RuleSet()


@RULES.rule(m.op(chlo.RaggedDot))
def ragged_dot_to_dot_general(root: chlo.RaggedDot) -> hlo.DotGeneral:
    """Each group gets a copy of `lhs` that is zero outside it. XLA's CPU compiler does the same."""
    numbers, type = root.ragged_dot_dimension_numbers, root.result.shaped
    if root.ragged_axis in numbers.lhs_batching_dimensions:
        return hlo.DotGeneral(root.lhs, root.rhs, root.dot_dimension_numbers, type)
    lhs, rhs, grouped = _copy_for_each_group(root), Tensor(root.rhs), numbers.rhs_group_dimensions
    batch = [numbers.lhs_batching_dimensions, numbers.rhs_batching_dimensions]
    summed = [numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions]
    if grouped:
        summed = [(lhs.rank - 1, *summed[0]), grouped + summed[1]]
    else:
        batch = [(lhs.rank - 1, *batch[0]), (rhs.rank, *batch[1])]
        rhs = rhs.broadcast((*rhs.shape, type.shape[0]), range(rhs.rank))
    return hlo.DotGeneral(lhs.value, rhs.value, hlo.DotDimensionNumbers(*batch, *summed), type)


def _copy_for_each_group(op: chlo.RaggedDot) -> Tensor:
    """The copies lie along a new last axis."""
    lhs, sizes = Tensor(op.lhs), Tensor(op.group_sizes).to(ir.i64)
    shape, axes = (*lhs.shape, sizes.shape[-1]), (*op.size_axes, lhs.rank)
    end, size = (x.broadcast(shape, axes) for x in (cumulative(sizes, sizes.rank - 1), sizes))
    place = iota(shape, op.ragged_axis, ir.i64)
    return where((place < end - size) | (place >= end), 0, lhs.expand_dims(lhs.rank))
