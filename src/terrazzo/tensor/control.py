"""Regions, branches and loops. A body is a Python function of tensors, which is called once."""

from collections.abc import Callable, Iterable, Sequence

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.tensor.core import Tensor, scalar, tensor_type, unwrap, wrap
from terrazzo.tensor.sizes import Size, index_type

Body = Callable[..., Sequence[Tensor]]


def region(types: Iterable[ir.Type], body: Body) -> ir.Block:
    block = ir.Block(types)
    with ir.at_end(block):
        hlo.Return(unwrap(body(*wrap(block.arguments))))
    return block


def scalar_region(elements: Iterable[ir.Type], body: Body) -> ir.Block:
    return region([tensor_type((), element) for element in elements], body)


def body_of(block: ir.Block) -> Body:
    """The inverse of `region`: each call copies the block's ops to the insertion point."""
    return lambda *arguments: wrap(ir.inline_block(block, unwrap(arguments)))


def cond(condition: Tensor, if_true: Body, if_false: Body) -> list[Tensor]:
    """The results of one of two bodies, which take no arguments."""
    first, second = region((), if_true), region((), if_false)
    types = ir.types_of(first.terminator.operands)
    return wrap(hlo.If(condition.value, types, first, second).outputs)


def for_loop(
    count: Size, step: Body, initial: Sequence[Tensor], goes_on: Callable[..., Tensor] | None = None
) -> list[Tensor]:
    """A counted loop, which `goes_on` may end early. `step` takes the counter first."""

    def is_unfinished(counter: Tensor, *carried: Tensor) -> list[Tensor]:
        return [(counter < count) & goes_on(*carried) if goes_on else counter < count]

    def counted_step(counter: Tensor, *carried: Tensor) -> list[Tensor]:
        following = step(counter, *carried)
        return [counter + 1, *following]

    inputs = unwrap([scalar(0, index_type(count)), *initial])
    types = ir.types_of(inputs)
    loop = hlo.While(inputs, types, region(types, is_unfinished), region(types, counted_step))
    return wrap(loop.outputs[1:])
