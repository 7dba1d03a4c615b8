"""Ordinary JAX loops that touch little of a large table in each iteration."""

from functools import partial

import jax
import jax.numpy as jnp
from compiler.engines import small_integers
from jax import lax

ROWS, WIDTH, STEPS = 4096, 8, 12
LOOPS = {}


def loop(function):
    """Adds a function of a table, and of a few rows, whose loops touch little of the table."""
    LOOPS[function.__name__] = function
    return function


def inputs():
    table = small_integers(ROWS, WIDTH)
    table[::3, ::2] = -0.0
    return table, small_integers(STEPS, WIDTH)


def steps(step, state, rows):
    """Runs `step(state, i, row)` for each row."""
    indices = jnp.arange(rows.shape[0]) * 5 % 7
    return lax.scan(lambda state, given: (step(state, *given), None), state, (indices, rows))[0]


@loop
def narrow_rows_that_collide(table, rows):
    def step(t, i, row):
        return t.at[jnp.stack([i, 3, i])].add(row.astype(t.dtype))

    return steps(step, table.astype(jnp.float16), rows)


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


# --- Choices between versions of the state ---


@loop
def where_updated(table, rows):
    return steps(lambda t, i, row: jnp.where(row[0] > 0, t.at[i].set(row), t), table, rows)


@loop
def where_updated_twice_or_once(table, rows):
    def step(t, i, row):
        twice = lax.dynamic_update_slice(t.at[i].add(row), rows[:3, :5], (i - 2, i))
        return jnp.where(row[0] > 0, twice, t.at[i * 100 - 3, 1].mul(-2))

    return steps(step, table, rows)


@loop
def where_scattered(table, rows):
    def step(t, i, row):
        return jnp.where(row[0] > 0, t.at[row.astype(int) * i * 40].add(row), t)

    return steps(step, table, rows)


@loop
def vmapped_while(table, rows):
    def fill(t, limit):
        def step(state):
            return state[0].at[state[1]].set(state[0][state[1] - 1] + 1), state[1] + 1

        return lax.while_loop(lambda state: state[1] < limit, step, (t, 0))[0]

    return jax.vmap(fill)(table.reshape(4, -1, WIDTH), rows[:4, 0] + 3)


@loop
def vmapped_cond_of_slices(table, rows):
    def fill(t, rows):
        def step(t, i, row):
            start = row[1].astype(int) + i
            put = lambda t: lax.dynamic_update_slice(t, jnp.stack([row, -row]), (start, 0))  # noqa: E731
            return lax.cond(row[0] > 0, put, lambda t: t, t)

        return steps(step, t, rows)

    return jax.vmap(fill, 1, 1)(table.reshape(-1, 2, WIDTH), rows.reshape(-1, 2, WIDTH))


@loop
def accepts_a_proposal(table, rows):
    def step(t, i, row):
        proposal = t.at[i].set(row)
        gain = (proposal[i] * proposal[i + 1] - t[i] * t[i + 1]).sum()
        return lax.cond(gain > 0, lambda: proposal, lambda: t)

    return steps(step, table, rows)


@loop
def one_hot_masks(table, rows):
    def step(state, i, row):
        t, counts = state
        t = jnp.where((jnp.arange(t.shape[0]) == i)[:, None], row, t)
        return t, counts + i * jax.nn.one_hot(i * i, counts.size, dtype=int)

    return steps(step, (table, jnp.zeros(ROWS * WIDTH, int)), rows)


@loop
def updates_through_views(table, rows):
    def step(t, i, row):
        t = t.T.at[:, i].add(row).T
        return jnp.where(row[0] > 0, t.reshape(-1).at[i * 3].set(row[1]).reshape(t.shape), t)

    return steps(step, table, rows)


@loop
def takes_back_a_move(table, rows):
    def step(t, i, row):
        moved = t.at[i].set(row)
        moved = lax.cond(moved[i + 1, 0] > 0, lambda: moved.at[0].add(1), lambda: t)
        return jnp.where(
            row[1] > 0, lax.cond(row[0] > 0, lambda: moved.at[i].mul(2), lambda: moved), t
        )

    return steps(step, table, rows)


@loop
def vmapped_switch(table, rows):
    def step(t, i, row):
        branches = lambda t: t, lambda t: t.at[i].set(row), lambda t: t.at[row.astype(int)].add(row)
        return lax.switch(row[0].astype(int), branches, t)

    return jax.vmap(partial(steps, step))(table.reshape(2, -1, WIDTH), rows.reshape(2, -1, WIDTH))


@loop
def reads_one_of_two_tables(table, rows):
    def step(state, i, row):
        a, b = state
        return a.at[i].set(lax.cond(row[0] > 0, lambda: -a, lambda: b)[i + 1]), b.at[i].add(row)

    return steps(step, (table, table + 1), rows)


# --- Round trips ---


@loop
def updates_a_layer_of_a_cache(table, rows):
    def step(cache, i, row):
        layer = i - 2  # At times it is negative, or out of range.
        return cache.at[layer].set(cache[layer].at[i].set(row)).at[1].set(cache[1].at[3].add(row))

    return steps(step, table.reshape(2, -1, WIDTH), rows)


@loop
def restacks_a_cache(table, rows):
    def step(cache, i, row):
        return jnp.stack([layer.at[i + k].set(row) for k, layer in enumerate(cache)])

    return steps(step, table.reshape(2, -1, WIDTH), rows)


@loop
def concatenates_around_a_row(table, rows):
    return steps(lambda t, i, row: jnp.concatenate([t[:2], row[None] + t[i], t[3:]]), table, rows)


@loop
def scatters_in_bfloat16(table, rows):
    def step(t, i, row):
        return t.at[row.astype(int)].add(row.astype(t.dtype) * 100)

    tables = table.astype(jnp.bfloat16).reshape(2, -1, WIDTH)
    return jax.vmap(partial(steps, step))(tables, rows.reshape(2, -1, WIDTH)).astype(jnp.float32)


# --- Sums of sparse terms ---


def gradient(read):
    """Adds the gradient of a loop that reads `read(table, i, row)` in each iteration."""

    def function(table, rows):
        def loss(table):
            return steps(lambda h, i, row: h + (read(table, i, row) * row).sum(), 0.0, rows)

        return jax.grad(loss)(table)

    LOOPS[f"gradient_of_{read.__name__}"] = function
    return read


@gradient
def a_row(t, i, row):
    return t[i]


@gradient
def three_rows(t, i, row):
    return t[i] * t[i + 1] - 2 * t[i // 2]


@gradient
def windows_and_fixed_rows(t, i, row):
    return lax.dynamic_slice(t, (i, 0), (3, WIDTH)) * t[2] + t[-1] + t[i + 1, 2]


@gradient
def a_lookup_with_repeats(t, i, row):
    return t[row.astype(int) * i] * t[i] + t.at[row.astype(int) * 200].get(
        mode="fill", fill_value=0
    )


@gradient
def views(t, i, row):
    flat = lax.dynamic_slice(t.T.reshape(-1), (i * 100,), (WIDTH,))
    return t.T[:, i] + flat + t[::-1][i] + t[3:-5][i] + jnp.concatenate([t, t])[i * 100]


@gradient
def strided_slices(t, i, row):
    return lax.slice_in_dim(t, 1, None, 3)[i] + lax.slice_in_dim(t, 2, 9, 2).sum(0)


@gradient
def a_conversion(t, i, row):
    return (-t * 2).astype(jnp.bfloat16)[i].astype(jnp.float32)


@gradient
def branches(t, i, row):
    inner = lambda: lax.switch(i % 3, [lambda: t[i + 1], lambda: row, lambda: t[0] * t[i]])  # noqa: E731
    return lax.cond(row[0] > 0, lambda: t[i], inner) + t[i + 2]


@gradient
def a_shifted_table_in_a_branch(t, i, row):
    shifted = jnp.roll(t * -1, 2, 0)
    return lax.cond(row[0] > 0, lambda: shifted[i + 9], lambda: row)


@gradient
def a_lookup_in_a_branch(t, i, row):
    return lax.cond(row[0] > 0, lambda: t[row.astype(int)].sum(0), lambda: row)


@gradient
def an_inner_loop(t, i, row):
    return lax.fori_loop(0, 4, lambda j, h: h + t[i + j // 2], row)


@loop
def gradient_of_a_table_filled_in_place(table, rows):
    def loss(t):
        return (steps(lambda t, i, row: t.at[i + 1].set(t[i] * row), t, rows[:4]) * table).sum()

    return jax.grad(loss)(table)


@loop
def gradient_with_constant_terms(table, rows):
    def loss(t):
        return steps(lambda h, i, row: h + t[::2][i].sum() + t[1:8:2].sum(), 0.0, rows)

    return jax.grad(loss)(table)


def only(table, i, row):
    return jnp.zeros_like(table).at[i].set(row)


@loop
def sum_that_starts_with_negative_zeros(table, rows):
    return steps(lambda t, i, row: t + (only(t, i, row * t[i + 1]) + only(t, 3, row)), table, rows)


@loop
def sum_that_keeps_negative_zeros(table, rows):
    def step(t, i, row):
        return t + only(t, jnp.where(i < 9, 3, 0), row * 0 * row * -1) + only(t, 3, -abs(row) * 0)

    return steps(step, table, rows)


@loop
def sums_that_may_not_run(table, rows):
    def total(count):
        return lax.fori_loop(0, count.astype(int), lambda i, t: only(t, i, rows[i]) + t, table)

    return total(abs(rows[0, 0]) + 2), total(-abs(rows[0, 0]))


@loop
def sum_in_nested_loops(table, rows):
    def step(t, i, row):
        return lax.fori_loop(0, 3, lambda j, t: t + only(t, i + j, row), t)

    return steps(step, table, rows)


@loop
def descent_on_embeddings(table, rows):
    def step(t, i, row):
        return t - 0.5 * jax.grad(lambda t: (t[row.astype(int) + i] * row).sum())(t)

    return steps(step, table, rows)


# --- Invariants and dead values ---


@loop
def invariant_reductions(table, rows):
    def step(h, i, row):
        def inner(j, h):
            return h + (table - table.max(0))[i + j] + (table.T @ table)[j]

        h = lax.cond(row[0] > 0, lambda: h + (table * table.sum(0))[i], lambda: h)
        return lax.fori_loop(0, i, inner, h)

    return steps(step, rows[0], rows)


@loop
def invariant_condition(table, rows):
    def step(state):
        return state[0] + 1, state[1] + jnp.cumsum(table, 0)[state[0]]

    return lax.while_loop(lambda state: state[0] < abs(table).max(), step, (0, rows[0]))


@loop
def invariant_that_is_carried(table, rows):
    def step(state, i, row):
        t, h = state
        return jnp.where(row[0] > 0, t, t), h + t.sum(0)

    return steps(step, (table, rows[0]), rows)


@loop
def unused_state(table, rows):
    def step(state):
        t, h, i = state
        t, h = lax.cond(h[0] > 0, lambda: (t * 2, h - 1), lambda: (t + h, h + 2))
        return t, h, i + 1

    return lax.while_loop(lambda state: state[2] < 5, step, (table, rows[0], 0))[1]


# --- Reads of the state ---


@loop
def swaps_rows(table, rows):
    return steps(lambda t, i, row: t.at[i].set(t[i * 2]).at[i * 2].set(t[i]), table, rows)


@loop
def swaps_between_tables(table, rows):
    def step(state, i, row):
        a, b = state
        return a.at[i].set(b[i + 1]), b.at[i + 1].set(a[i])

    return steps(step, (table, -table), rows)


@loop
def ring_buffer(table, rows):
    def step(state, i, row):
        t, total = state
        new = t.at[i].set(row)
        return new, total + new[i + 1] - t[i]

    return steps(step, (table, rows[0]), rows)


@loop
def stack(table, rows):
    def step(state, i, row):
        t, top, total = state
        new, below = lax.cond(
            row[0] > 0, lambda: (t.at[top].set(row), top + 1), lambda: (t, top - 1)
        )
        return new, below, lax.cond(row[1] > 0, lambda: total + t[top - 1], lambda: total)

    return steps(step, (table, 5, rows[0]), rows)


@loop
def dynamic_programme(table, rows):
    def row_step(t, i, row):
        def cell(j, new):
            return new.at[i + 1, j].set(jnp.minimum(new[i, j], new[i + 1, j - 1]) + row[j])

        return lax.fori_loop(0, WIDTH, cell, t).at[i + 2].add(t[i + 1])

    return steps(row_step, table, rows)


@loop
def pointer_chasing(table, rows):
    def step(t, i, row):
        return t.at[t[t[i]]].set(t[t[i] + 1]).at[t[i]].add(t[t[0]])

    return steps(step, abs(table).astype(int).reshape(-1), rows)


@loop
def slices_of_whole_array_work(table, rows):
    def step(t, i, row):
        scaled = (t - t.max(1, keepdims=True)) * row
        product = jnp.pad(t @ rows[:WIDTH], ((1, 1), (0, 0)))
        new = scaled[i] + scaled[i + 1] + product[i] + (t * t)[row.astype(int)].sum(0)
        return t.at[i].set(jnp.clip(new, -3, 3))

    return steps(step, table, rows)
