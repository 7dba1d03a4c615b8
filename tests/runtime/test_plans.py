"""Following plans on Vulkan: the answers, and the barriers."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
from runtime.barriers import HOST, TRANSFER, spy, watch_barriers
from runtime.shaders import assign, sum_shader, vulkan_code

from terrazzo.artifact import ArrayType, Dispatch, If, SizeSymbol, Slice, While
from terrazzo.support.sizes import parse_size

SIZE = 16
BYTES = ArrayType((SIZE,), "uint8")
GIVEN, RESULT = Slice("argument", 0, 0, SIZE), Slice("result", 0, 0, SIZE)
MINUS_ONE = Slice("constants", 0, 0, 1)
VALUES = np.arange(SIZE, dtype=np.uint8)


def work(offset, size=SIZE):
    return Slice("workspace", 0, offset, size)


def code_for(plan):
    return vulkan_code([BYTES], [BYTES], plan, constants=b"\xff", workspace=4 * SIZE)


def interpret(plan, memory):
    def view(part):
        return memory[part.space][part.offset :][: part.size]

    for step in plan:
        if isinstance(step, Dispatch):
            view(step.buffers[-1])[:] = sum(map(view, step.buffers[:-1]))
        elif isinstance(step, If):
            interpret(step.if_true if view(step.flag)[0] else step.if_false, memory)
        else:
            while interpret(step.condition, memory) or view(step.flag)[0]:
                interpret(step.body, memory)


def expected_result(plan, given):
    memory = {space: np.zeros(4 * SIZE, np.uint8) for space in ("workspace", "result")}
    interpret(plan, memory | {"argument": given, "constants": np.array([255], np.uint8)})
    return memory["result"][:SIZE]


def random_plan(rng, depth=0):
    """Works in the first two quarters of the workspace, and counts its loops in the last."""
    plan = []
    for _ in range(rng.randrange(7 >> depth)):
        size, kind = rng.randint(1, 8), rng.random() if depth < 2 else 1
        if kind < 0.15:
            counter, flag = work(3 * SIZE + depth, 1), work(3 * SIZE + 8 + depth, 1)
            body = (*random_plan(rng, depth + 1), assign(counter, counter, MINUS_ONE))
            plan.append(assign(counter, Slice("argument", 0, rng.randrange(4), 1)))
            plan.append(While((assign(flag, counter),), flag, body))
        elif kind < 0.3:
            flag = Slice("argument", 0, rng.randrange(4), 1)
            plan.append(If(flag, random_plan(rng, depth + 1), random_plan(rng, depth + 1)))
        else:
            halves = [work(half + rng.randint(0, SIZE - size), size) for half in (0, SIZE)]
            target, source = rng.sample(halves, 2)
            plan.append(assign(target, *rng.choice([(source,), (source, target)])))
    return tuple(plan)


def test_the_shaders_are_valid(spirv_val):
    spirv_val(sum_shader(1).binary)
    spirv_val(sum_shader(2).binary)


def test_random_plans_are_right_with_just_the_barriers_they_need(gpu):
    rng = random.Random(0)
    start, end = [assign(work(0), GIVEN), assign(work(SIZE), GIVEN)], [work(0), work(SIZE)]
    with watch_barriers(gpu) as checker:
        for _ in range(25):
            plan = [*start, *random_plan(rng), *random_plan(rng), assign(RESULT, *end)]
            program = gpu.load(code_for(plan))
            for _ in range(2):
                given = np.array([*rng.sample(range(4), 4), *rng.randbytes(SIZE - 4)], np.uint8)
                assert np.array_equal(program(given)[0], expected_result(plan, given))
    assert checker.dispatches > 400
    assert checker.faults == []
    assert checker.needless_barriers == 0


HAZARDS = {
    "read-after-write": [assign(work(0), GIVEN), assign(RESULT, work(SIZE - 1))],
    "write-after-read": [assign(RESULT, work(0)), assign(work(SIZE - 1), GIVEN)],
    "write-after-write": [assign(work(0), GIVEN), assign(work(SIZE - 1), GIVEN)],
}


def tamper(monkeypatch, gpu, change):
    """Passes the arguments of each barrier through `change`, which returns None to drop it."""
    record = gpu.driver.api.vkCmdPipelineBarrier

    def tampered(*arguments):
        if changed := change(*arguments):
            record(*changed)

    monkeypatch.setattr(gpu.driver.api, "vkCmdPipelineBarrier", tampered)


@pytest.mark.parametrize("hazard", HAZARDS)
def test_the_checker_catches_a_dropped_barrier(gpu, hazard):
    code, given = code_for(HAZARDS[hazard]), gpu.store(VALUES)
    with watch_barriers(gpu) as checker, pytest.MonkeyPatch.context() as patch:
        gpu.load(code)(given)
        assert checker.faults == []
        tamper(patch, gpu, lambda *arguments: arguments if arguments[2] & HOST else None)
        gpu.load(code)(given)
    assert any(fault.startswith(f"{hazard} in sum") for fault in checker.faults)


@pytest.mark.parametrize(("stage", "victim"), [(HOST, "the host"), (TRANSFER, "a copy")])
def test_the_checker_catches_a_barrier_that_forgets_a_stage(gpu, stage, victim):
    def forget(commands, earlier, later, flags, count, memory, *rest):
        memory.dstAccessMask &= ~{HOST: 0x6000, TRANSFER: 0x1800}[stage]
        return commands, earlier, later & ~stage, flags, count, memory, *rest

    with watch_barriers(gpu) as checker, pytest.MonkeyPatch.context() as patch:
        tamper(patch, gpu, forget)
        [result] = gpu.load(code_for([assign(RESULT, GIVEN)]))(VALUES)
        copies = np.asarray(result).flags.writeable
    caught = f"read-after-write in {victim}, on any memory" in checker.faults
    assert caught == (stage == HOST or copies)


def test_independent_dispatches_have_no_barrier_between_them(gpu, monkeypatch):
    barriers = []
    code = code_for([assign(part, GIVEN) for part in (work(0), work(SIZE), RESULT)])
    spy(monkeypatch, gpu.driver.api, "vkCmdPipelineBarrier", lambda *a: barriers.append(a[1:3]))
    gpu.load(code)
    assert [later & HOST for earlier, later in barriers if earlier != TRANSFER] == [HOST]


def test_dispatches_are_recorded_once_and_replayed_with_new_addresses(gpu, monkeypatch):
    recorded = itertools.count()
    spy(monkeypatch, gpu.driver.api, "vkCmdDispatch", lambda *_: next(recorded))
    program = gpu.load(code_for([assign(RESULT, GIVEN, GIVEN)]))
    chain = [gpu.store(VALUES)]
    for _ in range(3):
        chain += program(chain[-1])
    assert np.array_equal(chain, [VALUES, 2 * VALUES, 4 * VALUES, 8 * VALUES])
    assert next(recorded) == 1


def test_an_empty_plan_runs(gpu):
    assert gpu.load(vulkan_code([], [], []))() == ()


def test_barriers_follow_the_sizes_of_the_call(gpu, monkeypatch):
    """The second dispatch reads what the first has written only where there are 9 elements."""
    part = Slice("workspace", 0, parse_size("n") - 1, 1)
    plan = [assign(Slice("workspace", 0, 8, 1), GIVEN), assign(RESULT, part)]
    code = code_for(plan)
    sized = replace(
        code.signature,
        arguments=(BYTES, ArrayType(("n", 0), "uint8")),
        symbols=(SizeSymbol("n", 1, SIZE),),
    )
    program, later_stages = gpu.load(replace(code, signature=sized)), []
    spy(monkeypatch, gpu.driver.api, "vkCmdPipelineBarrier", lambda *a: later_stages.append(a[2]))
    for n, recorded_so_far in (1, 0), (9, 1), (10, 1), (9, 1):
        program(VALUES, np.zeros((n, 0), np.uint8))
        assert sum(not later & HOST for later in later_stages) == recorded_so_far
