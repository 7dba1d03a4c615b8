"""Lets the scheduler see symbolic sizes as numbers, so that it chooses as for static code.

Index maps keep their formulas. So what is chosen never relies on a stride that one size happens
to give, and is right at every size.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from terrazzo import ir
from terrazzo.define import kinds
from terrazzo.dialects import tile
from terrazzo.support.numbers import round_up
from terrazzo.support.sizes import Size, Symbol, Symbolic, substitute, symbols_in, typical_value
from terrazzo.tiling import tuning
from terrazzo.tiling.costs import PANEL

Values = Callable[[Symbol], int]
_STATIC = nullcontext()
_EXTENTS = "terrazzo.symbolic_extents"


def is_symbolic(op: tile.Stage | tile.Kernel) -> bool:
    """Whether an extent is."""
    if isinstance(op, tile.Kernel):
        return any(map(is_symbolic, op.stages))
    return Symbolic in map(type, op.extents)


def specimen(
    op: tile.Stage | tile.Kernel, values: Values = typical_value
) -> AbstractContextManager[None]:
    """For a while, the op has the extents that it has at these values, and none is 0."""
    return _at(op, values) if is_symbolic(op) else _STATIC


def was_symbolic(stage: tile.Stage, axis: int) -> bool:
    """Whether one of a specimen's extents stands for a symbolic one."""
    extents = stage.attributes.get(_EXTENTS)
    return isinstance(extents, ir.SizesAttr) and isinstance(extents.sizes[axis], Symbolic)


def number_at(size: Size, values: Values = typical_value) -> int:
    return max(substitute(size, values), 1)


def values_for(size: Size, wanted: int) -> Values:
    """Typical values, but for those in a size, which are just so large that it reaches a number."""
    own = symbols_in(size)

    def at(scale: int) -> Values:
        def value(each: Symbol) -> int:
            if each not in own:
                return typical_value(each)
            return max(each.low, min(scale, substitute(each.high, typical_value)))

        return value

    scales = (scale for power in range(31) for scale in (1 << power, 3 << power >> 1))
    return at(next((s for s in scales if substitute(size, at(s)) >= wanted), 1 << 16))


@contextmanager
def _at(op: tile.Stage | tile.Kernel, values: Values) -> Iterator[None]:
    def numbers(sizes: tuple[Size, ...]) -> tuple[int, ...]:
        return tuple(number_at(size, values) for size in sizes)

    def in_vectors(sizes: tuple[Size, ...]) -> tuple[int, ...]:
        """A symbolic last axis is masked, and so need not make do with narrow vectors."""
        found = numbers(sizes)
        if not sizes or not isinstance(sizes[-1], Symbolic) or found[-1] < tuning.FEWEST_LANES:
            return found
        return *found[:-1], round_up(found[-1], PANEL)

    ops = tile.nested_ops([op])
    blocks = [r.block for each in ops if not isinstance(each, tile.Stage) for r in each.regions]
    tensors = [v for each in ops for v in each.results] + [v for b in blocks for v in b.arguments]
    attributes, types = [each.attributes for each in ops], ir.types_of(tensors)
    try:
        for tensor in tensors:
            tensor.type = tensor.shaped.with_shape(numbers(tensor.shaped.shape))
        for each in ops:
            each.attributes = dict(each.attributes)
            if isinstance(each, tile.Stage):
                each.attributes[_EXTENTS] = kinds.SIZES.wrap(each.extents)
                each.shape, each.over = in_vectors(each.shape), in_vectors(each.over)
            elif isinstance(each, tile.Kernel):
                each.grid = numbers(each.grid)
                each.tile = each.tile and tuple(map(min, numbers(each.tile), each.grid))
        yield
    finally:
        for each, old in zip(ops, attributes, strict=True):
            each.attributes = old
        for tensor, type in zip(tensors, types, strict=True):
            tensor.type = type
