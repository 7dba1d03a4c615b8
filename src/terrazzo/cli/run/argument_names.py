"""What a program's text calls the arguments of its @main."""

import re
from collections import Counter
from collections.abc import Iterator

from terrazzo import ir
from terrazzo.lowering.entry import main_function
from terrazzo.support import Location, Source
from terrazzo.support.diagnostics import warnings_sent_to
from terrazzo.text import parse

_VALUE_NAME = re.compile(r"%([A-Za-z_$.-][\w$.-]*)")  # `%0` is a number, and no name.


def positions_by_name(source: Source) -> dict[str, int]:
    """Leaves out any name that two arguments share."""
    with warnings_sent_to(lambda _: None):  # The compile has reported them.
        body = main_function(parse(source.text, source.name)).regions[0].block
    named = {(name, a.index) for a, place in body.locations.items() for name in _names_at(place)}
    counts = Counter(name for name, _ in named)
    return {name: position for name, position in named if counts[name] == 1}


def _names_at(place: Location) -> Iterator[str]:
    """The `x` of `%x`, and of the `loc("x")` that JAX writes."""
    if match := _VALUE_NAME.match(place.source.text, place.offset):
        yield match[1]
    if isinstance(place.origin, ir.NameLoc):
        yield place.origin.name
