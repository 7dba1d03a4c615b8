"""Rules for the batch norms."""

from terrazzo import nn
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import other_dimensions
from terrazzo.rewrite import RuleSet
from terrazzo.tensor import Tensor, count_along, expands, reduce_sum

RULES = RuleSet()


def _per_feature(op: hlo.BatchNorm, vector: Tensor) -> Tensor:
    return vector.broadcast(op.operand.shaped.shape, [op.feature_index])


def _batch_axes(op: hlo.BatchNorm) -> tuple[int, ...]:
    return other_dimensions(op.operand.shaped.rank, [op.feature_index])


@expands(RULES, hlo.BatchNormInference)
def expand_batch_norm_inference(root: hlo.BatchNorm, *operands: Tensor) -> Tensor:
    x, scale, offset, mean, variance = operands
    y = nn.batch_norm(x.widen(), root.feature_index, scale, offset, mean, variance, root.epsilon)
    return y.to(x.element)


@expands(RULES, hlo.BatchNormTraining)
def expand_batch_norm_training(root: hlo.BatchNorm, *operands: Tensor) -> list[Tensor]:
    x, scale, offset = (operand.widen() for operand in operands)
    mean, variance = (moment.flatten() for moment in nn.moments(x, _batch_axes(root)))
    y = nn.batch_norm(x, root.feature_index, scale, offset, mean, variance, root.epsilon)
    return [result.to(operands[0].element) for result in (y, mean, variance)]


@expands(RULES, hlo.BatchNormGrad)
def expand_batch_norm_grad(root: hlo.BatchNorm, *operands: Tensor) -> list[Tensor]:
    x, scale, mean, variance, gradient = (operand.widen() for operand in operands)
    centred, count = x - _per_feature(root, mean), count_along(x, _batch_axes(root))
    total, moment = (reduce_sum(y, _batch_axes(root)) for y in (gradient, gradient * centred))
    variance += root.epsilon
    slope = moment / count / variance
    rest = gradient - _per_feature(root, total / count) - centred * _per_feature(root, slope)
    results = rest * _per_feature(root, scale / variance.sqrt()), moment / variance.sqrt(), total
    return [result.to(operands[0].element) for result in results]
