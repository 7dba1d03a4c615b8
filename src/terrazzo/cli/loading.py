"""`--load FILE.py`: runs a user's file, so that it declares its dialects and passes."""

import argparse
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from terrazzo.cli.files import read_bytes
from terrazzo.support import Diagnostic, Error, Location, Source
from terrazzo.support.sources import as_source

UNREGISTERED = "accept ops, types and attributes of unknown dialects"
_loaded: dict[str, Source] = {}  # By the path that tracebacks give.


def add_load(parser: argparse.ArgumentParser) -> None:
    summary = "run a Python file that declares dialects or passes; may be repeated"
    parser.add_argument("--load", metavar="FILE.py", action="append", default=[], help=summary)


def add_dialect_options(parser: argparse.ArgumentParser) -> None:
    add_load(parser)
    parser.add_argument("--allow-unregistered-dialect", action="store_true", help=UNREGISTERED)


def load_files(paths: Iterable[str]) -> None:
    for path in paths:
        _load_file(path)


def imported_files() -> Iterator[str]:
    """Of all modules, since a loaded file may have imported the user's others."""
    for module in list(sys.modules.values()):
        if isinstance(path := getattr(module, "__dict__", {}).get("__file__"), str):
            yield path


@contextmanager
def blaming_loaded_files() -> Iterator[None]:
    """A crash in a user's pass, rule or verifier is an error at its line, and no bug of ours."""
    try:
        yield
    except (Diagnostic, MemoryError):
        raise
    except Exception as error:
        if place := _last_place(error):
            raise Error(f"{type(error).__name__}: {error}", place) from error
        raise


def _load_file(path: str) -> None:
    """Imports the file once, under its own name, so that the files beside it can import it too."""
    source, file = as_source(*read_bytes(path)), Path(path).resolve()
    name = file.stem
    if getattr(sys.modules.get(name), "__file__", None) == str(file):
        return
    # Last, so that a file called `math.py` or `test.py` hides nothing.
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    taken = name in sys.modules or importlib.machinery.PathFinder.find_spec(name, _others(file))
    module = importlib.util.module_from_spec(
        importlib.machinery.ModuleSpec(f"{name}_loaded" if taken else name, None)
    )
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    _loaded[str(file)] = source
    try:
        exec(compile(source.text, file, "exec"), vars(module))
    except Exception as error:
        del sys.modules[module.__name__]
        message, place = str(error), _last_place(error) or _line_of(source, 1)
        if isinstance(error, SyntaxError) and error.filename == str(file):
            message, place = error.msg, _line_of(source, error.lineno)
        raise Error(f"{type(error).__name__}: {message}", place) from error


def _others(file: Path) -> list[str]:
    return [folder for folder in sys.path if Path(folder).resolve() != file.parent]


def _last_place(error: Exception) -> Location | None:
    """The last line of a loaded file that the error passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in _loaded:
            return _line_of(_loaded[frame.filename], frame.lineno)
    return None


def _line_of(source: Source, line: int | None) -> Location:
    return Location(source, source.line_starts[: line or 1][-1])
