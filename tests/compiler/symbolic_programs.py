"""Random programs whose sizes are symbols, and the static program for each size.

The static one is JAX's own specialisation, so it shares nothing with our handling of sizes.
"""

import math
import random as randoms
from contextlib import suppress
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from compiler.random_programs import (
    MOST_ELEMENTS,
    STEPS,
    Builder,
    broadcast,
    gather,
    look_into_view,
    pad,
    pinned,
    shift,
    small,
    strided_slice,
    summing,
)
from jax import lax

import terrazzo
from terrazzo.frontends.jax.private import static_text
from terrazzo.frontends.jax.symbols import module_text

# Around the widths of vectors, register blocks, tiles and workgroups.
VALUES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 97, 127, 128, 129, 200]
VALUES += [255, 256, 257, 513, 960, 1025, 2500]
TOPS = [5, 9, 17, 33, 33, 65, 65, 129, 257, 1025, 2500]
# How JAX refuses a step that it cannot prove valid at every size.
REFUSALS = (jax.errors.InconclusiveDimensionOperation, TypeError, IndexError, ValueError)


def value_of(size, values):
    return int(size._evaluate(values)) if jax.export.is_symbolic_dim(size) else size


@summing
def running_total(b, x):
    return small(lax.cumsum(x, b.axis(x), reverse=b.random.random() < 0.3))


def sort(b, x):
    return jnp.sort(x, b.axis(x))


def add_size(b, x):
    return small(x + small(jnp.asarray(b.random.choice([x.size, *x.shape]))).astype(x.dtype))


def append(b, x):
    """The parts differ in length, as a cache and its new entries do."""
    axis = b.axis(x)
    other = b.of_shape((*x.shape[:axis], b.size(), *x.shape[axis + 1 :]))
    return jnp.concatenate(b.random.sample([x, other], 2), axis)


def pull_back(b, x):
    """The gradient of a step that only moves elements: it pads, scatters or sums."""
    move, b.dtype = b.random.choice(MOVES), np.float32
    y, transposed = jax.vjp(lambda x: move(b, x), x.astype(b.dtype))
    if b.largest(y.size) > MOST_ELEMENTS:
        return x
    return small(transposed(b.fresh(y.shape))[0]).astype(x.dtype)


MOVES = [broadcast, gather, look_into_view, pad, shift, strided_slice]
SYMBOLIC_STEPS = [*STEPS, running_total, sort, add_size, append, pull_back]


class SymbolicBuilder(Builder):
    """Each new value is an argument, which `take(shape, dtype)` gives."""

    def __init__(self, random, axes, tops, take):
        super().__init__(random, np.float32(0))
        self.symbolic, self.tops, self.take = axes, tops, take
        self.steps = []  # The names of those that got symbolic sizes.

    def size(self):
        return self.random.choice(self.symbolic) if self.random.random() < 0.6 else super().size()

    def largest(self, size):
        return value_of(size, self.tops)

    def part(self, size):
        if isinstance(size, int):
            return super().part(size)
        return self.random.choice([jax.core.min_dim(size, 1), size, (size + 1) // 2])

    def start(self, size):
        if isinstance(size, int):
            return super().start(size)
        return self.random.choice([0, jax.core.min_dim(size, 1), size // 3])

    def same_count(self, shape):
        numbers = [size for size in shape if isinstance(size, int)]
        factors = super().same_count(numbers) + [s for s in shape if not isinstance(s, int)]
        new = [1] * self.random.randint(1, 4)
        for factor in factors:
            new[self.random.randrange(len(new))] *= factor
        return new

    def fresh(self, shape, dtype=None):
        return self.take(tuple(shape), dtype or self.dtype)

    def step(self, x):
        while True:
            step = self.random.choice(SYMBOLIC_STEPS)
            self.dtype = x.dtype
            try:
                y = step(self, x)
            except REFUSALS:
                continue
            if not isinstance(y.size, int) or self.random.random() < 0.3:
                self.steps += [step.__name__] * (not isinstance(x.size, int))
                return y

    def first(self):
        while isinstance(math.prod(shape := self.shape(self.random.randint(1, 4))), int):
            pass
        return self.fresh(shape)


class Case(NamedTuple):
    text: str
    exported: jax.export.Exported
    runs: list[dict[str, int]]  # Each has a value for each symbol.
    steps: list[str]

    def inputs(self, values):
        rng = np.random.default_rng(sum(values.values()))
        shapes = ([value_of(size, values) for size in a.shape] for a in self.exported.in_avals)
        drawn = (rng.integers(-4, 5, shape) for shape in shapes)
        return [x.astype(a.dtype) for x, a in zip(drawn, self.exported.in_avals, strict=True)]

    def answers(self, inputs):
        with jax.enable_x64():
            text = static_text(jax.jit(self.exported.call, keep_unused=True).lower(*inputs))
        return [np.asarray(answer) for answer in terrazzo.compile(text, "reference")(*inputs)]


def symbolic_program(random):
    """One that JAX cannot export or call, for an axis that may be empty, is drawn again."""
    while True:
        with suppress(jax.errors.InconclusiveDimensionOperation, ValueError), jax.enable_x64():
            case = _draw(random)
            for values in case.runs:
                jax.eval_shape(case.exported.call, *case.inputs(values))
            return case


def _draw(random):
    """JAX's symbols are never 0, so an axis that may be empty is a symbol less 1."""
    tops = {name: random.choice(TOPS) for name in "abc"[: random.randint(1, 3)]}
    bounds = [f"{name} <= {top}" for name, top in tops.items() if random.random() < 0.4]
    formulas = [random.choice(["{}", "{}", "{}", "{} - 1", "{} - 1", "4 * {}"]) for _ in tops]
    axes = jax.export.symbolic_shape(", ".join(formulas).format(*tops), constraints=bounds)
    types = [jax.ShapeDtypeStruct((axis,), np.int8) for axis in axes]  # They fix the symbols.
    seed, length, steps = random.getrandbits(32), random.randint(1, 5), []

    def build(take):
        builder = SymbolicBuilder(randoms.Random(seed), axes, tops, take)
        results, steps[:] = builder.build(length), builder.steps
        return results

    def note_type(shape, dtype):
        types.append(jax.ShapeDtypeStruct(shape, dtype))
        return jnp.zeros(shape, dtype)

    def main(*arguments):
        rest = iter(arguments[len(axes) :])
        return build(lambda *_: next(rest))

    jax.eval_shape(lambda *_: build(note_type), *types)
    function = jax.jit(main, keep_unused=True)
    exported = jax.export.export(function)(*types)
    # As `jax.export` writes it, with assertions, or as `terrazzo.jit` does, with formulas.
    is_export = random.random() < 0.5
    text = exported.mlir_module() if is_export else str(module_text(function.lower(*types)))
    text = pinned(text, random) if random.random() < 0.2 else text
    return Case(text, exported, _runs(random, tops), steps)


def _runs(random, tops):
    """The least sizes and the greatest, each symbol at its least alone, and some others."""

    def drawn():
        return {name: random.choice([n for n in VALUES if n <= top]) for name, top in tops.items()}

    runs = [dict.fromkeys(tops, 1), tops, dict.fromkeys(tops, 2), drawn(), drawn()]
    runs += [drawn() | {name: 1} for name in tops]
    return [run for position, run in enumerate(runs) if run not in runs[:position]]
