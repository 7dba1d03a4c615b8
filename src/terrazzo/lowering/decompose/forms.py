"""Rules that rewrite an op as a more general one, or in its most regular form."""

from collections.abc import Sequence

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.lowering.decompose.regions import is_elementwise, vectorized
from terrazzo.rewrite import RuleSet, m
from terrazzo.tensor import Tensor, body_of, cond, expands, where, wrap

RULES = RuleSet()


@expands(RULES, hlo.Case)
def case_to_ifs(root: hlo.Case, index: Tensor) -> Sequence[Tensor]:
    """A binary search. Read as unsigned, an index that is out of range is above all the rest."""
    index = index.to(ir.IntegerType(32, "u"))

    def choose(first: int, end: int) -> Sequence[Tensor]:
        if end - first == 1:
            return body_of(root.branches[first].block)()
        middle = (first + end) // 2
        return cond(index < middle, lambda: choose(first, middle), lambda: choose(middle, end))

    return choose(0, len(root.branches))


@expands(RULES, hlo.If)
def choose_within_scalar_body(root: hlo.If, condition: Tensor) -> list[Tensor] | None:
    """Both branches can run, since neither has effects or can trap."""
    holder, branches = root.parent_op, [region.block for region in root.regions]
    while isinstance(holder, hlo.If):
        holder = holder.parent_op
    if not isinstance(holder, hlo.Combining) or not all(map(is_elementwise, branches)):
        return None
    pairs = zip(*(body_of(branch)() for branch in branches), strict=True)
    return [where(condition, *pair) for pair in pairs]


@RULES.rule(m.op(hlo.Dot))
def dot_to_dot_general(root: hlo.Dot) -> hlo.DotGeneral:
    numbers, type = root.dot_dimension_numbers, root.result.type
    return hlo.DotGeneral(root.lhs, root.rhs, numbers, type, root.precision_config)


@expands(RULES, hlo.Map)
def expand_map(root: hlo.Map, *inputs: Tensor) -> list[Tensor]:
    return vectorized(root.computation, *inputs)


@RULES.rule(m.op(hlo.OptimizationBarrier))
def drop_barrier(root: hlo.OptimizationBarrier) -> tuple[ir.Value, ...]:
    return root.inputs


@RULES.rule(m.op((hlo.Clamp, hlo.Select)))
def broadcast_scalar_operands(root: hlo.Elementwise) -> hlo.Elementwise | None:
    shape = root.result.shaped.shape
    if all(operand.shaped.shape == shape for operand in root.operands):
        return None
    root.operands = [x.broadcast(shape).value for x in wrap(root.operands)]
    return root
