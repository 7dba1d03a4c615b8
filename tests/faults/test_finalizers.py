"""A signal that arrives as something is freed is not lost, and neither is the freeing."""

import _thread
import gc
import operator
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from faults.programs import adding

import terrazzo
from terrazzo import ir
from terrazzo.support.finalizers import on_death


class Owner:
    pass


@pytest.fixture(autouse=True)
def no_garbage():
    """Other libraries' finalizers do lose a signal."""
    gc.collect()


def signal_and_then(action, number=signal.SIGINT):
    """No Python code runs between the two, so the first finalizer finds the signal waiting."""
    list(map(operator.call, [partial(_thread.interrupt_main, number), action]))


def test_every_release_runs_and_the_interrupt_comes_after():
    owners, released = [Owner() for _ in range(3)], []
    for number in range(3):
        on_death(owners[number], released.append, number)
    with pytest.raises(KeyboardInterrupt):
        signal_and_then(owners.clear)
    assert sorted(released) == [0, 1, 2]


def test_a_handler_runs_once_and_keeps_its_own_exception():
    owners, calls = [Owner()], []
    on_death(owners[0], int)
    usual = signal.signal(signal.SIGUSR1, lambda *_: (calls.append(1), sys.exit(3)))
    try:
        with pytest.raises(SystemExit) as exit:
            signal_and_then(owners.clear, signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert (exit.value.code, calls) == (3, [1])


@pytest.fixture
def no_gc_callbacks():
    """Those that JAX and Hypothesis register would get the interrupt first, and lose it."""
    saved, gc.callbacks[:] = list(gc.callbacks), []
    yield
    gc.callbacks[:] = saved


def test_an_interrupt_within_a_release_that_the_collector_runs(no_gc_callbacks):
    owner = Owner()
    owner.itself = owner
    on_death(owner, signal.raise_signal, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        del owner
        gc.collect()


def test_nothing_is_released_at_exit():
    script = "from terrazzo.support.finalizers import on_death\nx = set()\non_death(x, print, 1)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"", b"")


def test_dropping_a_result_or_a_program(device):
    held = [terrazzo.compile(adding(1, 1000), device)]
    held.append(held[0](np.zeros(1000, np.int32)))
    spares = held[0]._device.memory.spares
    spares.clear()
    with pytest.raises(KeyboardInterrupt):
        signal_and_then(partial(operator.delitem, held, 1))
    assert spares.total >= 4000
    with pytest.raises(KeyboardInterrupt):
        signal_and_then(held.clear)


def test_dropping_a_large_attribute():
    held = [ir.StringAttr("long" * 1000)]
    assert ir.StringAttr("long" * 1000) is held[0]
    with pytest.raises(KeyboardInterrupt):
        signal_and_then(held.clear)
    assert ("long" * 1000,) not in ir.StringAttr._in_use


def test_there_is_no_other_kind_of_finalizer():
    others = re.compile(r"def __del__|weakref\.finalize\(|Weak(Key|Value|Set)|import .*finalize\b")
    sources = Path(terrazzo.__file__).parent.rglob("*.py")
    assert [path for path in sources if others.search(path.read_text("utf-8"))] == []
