"""`--weights`, which `run`, `compile` and `explain` spell alike."""

from pathlib import Path

import numpy as np
import pytest

W = np.random.default_rng(0).standard_normal((256, 256), np.float32)


@pytest.fixture(autouse=True)
def files(terrazzo):
    Path("p.mlir").write_text(
        f"""func.func @main(%x: tensor<?x256xf32>) -> tensor<?x256xf32> {{
          %w = stablehlo.constant dense<"0x{W.tobytes().hex()}"> : tensor<256x256xf32>
          %0 = stablehlo.dot %x, %w
              : (tensor<?x256xf32>, tensor<256x256xf32>) -> tensor<?x256xf32>
          return %0 : tensor<?x256xf32>
        }}"""
    )
    np.save("x.npy", W[:2])


def test_a_saved_program_is_small_and_gives_what_run_gives(terrazzo):
    assert terrazzo("compile p.mlir --weights int8 -o p.trz").status == 0
    assert Path("p.trz").stat().st_size < W.nbytes / 2
    assert terrazzo("run p.trz x.npy -o saved.npy").status == 0
    assert "check 0: ok" in terrazzo("run p.mlir x.npy --weights int8 --check -o direct.npy").out
    np.testing.assert_array_equal(np.load("saved.npy"), np.load("direct.npy"))
    assert 0.01 < abs(np.load("saved.npy") - W[:2] @ W).max() < 1
    assert "--weights needs the program's MLIR" in terrazzo("run p.trz x.npy --weights int8").err


def test_explain_shows_the_narrow_program(terrazzo):
    wide, narrow = (
        terrazzo(f"explain p.mlir --size x_0=1 {flag}") for flag in ("", "--weights=int4")
    )
    assert (wide.status, narrow.status) == (0, 0) and wide.out != narrow.out


def test_a_lowered_program_is_refused(terrazzo):
    assert terrazzo("compile p.mlir --emit=tile -o tile.mlir").status == 0
    assert "narrowed in StableHLO" in terrazzo("run tile.mlir x.npy --weights bf16").err
