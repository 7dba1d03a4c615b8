"""Fails if the working tree breaks what the manual promised at the last release.

That release is the last commit that changed .ci/release. Its docs/api.md and its dialect pages say
what is public, and griffe compares the signatures. It reads both trees, and imports neither.

A break passes if one new entry under "Breaks" in the changelog has its names as code.
"""

import io
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import griffe

ROOT = Path(__file__).parents[1]
MARKER = ".ci/release"
INTERNAL_DIALECTS = ("tile",)


class Entry(NamedTuple):
    """A name in a table of docs/api.md."""

    section: str
    owner: str  # What the row's first cell says.
    name: str
    parameters: tuple[str, ...] | None


class Break(NamedTuple):
    description: str
    names: tuple[str, ...]  # What an entry of the changelog must mention to announce it.


def entries(root: Path) -> Iterator[Entry]:
    for section in (root / "docs/api.md").read_text("utf-8").split("\n## ")[1:]:
        title = section.partition("\n")[0]
        for owner, cell in re.findall(r"^\| (.*?) \|(.*?)\|", section, re.MULTILINE):
            for name, listed in re.findall(r"`([^`(]+)(\(.*?\))?`", cell):
                parameters = tuple(re.findall(r"[\w-]+", listed)) if listed else None
                yield Entry(title, owner.strip("`"), name, parameters)


def promises(root: Path) -> dict[str, tuple[str, ...]]:
    """Statements that a later release may add to but not take back, and what each is about."""
    found: dict[str, tuple[str, ...]] = {}
    for section, owner, name, parameters in entries(root):
        names: tuple[str, ...] = (owner, name) if section == "Commands" else (name,)
        if section in ("Modules", "Members"):
            names = (f"{owner}.{name}",)
        found[f"{section}: {owner} has {name}"] = names
        found |= dict.fromkeys(_in_order(f"{section}: {owner}: {name}", parameters or ()), names)
    for page in (root / "docs/generated").glob("*.md"):
        if page.stem not in INTERNAL_DIALECTS:
            for family in page.read_text("utf-8").split("\n- ")[1:]:
                found.update(_op_promises(family))
    return found


def _op_promises(family: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """A family is a line for each op, and then one of the fields that they share."""
    *ops, fields = family.strip().splitlines()
    given, _, results = fields.partition(" Form: ")[0].partition("→")
    field = re.compile(r"`(\w+)([?.]*)`: ")
    for name, kind, own in re.findall(r"\*\*`(\S+)`\*\*(?: \(`(\w+)([^`]*)`)?", "".join(ops)):
        facts = [f"there is an op {name}"]
        if kind:
            needed = [each for each, mark in field.findall(given) if mark != "?"]
            facts += f"{name} has the class {kind}", f"{name} needs only ({', '.join(needed)})"
            facts += _in_order(name, tuple(each for each, _ in field.findall(given)))
            facts += _in_order(f"{name}: {kind}", tuple(re.findall(r"(?:\(|, )([*\w]+=?)", own)))
            facts += (f"{name} has the result {each}" for each, _ in field.findall(results))
        yield from ((fact, (name,)) for fact in facts)


def _in_order(what: str, parameters: tuple[str, ...]) -> Iterator[str]:
    return (f"{what} takes {name} in place {place}" for place, name in enumerate(parameters))


def definitions(root: Path) -> dict[str, griffe.Object]:
    """Lazy names are found too, through their imports under `TYPE_CHECKING`."""
    package = griffe.load("terrazzo", search_paths=[root / "src"], try_relative_path=False)
    found = {}
    for path in paths_in(root, "Modules", "Members"):
        try:
            member = package.modules_collection[path]
            found[path] = member.final_target if member.is_alias else member
        except (KeyError, griffe.AliasResolutionError):
            continue
    return found


def paths_in(root: Path, *sections: str) -> Iterator[str]:
    for section, owner, name, parameters in entries(root):
        if section in sections:
            yield f"{owner}.{name}"
            if parameters is not None:
                yield f"{owner}.{name}.__init__"


def incompatibilities(path: str, old: griffe.Object, new: griffe.Object) -> Iterator[Break]:
    subject = path.removesuffix(".__init__")
    if old.kind is not new.kind:
        yield Break(f"{path} is no longer a {old.kind.value}", (subject,))
    elif old.is_function:
        # Each stands alone in a module, or griffe would also compare the internal names beside it.
        before, after = griffe.Module("before"), griffe.Module("after")
        before.members[path], after.members[path], old.public = old, new, True
        for breakage in griffe.find_breaking_changes(before, after):
            parameter = getattr(breakage.old_value or breakage.new_value, "name", "")
            if parameter == "self":
                continue  # No caller passes it by name.
            names = (subject, parameter) if parameter else (subject,)
            yield Break(f"{path}({parameter}): {breakage.kind.value}", names)


def breaks(released: Path, current: Path) -> Iterator[Break]:
    promised = promises(released)
    for promise in sorted(promised.keys() - promises(current).keys()):
        yield Break(f"no longer true: {promise}", promised[promise])
    old, new = definitions(released), definitions(current)
    # The tests hold the modules' names to the page. Only griffe sees what `__init__` assigns.
    for path in dict.fromkeys([*old, *paths_in(current, "Members")]):
        if path not in new:
            is_listed = path in paths_in(current, "Modules", "Members")
            # No entry can excuse a page that lists what is not there.
            yield Break(
                f"{path} does not exist", () if is_listed else (path.removesuffix(".__init__"),)
            )
        elif path in old:
            yield from incompatibilities(path, old[path], new[path])


def announcements(root: Path) -> set[str]:
    """The entries under "Breaks" in the changelog, of any release."""
    path = root / "CHANGELOG.md"
    text = path.read_text("utf-8") if path.exists() else ""
    sections = re.findall(r"(?ms)^### Breaks\n(.*?)(?=^##|\Z)", text)
    listed = (entry for section in sections for entry in re.split(r"(?m)^- ", section))
    return {" ".join(entry.split()) for entry in listed}


def announces(entry: str, names: tuple[str, ...]) -> bool:
    """Each name must stand whole in the entry's code. A member may leave out `terrazzo.`."""
    code = "\n".join(re.findall(r"`(.+?)`", entry))
    patterns = (re.sub(r"^terrazzo\\\.(?=.*\.)", r"(terrazzo\\.)?", re.escape(n)) for n in names)
    return bool(names) and all(re.search(rf"(?<![\w.-]){p}(?![\w.-])", code) for p in patterns)


def main(root: Path = ROOT) -> int:
    def git(*arguments: str) -> bytes:
        return subprocess.check_output(["git", "-C", root, *arguments])

    # A shallow clone may lack that commit, and then git names the oldest one that it has.
    commit = git("log", "-1", "--format=%h", "--", MARKER).decode().strip()
    if not commit:
        sys.exit(f"no commit has recorded {MARKER}")
    with tempfile.TemporaryDirectory() as released:
        archive = git("archive", "--format=zip", commit)
        zipfile.ZipFile(io.BytesIO(archive)).extractall(released)
        new = announcements(root) - announcements(Path(released))
        found = [
            each
            for each in breaks(Path(released), root)
            if not any(announces(entry, each.names) for entry in new)
        ]
    for description, names in found:
        advice = f" (undo it, or name {' and '.join(names)} under Breaks in CHANGELOG.md)"
        print(description + advice * bool(names))
    print(f"{len(found)} unannounced breaks of the public interface since {commit}")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
