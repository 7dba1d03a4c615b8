"""Erases the code that cannot affect a function's results, so that nothing in it is refused.

Counting uses is not enough: a value that a loop carries uses itself, and one result of a branch
keeps the others alive. So this marks what is live, starting from the effects, and sweeps the rest.
"""

from collections.abc import Iterator, Sequence

from terrazzo import ir
from terrazzo.dialects.stablehlo.calls import CustomCall
from terrazzo.dialects.stablehlo.control import Conditional, OptimizationBarrier, While
from terrazzo.ir import Trait
from terrazzo.rewrite import CANONICAL, rewrite_greedily

Node = ir.Operation | ir.Value

# Each result of these passes on values of its own, and so lives or dies apart from the others.
_Forwarding = While | Conditional | OptimizationBarrier
_NO_EFFECT = {Trait.PURE, Trait.CONSTANT, Trait.RECURSIVE_EFFECTS, Trait.TERMINATOR}


def remove_dead_code(module: ir.Operation) -> None:
    """It does not look through calls, so inline them first."""
    if module.find(Conditional):
        rewrite_greedily(module, CANONICAL)  # A branch that is never taken is dead too.
    ops = list(module.walk())
    live = _reached_from([op for op in ops if _has_effect(op)])
    partly_dead: dict[ir.Operation, list[int]] = {
        op: [result.index for result in op.results if result in live]
        for op in ops
        if isinstance(op, _Forwarding) and op in live and not live.issuperset(op.results)
    }
    for op, kept in partly_dead.items():
        for source in _sources(op):
            source.operands = [source.operands[position] for position in kept]
    for op in reversed(ops):
        if op not in live and op.parent_op in live and Trait.TERMINATOR not in op.traits:
            op.erase()
    for op, kept in partly_dead.items():
        _keep_results(op, kept)


def _has_effect(op: ir.Operation) -> bool:
    if isinstance(op, CustomCall):
        return op.has_side_effect or not op.results  # Without results, it is there for an effect.
    return _NO_EFFECT.isdisjoint(op.traits)


def _reached_from(roots: Sequence[Node]) -> set[Node]:
    live, pending = set(roots), list(roots)
    while pending:
        node = pending.pop()
        for other in _value_needs(node) if isinstance(node, ir.Value) else _op_needs(node):
            if other not in live:
                live.add(other)
                pending.append(other)
    return live


def _value_needs(value: ir.Value) -> Iterator[Node]:
    if op := value.op:
        yield op
        if isinstance(op, _Forwarding):
            yield from (source.operands[value.index] for source in _sources(op))
    elif isinstance(loop := value.owner.parent_op, While):
        yield loop.results[value.index]


def _op_needs(op: ir.Operation) -> Iterator[Node]:
    if parent := op.parent_op:
        yield parent
    if isinstance(op, While):
        yield op.cond.terminator
    elif not isinstance(op, OptimizationBarrier):
        yield from op.operands
    if not isinstance(op, _Forwarding):
        ends = (block.last for region in op.regions for block in region.blocks)
        yield from (end for end in ends if end and Trait.TERMINATOR in end.traits)


def _sources(op: ir.Operation) -> list[ir.Operation]:
    """The ops whose operands become the results of a forwarding op."""
    if isinstance(op, Conditional):
        return [region.block.terminator for region in op.regions]
    return [op, op.body.terminator] if isinstance(op, While) else [op]


def _keep_results(op: ir.Operation, kept: Sequence[int]) -> None:
    for region in op.regions:
        for argument in reversed(region.block.arguments):
            if argument.index not in kept:
                region.block.erase_argument(argument.index)
    results = [op.results[position] for position in kept]
    regions = [region.take() for region in op.regions]
    smaller = op.create(op.operands, ir.types_of(results), op.attributes, regions, (), op.location)
    assert op.parent is not None
    op.parent.insert(smaller, before=op)
    for old, new in zip(results, smaller.results, strict=True):
        old.replace_uses(new)
    op.erase()
