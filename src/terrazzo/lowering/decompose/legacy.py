"""Rules for the ops that the specification has dropped."""

from collections.abc import Container

from terrazzo.dialects import stablehlo as hlo
from terrazzo.rewrite import RuleSet
from terrazzo.tensor import Tensor, dot, expands, reduce_sum, take

RULES = RuleSet()


@expands(RULES, hlo.Broadcast)
def broadcast_in_last_dimensions(root: hlo.Broadcast, x: Tensor) -> Tensor:
    return x.broadcast(root.result.shaped.shape)


@expands(RULES, hlo.TorchIndexSelect)
def index_select_to_gather(root: hlo.TorchIndexSelect, x: Tensor, index: Tensor) -> Tensor:
    return take(x, root.axis, index, root.batch_rank)


def _summed(x: Tensor, letters: str, kept: Container[str]) -> tuple[Tensor, str]:
    """Sums over the letters that are not kept."""
    axes = [axis for axis, letter in enumerate(letters) if letter not in kept]
    return reduce_sum(x, axes), "".join(letter for letter in letters if letter in kept)


@expands(RULES, hlo.UnaryEinsum)
def unary_einsum_to_reduce(root: hlo.UnaryEinsum, x: Tensor) -> Tensor:
    letters, output = root.subscripts
    x, letters = _summed(x.to(root.result.shaped.element), letters, output)
    return x.transpose(list(map(letters.index, output)))


@expands(RULES, hlo.Einsum)
def einsum_to_dot_general(root: hlo.Einsum, lhs: Tensor, rhs: Tensor) -> Tensor:
    (left, right, output), element = root.subscripts, root.result.shaped.element
    lhs, left = _summed(lhs.to(element), left, right + output)
    rhs, right = _summed(rhs.to(element), right, left + output)
    batch = [letter for letter in output if letter in left and letter in right]
    summed = [letter for letter in left if letter not in output]
    pairs = ([(left.index(x), right.index(x)) for x in letters] for letters in (summed, batch))
    order = batch + [letter for letter in left + right if letter not in batch + summed]
    return dot(lhs, rhs, *pairs).transpose(list(map(order.index, output)))
