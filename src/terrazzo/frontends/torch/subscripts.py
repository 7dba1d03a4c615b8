"""Rewrites `x[i]` and `x[i] = y`, where `i` is a tensor of rank 0, so that they can be traced.

PyTorch takes such a tensor for a Python integer, and cannot trace the graph without its value.
"""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from terrazzo.frontends.torch.private import Rule, tree_leaves, version_of

_BASIC = slice, int, torch.SymInt, type(None), type(Ellipsis)


def index_by_tensors(module: fx.GraphModule) -> None:
    for node in module.graph.nodes:
        if node.target in (operator.getitem, operator.setitem) and (rule := _rule_for(node)):
            node.target = rule
            node.meta.pop("unbacked_bindings", None)
    module.recompile()


def _rule_for(node: fx.Node) -> Rule | None:
    """Advanced indexing needs one program for all positions, and so is taken where it can be."""
    x, subscript = _example(node.args[:2])
    advanced = [each for each in _entries(subscript) if type(each) not in _BASIC]
    if not isinstance(x, Tensor) or not any(map(_is_scalar_index, advanced)):
        return None
    are_scalars = all(map(_is_scalar_index, advanced))
    if node.target is operator.setitem:
        return _write if are_scalars else _write_by_numbers
    return _read if are_scalars and _may_copy(node) else _read_by_numbers


def _example(argument: Any) -> Any:
    return fx.map_arg(argument, lambda node: node.meta.get("example_value"))


def _entries(subscript: Any) -> tuple[Any, ...]:
    return subscript if isinstance(subscript, tuple) else (subscript,)


def _is_scalar_index(x: Any) -> bool:
    return isinstance(x, Tensor) and not x.ndim and x.dtype in (torch.int32, torch.int64)


def _may_copy(node: fx.Node) -> bool:
    """Eager mode gives a view. A copy is as good if their memory is not written or returned."""
    storage = _example(node).untyped_storage()

    def aliases(nodes: Any) -> list[Tensor]:
        tensors = [x for x in tree_leaves(_example(nodes)) if isinstance(x, Tensor)]
        return [x for x in tensors if x.layout is torch.strided and x.untyped_storage() is storage]

    graph = node.graph
    writes = operator.setitem, _write, _write_by_numbers
    assigned = [each.args[0] for each in graph.nodes if each.target in writes]
    is_changed = any(x.is_inference() or version_of(x) for x in aliases(list(graph.nodes)))
    return not (is_changed or aliases([graph.output_node().args, assigned]))


def _split(x: Tensor, subscript: Any) -> tuple[Tensor, list[Tensor | None]]:
    """The view that the basic entries give, and an index or None for each of its axes."""
    entries = _entries(subscript)
    view = x[tuple(slice(None) if isinstance(each, Tensor) else each for each in entries)]
    kept = [each for each in entries if not isinstance(each, int | torch.SymInt)]
    indices: list[Tensor | None] = []
    for each in kept:
        axes = view.ndim - len(kept) + 1 if each is Ellipsis else 1
        indices += [each if isinstance(each, Tensor) else None] * axes
    return view, indices


def _read(x: Tensor, subscript: Any) -> Any:
    return torch.ops.aten.index(*_split(x, subscript))


def _write(x: Tensor, subscript: Any, value: Tensor | complex) -> None:
    new = value.to(x.dtype) if isinstance(value, Tensor) else x.new_full((), value)
    torch.ops.aten.index_put_(*_split(x, subscript), new)


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis or isinstance(entry, bool):
        return 0
    is_mask = isinstance(entry, Tensor) and entry.dtype in (torch.bool, torch.uint8)
    return entry.ndim if is_mask else 1


def _selected(x: Tensor, subscript: Any) -> tuple[Tensor, tuple[Any, ...]]:
    """The view at the values of the tensors of rank 0, and the rest of the subscript."""
    entries, axis = _entries(subscript), 0
    unnamed = x.ndim - sum(map(_axes_taken, entries))
    for entry in entries:
        if _is_scalar_index(entry):
            x = x.select(axis, entry.item())
        else:
            axis += unnamed if entry is Ellipsis else _axes_taken(entry)
    return x, tuple(each for each in entries if not _is_scalar_index(each))


def _read_by_numbers(x: Tensor, subscript: Any) -> Any:
    return operator.getitem(*_selected(x, subscript))


def _write_by_numbers(x: Tensor, subscript: Any, value: Any) -> None:
    view, rest = _selected(x, subscript)
    view[rest] = value
