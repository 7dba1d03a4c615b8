"""The option `weights`: a program holds narrow copies of a module's parameters, as constants."""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx

from terrazzo import ir
from terrazzo.frontends.torch.checksum import checksum
from terrazzo.frontends.torch.exchange import host_values
from terrazzo.frontends.torch.options import Options
from terrazzo.frontends.torch.private import input_positions, version_of
from terrazzo.frontends.torch.strided import Strided
from terrazzo.frontends.torch.weights import is_counted
from terrazzo.lowering.entry import main_function, remove_arguments
from terrazzo.lowering.weights import narrow
from terrazzo.support import Error
from terrazzo.support.collector import collector_paused
from terrazzo.support.forking import COMPILER_LOCK

_MARK = "terrazzo_candidate"  # The key in a node's `meta`.


@dataclass
class Candidate:
    """A parameter among the inputs of a graph. Only a program can tell whether it is a weight."""

    is_narrowed: bool = False


def candidates_among(examples: Sequence[Any]) -> dict[int, Candidate]:
    """Buffers are none, since they may change at each call, as a key-value cache does."""
    return {
        position: Candidate()
        for position, example in enumerate(examples)
        if isinstance(example, torch.nn.Parameter) and example.is_floating_point()
    }


def mark(graph: fx.Graph, candidates: Mapping[int, Candidate]) -> None:
    for node, position in input_positions(graph):
        if position in candidates:
            node.meta[_MARK] = candidates[position]


def is_candidate(node: fx.Node) -> bool:
    return _MARK in node.meta


def identity_of(tensor: torch.Tensor) -> Hashable:
    """One graph may serve many modules of a class, each with its own parameters."""
    return id(tensor.untyped_storage()), tensor.storage_offset()


def refusing_gradients(
    forward: Callable[..., Any], candidates: Mapping[int, Candidate], weights: str
) -> Callable[..., Any]:
    """Passes each parameter as a view, whose hook runs only if a caller asks for its gradient."""

    def refuse(candidate: Candidate, shape: torch.Size, _: torch.Tensor) -> None:
        if candidate.is_narrowed:
            raise Error(
                f"a parameter of shape {[*shape]} has no gradient, since weights={weights!r} has"
                " rounded it: freeze it with requires_grad_(False), or train without that option"
            )

    def guarded(*given: Any) -> Any:
        arguments = list(given)
        for position, candidate in candidates.items():
            if (parameter := given[position]).requires_grad:
                arguments[position] = view = parameter.view_as(parameter)
                view.register_hook(partial(refuse, candidate, parameter.shape))
        return forward(*arguments)

    return guarded


class Narrowed:
    """What a program knows of the parameters that it has narrowed."""

    def __init__(
        self,
        module: ir.Operation,
        inputs: Sequence[tuple[fx.Node, int]],
        arguments: Sequence[Any],
        options: Options,
    ) -> None:
        """`inputs` has, for each argument of @main, its node and its position in `arguments`."""
        assert options.weights
        self._trusts_versions = options.trust_versions
        forms = {
            place: Strided.of(node.meta["val"])
            for place, (node, _) in enumerate(inputs)
            if is_candidate(node)
        }
        arrays = {i: host_values(arguments[inputs[i][1]], form) for i, form in forms.items()}
        with COMPILER_LOCK, collector_paused():
            found = narrow(module, options.weights, arrays)
        main = main_function(module)
        places = [place for place in forms if main.body.arguments[place] in found]
        self._forms = {inputs[place][1]: forms[place] for place in places}
        self._stamps = self._stamps_of(arguments)
        self._storages = [weakref.ref(arguments[i].untyped_storage()) for i in self._forms]
        for place in places:
            inputs[place][0].meta[_MARK].is_narrowed = True
        # The arguments that @main has lost.
        self.removed = {place for place in places if not main.body.arguments[place].users}
        remove_arguments(main, self.removed)

    @property
    def is_alive(self) -> bool:
        return all(storage() is not None for storage in self._storages)

    def is_fresh(self, arguments: Sequence[Any]) -> bool:
        return self.is_alive and self._stamps_of(arguments) == self._stamps

    def _stamps_of(self, arguments: Sequence[Any]) -> list[Hashable]:
        return [self._stamp(arguments[position], form) for position, form in self._forms.items()]

    def _stamp(self, tensor: torch.Tensor, form: Strided) -> Hashable:
        if is_counted(tensor, self._trusts_versions):
            return version_of(tensor)
        return checksum(host_values(tensor, form).reshape(-1).view(np.uint8))
