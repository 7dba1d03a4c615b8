"""A program that is ready to run."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Self

import numpy as np

from terrazzo.artifact import Code, Signature
from terrazzo.artifact.file import parts_of
from terrazzo.runtime.array import Array, Home, Layout, as_numbers, row_major, type_of
from terrazzo.runtime.memory import Buffer
from terrazzo.support import Error, listed, plural
from terrazzo.support.diagnostics import out_of_memory
from terrazzo.support.files import FilePath, writing

# Fills the buffers of the results (its second list) from those of the arguments.
Run = Callable[[list[Buffer], list[Buffer]], None]


class Program:
    """Call it with arrays to get a tuple of arrays. Several threads may do so at once."""

    def __init__(
        self, device: Home, signature: Signature, run: Run, code: Callable[[], Code] | None = None
    ) -> None:
        self.signature = signature
        self._device = device
        self._run = run
        self._code = code
        self._make_array = partial(Array, device)
        self._arguments = [Layout.of(argument) for argument in signature.arguments]
        self._positions = {argument.name: i for i, argument in enumerate(signature.arguments)}
        self._expectations = [f"expected {argument}" for argument in signature.arguments]
        self._results = [Layout.of(output) for output in signature.outputs]
        device.memory.spares.keep_for(self, [layout.nbytes for layout in self._results])

    @property
    def device(self) -> str:
        return self._device.name

    def __call__(self, /, *arrays: object, **by_name: object) -> tuple[Array, ...]:
        if by_name:
            arrays = self._in_order(arrays, by_name)
        outputs = tuple(map(self._make_array, self._results, self._launch(arrays, by_name)))
        return self._checked(outputs) if self.signature.checks else outputs

    def _in_order(
        self, arrays: tuple[object, ...], by_name: Mapping[str, object]
    ) -> tuple[object, ...]:
        """The positional arguments, and then the others as the signature has them."""
        for name in by_name:
            if name not in self._positions:
                known = listed(map(repr, self._positions))
                raise Error(f"there is no argument {name!r}; the program takes {known}")
            if self._positions[name] < len(arrays):
                raise Error(f"argument {name!r} is given twice: by position and by name")
        rest = self.signature.arguments[len(arrays) :]
        if len(by_name) < len(rest):
            missing = [f"{each.name!r} ({each})" for each in rest if each.name not in by_name]
            raise Error(f"the call lacks {plural(len(missing), 'argument')}: {listed(missing)}")
        return *arrays, *[by_name[argument.name] for argument in rest]

    def _checked(self, outputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """The results, unless the flag of a check is set."""
        count = len(self.signature.results)
        for message, has_failed in zip(self.signature.checks, outputs[count:], strict=True):
            if has_failed:
                raise Error(message)
        return outputs[:count]

    def _launch(self, arrays: Sequence[object], keywords: Container[str] = ()) -> list[Buffer]:
        """The buffers of the results. A trivial call spends most of its time here."""
        device, layouts = self._device, self._arguments
        if len(arrays) != len(layouts):
            raise Error(self._describe_wrong_count(len(arrays)))
        # Plain loops, since a comprehension costs a call of its own in Python 3.11.
        arguments, results, memory = [], [], device.memory
        try:
            for layout, array in zip(layouts, arrays):  # noqa: B905
                if isinstance(array, Array) and array._layout is layout and array._device is device:
                    arguments.append(array._buffer)
                elif (
                    type(array) is np.ndarray
                    and array.dtype is layout.dtype
                    and array.shape == layout.shape
                ):
                    arguments.append(memory.borrow(row_major(array)))
                else:
                    arguments.append(self._bring(len(arguments), array, keywords))
            for layout in self._results:
                results.append(memory.allocate(layout.nbytes))
            self._run(arguments, results)
        except MemoryError as error:
            raise out_of_memory(error) from None
        return results

    def save(self, path: FilePath) -> None:
        """Writes one file, for `terrazzo.load`. It takes the place of `path` only once complete."""
        parts = self._saved_parts()
        with writing(path) as file:
            file.writelines(parts)

    def _saved_parts(self) -> list[bytes]:
        if self._code is None:
            raise Error(f"a program for the device {self.device} has no compiled code to save")
        return parts_of(self._code())

    def __copy__(self) -> Self:
        """A program never changes, so it is its own copy."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        arguments = ", ".join(map(str, self.signature.arguments))
        results = ", ".join(map(str, self.signature.results))
        return f"<Program ({arguments}) -> ({results}) on {self.device}>"

    def _bring(self, index: int, value: object, keywords: Container[str]) -> Buffer:
        """Checks an argument, and puts it where the device can read it."""
        layout, memory = self._arguments[index], self._device.memory
        name = self.signature.arguments[index].name
        label = repr(name) if name in keywords else index
        expectation = f"argument {label}: {self._expectations[index]}"
        array = value if isinstance(value, Array) else as_numbers(value, expectation)
        if array.shape != layout.shape or array.dtype != layout.dtype:
            origin = f" from a {type(value).__name__}" if isinstance(value, list | tuple) else ""
            raise Error(f"{expectation}, got {type_of(array)}{origin}")
        if not isinstance(array, Array):
            return memory.borrow(row_major(array))
        if array._device.memory is memory:
            return array._buffer
        return memory.borrow(array._device.memory.read(array._buffer))

    def _describe_wrong_count(self, count: int) -> str:
        expected = self.signature.arguments
        message = f"expected {plural(len(expected), 'argument')}, got {count}"
        if count < len(expected):
            return f"{message}: argument {count}, {expected[count]}, is missing"
        return message
