"""Runs a part of a graph as a program, which it compiles for each set of sizes that it meets."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import fx

from terrazzo.compiler.driver import compile
from terrazzo.frontends.torch.exchange import Feed, to_tensor
from terrazzo.frontends.torch.options import Options
from terrazzo.frontends.torch.translation import translate
from terrazzo.runtime.cpu.pool import THREAD_LIMIT
from terrazzo.support import CompilerWarning
from terrazzo.support.diagnostics import warn

# Beyond this many programs, a segment forgets its oldest.
MOST_PROGRAMS = 256
# With this many, it is likely that nearly every call compiles.
SUSPICIOUS_PROGRAMS = 16


class Segment(torch.nn.Module):
    def __init__(
        self, inputs: list[fx.Node], body: list[fx.Node], outputs: list[fx.Node], options: Options
    ) -> None:
        super().__init__()
        self.inputs, self.body, self.outputs, self.options = inputs, body, outputs, options
        self._programs: dict[Hashable, _Specialised] = {}

    def forward(self, *arguments: Any) -> list[torch.Tensor]:
        # A number goes by its text, which tells 0.0 from -0.0 and equates NaNs.
        key = tuple(
            [(x.shape, x.stride()) if isinstance(x, torch.Tensor) else repr(x) for x in arguments]
        )
        if (program := self._programs.get(key)) is None:
            program = _Specialised(self, arguments)
            self._programs = dict([*self._programs.items(), (key, program)][-MOST_PROGRAMS:])
            if len(self._programs) == SUSPICIOUS_PROGRAMS:
                _warn_of_recompiling()
        before = THREAD_LIMIT.set(torch.get_num_threads())
        try:
            return program(arguments)
        finally:
            THREAD_LIMIT.reset(before)


def _warn_of_recompiling() -> None:
    message = (
        f"Terrazzo has compiled one graph {SUSPICIOUS_PROGRAMS} times, since its sizes or Python"
        " numbers keep changing: pad inputs to a few lengths, give a key-value cache a fixed size,"
        " and pass numbers as tensors"
    )
    warn(CompilerWarning(message))


class _Specialised:
    def __init__(self, segment: Segment, arguments: Sequence[Any]) -> None:
        given = dict(zip(segment.inputs, arguments, strict=True))
        module, self._results, self._faults = translate(given, segment.body, segment.outputs)
        self._program = compile(module, segment.options.device)
        tensors = [(i, x) for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)]
        types = self._program.signature.arguments
        self._feeds = [
            (i, Feed(x, type, segment.options)) for (i, x), type in zip(tensors, types, strict=True)
        ]

    def __call__(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        arrays = self._program(*[feed(arguments[i]) for i, feed in self._feeds])
        for fault, has_happened in zip(self._faults, arrays[len(self._results) :], strict=True):
            if has_happened:
                raise fault.kind(fault.message)
        return list(map(to_tensor, arrays, self._results))
