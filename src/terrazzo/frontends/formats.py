"""`terrazzo.read`, and the table of the formats that it tells by their content."""

from __future__ import annotations

import importlib.util
import io
import pkgutil
import re
import zipfile
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from terrazzo.support import Error, Source
from terrazzo.support.diagnostics import out_of_memory
from terrazzo.support.files import FilePath, read_file
from terrazzo.support.forking import COMPILER_LOCK
from terrazzo.support.lazy import LazyModule
from terrazzo.support.sources import advice_for, as_source, in_utf8

if TYPE_CHECKING:
    from terrazzo import ir, text
else:
    text = LazyModule("terrazzo.text")  # A hit in the cache parses nothing.

# After any comments comes a module, an op of some dialect, an alias or the file's metadata.
_MLIR_START = re.compile(
    rb"""(?:\xef\xbb\xbf)?(?:\s+|//[^\n]*)*+
    (?:module\b | "?[A-Za-z_][\w$]*\.[A-Za-z_] | %[\w$.-] | [\#!][\w$.-]+\s*= | \{-\#)""",
    re.VERBOSE,
)


class Format(NamedTuple):
    description: str
    is_in: Callable[[bytes], object]  # Whether a file has it. This imports none of its libraries.
    # Takes the file's name and its bytes, and gives a module or its text. Imported on first use.
    reader: str
    # The extra that installs what the reader imports, and the package that shows it is there.
    extra: tuple[str, str] | None = None


def _is_mlir_text(data: bytes) -> object:
    return _MLIR_START.match(in_utf8(data))


def _is_pt2(data: bytes) -> bool:
    try:
        names = zipfile.ZipFile(io.BytesIO(data)).namelist() if data.startswith(b"PK") else []
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False
    return any(name.partition("/")[2] == "archive_format" for name in names)


_MLIR_TEXT = Format("MLIR text", _is_mlir_text, "terrazzo.support.sources:as_source")
FORMATS = (
    _MLIR_TEXT,
    Format(
        "the .pt2 of torch.export.save",
        _is_pt2,
        "terrazzo.frontends.torch.archive:read_archive",
        extra=("torch", "torch"),
    ),
)


def read(path: FilePath) -> ir.Operation:
    """The verified module for the model in a file, whose content tells its format.

    No code in the file is run.
    """
    try:
        data = read_file(path)
        with COMPILER_LOCK:
            model = model_in(str(path), data)
            return text.parse(model.text, model.name) if isinstance(model, Source) else model
    except MemoryError as error:
        raise out_of_memory(error) from None


def model_in(name: str, data: bytes) -> ir.Operation | Source:
    """Text is left unparsed, since the cache may have its code."""
    if format := _format_of(data):
        return _read_as(format, name, data)
    known = ", and ".join(each.description for each in FORMATS)
    what = advice_for(in_utf8(data)) or ("no model in a known format" if data else "empty")
    raise Error(f"{name} is {what}. Terrazzo reads {known}")


def text_in(name: str, data: bytes) -> Source:
    """For the tools that work on any MLIR, whose parser says best what is wrong with a text."""
    return as_source(name, data) if is_text(data) else as_text(name, model_in(name, data))


def is_text(data: bytes) -> bool:
    """Whether it is MLIR text, or a text that could be meant for it."""
    format = _format_of(data)
    return format is _MLIR_TEXT if format else b"\0" not in in_utf8(data)


def as_text(name: str, model: ir.Operation | Source) -> Source:
    """Its lines are those that `terrazzo opt` prints for the file, so places can be looked up."""
    return model if isinstance(model, Source) else Source(name, str(model))


def _format_of(data: bytes) -> Format | None:
    return next((format for format in FORMATS if format.is_in(data)), None)


def _read_as(format: Format, name: str, data: bytes) -> ir.Operation | Source:
    if format.extra and importlib.util.find_spec(format.extra[1]) is None:
        command = f"pip install 'terrazzo[{format.extra[0]}]'"
        raise Error(f"{name} is {format.description}, which needs an extra: `{command}`")
    model: ir.Operation | Source = pkgutil.resolve_name(format.reader)(name, data)
    return model
