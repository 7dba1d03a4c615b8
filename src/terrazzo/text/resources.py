"""The `{-# ... #-}` section of a file, with the bytes of `dense_resource`s and notes for tools."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from terrazzo import ir
from terrazzo.ir.elements import as_written
from terrazzo.ir.interning import bare_or_quoted, quoted
from terrazzo.text.literals import BYTES, accept_bytes
from terrazzo.text.scanner import STRING, Scanner

OPENING = "{-#"
EXTERNAL = "builtin.external_resources"
_OPENING_OR_HIDING = re.compile(rf"{STRING.pattern}|//.*|{re.escape(OPENING)}")


class Blob(NamedTuple):
    data: bytes = b""
    alignment: int = 0


class ExternalResources(ir.Attribute):
    """Other tools' notes. A module keeps them as an attribute, which prints only in the section."""

    entries: tuple[tuple[str, str, str], ...]  # The tool, a key, and the text of its value.

    def __str__(self) -> str:
        return _group_text("external_resources", self.entries)


class Resources:
    """The sections follow the ops that need them, so they are read ahead, and only once."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._blobs: dict[str, Blob] = {}
        self._section_ends: dict[int, int] = {}
        self._external: list[tuple[str, str, str]] = []
        self._has_read_ahead = False

    def blob(self, name: str) -> Blob:
        if not self._has_read_ahead:
            self._has_read_ahead, position = True, self._scanner.position
            for piece in _OPENING_OR_HIDING.finditer(self._scanner.text, position):
                if piece.end() - piece.start() == len(OPENING) and piece[0] == OPENING:
                    self._scanner.position = piece.start()
                    self.parse_section()
            self._scanner.position = position
        return self._blobs.get(name, Blob())

    def keep_external(self, module: ir.Operation) -> None:
        if self._external:
            module.attributes[EXTERNAL] = ExternalResources(tuple(self._external))

    def parse_section(self) -> None:
        scanner, start = self._scanner, self._scanner.position
        if start not in self._section_ends:
            scanner.expect(OPENING)
            if not scanner.peek("#-}"):
                scanner.parse_list(self._parse_group)
            scanner.expect("#-}")
            self._section_ends[start] = scanner.position
        scanner.position = self._section_ends[start]

    def _parse_group(self) -> None:
        group = self._scanner.parse_keyword("dialect_resources", "external_resources")
        self._scanner.expect(":")
        parse_entry = self._parse_blob if group == "dialect_resources" else self._parse_external
        self._parse_entries(lambda owner: self._parse_entries(lambda key: parse_entry(owner, key)))

    def _parse_entries(self, parse_value: Callable[[str], None]) -> None:
        def parse_entry() -> None:
            key = self._scanner.accept_string() or self._scanner.parse_keyword()
            self._scanner.expect(":")
            parse_value(key)

        self._scanner.parse_list(parse_entry, "{}")

    def _parse_blob(self, dialect: str, key: str) -> None:
        scanner, start = self._scanner, self._scanner.position
        if dialect != "builtin":
            raise scanner.error(f"resources of the dialect '{dialect}' are not supported")
        data = scanner.require(accept_bytes(scanner), BYTES, after_last=False)
        alignment = int.from_bytes(data[:4], "little")
        if len(data) < 4 or alignment.bit_count() != 1:
            raise scanner.error(
                "a resource starts with its alignment: a power of 2 in 4 bytes", start
            )
        self._blobs[key] = Blob(data[4:], alignment)

    def _parse_external(self, tool: str, key: str) -> None:
        string = self._scanner.accept_string()
        value = self._scanner.parse_keyword("true", "false") if string is None else quoted(string)
        self._external.append((tool, key, value))


def section_text(root: ir.Operation, has_resources: bool) -> str:
    """The section, if there is anything to put in it. Resources are looked for only if told to."""
    found = _resources_in(root) if has_resources else ()
    blobs = {each.name: each for each in found if each.alignment}
    entries = [("builtin", name, f'"0x{_hexadecimal(blobs[name])}"') for name in sorted(blobs)]
    groups = [_group_text("dialect_resources", entries)] if entries else []
    if isinstance(external := root.attributes.get(EXTERNAL), ExternalResources):
        groups.append(str(external))
    return "\n".join(["", OPENING, ",\n".join(groups), "#-}", ""]) if groups else ""


def _group_text(group: str, entries: Iterable[tuple[str, str, str]]) -> str:
    lines: dict[str, list[str]] = {}
    for owner, key, value in entries:
        lines.setdefault(owner, []).append(f"      {bare_or_quoted(key)}: {value}")
    owners = (_braced("    ", bare_or_quoted(owner), lines[owner]) for owner in lines)
    return _braced("  ", group, owners)


def _braced(indent: str, name: str, items: Iterable[str]) -> str:
    return "\n".join([f"{indent}{name}: {{", ",\n".join(items), f"{indent}}}"])


def _resources_in(root: ir.Operation) -> Iterator[ir.DenseResource]:
    holders: set[ir.Attribute] = set()
    for op in root.walk():
        holders.update(op.attributes.values(), ir.types_of(op.results))
        for block in (block for region in op.regions for block in region.blocks):
            holders.update(ir.types_of(block.arguments))
    return (a for held in holders for a in held.walk() if isinstance(a, ir.DenseResource))


def _hexadecimal(resource: ir.DenseResource) -> str:
    data = as_written(resource.data, resource.type.element)
    return (resource.alignment.to_bytes(4, "little") + data).hex().upper()
