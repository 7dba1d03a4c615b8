"""Lets a Vulkan device take many turns of a loop over scalars before the host looks again."""

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.build import splat
from terrazzo.passes.target import target_of
from terrazzo.rewrite import RuleSet, m, rewrite_greedily
from terrazzo.tensor import Tensor

# Turns after the loop's end are wasted, so a chunk should cost no more than a trip to the host.
TURNS = 256

RULES = RuleSet()


def chunk_scalar_loops(module: ir.Operation) -> None:
    """For Vulkan, runs each `while` over scalars in chunks of turns."""
    if target_of(module).kind == "vulkan" and module.find(hlo.While):
        rewrite_greedily(module, RULES)


def _is_over_scalars(loop: hlo.While) -> bool:
    ops = [op for block in (loop.cond, loop.body) for op in block if op is not block.last]
    values = [*loop.inputs, *(value for op in ops for value in (*op.operands, *op.results))]
    is_elementwise = all(isinstance(op, hlo.Elementwise | hlo.Constant) for op in ops)
    return bool(loop.inputs) and is_elementwise and all(v.shaped.rank == 0 for v in values)


@RULES.rule(m.op(hlo.While).where(_is_over_scalars))
def take_turns_in_chunks(root: hlo.While) -> ir.Operation:
    """A scatter whose updates all land on one element is a serial loop inside a kernel."""
    types = ir.types_of(root.inputs)
    turn = ir.Block(types * 2)
    with ir.at_end(turn):
        old = turn.arguments[: len(types)]
        [goes_on], new = ir.inline_block(root.cond, old), ir.inline_block(root.body, old)
        hlo.Return([hlo.Select(goes_on, *pair).result for pair in zip(new, old, strict=True)])
    end = root.body.terminator
    with ir.before(end):
        state = [Tensor(argument).flatten().value for argument in root.body.arguments]
        indices = splat(ir.TensorType((TURNS, 1), ir.i32), 0)
        unused = [splat(value.shaped.with_shape((TURNS,)), 0) for value in state]
        numbers = hlo.ScatterDimensionNumbers(
            inserted_window_dims=(0,), scatter_dims_to_operand_dims=(0,), index_vector_dim=1
        )
        chunk = hlo.Scatter(state, indices, unused, numbers, ir.types_of(state), turn)
        end.operands = [Tensor(output).reshape(()).value for output in chunk.outputs]
    return root
