"""Decides for each node of an ATen graph whether we compile it, and reports what we cannot."""

import operator
from enum import Enum, auto
from typing import Any

import torch
from torch import fx

from terrazzo.frontends.torch.converters import CONVERTERS, ELEMENTS, by_schema, overloads
from terrazzo.frontends.torch.numbers import NUMBERS
from terrazzo.frontends.torch.private import (
    OpOverload,
    run_and_save_rng_state,
    run_with_rng_state,
    tree_leaves,
)
from terrazzo.frontends.torch.updates import PUT_IN_PLACE
from terrazzo.support import CompilerWarning, Error
from terrazzo.support.diagnostics import warn

# PyTorch's generator draws these, so that a seed gives what it gives in eager mode.
RANDOM = overloads(
    """bernoulli cauchy exponential geometric log_normal multinomial normal normal_functional
    poisson rand rand_like randint randint_like randn randn_like random randperm
    rrelu_with_noise_functional uniform"""
)
# With these, a checkpoint draws the same numbers again in the backward pass.
_REPLAYED = run_and_save_rng_state, run_with_rng_state
# These are about PyTorch's storage and Python's numbers. They do no arithmetic on tensors.
_BOOKKEEPING = overloads(
    """_assert_async _assert_scalar _assert_tensor_metadata _local_scalar_dense as_strided_copy
    as_strided_scatter resize sym_constrain_range sym_constrain_range_for_size"""
)
_BLANK = overloads("empty empty_permuted empty_strided")
_READING_STORAGE = overloads("as_strided as_strided_copy as_strided_scatter")
_KEEPING_STORAGE = overloads("copy diagonal_scatter empty_strided select_scatter slice_scatter")

_reported: set[str] = set()


class Place(Enum):
    SEGMENT = auto()
    PYTORCH = auto()
    # Views and sizes cost nothing, so whoever needs one makes it. That way a view of a weight is
    # never copied, and results share memory just as they do in eager mode.
    ANYWHERE = auto()


def place_nodes(graph: fx.Graph, strict: bool) -> dict[fx.Node, Place]:
    exposed = _read_as_storage(graph)
    places: dict[fx.Node, Place] = {}
    for node in graph.nodes:
        places[node] = Place.PYTORCH if node in exposed else _place(node, places, strict)
    return places


def _read_as_storage(graph: fx.Graph) -> set[fx.Node]:
    """The updates whose result `as_strided` reads.

    That has all of its operand's storage, gaps included, while a program's has only the elements.
    """
    reached: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        passes_on = node.target in _KEEPING_STORAGE or getattr(node.target, "is_view", False)
        if node.target in _READING_STORAGE or (passes_on and node in reached):
            reached.update(node.all_input_nodes[:1])
    return {node for node in reached if node.target in _KEEPING_STORAGE}


def _place(node: fx.Node, places: dict[fx.Node, Place], strict: bool) -> Place:
    op: Any = node.target
    if node.op != "call_function" or op in RANDOM or op in _BOOKKEEPING or op is PUT_IN_PLACE:
        return Place.PYTORCH
    if op in _REPLAYED and any(each in RANDOM for each in node.args):
        return Place.PYTORCH
    if op is operator.getitem:
        return places[node.all_input_nodes[0]]
    is_aten = isinstance(op, OpOverload)
    if isinstance(node.meta.get("val"), NUMBERS) and (not is_aten or "::sym_" in op.name()):
        return Place.ANYWHERE
    is_view = is_aten and op.is_view
    if (obstacle := obstacle_in(node)) is None:
        return Place.ANYWHERE if is_view or op in _BLANK else Place.SEGMENT
    if not is_view:
        _report(obstacle, strict)
    return Place.PYTORCH


def obstacle_in(node: fx.Node) -> str | None:
    """What it is about the node that no converter takes."""
    name = str(getattr(node.target, "__name__", node.target))
    if namespace := getattr(node.target, "namespace", None):
        name = f"{namespace}.{name}"
    if (converter := CONVERTERS.get(node.target)) is None:
        return name
    examples = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    for tensor in (each for each in examples if isinstance(each, torch.Tensor)):
        if tensor.dtype not in ELEMENTS or (tensor.is_complex() and not converter.takes_complex):
            return f"{name} on {tensor.dtype}"
        if tensor.layout is not torch.strided:
            return f"{name} on {tensor.layout}"
        if tensor.device.type != "cpu":
            return f"{name} on {tensor.device.type} tensors"
    form = converter.refuses(*fx.map_arg(by_schema(node), lambda each: each.meta.get("val")))
    return form and f"{name} {form}"


def _report(obstacle: str, strict: bool) -> None:
    if strict:
        raise Error(f"cannot compile {obstacle}, and 'strict' forbids running it in PyTorch")
    if obstacle not in _reported:
        _reported.add(obstacle)
        message = f"Terrazzo cannot compile {obstacle}, so it runs in eager PyTorch"
        warn(CompilerWarning(message))
