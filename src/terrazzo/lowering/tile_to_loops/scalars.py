"""The symbolic sizes of a kernel: those that the host passes in, and those of its own loops."""

from terrazzo import ir
from terrazzo.support.sizes import Size, Symbol, Symbolic, bounds_without, symbol, symbols_in


class Scalars:
    def __init__(self, entry: ir.Block) -> None:
        self._entry = entry
        self.arguments: dict[Size, ir.Value] = {}  # They follow the buffers, in this order.
        self.locals: dict[Symbol, ir.Value] = {}

    def argument(self, size: Size) -> ir.Value:
        """The host computes the size, once for each call."""
        if size not in self.arguments:
            self.arguments[size] = self._entry.add_argument(ir.index)
        return self.arguments[size]

    def local(self, value: ir.Value, high: Size) -> Size:
        """A positive value of the kernel as a size, such as the length of a short tile."""
        size = symbol(f"%{len(self.locals)}", 1, high)
        if isinstance(size, Symbolic) and isinstance(size.atom, Symbol):
            self.locals[size.atom] = value
        return size

    def is_local(self, size: Size) -> bool:
        return any(each in self.locals for each in symbols_in(size))

    def limit(self, size: Size) -> Size:
        """The most that a size can be in a call, as the host can compute it."""
        return bounds_without(size, self.locals)[1] if self.is_local(size) else size
