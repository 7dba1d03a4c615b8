"""The cost of an iteration follows what it reads and writes, however large the state is."""

import jax.numpy as jnp
import numpy as np
import pytest
from compiler.engines import export, lowered, run, small_integers, target_of
from jax import lax

import terrazzo
from terrazzo import ir
from terrazzo.dialects import scf, tile

ROWS, WIDTH, STEPS = 512, 8, 12
LOOPS = {}


def loop(function):
    """Adds a function of a table, and of a few rows, whose loops touch little of the table."""
    LOOPS[function.__name__] = function
    return function


def inputs():
    table = small_integers(ROWS, WIDTH)
    table[::3, ::2] = -0.0
    return table, small_integers(STEPS, WIDTH)


def bytes_in_loops(text):
    """What the stages inside loops compute, if each runs once."""
    module, tables = lowered(text, "tile", target_of("cpu")), ir.SymbolTables()

    def count(op, repeats):
        if isinstance(op, tile.Stage):
            return repeats * op.work * sum(ir.dtype_of(type).itemsize for type in op.elements)
        if isinstance(op, tile.Launch):
            return count(tables.lookup(op, op.kernel), repeats)
        repeats = repeats or isinstance(op, scf.While) or op.name == "tile.loop"
        return sum(count(inner, repeats) for inner in ir.analysis.children(op))

    return count(tables.symbols(module)["main"], False)


def assert_same_as_reference(engine, text, *arrays):
    expected = terrazzo.compile(text, "reference")(*arrays)
    for got, wanted in zip(run(engine, text, *arrays), map(np.asarray, expected), strict=True):
        np.testing.assert_array_equal(got, wanted)
        np.testing.assert_array_equal(np.signbit(got) & (got == 0), np.signbit(wanted) & (got == 0))


def steps(step, state, rows):
    """Runs `step(state, i, row)` for each row."""
    indices = jnp.arange(len(rows)) * 5 % 7
    return lax.scan(lambda state, given: (step(state, *given), None), state, (indices, rows))[0]


# --- Branches ---


@loop
def conditional_append(table, rows):
    def step(state, i, row):
        return lax.cond(row[0] > 0, lambda t, n: (t.at[n].set(row), n + 1), lambda *s: s, *state)

    return steps(step, (table, 0), rows)


@loop
def switch_of_updates(table, rows):
    def step(t, i, row):
        branches = [lambda t: t, lambda t: t.at[i].set(row), lambda t: t.at[i + 1].add(row)]
        return lax.switch(i % 4, [*branches, lambda t: t.at[0].set(row).at[i].mul(2)], t)

    return steps(step, table, rows)


@loop
def nested_branches_on_two_tables(table, rows):
    def step(state, i, row):
        def inner(a, b):
            return lax.cond(row[1] > 0, lambda: (a.at[i].set(row), b), lambda: (a, b.at[i].add(1)))

        return lax.cond(row[0] > 0, inner, lambda a, b: (a, b), *state)

    return steps(step, (table, -table), rows)


@loop
def loop_in_a_branch(table, rows):
    def step(t, i, row):
        def fill(t):
            return lax.fori_loop(0, i, lambda j, t: t.at[j].add(row), t)

        return lax.cond(row[0] > 0, fill, lambda t: t, t)

    return steps(step, table, rows)


@pytest.mark.parametrize("name", LOOPS)
def test_an_iteration_touches_little(name):
    assert 0 < bytes_in_loops(export(LOOPS[name], *inputs())) < inputs()[0].nbytes // 4


@pytest.mark.parametrize("name", LOOPS)
def test_values(engine, name):
    assert_same_as_reference(engine, export(LOOPS[name], *inputs()), *inputs())


def random_step(rng, depth):
    """A function of three tables that passes on, swaps, updates or recomputes each."""
    if depth and rng.random() < 0.7:
        first, second, last = (random_step(rng, depth - 1) for _ in range(3))
        column, kept = rng.integers(WIDTH), rng.integers(6)

        def branch(state, i, row):
            new = last(lax.cond(row[column] > 0, first, second, state, i, row), i, row)
            return tuple(new[k] + state[k] if k == kept else new[k] for k in range(3))

        return branch
    forms = (
        lambda a, b, i, row: a,
        lambda a, b, i, row: a,
        lambda a, b, i, row: a.at[i].set(row),
        lambda a, b, i, row: a.at[i].add(b[i + 1]),
        lambda a, b, i, row: jnp.where(row[0] > 0, a.at[i].set(b[0]), a),
        lambda a, b, i, row: a[::-1] - b,
    )
    choices = [
        (forms[rng.integers(len(forms))], k if rng.random() < 0.7 else rng.integers(3), other)
        for k, other in enumerate(rng.integers(3, size=3))
    ]
    return lambda state, i, row: tuple(f(state[a], state[b], i, row) for f, a, b in choices)


@pytest.mark.parametrize("seed", range(12))
def test_random_branches_keep_what_is_still_needed(seed):
    step = random_step(np.random.default_rng(seed), 2)
    arrays = small_integers(9, WIDTH, dtype=np.int32), small_integers(STEPS, WIDTH, dtype=np.int32)
    text = export(lambda t, rows: steps(step, (t, t + 1, t * 2), rows), *arrays)
    assert_same_as_reference("cpu", text, *arrays)
