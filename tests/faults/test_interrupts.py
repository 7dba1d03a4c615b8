"""Ctrl-C stops what is running, and leaves everything usable."""

import gc
import inspect
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from faults.programs import COUNTDOWN, adding, check_adds, check_compiles

import terrazzo
from terrazzo.targets.cpu import machine_code

ENDLESS, ENDING = np.float32(0.5), np.float32(1000)


def signal_soon(number=signal.SIGINT):
    threading.Timer(0.05, os.kill, (os.getpid(), number)).start()


def test_ctrl_c_stops_an_endless_loop(device, in_a_fork):
    program = terrazzo.compile(COUNTDOWN, device)
    program(ENDING)

    def interrupt():
        with pytest.raises(KeyboardInterrupt):
            signal_soon(), program(ENDLESS)
        assert np.asarray(program(ENDING)[0]) == 0

    # If native code failed to stop, nothing else could end the test.
    in_a_fork(interrupt) if device == "cpu" else interrupt()


def test_any_handler_runs_during_a_loop_which_goes_on_unless_it_raises(in_a_fork):
    program, results = terrazzo.compile(COUNTDOWN), []

    def handle(*_):
        if results:
            raise TimeoutError
        results.append(np.asarray(program(ENDING)[0]))
        signal_soon(signal.SIGUSR1)

    def interrupt_twice():
        signal.signal(signal.SIGUSR1, handle)
        with pytest.raises(TimeoutError):
            signal_soon(signal.SIGUSR1), program(ENDLESS)
        assert results == [0]

    in_a_fork(interrupt_twice)


def test_ctrl_c_ends_the_process_that_compiles_a_long_program(monkeypatch):
    monkeypatch.setattr(machine_code, "LONG_TEXT_LINES", 0)
    communicate, children = subprocess.Popen.communicate, []

    def interrupt(child, *more, **options):
        children.append(child)
        child.send_signal(signal.SIGSTOP)  # So it would take for ever.
        signal_soon()
        return communicate(child, *more, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(subprocess.Popen, "communicate", interrupt)
        check_compiles()
    assert [child.wait(60) for child in children] == [-signal.SIGKILL]
    check_compiles()


@contextmanager
def interrupted_at(moment):
    """Raises as that many of our functions begin, which is where Python handles most signals."""
    entered = []

    def count(frame, *_):
        is_ours = frame.f_globals.get("__name__", "").startswith("terrazzo.")
        # A tracer also sees a generator as it is closed, where Python handles no signal.
        if is_ours and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            entered.append(frame.f_code)
            if len(entered) == moment:
                raise KeyboardInterrupt

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        yield entered
    finally:
        sys.settrace(previous)


def interrupt_throughout(work, times):
    """Yields after each interruption. None may be lost, even one within a finalizer."""
    work()
    with interrupted_at(0) as entered:
        work()
    raised = 0
    for moment in range(1, len(entered), max(len(entered) // times, 1)):
        try:
            with interrupted_at(moment) as reached:
                work()
            assert len(reached) < moment, f"{reached[moment - 1]} lost it"
        except KeyboardInterrupt:
            raised += 1
        yield
    assert raised >= 5


def test_ctrl_c_at_any_moment_of_a_compile_spoils_no_later_one(device):
    for _ in interrupt_throughout(lambda: terrazzo.compile(adding(1), device), times=12):
        assert gc.isenabled()
        check_compiles(device, 2)


def test_ctrl_c_at_any_moment_of_a_call_spoils_no_later_one(device):
    program, zeros = terrazzo.compile(adding(1, 1000), device), np.zeros(1000, np.int32)
    for _ in interrupt_throughout(lambda: program(zeros), times=100):
        check_adds(program, 1)
