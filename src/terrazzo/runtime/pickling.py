"""A compiled program is pickled as its saved file, and so is loaded with the same checks."""

import copyreg
from collections.abc import Callable

from terrazzo.runtime.devices import load_bytes
from terrazzo.runtime.program import Program


def _reduce(program: Program) -> tuple[Callable[..., Program], tuple[bytes, str, str]]:
    return load_bytes, (b"".join(program._saved_parts()), "the pickled program", program.device)


# This is no method, because `Program` lies below the table of devices that loading needs.
copyreg.pickle(Program, _reduce)
