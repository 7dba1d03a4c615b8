"""The rule for `select_and_scatter`, which is the gradient of pooling."""

from collections.abc import Mapping

from terrazzo import tensor
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import other_dimensions
from terrazzo.rewrite import RuleSet
from terrazzo.support.sizes import at_most, greatest
from terrazzo.tensor import Tensor, Window, body_of, expands, where

RULES = RuleSet()


@expands(RULES, hlo.SelectAndScatter)
def select_then_scatter(root: hlo.SelectAndScatter, *operands: Tensor) -> Tensor:
    return pooling_gradient(root, *operands)


def pooling_gradient(root: hlo.SelectAndScatter, x: Tensor, source: Tensor, init: Tensor) -> Tensor:
    """Along an axis that the window neither spans nor skips, the scatters are independent."""
    initial, combine = init.to(root.result.shaped.element).broadcast(x.shape), body_of(root.scatter)
    if not x.rank:
        return combine(initial, source.to(initial.element))[0]
    windows = list(map(Window, root.window_dimensions, root.window_strides, root.padding))
    moving = {axis: each for axis, each in enumerate(windows) if each != Window()} or {0: Window()}
    axes, coordinates = tuple(moving), _selected(x, init, moving, body_of(root.select))
    indices = tensor.stack(coordinates, x.rank) if axes[1:] else coordinates[0]
    places = tensor.Selection(indices, axes, other_dimensions(x.rank, axes))
    are_disjoint = all(at_most(window.size, window.stride) for window in windows)
    return tensor.scatter(initial, places, source, combine, is_unique=are_disjoint)


def _selected(
    x: Tensor, init: Tensor, windows: Mapping[int, Window], select: tensor.Body
) -> list[Tensor]:
    """The coordinates of each window's choice. They are -1 in padding, which a scatter drops."""
    integer = tensor.index_type(greatest(*x.shape))
    inputs = [x, *(tensor.iota(x.shape, axis, integer) for axis in windows)]

    def choose(*scalars: Tensor) -> list[Tensor]:
        old, new = scalars[: len(inputs)], scalars[len(inputs) :]
        stays = (select(old[0], new[0])[0] & (old[1] >= 0)) | (new[1] < 0)
        return [where(stays, *pair) for pair in zip(old, new, strict=True)]

    inits = [init, *[tensor.scalar(-1, integer)] * len(windows)]
    return tensor.Reducer(inits, choose).reduce_windows(inputs, windows)[1:]
