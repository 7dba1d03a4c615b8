"""Runs a function of tensors on arrays."""

import numpy as np

import terrazzo
from terrazzo import ir, tensor
from terrazzo.dialects import builtin
from terrazzo.reference import interpreter
from terrazzo.support.sizes import evaluate, symbol, symbols_in
from terrazzo.tensor import Tensor, unwrap, wrap
from terrazzo.text import parse

ELEMENTS = {"bool": "i1", "int32": "i32", "uint8": "ui8", "float16": "f16", "float32": "f32"}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def traced(function, *arrays):
    """The verified module, so every inferred type has been checked."""
    types = ("x".join([*map(str, x.shape), ELEMENTS[x.dtype.name]]) for x in arrays)
    parameters = ", ".join(f"%x{i}: tensor<{type}>" for i, type in enumerate(types))
    module = parse(f"func.func @main({parameters}) {{ return }}")
    main = module.regions[0].block.first
    with ir.before(main.body.terminator):
        results = function(*wrap(main.body.arguments))
    results = unwrap([results] if isinstance(results, Tensor) else results)
    main.body.terminator.operands = results
    main.function_type = ir.FunctionType(main.function_type.inputs, ir.types_of(results))
    ir.verify(module)
    return module


def assert_computes(function, arrays, *expected):
    results = interpreter(traced(function, *arrays))(*arrays)
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == np.shape(wanted)
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5)


# --- Symbolic sizes ---

B, M, N = (symbol(name, 0) for name in "bmn")


def module_of(function, shapes, element=ir.f32):
    def main(*arguments):
        results = function(*arguments)
        return [results] if isinstance(results, Tensor) else results

    top = ir.Block()
    with ir.at_end(top):
        tensor.function("main", [tensor.tensor_type(shape, element) for shape in shapes], main)
    return builtin.Module(body=top)


def at_sizes(shapes, sizes):
    """`sizes` has a number for each symbol, in the order of their names."""
    names = sorted(each.name for each in symbols_in(*(size for shape in shapes for size in shape)))
    values = dict(zip(names, sizes, strict=True))
    return [tuple(evaluate(size, values) for size in shape) for shape in shapes]


def assert_at_every_size(function, device, shapes, all_sizes, judge=None, make=normal, error=1e-4):
    """One program serves them all. By default, the judge is the reference at each static size."""
    program = terrazzo.compile(module_of(function, shapes), device)
    for sizes in all_sizes:
        static = at_sizes(shapes, sizes)
        arrays = [make(*shape) for shape in static]
        expected = (judge or terrazzo.compile(module_of(function, static), "reference"))(*arrays)
        for position, pair in enumerate(zip(program(*arrays), expected, strict=True)):
            (actual, wanted), label = map(np.asarray, pair), f"result {position} at {sizes}"
            assert actual.shape == wanted.shape, label
            tolerance = error if actual.dtype.kind in "fc" else 0
            np.testing.assert_allclose(actual, wanted, tolerance, tolerance, err_msg=label)
