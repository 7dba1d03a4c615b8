"""What `jax.export` writes for symbolic shapes runs at any size, and refuses what JAX refuses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from stablehlo.judging import assert_gives, normal

import terrazzo


def exported(function, *shapes, constraints=()):
    scope = export.SymbolicScope(constraints)
    shapes = [export.symbolic_shape(shape, scope=scope) for shape in shapes]
    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return export.export(jax.jit(function, keep_unused=True))(*arguments)


def slices(x):
    start, (a, b) = (x[0, 0] * 3).astype(int), x.shape
    return (
        *(x[1:], x[::2], x[-2:, ::-1], x[-1], lax.slice_in_dim(x, 0, a, stride=b)),
        lax.dynamic_slice(x, (start, 0), (a // 2, b)),
        lax.dynamic_slice_in_dim(x, -1, a),
        x[jnp.stack([start, -start])],
    )


def arithmetic(x):
    a, b = x.shape
    sizes = a % b, a // b, (a - 5) % 3, (a - 7) // 2 + 4, jax.core.max_dim(0, (a - 14) // -3)
    return [jnp.arange(size) for size in sizes], x / a, x.reshape(b, -1)


def windows(x):
    a, _ = x.shape
    return (
        lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 1), "SAME"),
        lax.reduce_window(x, 0.0, lax.add, (a, 2), (1, a), "VALID"),
        lax.conv(x[None, None], jnp.ones((2, 1, 3, 2)), (2, 3), "SAME"),
        lax.pad(x, 5.0, ((-1, 2, a), (a, 0, 1))),
    )


def selections(x):
    return lax.top_k(x, (x.shape[1] + 1) // 2), lax.approx_max_k(x, x.shape[1])


def random_bits(x):
    return [jax.random.bits(jax.random.key(0, impl=i), x.shape) for i in ("rbg", "threefry2x32")]


def factorisations(x):
    batch = x[:, :1, None] + 3 * jnp.eye(3, 2)
    return jnp.linalg.qr(batch), jnp.linalg.svd(batch, compute_uv=False), lax.linalg.lu(x)


def control_flow(x):
    steps = lax.scan(lambda total, row: (total + row, total * row), x[0], x)
    return steps, lax.cond(x.sum() > 0, lambda: x[1:], lambda: x[:-1])


FUNCTIONS = slices, arithmetic, windows, selections, random_bits, factorisations, control_flow


@pytest.mark.parametrize("function", FUNCTIONS)
def test_one_program_agrees_with_jax_at_each_size(function):
    text = exported(function, "a, b").mlir_module()
    for x in normal(1, 1), normal(7, 2):
        assert_gives(text, "reference", [x], jax.tree.leaves(jax.jit(function)(x)), 1e-4)


def test_a_loop_in_a_kernel_shares_its_counter_among_any_number_of_points():
    text = exported(control_flow, "a, b").mlir_module()
    for x in normal(3, 1), normal(4, 37):
        assert_gives(text, "cpu", [x], jax.tree.leaves(jax.jit(control_flow)(x)), 1e-5)


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        (["b, 3", "b"], [("b", 3), ("b",)]),
        (["2*b + 1"], [("b * 2 + 1",)]),
        (["b + 4"], [("b + 4",)]),
        (["a + b", "b"], [("a + b",), ("b",)]),
        (["2*a + b", "b"], [("a * 2 + b",), ("b",)]),
        (["a*b", "a, b"], [("a * b",), ("a", "b")]),
    ],
)
def test_the_signature_has_the_shapes_that_were_exported(shapes, expected):
    text = exported(lambda *xs: xs, *shapes).mlir_module()
    signature = terrazzo.compile(text, device="reference").signature
    assert [array.shape for array in signature.arguments] == expected
    assert {symbol.low for symbol in signature.symbols} == {1}


def test_constraints_are_checked():
    constraints = "a <= 9", "a >= b", "mod(b, 3) == 0"
    text = exported(lambda x, y: x[: y.shape[0]] + y, "a", "b", constraints=constraints)
    program = terrazzo.compile(text.mlir_module(), device="reference")
    [result] = program(normal(7), normal(6))
    np.testing.assert_array_equal(result, normal(7)[:6] + normal(6))
    for a, b, message in (10, 3, "from 1 to 9"), (2, 3, "a >= b"), (7, 4, "4"), (0, 0, "is 0"):
        with pytest.raises(terrazzo.Error, match=message):
            program(normal(a), normal(b))


def test_strided_sizes_stay_simple():
    def shrink(x):
        for _ in range(3):
            x = lax.reduce_window(x, -np.inf, lax.max, (3,), (2,), "SAME")
        return x

    program = terrazzo.compile(exported(shrink, "h").mlir_module(), device="reference")
    assert program.signature.outputs[0].shape == ("floordiv(h + 7, 8)",)
