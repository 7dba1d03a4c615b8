"""What the function that is being built asks of its sizes, and the sizes that it measures."""

from itertools import count

from terrazzo import ir
from terrazzo.dialects import func, sizes
from terrazzo.support import Error
from terrazzo.support.sizes import Requirement, Size, at_most, is_below, symbol, symbols_in


def _current_function() -> ir.Operation:
    """A region is built before the op that holds it, so the outer insertion points count too."""
    point: ir.InsertionPoint | None = ir.current_insertion_point()
    while point is not None:
        op = point.block.parent_op
        while op is not None and not isinstance(op, func.Func):
            op = op.parent_op
        if op is not None:
            return op
        point = point.outer
    raise AssertionError("symbolic sizes need a function around them; use `tensor.function`")


def require(margin: Size, message: str, *shown: Size) -> None:
    """Makes each call check that `margin` is not negative, unless that is sure.

    `{0}` in the message stands for the value of the first of `shown`, and so on.
    """
    if is_below(margin, 0):
        raise Error(message.format(*shown), ir.current_insertion_point().location)
    if not at_most(0, margin):
        sizes.require(_current_function(), Requirement(margin, message, shown))


def require_equal(
    first: Size, second: Size, message: str = "the sizes {0} and {1} must be equal"
) -> None:
    for margin in first - second, second - first:
        require(margin, message, first, second)


def fresh_symbol(bound: Size) -> Size:
    """A size from 0 to `bound`, under a name that the function does not use yet."""
    body = _current_function().regions[0].block
    given = symbols_in(*(size for value in body.arguments for size in value.shaped.shape))
    measured = [op.symbol for op in body if isinstance(op, sizes.Measure)]
    taken = {each.name for each in (*given, *measured)}
    return symbol(next(name for n in count() if (name := f"count{n}") not in taken), 0, bound)
