"""`donate_argnums` and `donate_argnames`."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiler import loop_programs

import terrazzo

START = np.arange(512 * 64, dtype=np.float32).reshape(512, 64)
STEPS = {
    "set": lambda x, i: x.at[i].set(1.0),
    "add own row": lambda x, i: x.at[i].add(x[i + 1]),
    "slice": lambda x, i: jax.lax.dynamic_update_slice(x, jnp.ones((2, 64)), (i, 0)),
    "rows": lambda x, i: x.at[i + jnp.arange(3), 5].multiply(2.0),
    "static": lambda x, i: x.at[2:4].set(i),
    "reshaped": lambda x, i: x.reshape(-1).at[i].set(7.0).reshape(x.shape),
    "where": lambda x, i: jnp.where(i > 4, x.at[i].set(1.0), x),
    "loop": lambda x, i: jax.lax.fori_loop(0, i, lambda n, x: x.at[n].add(x[n + 1]), x),
    "scan": lambda x, i: jax.lax.scan(lambda x, n: (x.at[n].set(i), ()), x, jnp.arange(4))[0],
    "cond": lambda x, i: jax.lax.cond(i > 0, lambda x: x.at[i].set(0.0), lambda x: x, x),
}


def address(array):
    return array._buffer.address


def put(x, i):
    return x.at[i].set(1.0)


@pytest.mark.parametrize("shapes", [None, {"x": "n, 64; n >= 8"}])
@pytest.mark.parametrize("name", STEPS)
def test_a_donated_array_is_updated_in_place(name, shapes, device):
    step = terrazzo.jit(STEPS[name], device, shapes=shapes, donate_argnums=0)
    first = step(START, 3)
    before = address(first)
    second = step(first, 5)
    np.testing.assert_array_equal(second, STEPS[name](STEPS[name](jnp.array(START), 3), 5))
    assert first.is_deleted()
    assert device == "reference" or address(second) == before


@pytest.mark.parametrize(
    "step",
    [
        STEPS["where"],
        STEPS["add own row"],
        lambda x, i: x.at[1].set(put(x[1], i)),
        lambda x, i: jnp.stack([put(layer, i) for layer in x]),
    ],
)
def test_a_small_change_stores_nothing_large(step):
    layers = np.arange(8 * 512 * 16, dtype=np.float32).reshape(8, 512, 16).repeat(2, 1)
    program = terrazzo.jit(step, donate_argnums=0).export(layers, np.int32(5))
    np.testing.assert_array_equal(program(layers, np.int32(5))[0], step(jnp.array(layers), 5))
    assert program.signature.in_place == ((0, 0),)
    share = 4 if step in STEPS.values() else 64  # Those change a whole layer.
    assert program._code().workspace_bytes < layers.nbytes / share


@pytest.mark.parametrize("option", [{"donate_argnums": [2]}, {"donate_argnames": "state"}])
def test_each_leaf_of_the_argument_is_donated(option):
    table = np.ones((512, 64), np.float32)

    def step(unused, factor, state, kept):
        return {"k": state["k"].at[0].set(factor), "v": state["v"] + kept + table}

    jitted = terrazzo.jit(step, static_argnums=1, **option)
    for by_name in False, True:
        unused, k, v, kept = (terrazzo.to_device(START) for _ in range(4))
        rest = {"state": {"k": k, "v": v}, "kept": kept}
        new = jitted(unused, 2, **rest) if by_name else jitted(unused, 2, *rest.values())
        assert [each.is_deleted() for each in (unused, k, v, kept)] == [False, True, True, False]
        np.testing.assert_array_equal(new["v"], 2 * START + 1)


@pytest.mark.parametrize("name", [*loop_programs.LOOPS][::8])
def test_donation_changes_no_result_of_a_loop(name):
    fn, inputs = loop_programs.LOOPS[name], loop_programs.inputs()
    results = terrazzo.jit(fn, donate_argnums=(0, 1))(*map(terrazzo.to_device, inputs))
    jax.tree.map(np.testing.assert_array_equal, results, terrazzo.jit(fn, "reference")(*inputs))


def test_a_donated_result_is_an_error_to_use_as_in_jax():
    step = terrazzo.jit(put, donate_argnums=0)
    step(x := step(START, 0), 1)
    for use in np.asarray, jnp.sum, jax.jit(jnp.sum), str, lambda x: x + 1, lambda x: step(x, 2):
        with pytest.raises(RuntimeError, match="has been deleted, since it was donated"):
            use(x)
    assert (x.shape, x.ndim) == (START.shape, 2)


def test_what_jax_holds_is_never_written(device):
    step = terrazzo.jit(put, device, donate_argnums=0)
    own, result = jnp.array(START), terrazzo.jit(jnp.abs, device)(START)
    view, twin = jnp.asarray(result), copy.deepcopy(result)
    closed = terrazzo.jit(lambda i: result + i, device)
    closed(0.0)
    for x in own, own, result:
        np.testing.assert_array_equal(step(x, 3), put(jnp.array(START), 3))
    for x in own, view, twin, closed(0.0):
        np.testing.assert_array_equal(x, START)


@pytest.mark.parametrize("way", ["export", "Lowered", "Exported", "symbolic"])
def test_a_program_keeps_its_donations(way):
    def step(unused, i, x):
        return put(x, i)

    by_jax, i = jax.jit(step, donate_argnums=2), np.int32(3)
    if way == "export":
        program = terrazzo.jit(step, donate_argnums=2).export(i, i, START)
    elif way == "Lowered":
        program = terrazzo.compile(by_jax.lower(i, i, START))
    else:
        shape = jax.export.symbolic_shape("n, 64") if way == "symbolic" else START.shape
        type = jax.ShapeDtypeStruct(shape, np.float32)
        program = terrazzo.compile(jax.export.export(by_jax)(i, i, type))
    assert (program.signature.donated, program.signature.in_place) == ((2,), ((2, 0),))


def test_donating_an_argument_that_is_not_there_is_an_error():
    with pytest.raises(terrazzo.Error, match="donate_argnums has 2, but there is no such"):
        terrazzo.jit(put, donate_argnums=2)
    with pytest.raises(terrazzo.Error, match="donate_argnames has 'y'"):
        terrazzo.jit(put, donate_argnames="y")
