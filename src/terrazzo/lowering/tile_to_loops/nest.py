"""Builds a nest of loops in which each value is computed once, and as far out as it can be.

The CPU target runs no optimiser over our output, so this is its CSE and its code motion.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from terrazzo import ir
from terrazzo.dialects import arith, scf, vector
from terrazzo.support.index import Atom, Index, Quotient, Remainder, Variable, variable
from terrazzo.support.numbers import ceil_div

# The variable that counts the lanes of a vector. Every other is named by its SSA value.
LANE = "lane"
# Lifting an index by more could overflow 32 bits. One that subtracts a symbol has no lower bound.
MOST_LIFT = 1 << 30


class Nest:
    def __init__(self, block: ir.Block) -> None:
        # A loop joins its block only when it is finished, so what is hoisted lands before it.
        self._blocks = [block]
        self._known: list[dict[Hashable, ir.Value]] = [{}]
        self._depths: dict[ir.Value, int] = {}
        self._trips = 1
        self.iterations = 0  # Of all the loops together, at most.

    @property
    def depth(self) -> int:
        return len(self._blocks) - 1

    # --- Values ---

    def shared(
        self,
        key: Hashable,
        operands: Sequence[ir.Value],
        build: Callable[[], ir.Value],
        floor: int = 0,
    ) -> ir.Value:
        """The value for `key`. It is built once, in the outermost block that sees `operands`.

        That block is at least as deep as `floor`.
        """
        depth = max([floor, *[self._depths.get(operand, 0) for operand in operands]])
        known = self._known[depth]
        if key not in known:
            with ir.at_end(self._blocks[depth]):
                value = known[key] = build()
            self._depths[value] = depth
        return known[key]

    def pure(self, kind: Callable[..., ir.Operation], *arguments: Any, floor: int = 0) -> ir.Value:
        """The result of an op that has no effects."""
        operands = [argument for argument in arguments if isinstance(argument, ir.Value)]
        return self.shared((kind, arguments), operands, lambda: kind(*arguments).results[0], floor)

    def here(self, kind: Callable[..., ir.Operation], *arguments: Any) -> Any:
        """Builds an op in the innermost block, and returns its result if it has one."""
        with ir.at_end(self._blocks[-1]):
            results = kind(*arguments).results
        self._depths.update(dict.fromkeys(results, len(self._blocks) - 1))
        return results[0] if results else None

    def constant(self, number: float, type: ir.Type) -> ir.Value:
        return self.broadcast(
            self.pure(arith.Constant, ir.number_attr(number, ir.element_of(type))), type
        )

    def broadcast(self, value: ir.Value, like: ir.Type) -> ir.Value:
        """The value in every lane, if `like` is a vector and the value is not."""
        if not isinstance(like, ir.VectorType) or isinstance(value.type, ir.VectorType):
            return value
        type, constant = like.with_element(value.type), ir.constant_of(value)
        if isinstance(constant, ir.IntegerAttr | ir.FloatAttr):
            return self.pure(arith.Constant, ir.DenseElements.splat(type, constant))
        return self.pure(vector.Broadcast, value, type)

    # --- Index expressions ---

    def compute(self, index: Index, type: ir.Type = ir.index) -> ir.Value:
        """An index as a value. If `type` is a vector, the index may differ from lane to lane."""
        uniform, varying = split_lanes(index)
        if ir.element_of(type) is not ir.index and uniform.terms:
            base = self.pure(arith.IndexCast, self.compute(uniform), ir.element_of(type))
            return self._sum(varying, type, self.broadcast(base, type))
        return self._sum(index, type, None)

    def _sum(self, index: Index, type: ir.Type, base: ir.Value | None) -> ir.Value:
        terms = [base] if base else []
        for atom, factor in index.terms.items():
            term = self._atom(atom, type)
            terms.append(term if factor == 1 else self._with(arith.MulI, term, factor))
        if not terms:
            return self.constant(index.constant, type)
        # Outer terms come first, so that their sum can leave the inner loops. The constant comes
        # last, so that it can be part of an address.
        total, *rest = sorted(terms, key=lambda term: self._depths.get(term, 0))
        for term in rest:
            total = self.pure(arith.AddI, total, term)
        return self._with(arith.AddI, total, index.constant) if index.constant else total

    def _with(self, kind: type[ir.Operation], value: ir.Value, number: int) -> ir.Value:
        return self.pure(kind, value, self.constant(number, value.type))

    def _atom(self, atom: Atom, type: ir.Type) -> ir.Value:
        if isinstance(atom, Variable):
            if isinstance(atom.name, ir.Value):
                is_cast = atom.name.type is not type
                return self.pure(arith.IndexCast, atom.name, type) if is_cast else atom.name
            assert isinstance(type, ir.VectorType)
            return self.pure(arith.Constant, ir.DenseElements.of(type, range(type.size)))
        if atom.dividend.low < -MOST_LIFT:
            return self._signed_division(atom, type)
        # Unsigned division is the cheaper, and rounds the right way once the dividend is lifted.
        lift = ceil_div(max(-atom.dividend.low, 0), atom.divisor)
        dividend = self.compute(atom.dividend + lift * atom.divisor, type)
        if not isinstance(atom, Quotient):
            return self._with(arith.RemUI, dividend, atom.divisor)
        quotient = self._with(arith.DivUI, dividend, atom.divisor)
        return self._with(arith.SubI, quotient, lift) if lift else quotient

    def _signed_division(self, atom: Quotient | Remainder, type: ir.Type) -> ir.Value:
        dividend = self.compute(atom.dividend, type)
        rest = self._with(arith.RemSI, dividend, atom.divisor)
        is_negative = self.pure(arith.CmpI, "slt", rest, self.constant(0, type))
        rest = self.pure(
            arith.Select, is_negative, self._with(arith.AddI, rest, atom.divisor), rest
        )
        if isinstance(atom, Remainder):
            return rest
        return self._with(arith.DivSI, self.pure(arith.SubI, dividend, rest), atom.divisor)

    def named(self, index: Index) -> Index:
        """An index that is not negative, as one variable. What is built on it stays short."""
        return variable(self.compute(index), index.high + 1) if index.terms else index

    def start(self, count: Index, step: int, extent: int) -> Index:
        """Where a step begins. The last shifts inwards, and so needs no mask or second body."""
        return self.clamped(count * step, extent - step + 1)

    def clamped(self, index: Index, extent: int) -> Index:
        """The nearest to an index that is below `extent`."""
        if index.high < extent or extent == 1:
            return index if extent > 1 else Index()
        return variable(self._with(arith.MinUI, self.compute(index), extent - 1), extent)

    # --- Control flow ---

    @contextmanager
    def _inside(self, block: ir.Block) -> Iterator[None]:
        self._depths.update(dict.fromkeys(block.arguments, len(self._blocks)))
        self._blocks.append(block)
        self._known.append({})
        yield
        self._blocks.pop()
        self._known.pop()

    @contextmanager
    def loop(
        self, count: int, carried: list[ir.Value] | None = None, first: Index | None = None
    ) -> Iterator[Index]:
        """Counts up to `count`. The items of `carried` are replaced on the way in and out."""
        carried = [] if carried is None else carried
        if count == 1:
            yield Index()
            return
        bounds = [self.compute(bound) for bound in (first or Index(), Index(count), Index(1))]
        with ir.at_end(ir.Block()):
            loop = scf.For(bounds[0], bounds[1], bounds[2], carried)
        carried[:] = loop.carried
        self._trips *= count
        self.iterations += self._trips
        with self._inside(loop.body):
            yield variable(loop.counter, count)
            self.here(scf.Yield, carried)
        self._trips //= count
        self._blocks[-1].insert(loop)
        self._depths.update(dict.fromkeys(loop.outputs, len(self._blocks) - 1))
        carried[:] = loop.outputs

    @contextmanager
    def sweep(
        self,
        extents: Sequence[int],
        steps: Sequence[int] = (),
        carried: list[ir.Value] | None = None,
    ) -> Iterator[list[Index]]:
        """Visits the corner of each block of a box, in row-major order."""
        with ExitStack() as loops:
            corner = []
            for extent, step in zip(extents, steps or [1] * len(extents), strict=True):
                count = loops.enter_context(self.loop(ceil_div(extent, step), carried))
                corner.append(self.start(count, step, extent))
            yield corner

    @contextmanager
    def only_if(self, condition: ir.Value | None) -> Iterator[None]:
        """Only what is built with `here` is sure to stay behind the condition."""
        if condition is None:
            yield
            return
        with ir.at_end(ir.Block()):
            branch = scf.If(condition)
        with self._inside(branch.then_block):
            yield
            self.here(scf.Yield, [])
        self._blocks[-1].insert(branch)

    def if_else(
        self, condition: ir.Value, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        with ir.at_end(ir.Block()):
            branch = scf.If(condition, has_else=True)
        for block, build in ((branch.then_block, then), (branch.else_block, otherwise)):
            with self._inside(block):
                build()
                self.here(scf.Yield, [])
        self._blocks[-1].insert(branch)

    def repeat(
        self, condition: Callable[[], ir.Value], body: Callable[[], None], most: int
    ) -> None:
        """A loop that carries its state in memory. `iterations` counts it `most` times."""
        with ir.at_end(ir.Block()):
            loop = scf.While()
        self._trips *= most
        self.iterations += self._trips
        with self._inside(loop.before):
            self.here(scf.Condition, condition(), [])
        with self._inside(loop.after):
            body()
            self.here(scf.Yield, [])
        self._trips //= most
        self._blocks[-1].insert(loop)


def split_lanes(index: Index) -> tuple[Index, Index]:
    """The part of an index that is the same in every lane, and the rest."""
    varying = {atom: factor for atom, factor in index.terms.items() if _varies(atom)}
    if not varying:
        return index, Index()
    uniform = {atom: factor for atom, factor in index.terms.items() if atom not in varying}
    return Index(index.constant, uniform), Index(0, varying)


def _varies(atom: Atom) -> bool:
    if not isinstance(atom, Variable):
        return any(map(_varies, atom.dividend.terms))
    return not isinstance(atom.name, ir.Value) or isinstance(atom.name.type, ir.VectorType)
