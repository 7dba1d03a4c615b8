import re
from html.parser import HTMLParser
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from compiler.engines import export
from faults.programs import COUNTDOWN
from jax import lax

from terrazzo import parse
from terrazzo.compiler.explanation import explain

NAME = "<script>alert(1)</script> & é"
PROGRAM = f"""module @"{NAME}" {{
func.func @main(%a: tensor<200x64xf32>, %b: tensor<64x300xf32>) -> tensor<300xf32> {{
  %0 = stablehlo.dot %a, %b : (tensor<200x64xf32>, tensor<64x300xf32>) -> tensor<200x300xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<200x300xf32>, tensor<f32>) -> tensor<300xf32>
  return %1 : tensor<300xf32>
}}
}}"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.words = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.words.append(data)


def test_it_lists_kernels_and_why_they_are_apart(terrazzo):
    Path("p.mlir").write_text(PROGRAM, "utf-8")
    status, out, _ = terrazzo("explain p.mlir")
    assert status == 0
    headline, product, total = out.split("\n\n")
    assert headline == f"{NAME} on cpu: 2 kernels, 2 launches"
    assert product.startswith("kernel0: contraction, 1 launch\n")
    assert "dot:3" in product
    assert "contraction [200, 300] over [64]" in product
    assert "7.68 Mop, 368 kB" in product
    assert "reduce:5" in total
    assert "across all of that one's tiles" in total


def test_the_page_has_times_and_keeps_names_as_text(terrazzo):
    Path("p.mlir").write_text(PROGRAM, "utf-8")
    status, out, _ = terrazzo("explain p.mlir --profile --html page.html")
    assert status == 0
    assert len(re.findall(r"time +[\d.]+ [mun]?s a launch", out)) == 2
    page = Page(Path("page.html").read_text("utf-8"))
    assert "script" not in page.tags
    assert page.tags.count("rect") == 2
    assert f"{NAME} on cpu: 2 kernels, 2 launches" in page.words


def test_arrows_pass_through_a_loop():
    def reverse_often(x):
        return lax.while_loop(lambda y: y[0] < 9, lambda y: y[::-1] - 1, jnp.sin(x))

    text = export(reverse_often, np.ones(100_000, np.float32))
    explanation = explain(parse(text), "cpu", profile=False)
    ops = [" ".join(kernel.source_ops) for kernel in explanation.kernels]
    before, test, step = (
        next(n for n, of in enumerate(ops) if op in of) for op in ("sine", "compare", "subtract")
    )
    assert {(before, test), (before, step)} <= set(explanation.edges)


def test_a_loop_that_may_never_end_is_not_timed():
    [kernel] = explain(parse(COUNTDOWN), "cpu", profile=True).kernels
    assert (kernel.kind, kernel.seconds) == ("loop", None)
    assert any(line.startswith("in a loop: map") for line in kernel.schedules)
