"""Gives the scatters that JAX wrote the meaning that they have in JAX."""

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import bit_width
from terrazzo.tensor import Tensor, full, index_type, where


def drop_partial_windows(op: hlo.Scatter) -> None:
    """Moves each window that is partly out of range wholly out, if the op drops such windows."""
    if not op.drops_partial_windows:
        return
    numbers, shape = op.scatter_dimension_numbers, op.inputs[0].shaped.shape
    last = [shape[axis] - op.window_shape[axis] for axis in numbers.scatter_dims_to_operand_dims]
    with ir.before(op):
        starts = Tensor(op.scatter_indices)
        starts = starts.to(max(starts.element, index_type(max(shape)), key=bit_width))
        along = [numbers.index_vector_dim] if numbers.index_vector_dim < starts.rank else []
        limits = full([len(last)] * len(along), last, starts.element).broadcast(starts.shape, along)
        moved = where((starts < 0) | (starts > limits), max(shape), starts)
        op.operands = *op.inputs, moved.value, *op.updates
