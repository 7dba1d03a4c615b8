"""A program from JAX has the names of the function's parameters."""

import jax
import numpy as np
import pytest

import terrazzo

TABLE = np.arange(1000, dtype=np.float32)
ONE = np.float32(1)


def model(x, scale, params, unused, z, *, b):
    return {"loss": x * scale - params["w"], "rest": (z - b, TABLE * x)}


BY_JAX = jax.jit(model, static_argnums=1)
WAYS = {
    "export": terrazzo.jit(model, static_argnums=1).export,
    "lowered": lambda *args, **kwargs: terrazzo.compile(BY_JAX.lower(*args, **kwargs)),
    "exported": lambda *args, **kwargs: terrazzo.compile(
        jax.export.export(BY_JAX)(*args, **kwargs)
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_leaf_goes_by_its_name(way):
    program = WAYS[way](ONE, 10, {"w": ONE}, ONE, z=ONE, b=ONE)
    given = {"z": 7, "b": 4, "x": 2, "params['w']": 3, "arg2" if way == "exported" else "unused": 0}
    results = program(**{name: np.float32(value) for name, value in given.items()})
    found = {
        each.name: np.asarray(result).max()
        for each, result in zip(program.signature.results, results, strict=True)
    }
    assert found == {"result['loss']": 17, "result['rest'][0]": 3, "result['rest'][1]": 1998}


def test_a_function_without_a_signature_still_has_unique_names():
    program = terrazzo.jit(jax.tree_util.Partial(max, key=lambda x: x.ndim)).export(ONE, TABLE)
    assert len({argument.name for argument in program.signature.arguments}) == 2
