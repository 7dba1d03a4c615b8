"""Rewrite rules that are written on tensors."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from terrazzo import ir
from terrazzo.rewrite import RuleSet, m
from terrazzo.tensor.core import Tensor, unwrap, wrap

Expansion = TypeVar("Expansion", bound=Callable[..., Tensor | Sequence[Tensor] | None])


def expands(rules: RuleSet, *kinds: type[ir.Operation]) -> Callable[[Expansion], Expansion]:
    """Makes a function a rule for some kinds of op.

    It takes the op and a tensor for each operand. It gives one for each result, or None to decline.
    """

    def add_rule(expansion: Expansion) -> Expansion:
        @rules.rule(m.op(kinds), name=expansion.__name__)
        def expand(root: ir.Operation) -> list[ir.Value] | None:
            results = expansion(root, *wrap(root.operands))
            if results is None:
                return None
            return unwrap([results] if isinstance(results, Tensor) else results)

        return expansion

    return add_rule
