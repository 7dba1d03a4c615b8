"""Loops over a state of symbolic size, for a symbolic number of iterations."""

import jax
import numpy as np
import pytest
from compiler.engines import export, load, small_integers
from compiler.loop_programs import LOOPS, ROWS, WIDTH, inputs, steps
from compiler.test_loop_costs import bytes_in_loops, random_change
from tensor.evaluating import M, N, assert_at_every_size, module_of

import terrazzo
from terrazzo import tensor
from terrazzo.dialects import stablehlo as hlo

# One of each way in which a change is found.
CHOSEN = """narrow_rows_that_collide where_updated_twice_or_once vmapped_switch one_hot_masks
    updates_through_views updates_a_layer_of_a_cache concatenates_around_a_row gradient_of_branches
    gradient_of_an_inner_loop gradient_of_a_shifted_table_in_a_branch
    sum_that_starts_with_negative_zeros invariant_reductions swaps_rows
    slices_of_whole_array_work"""


def symbolic(function):
    table, rows = jax.export.symbolic_shape("n, t", constraints=["n >= 16", "t >= 4"])
    shapes = (jax.ShapeDtypeStruct((size, WIDTH), np.float32) for size in (8 * table, 2 * rows))
    return jax.export.export(jax.jit(function, keep_unused=True))(*shapes).mlir_module()


def assert_same_as_static(function, text):
    program = load("cpu", text)
    for length, count in (128, 8), (520, 10):
        table, rows = inputs()[0][:length], small_integers(count, WIDTH)
        arrays = table * (table % 2), rows * (rows % 2)
        expected = terrazzo.compile(export(function, *arrays), "reference")(*arrays)
        for pair in zip(program(*arrays), expected, strict=True):
            got, wanted = map(np.asarray, pair)
            np.testing.assert_array_equal(got, wanted)
            np.testing.assert_array_equal(np.signbit(got), np.signbit(wanted))


@pytest.mark.parametrize("name", CHOSEN.split())
def test_an_iteration_touches_little(name):
    text = symbolic(LOOPS[name])
    assert 0 < bytes_in_loops(text) < ROWS
    assert_same_as_static(LOOPS[name], text)


@pytest.mark.parametrize("seed", range(4))
def test_random_sparse_changes(seed):
    def function(table, rows):
        return steps(step, table, rows)

    step = random_change(np.random.default_rng(seed), 2)
    assert_same_as_static(function, symbolic(function))


def test_a_scan_whose_lanes_share_the_counter(engine):
    def function(x):
        return jax.lax.scan(lambda total, row: (total + row, total), x[0], x)[1]

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("t, b"), np.float32)
    program = load(engine, jax.export.export(jax.jit(function))(shape).mlir_module())
    for x in small_integers(1, 1), small_integers(9, 3), small_integers(5, 70):
        np.testing.assert_array_equal(program(x)[0], x[0] + x.cumsum(0) - x)


def test_a_scan_with_a_product_has_a_variant_for_one_row(engine):
    def function(x, w):
        return jax.lax.scan(lambda state, row: ((state @ w + row) % 5,) * 2, x[0], x)[1]

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("t, b, 32"), np.int32)
    w = small_integers(32, 32, dtype=np.int32)
    program = load(engine, jax.export.export(jax.jit(function))(shape, w).mlir_module())
    for rows in 1, 2, 19:
        x = small_integers(3, rows, 32, dtype=np.int32)
        np.testing.assert_array_equal(program(x, w)[0], function(x, w))


def sparse_changes(table, counted):
    """Its loop may not run, and its table may have no row."""

    def step(i, chosen, total, row):
        places, zeros = tensor.Selection.slices(table, 0, i * 3), table.like(0)
        term = tensor.scatter(zeros, places, row, tensor.combining(hlo.Add))
        new = tensor.where(i % 2 == 0, tensor.scatter(chosen, places, row), chosen)
        read = tensor.take(chosen * chosen, 0, i) + tensor.reduce_sum(table, [0])
        return [new, total + term, (row + read) % 5]

    return tensor.for_loop(
        counted.size, step, [table, table, tensor.iota([WIDTH], 0, table.element)]
    )


def test_no_rows_or_no_iterations(device):
    shapes, sizes = [(M, WIDTH), (N,)], [(0, 0), (5, 0), (1, 1), (1, 4), (300, 7)]
    assert_at_every_size(sparse_changes, device, shapes, sizes, make=small_integers)
    program = terrazzo.compile(module_of(sparse_changes, shapes), device)
    *tables, row = map(np.asarray, program(small_integers(0, WIDTH), small_integers(3)))
    assert [table.shape for table in tables] == [(0, WIDTH)] * 2
    np.testing.assert_array_equal(row, np.arange(WIDTH) % 5)
