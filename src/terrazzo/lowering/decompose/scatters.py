"""Gives the scatters that JAX wrote the meaning that they have in JAX."""

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo import build
from terrazzo.lowering.decompose import tensors
from terrazzo.lowering.decompose.terms import Term


def drop_partial_windows(op: hlo.Scatter) -> None:
    """Moves each window that is partly out of range wholly out, if the op drops such windows."""
    if not op.drops_partial_windows:
        return
    numbers, shape = op.scatter_dimension_numbers, op.inputs[0].shaped.shape
    last = [shape[axis] - op.window_shape[axis] for axis in numbers.scatter_dims_to_operand_dims]
    with ir.before(op):
        starts = Term(op.scatter_indices).to(ir.i64 if max(shape) >= 2**31 else _wide(op))
        along = [numbers.index_vector_dim] if numbers.index_vector_dim < len(starts.shape) else []
        limits = build.splat(ir.TensorType((len(last),) * len(along), starts.element), last)
        is_out = (starts < 0) | (starts > Term(tensors.spread(limits, starts.shape, along)))
        op.operands = *op.inputs, starts.unless(is_out, max(shape)).value, *op.updates


def _wide(op: hlo.Scatter) -> ir.Type:
    element = op.scatter_indices.shaped.element
    return element if isinstance(element, ir.IntegerType) and element.width >= 32 else ir.i32
