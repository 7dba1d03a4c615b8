"""The cost of an iteration follows what it reads and writes, however large the state is."""

import jax.numpy as jnp
import numpy as np
import pytest
from compiler.engines import export, lowered, run, small_integers, target_of
from compiler.loop_programs import LOOPS, ROWS, STEPS, WIDTH, inputs, only, steps
from jax import lax

import terrazzo
from terrazzo import ir
from terrazzo.dialects import scf, tile
from terrazzo.support.sizes import typical


def bytes_in_loops(text):
    """What the stages inside loops compute, if each runs once."""
    module, tables = lowered(text, "tile", target_of("cpu")), ir.SymbolTables()

    def count(op, repeats):
        if isinstance(op, tile.Stage):
            return (
                repeats * typical(op.work) * sum(ir.dtype_of(type).itemsize for type in op.elements)
            )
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


@pytest.mark.parametrize("name", LOOPS)
def test_an_iteration_touches_little(name):
    touched = bytes_in_loops(export(LOOPS[name], *inputs()))
    assert 0 < touched < ROWS  # Less than even a mask of one column.


@pytest.mark.parametrize("name", LOOPS)
def test_values(engine, name):
    assert_same_as_reference(engine, export(LOOPS[name], *inputs()), *inputs())


def test_a_mask_that_is_read_by_rows_is_never_stored():
    def function(rows):
        mask = lambda: jnp.tri(ROWS) * 2  # noqa: E731
        return steps(lambda h, i, row: h + (mask()[i] - mask()[i + 2])[:WIDTH], rows[0], rows)

    module = lowered(export(function, inputs()[1]), "tile", target_of("cpu"))
    assert max(stage.work for stage in module.find(tile.Stage)) <= ROWS


def test_a_factor_that_is_stored_after_all_is_stored_once():
    def function(weights, x):
        return lax.fori_loop(
            0, 3, lambda i, x: x @ (weights.astype(x.dtype) * 3) @ weights.T.astype(x.dtype), x
        )

    text = export(function, small_integers(WIDTH, ROWS, dtype=np.int8), inputs()[1])
    products = 2 * STEPS * WIDTH * ROWS * 4
    assert products <= bytes_in_loops(text) < products + ROWS * WIDTH * 4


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


def random_change(rng, depth):
    """A function that changes little of a table, in a random one of the ways that are analysed."""

    def term(depth):
        form, at = rng.integers(11 if depth else 5), rng.integers(-3, 4)
        if form < 5:
            return (
                lambda t, i, row: only(t, i * at, row * t[i]),
                lambda t, i, row: jnp.zeros_like(t).at[row.astype(int) * at].add(row),
                lambda t, i, row: lax.dynamic_update_slice(
                    jnp.zeros_like(t), jnp.stack([row[:5], -row[3:]]), (i * at, i)
                ),
                lambda t, i, row: jnp.pad(row[None], ((abs(at), t.shape[0] - 1 - abs(at)), (0, 0))),
                lambda t, i, row: jnp.where(jnp.arange(t.shape[0])[:, None] == i * at, row, 0),
            )[form]
        a, b = term(depth - 1), term(depth - 1)
        return (
            lambda *given: a(*given) + b(*given),
            lambda *given: a(*given) * at - b(*given),
            lambda *given: jnp.roll(a(*given), at, 0)[::-1],
            lambda *given: a(*given).T.reshape(-1, WIDTH),
            lambda t, i, row: lax.cond(row[at] > 0, a, b, t, i, row),
            lambda t, i, row: lax.fori_loop(0, 2, lambda j, s: s + a(t, i + j, row), b(t, i, row)),
        )[form - 5]

    form, at, sparse = rng.integers(14 if depth else 5), rng.integers(-3, 4), term(rng.integers(3))
    if form < 5:
        return (
            lambda t, i, row: t + sparse(t, i, row),
            lambda t, i, row: sparse(t, i, row) + t,
            lambda t, i, row: t - sparse(t, i, row),
            lambda t, i, row: t.at[i * at].set(row * t[i + at]),
            lambda t, i, row: t.at[row.astype(int) + at].add(t[i]),
        )[form]
    a, b = random_change(rng, depth - 1), random_change(rng, depth - 1)

    def proposes(t, i, row):
        proposal = a(t, i, row)
        return lax.cond(row[at] > 0, lambda: b(proposal, i, row), lambda: t)

    def halves(t, i, row):
        return jnp.concatenate([a(t[: t.shape[0] // 2], i, row), b(t[t.shape[0] // 2 :], i, row)])

    def inside(t, i, row):
        half = lax.dynamic_slice_in_dim(t, i, t.shape[0] // 2)
        return lax.dynamic_update_slice_in_dim(t, a(half, i, row), i + 1 if at > 1 else i, 0)

    return (
        lambda t, i, row: b(a(t, i, row), i + 1, row),
        lambda t, i, row: b(a(t, i, row), i, t[i] * 0 + row),
        lambda t, i, row: jnp.where(row[at] > 0, a(t, i, row), b(t, i, row)),
        lambda t, i, row: lax.cond(row[at] > 0, a, b, t, i, row),
        lambda t, i, row: lax.fori_loop(0, i % 3 if at > 0 else 2, lambda j, t: a(t, j, row), t),
        lambda t, i, row: a(t[::-1], i, row)[::-1],
        proposes,
        halves,
        inside,
    )[form - 5]


@pytest.mark.parametrize("seed", range(12))
def test_random_sparse_changes_keep_the_sign_of_each_zero(seed):
    step = random_change(np.random.default_rng(seed), 2)
    table, rows = inputs()
    arrays = table[:512] * (table[:512] % 2), rows[:4] * (rows[:4] % 2)
    text = export(lambda t, rows: steps(step, t if seed % 3 else jnp.zeros_like(t), rows), *arrays)
    assert_same_as_reference("cpu", text, *arrays)
