"""No module imports itself by way of others, however late or lazily it imports them."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import terrazzo

IMPORTERS = ("LazyModule", "import_module")


def imports_in(tree, package, modules):
    """At any depth, so also within functions and under `TYPE_CHECKING`."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                base = resolve_name("." * level + (module or ""), package)
                for member in (f"{base}.{alias.name}" for alias in names):
                    yield member if member in modules else base
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith(IMPORTERS):
                    yield resolve_name(name, package)


def find_cycle(folder):
    parts = {path: path.relative_to(folder.parent).parts for path in folder.rglob("*.py")}
    modules = {
        ".".join(names).removesuffix(".py").removesuffix(".__init__"): path
        for path, names in parts.items()
    }
    graph = {
        name: {*imports_in(ast.parse(path.read_bytes()), ".".join(parts[path][:-1]), modules)}
        for name, path in modules.items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


def test_there_is_no_cycle():
    assert find_cycle(Path(terrazzo.__file__).parent) is None


@pytest.mark.parametrize(
    "closing",
    [
        "import toy.a",
        "from toy import a",
        "from toy import exported",
        "from . import a",
        "if TYPE_CHECKING:\n    from toy.a import A",
        "def later():\n    from .a import A",
        "a = LazyModule('toy.a')",
        "def later():\n    return importlib.import_module('toy.a')",
    ],
)
def test_a_cycle_is_found_however_it_is_closed(tmp_path, closing):
    (folder := tmp_path / "toy").mkdir()
    (folder / "__init__.py").write_text("from toy.a import exported")
    (folder / "a.py").write_text("from toy import b")
    (folder / "b.py").write_text("import os")
    assert find_cycle(folder) is None
    (folder / "b.py").write_text(closing)
    assert "toy.a imports toy.b" in find_cycle(folder)
