"""Compares a result with the answer that it should be."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrazzo.cli.run.arrays import is_whole
from terrazzo.support.lazy import ml_dtypes

# By the bits of precision in a float. Sums in another order differ by many units in the last place.
TOLERANCES = {52: 1e-10, 23: 1e-4, 10: 1e-2, 7: 5e-2}


class Comparison(NamedTuple):
    agrees: bool
    account: str


def compare(
    actual: NDArray[Any], expected: NDArray[Any], tolerance: float | None = None
) -> Comparison:
    """Floats may differ by `tolerance` times the largest finite magnitude in `expected`.

    Integers, booleans, infinities and the places of NaNs must be equal.
    """
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        got, wanted = (f"{array.dtype}{list(array.shape)}" for array in (actual, expected))
        return Comparison(False, f"got {got}, expected {wanted}")
    if is_whole(expected.dtype):
        wrong, account = actual != expected, "equal"
    else:
        if tolerance is None:
            precision = ml_dtypes.finfo(expected.dtype).nmant  # type: ignore[no-untyped-call]
            tolerance = TOLERANCES.get(precision, 0.5 ** max(precision, 2))
        errors = _relative_errors(actual, expected)
        wrong = errors > tolerance
        account = f"largest relative error {errors.max(initial=0):.2g}, tolerance {tolerance:g}"
    if not wrong.any():
        return Comparison(True, account)
    at = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    first = f"at {list(at)} got {actual[at]}, expected {expected[at]}"
    details = first if is_whole(expected.dtype) else f"{first}; {account}"
    return Comparison(False, f"{np.count_nonzero(wrong)} of {wrong.size} differ; {details}")


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _relative_errors(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        actual, expected = _widened(actual), _widened(expected)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        errors = np.abs(actual - expected) / min(scale, sys.float_info.max)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(same, 0.0, np.where(np.isnan(errors), np.inf, errors))
