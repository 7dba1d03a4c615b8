"""What a verifier claims of sizes: that two are equal, or that one is at most another.

As a rule an equality must hold as formulas, and an order fails only if it is sure to be false.
Inside `with Claims()`, any claim that may be true passes and is recorded. That is how an op with a
`?` is verified, and it lets `infer-sizes` use the verifiers as shape functions.
"""

import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Self

from terrazzo import ir
from terrazzo.define import kinds
from terrazzo.support.sizes import Size, Symbolic, at_most, is_below
from terrazzo.text import Parser


class Claims:
    """Those that only the sizes of a call can decide."""

    def __init__(self) -> None:
        self.equalities: list[tuple[Size, Size]] = []
        self.orders: list[tuple[Size, Size]] = []  # The first of each is at most the second.

    def __enter__(self) -> Self:
        self._token = _recording.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _recording.reset(self._token)


_recording: ContextVar[Claims | None] = ContextVar("claims", default=None)


def equal(first: Size, second: Size) -> bool:
    if first == second:
        return True
    claims = _recording.get()
    if claims is None or is_below(first, second) or is_below(second, first):
        return False
    claims.equalities.append((first, second))
    return True


def ordered(*sizes: Size) -> bool:
    """Each is at most the next."""
    if Symbolic not in map(type, sizes):
        return list(sizes) == sorted(sizes)
    for low, high in itertools.pairwise(sizes):
        if is_below(high, low):
            return False
        if (claims := _recording.get()) and not at_most(low, high):
            claims.orders.append((low, high))
    return True


def same_shape(first: Sequence[Size], second: Sequence[Size]) -> bool:
    return first == second or (len(first) == len(second) and all(map(equal, first, second)))


def same_type(first: ir.Type, second: ir.Type) -> bool:
    """A `?` stands for whatever the other has, and bounds do not count."""
    if first is second:
        return True
    if isinstance(first, ir.TupleType) and isinstance(second, ir.TupleType):
        return same_types(first.types, second.types)
    if not isinstance(first, ir.TensorType) or not isinstance(second, ir.TensorType):
        return False
    if not all(map(has_known_encoding, (first, second))):
        return False
    return (first.element, first.rank) == (second.element, second.rank) and all(
        ir.DYNAMIC in pair or equal(*pair) for pair in zip(first.shape, second.shape, strict=True)
    )


def same_types(first: Sequence[ir.Type], second: Sequence[ir.Type]) -> bool:
    return len(first) == len(second) and all(map(same_type, first, second))


# --- Types that leave sizes open ---


class Bounds(ir.Attribute):
    """A tensor's encoding: the most that each `?` can be. `ir.DYNAMIC` stands for no bound."""

    sizes: tuple[int, ...]

    def __str__(self) -> str:
        return f"#stablehlo.bounds<{ir.commas('?' if n == ir.DYNAMIC else n for n in self.sizes)}>"


def _parse_bounds(parser: Parser, brackets: str) -> Bounds:
    def parse_bound() -> int:
        start = parser.position
        if parser.accept("?"):
            return ir.DYNAMIC
        if (bound := kinds.I64.parse(parser)) < 0:
            raise parser.error("a bound cannot be negative", start)
        return bound

    return Bounds(tuple(parser.parse_list(parse_bound, brackets)))


kinds.parses("#stablehlo.bounds")(lambda parser: _parse_bounds(parser, "<>"))


@kinds.parses("#stablehlo.type_extensions")
def _parse_long_bounds(parser: Parser) -> Bounds:
    parser.expect("<", "bounds", "=")
    bounds = _parse_bounds(parser, "[]")
    parser.expect(">")
    return bounds


def has_known_encoding(type: ir.TensorType) -> bool:
    """It has none, or else an entry for each axis, and a bound only for a `?`."""
    if not isinstance(type.encoding, Bounds):
        return type.encoding is None
    pairs = zip(type.shape, type.encoding.sizes, strict=False)
    return len(type.encoding.sizes) == type.rank and all(ir.DYNAMIC in pair for pair in pairs)


@lru_cache(maxsize=1 << 12)
def is_open(type: ir.Type) -> bool:
    """Whether it has a `?` or bounds, which only `infer-sizes` can read."""
    if isinstance(type, ir.TupleType):
        return any(map(is_open, type.types))
    if not isinstance(type, ir.TensorType):
        return False
    return not type.is_sized or isinstance(type.encoding, Bounds)


def has_open_types(op: ir.Operation) -> bool:
    """Among its operands, its results, and what enters and leaves its regions."""
    values = op.operands + op.results
    for region in op.regions:
        for block in region.blocks:
            values += (*block.arguments, *(block.last.operands if block.last else ()))
    for value in values:  # noqa: SIM110 (this runs for every op, and a generator is slower)
        if is_open(value.type):
            return True
    return False


def with_sizes(type: ir.Type, change: Callable[[Size], Size]) -> ir.Type:
    """The type with another size for each of its own, and with no bounds."""
    if isinstance(type, ir.TupleType):
        return ir.TupleType(tuple(with_sizes(each, change) for each in type.types))
    if isinstance(type, ir.TensorType) and (is_open(type) or type.is_symbolic):
        return ir.TensorType(tuple(map(change, type.shape)), type.element)
    return type
