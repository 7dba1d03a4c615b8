"""Random programs give the reference's answers on every engine.

For a long campaign, set TERRAZZO_RANDOM_PROGRAMS to their number.
"""

import os
from functools import cache
from random import Random

import numpy as np
import pytest
from compiler.engines import load, run
from compiler.random_programs import random_program
from compiler.symbolic_programs import symbolic_program
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import terrazzo

COUNT = int(os.environ.get("TERRAZZO_RANDOM_PROGRAMS", "15"))
SYMBOLIC_SEEDS = range(COUNT * 2 // 3)


@pytest.mark.filterwarnings("ignore::terrazzo.CompilerWarning")  # About the random pins.
@settings(
    max_examples=COUNT,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors],
)
@given(st.randoms(use_true_random=True))
def test_random_programs_agree_with_the_reference(engine, random):
    text, pool = random_program(random)
    expected = terrazzo.compile(text, device="reference")(pool)
    for output, answer in zip(run(engine, text, pool), expected, strict=True):
        np.testing.assert_array_equal(output, np.asarray(answer), text, strict=True)


@cache
def symbolic_case(seed):
    """The text, and the sizes, inputs and answers of each run."""
    case = symbolic_program(Random(seed))
    inputs = [case.inputs(sizes) for sizes in case.runs]
    return case.text, [*zip(case.runs, inputs, map(case.answers, inputs), strict=True)]


def check_every_size(compile, seed):
    text, runs = symbolic_case(seed)
    program = compile(text)
    for sizes, inputs, answers in runs:
        for output, answer in zip(program(*inputs), answers, strict=True):
            np.testing.assert_array_equal(output, answer, f"at {sizes}:\n{text}", strict=True)


@pytest.mark.filterwarnings("ignore::terrazzo.CompilerWarning")
@pytest.mark.parametrize("seed", SYMBOLIC_SEEDS)
def test_a_symbolic_program_agrees_with_the_static_ones(engine, seed):
    check_every_size(lambda text: load(engine, text), seed)


@pytest.mark.parametrize("seed", SYMBOLIC_SEEDS)
def test_the_reference_runs_a_symbolic_program_as_the_static_ones(seed):
    check_every_size(lambda text: terrazzo.compile(text, "reference"), seed)
