"""The values of the option `weights`, which every way into the compiler spells alike."""

from typing import Literal, get_args

from terrazzo.support.diagnostics import Error

Precision = Literal["bf16", "int8", "int4"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)


def check_precision(weights: object) -> None:
    """None leaves the weights as they are."""
    if weights is not None and not (isinstance(weights, str) and weights in PRECISIONS):
        raise Error(f"weights must be 'bf16', 'int8', 'int4' or None, not {weights!r}")
