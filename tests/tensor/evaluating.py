"""Runs a function of tensors on arrays."""

import numpy as np

from terrazzo import ir
from terrazzo.reference import interpreter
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
