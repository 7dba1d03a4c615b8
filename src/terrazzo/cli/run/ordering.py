"""Decides which array of a `.npz` or `.safetensors` file is which argument, or refuses to guess."""

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from terrazzo.artifact import ArrayType
from terrazzo.cli.run.arrays import fits, format_of
from terrazzo.support import Error, listed

Places = dict[int, str]  # The name of the array for each argument that has one.
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})", re.DOTALL)
_POSITIONAL = re.compile(r"(?:arr_|arg)([0-9]{1,9})")  # As NumPy and MLIR count, from 0.


def place_arrays(
    path: str, arrays: Mapping[str, NDArray[Any]], types: Sequence[ArrayType]
) -> Places:
    """It announces any order that does not simply follow numbers from 0."""
    claims = _claims(arrays, types)
    if (order := _by_number(arrays, 0)) is not None and _honours(order, claims):
        return dict(enumerate(order))
    for places, reason in _inferences(path, arrays, types, claims):
        if len(types) > 1:
            shown = listed(places.get(position, "?") for position in range(max(places) + 1))
            print(f"note: the arguments are {shown}, {reason}", file=sys.stderr)
        return places
    raise Error(
        f"neither the names nor the types in {path} tell which array is which argument: list them"
        f" with --order NAME,NAME,... It has {listed(arrays)}, and the program takes"
        f" {listed(f'{type.name}: {type}' for type in types)}"
    )


def _inferences(
    path: str,
    arrays: Mapping[str, NDArray[Any]],
    types: Sequence[ArrayType],
    claims: Mapping[str, int],
) -> Iterator[tuple[Places, str]]:
    """The rules that apply, the surest first."""
    claimed = {position: name for name, position in claims.items() if position < len(types)}
    if len(claimed) == len(arrays):
        yield claimed, "by their names"
    is_complete = len(arrays) == len(types)
    order = _by_type(arrays, types[: len(arrays)])
    if order and (is_complete or _honours(order, claims)):
        yield dict(enumerate(order)), "by their types"
    if is_complete and (order := _by_number(arrays, 1)):
        is_positional = all(map(_POSITIONAL.fullmatch, order))  # Then they only count from 1.
        if is_positional or _honours(order, claims):
            yield dict(enumerate(order)), "by their numbers"
    if _is_as_saved(path, list(arrays)) and _honours(list(arrays), claims):
        yield dict(enumerate(arrays)), "in the order of the file"


def _claims(names: Collection[str], types: Sequence[ArrayType]) -> dict[str, int]:
    """The argument that an array's own name points to, for those whose names do."""
    claims = {name: int(match[1]) for name in names if (match := _POSITIONAL.fullmatch(name))}
    return claims | {type.name: i for i, type in enumerate(types) if type.name in names}


def _honours(order: Sequence[str], claims: Mapping[str, int]) -> bool:
    return all(claims.get(name, position) == position for position, name in enumerate(order))


def _series(names: Collection[str]) -> dict[str, list[tuple[int, str]]]:
    """The names that end in a number, with that number, by what comes before it."""
    series = defaultdict(list)
    for name in names:
        if match := _NUMBERED.fullmatch(name):
            series[match[1]].append((int(match[2]), name))
    return series


def _by_number(names: Collection[str], first: int) -> list[str] | None:
    """The order of names that are one prefix and then `first`, `first + 1` and so on."""
    numbered = sorted(next(iter(_series(names).values()), []))
    is_unbroken = [number for number, _ in numbered] == list(range(first, first + len(names)))
    return [name for _, name in numbered] if is_unbroken else None


def _by_type(arrays: Mapping[str, NDArray[Any]], types: Sequence[ArrayType]) -> list[str] | None:
    fitting = [[name for name, array in arrays.items() if fits(array, type)] for type in types]
    order = [names[0] for names in fitting if len(names) == 1]
    return order if len(set(order)) == len(types) else None


def _is_as_saved(path: str, names: Sequence[str]) -> bool:
    """Whether the order of the file can be taken for the one that its author meant.

    The safetensors format sorts its arrays, and `np.savez` puts positional ones after named ones.
    Numbers that run backwards suggest that something else has sorted them.
    """
    if len(names) == 1:
        return True
    series = _series(names)
    is_ascending = all(numbered == sorted(numbered) for numbered in series.values())
    return format_of(path) == ".npz" and "arr_" not in series and is_ascending
