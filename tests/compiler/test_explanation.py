from pathlib import Path

import pytest

from terrazzo import Error
from terrazzo.compiler.explanation import explain
from terrazzo.text import parse

PREFIX = (Path(__file__).parents[1] / "shipping" / "saved" / "prefix.mlir").read_text()


def test_the_figures_are_those_at_the_given_sizes():
    explanation = explain(parse(PREFIX), "cpu", True, lambda _: {"n": 8, "m": 5})
    product, prefix = explanation.kernels[0], explanation.kernels[-1]
    assert explanation.sizes == {"n": 8, "m": 5, "u": 8}
    assert (product.operations, prefix.bytes) == (2 * 8 * 8 * 5, 2 * 8 * 8 * 4)
    assert product.seconds > 0
    assert prefix.seconds is None


def test_it_shows_the_variant_that_runs():
    rows, out = (f"tensor<?x{width}xf32, #sizes.of<m>>" for width in (768, 3072))
    text = f"""func.func @main(%x: {rows}, %w: tensor<768x3072xf32>) -> {out} {{
      %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
          : ({rows}, tensor<768x3072xf32>) -> {out}
      return %0 : {out}
    }}"""
    [few] = explain(parse(text), "cpu", True, lambda _: {"m": 1}).kernels
    [many] = explain(parse(text), "cpu", False, lambda _: {"m": 2000}).kernels
    assert (few.name, many.name) == ("kernel0.rows1", "kernel0") and few.seconds > 0
    assert few.schedules[0].startswith("contraction [m, 3072] over [768], streamed")


@pytest.mark.parametrize(
    ("sizes", "message"),
    [({"k": 1}, "no size 'k'"), ({"n": 3, "m": 2, "u": 4}, "nearest it can be is 3")],
)
def test_sizes_that_no_call_could_have_are_refused(sizes, message):
    with pytest.raises(Error, match=message):
        explain(parse(PREFIX), "cpu", False, lambda _: sizes)
