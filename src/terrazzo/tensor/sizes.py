"""Sizes, shapes and sliding windows.

A size is only ever added, subtracted, multiplied, divided with `//` and compared for equality, so
that it can become a symbolic expression. `index_type` is the one place that asks how large it is.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from terrazzo import ir

Size: TypeAlias = int
Shape: TypeAlias = tuple[Size, ...]
T = TypeVar("T")


def replaced(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """The items, with any number of others in place of one."""
    return (*items[:axis], *new, *items[axis + 1 :])


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule: the last axes line up, and a size of 1 stretches to any other."""
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                raise ValueError(f"the shapes {shapes} do not broadcast together")
    return tuple(result)


def dilated(size: Size, dilation: int) -> Size:
    """The length of so many elements that lie `dilation` apart."""
    return size if size == 0 else (size - 1) * dilation + 1


def index_type(size: Size) -> ir.Type:
    """The narrower of i32 and i64 that can count to a size. Some devices have no i64."""
    return ir.i32 if size < 2**31 else ir.i64


class Window(NamedTuple):
    """How a window slides along one axis. Negative padding crops."""

    size: Size = 1
    stride: int = 1
    padding: tuple[Size, Size] = (0, 0)
    dilation: int = 1

    @property
    def span(self) -> Size:
        return dilated(self.size, self.dilation)

    def places(self, length: Size) -> Size:
        """In how many places the window fits along an axis."""
        return (length + sum(self.padding) - self.span) // self.stride + 1

    def fitted(self, length: Size, places: Size) -> "Window":
        """The window with just the high padding that gives it so many places."""
        low = self.padding[0]
        high = (places - 1) * self.stride + self.span - low - length
        # To crop less than a stride would change nothing, and cost a copy.
        return self._replace(padding=(low, 0 if -high // self.stride == 0 else high))
