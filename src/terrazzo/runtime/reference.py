"""The reference device, whose programs are Python functions over NumPy's arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from terrazzo.artifact import Signature, Target
from terrazzo.runtime.array import Layout, as_numbers, row_major_bytes, type_of
from terrazzo.runtime.device import Device
from terrazzo.runtime.host import HOST_MEMORY
from terrazzo.runtime.memory import Buffer
from terrazzo.runtime.program import Program, Run
from terrazzo.support import Error

Function = Callable[..., Sequence[NDArray[Any]]]
REFERENCE = Device("reference", "an interpreter in NumPy", Target(kind="reference"), HOST_MEMORY)


class _Wrapper(Program):
    """It has no code to save, and so is pickled as its function."""

    def __init__(self, signature: Signature, run: Run, function: Function) -> None:
        super().__init__(REFERENCE, signature, run)
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return wrap_function, (self.signature, self._function)


def wrap_function(signature: Signature, function: Function) -> Program:
    """A program on the reference device, which calls `function(*arrays)` for its results."""

    def run(arguments: list[Buffer], results: list[Buffer]) -> None:
        arrays = [
            Layout.of(array_type).view(HOST_MEMORY.read(buffer))
            for array_type, buffer in zip(signature.arguments, arguments, strict=True)
        ]
        values = [as_numbers(value, "expected arrays as results") for value in function(*arrays)]
        if tuple(map(type_of, values)) != signature.outputs:
            expected = ", ".join(map(str, signature.outputs))
            given = ", ".join(str(type_of(value)) for value in values)
            raise Error(f"expected the results ({expected}), got ({given})")
        for buffer, value in zip(results, values, strict=True):
            HOST_MEMORY.write(buffer, row_major_bytes(value))

    return _Wrapper(signature, run, function)
