import errno
import os
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from runtime.test_weights import scaling, weight
from targets.symbolic import KEEPING, N, adding, at_loops_level

import terrazzo
from terrazzo.cli import main

HERE = Path(__file__).parent
POWERS = HERE / "saved" / "powers.mlir"
GRAM = """func.func @main(%x: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %0 = stablehlo.tanh %x : tensor<256x256xf32>
  %1 = stablehlo.dot_general %0, %0, contracting_dims = [1] x [1]
    : (tensor<256x256xf32>, tensor<256x256xf32>) -> tensor<256x256xf32>
  return %1 : tensor<256x256xf32>
}"""
STRICT = ["-std=c11", "-D_DEFAULT_SOURCE", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."]
ELF_AARCH64 = 183


@pytest.fixture
def cc(tmp_path, monkeypatch):
    if shutil.which("cc") is None:
        pytest.skip("needs a C compiler: install gcc")
    monkeypatch.chdir(tmp_path)
    return lambda *words: subprocess.run(["cc", *STRICT, *words], check=True)


def test_a_c_program_gets_the_same_answers(cc):
    Path("gram.mlir").write_text(GRAM)
    oldest = {"x86_64": "x86-64"}.get(platform.machine(), "aarch64")
    assert main(["compile", "gram.mlir", "--emit=object", "-o", "gram.o"]) == 0
    assert main(["compile", str(POWERS), "--emit=object", "--cpu", oldest, "-o", "powers.o"]) == 0
    cc(HERE / "caller.c", "gram.o", "powers.o", "-lm", "-pthread", "-o", "caller")

    x = np.random.default_rng(0).integers(-3, 4, (256, 256)).astype(np.float32)
    output = subprocess.check_output(["./caller"], input=x.tobytes(), timeout=60)
    powers = terrazzo.compile(POWERS.read_text(), "reference")
    expected = [*terrazzo.compile(GRAM)(x), *powers(x[0, :6].reshape(2, 3), np.int32(3))]
    assert output == b"".join(np.asarray(array).tobytes() for array in expected)


COUNTING_THREADS = """#include <dirent.h>
#include <stdio.h>
#include "gram.h"
static float x[GRAM_ARGUMENT0_LENGTH], y[GRAM_RESULT0_LENGTH];
int main(void) {
    int status = gram_run(x, y), threads = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) threads += task->d_name[0] != '.';
    printf("%d %d", status, threads);
}
"""


def test_the_environment_limits_the_threads_of_a_c_program(cc):
    def run(value):
        output = subprocess.check_output("./a.out", env={"TERRAZZO_THREADS": value}, timeout=60)
        return tuple(map(int, output.split()))

    Path("gram.mlir").write_text(GRAM)
    Path("main.c").write_text(COUNTING_THREADS)
    assert main(["compile", "gram.mlir", "--emit=object", "-o", "gram.o"]) == 0
    cc("main.c", "gram.o", "-lm", "-pthread")
    assert run("1") == (0, 1)
    assert run("") == run("100000") == (0, len(os.sched_getaffinity(0)))
    assert run("0") == run("-1") == run("2x") == (errno.EINVAL, 1)


def test_an_object_for_another_processor_with_an_odd_name_and_no_arguments(cc):
    Path("p.mlir").write_text("func.func @main() { return }")
    assert main(["compile", "p.mlir", "--emit=object", "--cpu", "cortex-a72", "-o", "2-b.o"]) == 0
    assert Path("2-b.o").read_bytes()[18] == ELF_AARCH64
    Path("use.c").write_text('#include "2-b.h"\nint main(void) { return model_2_b_run(); }\n')
    cc("-fsyntax-only", "use.c")


LOOKING_UP = """#include "lookup.h"
int main(void) {
    float table[] = {4, 5, 6}, found;
    int32_t good = 2, bad = 3;
    return lookup_run(table, &good, &found) || found != 6 ? 1 : lookup_run(table, &bad, &found);
}
"""


def test_data_that_the_model_refuses_gives_edom(cc):
    Path("main.c").write_text(LOOKING_UP)
    source = str(HERE / "saved" / "lookup.mlir")
    assert main(["compile", source, "--emit=object", "-o", "lookup.o"]) == 0
    cc("main.c", "lookup.o", "-lm", "-pthread", "-o", "main")
    assert subprocess.run(["./main"], timeout=60, check=False).returncode == errno.EDOM


STEP = """func.func @main(%x: tensor<?xi32> {tf.aliasing_output = 0 : i32}, %at: tensor<i32>)
    -> tensor<?xi32> {
  %new = stablehlo.constant dense<9> : tensor<1xi32>
  %y = stablehlo.dynamic_update_slice %x, %new, %at
    : (tensor<?xi32>, tensor<1xi32>, tensor<i32>) -> tensor<?xi32>
  return %y : tensor<?xi32>
}"""
STEPPING = """#include <stdio.h>
#include "step.h"
int main(void) {
    int32_t x[] = {1, 2, 3}, y[3], first = 0, last = 2;
    if (step_run(3, x, &first, y) || step_run(3, x, &last, x)) return 1;
    printf("%d%d%d %d%d%d", x[0], x[1], x[2], y[0], y[1], y[2]);
}
"""


def test_a_donated_argument_is_written_only_if_it_is_also_the_result(cc):
    Path("step.mlir").write_text(STEP)
    Path("main.c").write_text(STEPPING)
    assert main(["compile", "step.mlir", "--emit=object", "-o", "step.o"]) == 0
    assert "result0 may be argument0 itself" in Path("step.h").read_text()
    cc("main.c", "step.o", "-lm", "-pthread")
    assert subprocess.check_output("./a.out", timeout=60) == b"129 923"


WEIGHING = """#include <stdio.h>
#include "weigh.h"
int main(void) {
    static float x[8192], y[8192], pair[2];
    for (int i = 0; i < 8192; i++) x[i] = 2;
    if (weigh_run(x, y, pair)) return 1;
    fwrite(y, 4, 8192, stdout), fwrite(pair, 4, 2, stdout);
}
"""


def test_an_object_holds_large_constants_beside_small_ones(cc):
    Path("weigh.mlir").write_text(scaling(weight(1), weight(2)))
    Path("main.c").write_text(WEIGHING)
    assert main(["compile", "weigh.mlir", "--emit=object", "-o", "weigh.o"]) == 0
    cc("main.c", "weigh.o", "-lm", "-pthread")
    output = np.frombuffer(subprocess.check_output("./a.out", timeout=60), np.float32)
    np.testing.assert_array_equal(output, [*(2 * weight(1) + weight(2)), 1, 2])


SIZED = """#include <stdio.h>
#include <stdlib.h>
#include "adding.h"
#include "keeping.h"
int main(void) {
    static int32_t x[100000], y[100000];
    int64_t shape[1], exact[1], kept = -1, sizes[] = {3, 0, 100000, 1};
    for (int i = 0; i < 100000; i++) x[i] = i + 2;
    for (int i = 0; i < 4; i++) {
        int64_t n = sizes[i];
        if (adding_shapes(n, shape) || adding_run(n, x, y)) return 1;
        printf("%d %d ", (int)shape[0], n ? y[n - 1] : 0);
    }
    if (keeping_shapes(9, shape) || keeping_run(9, x, y, &kept)) return 2;
    if (keeping_exact_shapes(9, kept, exact)) return 3;
    printf("%d %d %d %d ", (int)shape[0], (int)kept, (int)exact[0], y[1]);
    printf("%d ", keeping_run(9, x + 4, y, &kept));
    printf("%d %d ", keeping_exact_shapes(3, 4, exact), keeping_exact_shapes(9, 6, exact));
    printf("%d %d ", adding_run(-1, x, y), adding_run(INT64_MAX, x, y));
    printf("%d %d ", adding_shapes(INT64_MIN, shape), adding_run(7, x, y));
    printf("%d", adding_run(3000000, 0, 0));
}
"""


def test_a_c_program_passes_sizes_and_gets_shapes(cc):
    uneven = f'[[#sizes.of<max({N} - 8, 6 - {N})>, "not 7", array<i64>]]'
    cubing = adding(f"min({N} * {N} * {N}, 99999)")
    cubing = cubing.replace(
        "terrazzo.workspace", f"terrazzo.requirements = {uneven}, terrazzo.workspace"
    )
    for name, text in ("adding", cubing), ("keeping", KEEPING):
        Path("p.mlir").write_text(str(at_loops_level(text)))
        assert main(["compile", "p.mlir", "--emit=object", "-o", f"{name}.o"]) == 0
    Path("main.c").write_text(SIZED)
    cc("main.c", "adding.o", "keeping.o", "-lm", "-pthread")
    numbers = list(map(int, subprocess.check_output("./a.out", timeout=60).split()))
    assert numbers[:12] == [3, 31, 0, 0, 100000, 200000, 1, 3, 9, 2, 2, 5]
    assert numbers[12:] == [errno.EDOM, *[errno.ERANGE] * 6, errno.EOVERFLOW]
