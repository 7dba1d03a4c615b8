"""The commands, on programs whose sizes are symbols."""

import re
from pathlib import Path

import numpy as np
import pytest

PROGRAM = """
!x = tensor<?x?xf32, #sizes.of<b{0..}, n{1..64}>>
!w = tensor<?x2xf32, #sizes.of<n{1..64}>>
!tail = tensor<?x2xf32, #sizes.of<2 * t + b{0..}>>
!y = tensor<?x2xf32, #sizes.of<b{0..}>>
!z = tensor<?x2xf32, #sizes.of<2 * t + 2 * b{0..}>>
func.func @main(%x: !x, %w: !w, %tail: !tail) -> !z {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (!x, !w) -> !y
  %z = stablehlo.concatenate %y, %tail, dim = 0 : (!y, !tail) -> !z
  %negated = stablehlo.negate %z : !z
  return %negated : !z
}
"""
X, W, TAIL = (np.arange(a * b, dtype=np.float32).reshape(a, b) for a, b in [(3, 4), (4, 2), (5, 2)])


@pytest.fixture(autouse=True)
def files(terrazzo):
    Path("p.mlir").write_text(PROGRAM)
    for name, array in ("x", X), ("w", W), ("tail", TAIL):
        np.save(name, array)
    np.savez("all.npz", w=W, tail=TAIL, x=X)
    np.savez("tail.npz", tail=TAIL)


@pytest.mark.parametrize("inputs", ["x.npy w.npy tail.npy", "all.npz", "all.npz --size t=1"])
def test_the_inputs_give_the_sizes(terrazzo, device, inputs):
    assert terrazzo(f"run p.mlir {inputs} --device {device} -o z.npy").status == 0
    np.testing.assert_array_equal(np.load("z.npy"), -np.concatenate([X @ W, TAIL]))


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ("--size b=4,n=7 --size t=3", 14),
        ("--size b=0,n=1,t=1,t=1", 2),
        ("x.npy --size t=10", 26),
        ("tail.npz --size b=1,n=2", 6),
    ],
)
def test_random_inputs_take_the_sizes_that_are_given_or_implied(terrazzo, options, rows):
    outcome = terrazzo(f"run p.mlir --random --check {options}")
    assert outcome.status == 0 and outcome.out.startswith(f"result 0: float32[{rows}, 2]")
    assert "check 0: ok" in outcome.out


@pytest.mark.parametrize("kind", ["cpu", "vulkan"])
def test_a_saved_program_runs_at_any_size(terrazzo, request, kind):
    device = request.getfixturevalue("vulkan") if kind == "vulkan" else kind
    assert terrazzo(f"compile p.mlir --device {device} -o p.trz").status == 0
    assert terrazzo("run p.trz all.npz -o z.npy").status == 0
    np.testing.assert_array_equal(np.load("z.npy"), -np.concatenate([X @ W, TAIL]))
    assert "float32[82, 2]" in terrazzo("run p.trz --random --size b=40,n=64,t=1").out


@pytest.mark.parametrize("command", ["run --random", "explain"])
@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--size n=2", 1, "no value for b, t: give --size b=N,t=N. The program takes x: float32[b"),
        ("--size b=1,n=1,t=1,q=1", 1, "--size has q, which is no symbol of the arguments"),
        ("--size b=1,n=65,t=1", 1, "the size n must be from 1 to 64, but is 65"),
        ("--size b=1 --size b=2", 2, "--size gives b two values, 1 and 2"),
        ("--size b=-1", 2, "--size takes a symbol and a whole number, such as b=4, not 'b=-1'"),
        ("--size 4", 2, "such as b=4, not '4'"),
    ],
)
def test_wrong_sizes_are_named(terrazzo, command, options, status, message):
    outcome = terrazzo(f"{command} p.mlir {options}")
    assert outcome.status == status and message in outcome.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("x.npy tail.npy tail.npy", "n is 4 in axis 1 of argument 'x', but 5 in axis 0 of"),
        ("all.npz --size b=1", "argument 0: expected float32[1, 4], got float32[3, 4] from 'x'"),
        ("x.npy x.npy --random", "argument 1: expected float32[n, 2], got float32[3, 4] from x"),
        ("x.npy --random", "there is no value for t"),
        ("--random --size b=2000000000,n=64,t=1", "but the limit is 2,147,483,647"),
    ],
)
def test_inputs_that_disagree_are_named(terrazzo, options, message):
    outcome = terrazzo(f"run p.mlir {options}")
    assert outcome.status == 1 and message in outcome.err


def test_explain_counts_at_the_given_sizes(terrazzo):
    def work(sizes):
        outcome = terrazzo(f"explain p.mlir --profile --html p.html --size {sizes}")
        assert (
            outcome.status == 0 and " a launch" in outcome.out and " on cpu at b = " in outcome.out
        )
        return re.search(r"contraction, 1 launch\n(?:  .*\n)*?  work +(.*?op)", outcome.out)[1]

    assert (work("b=10,n=5,t=1"), work("b=1000,n=50,t=1")) == ("200 op", "200 kop")


@pytest.mark.parametrize("level", ["tile", "loops"])
def test_each_level_keeps_the_symbols_and_runs(terrazzo, level):
    assert terrazzo(f"compile p.mlir --emit={level} -o level.mlir").status == 0
    assert "n{1..64}" in Path("level.mlir").read_text()
    assert terrazzo("run level.mlir all.npz -o z.npy").status == 0
    np.testing.assert_array_equal(np.load("z.npy"), -np.concatenate([X @ W, TAIL]))


def test_reduce_leaves_a_program_that_runs(terrazzo):
    assert terrazzo("reduce p.mlir -o small.mlir --test", "grep -q dot_general").status == 0
    assert "concatenate" not in Path("small.mlir").read_text()
    assert terrazzo("run small.mlir --random --size b=3,n=4").status == 0
