"""Finalizers that lose no Ctrl-C. Use `on_death` for `__del__`, `weakref.finalize` and weak tables.

Python handles a signal in whatever Python code runs next, and ignores an exception that leaves a
finalizer. A `try` in a function does not help, since signals are handled as the function begins.
So each finalizer here is a generator that waits inside its `try`.
"""

import atexit
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, NoReturn

from terrazzo.support.lazy import LazyModule

if TYPE_CHECKING:
    import ctypes
else:
    ctypes = LazyModule("ctypes")

_watched: dict[object, weakref.ref[object]] = {}  # A reference must live for its callback to run.
_exiting: list[bool] = []
atexit.register(_exiting.append, True)


def on_death(owner: object, release: Callable[..., object], *arguments: object) -> None:
    """Calls `release(*arguments)` when the owner dies, unless the process is exiting.

    What a signal's handler raises meanwhile is raised again in the code that the finalizer has
    interrupted. It may cut `release` short, as it may any other code, but it cannot skip it.
    """
    key = object()
    finalizer = _finalizer(key, release, arguments)
    next(finalizer)
    _watched[key] = weakref.ref(owner, finalizer.send)


def _finalizer(
    key: object, release: Callable[..., object], arguments: tuple[object, ...]
) -> Generator[object, object, None]:
    is_dead = True
    try:
        try:
            yield None
        except GeneratorExit:
            is_dead = False
        finally:
            if is_dead and not _exiting:
                del _watched[key]
                release(*arguments)
            del release, arguments  # Others' finalizers must not run after an error is scheduled.
    except BaseException as error:
        if threading.current_thread() is not threading.main_thread():
            raise
        yield from _Postponed(error).schedule()
    if is_dead:
        yield None  # To return would raise `StopIteration`.


class _Postponed:
    """An exception for the main thread to raise when it next looks for signals."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def schedule(self) -> Iterator[object]:
        """Takes effect when iterated. Python looks for signals after a call, but not after that.

        A pending call is a C function that returns -1 to raise, as `PyObject_IsTrue` does.
        """
        _postponed.add(self)
        api = ctypes.pythonapi
        return map(api.Py_AddPendingCall, [api.PyObject_IsTrue], [ctypes.py_object(self)])

    def __bool__(self) -> NoReturn:
        _postponed.remove(self)
        raise self._error


_postponed: set[_Postponed] = set()  # A pending call holds no reference.
