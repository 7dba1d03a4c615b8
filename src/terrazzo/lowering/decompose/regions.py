"""Runs a region that is written for scalars on whole tensors."""

from collections.abc import Mapping, Sequence

from terrazzo import ir, tensor
from terrazzo.dialects import sizes
from terrazzo.dialects import stablehlo as hlo
from terrazzo.ir import Value
from terrazzo.tensor import Shape, Tensor

# From a scalar to a scalar, these do nothing.
_IDLE = hlo.BroadcastInDim, hlo.Reshape


def is_elementwise(block: ir.Block) -> bool:
    return all(
        isinstance(op, (hlo.Elementwise, hlo.Constant, sizes.Value, *_IDLE))
        and not any(value.shaped.rank for value in (*op.operands, *op.results))
        for op in block
        if op is not block.last
    )


def evaluate(
    block: ir.Block, given: Mapping[Value, Tensor], wanted: Sequence[Value], shape: Shape
) -> list[Tensor]:
    """Tensors for some values of an elementwise block, from those for some others."""
    known, needed, ops = dict(given), set(wanted), []
    for op in reversed(block):
        if any(result in needed and result not in given for result in op.results):
            needed.update(op.operands)
            ops.append(op)

    def whole(value: Value) -> Tensor:
        return known[value] if value.block is block else Tensor(value).broadcast(shape)

    for op in reversed(ops):
        [result], operands = op.results, list(map(whole, op.operands))
        if isinstance(op, hlo.Constant):
            known[result] = tensor.full(shape, op.value.array, result.shaped.element)
        elif isinstance(op, sizes.Value):
            known[result] = tensor.full(shape, op.size, result.shaped.element)
        elif isinstance(op, _IDLE):
            known[result] = operands[0]
        else:
            types, attributes = [result.shaped.with_shape(shape)], dict(op.attributes)
            twin = op.create(tensor.unwrap(operands), types, attributes, location=op.location)
            known[result] = Tensor(ir.insert(twin).results[0])
    return list(map(whole, wanted))


def vectorized(block: ir.Block, *arguments: Tensor) -> list[Tensor]:
    """What the block gives at each position of some tensors of one shape."""
    first, given = arguments[0], block.terminator.operands
    if is_elementwise(block):
        return evaluate(
            block, dict(zip(block.arguments, arguments, strict=True)), given, first.shape
        )
    vectors = [argument.flatten() for argument in arguments]

    def step(position: Tensor, *outputs: Tensor) -> list[Tensor]:
        results = tensor.body_of(block)(*(tensor.dynamic_index(x, 0, position) for x in vectors))
        pairs = zip(outputs, results, strict=True)
        return [tensor.update_slice(output, 0, position, x.flatten()) for output, x in pairs]

    blanks = [tensor.full([first.size], 0, value.shaped.element) for value in given]
    return [output.reshape(first.shape) for output in tensor.for_loop(first.size, step, blanks)]
