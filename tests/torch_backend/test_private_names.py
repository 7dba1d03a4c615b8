"""What a release of PyTorch may change without notice is used in one file."""

import ast
from pathlib import Path

import terrazzo

FRONT_END = Path(terrazzo.__file__).parent / "frontends" / "torch"
OF_NAMED_TUPLES = {"_fields", "_replace"}


def is_private(name):
    return name == "experimental" or (name.startswith("_") and not name.endswith("__"))


def names_from_outside(node):
    match node:
        case ast.Import(names=names):
            return [part for each in names for part in each.name.split(".")]
        case ast.ImportFrom(module=module, names=names):
            return [*module.split("."), *(each.name for each in names)]
        case ast.Attribute(value=owner, attr=name) if ast.unparse(owner) != "self":
            return [name]
        case ast.Call(func=ast.Name("getattr" | "hasattr"), args=[_, ast.Constant(name), *_]):
            return [name]
    return []


def private_names(path):
    nodes = ast.walk(ast.parse(path.read_text("utf-8")))
    names = {name for node in nodes for name in names_from_outside(node)}
    return set(filter(is_private, names)) - OF_NAMED_TUPLES


def test_only_one_file_uses_private_names():
    found = {
        str(path.relative_to(FRONT_END)): private_names(path) for path in FRONT_END.rglob("*.py")
    }
    assert {"_dynamo", "_schema", "_dynamo_static_input_type"} <= found.pop("private.py")
    assert not {file: names for file, names in found.items() if names}
