"""Rewrites `x[i]` and `x[i] = y`, where `i` is a tensor of rank 0, to ATen's advanced indexing.

PyTorch takes such a tensor for a Python integer, and cannot trace the graph without its value.
"""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from terrazzo.frontends.torch.private import tree_leaves, version_of

_BASIC = slice, int, torch.SymInt, type(None), type(Ellipsis)


def index_by_tensors(module: fx.GraphModule) -> None:
    for node in module.graph.nodes:
        if node.target is operator.setitem and _has_scalar_tensors(node):
            node.target = _write
        elif node.target is operator.getitem and _has_scalar_tensors(node) and _may_copy(node):
            node.target = _read
            node.meta.pop("unbacked_bindings", None)
    module.recompile()


def _example(argument: Any) -> Any:
    return fx.map_arg(argument, lambda node: node.meta.get("example_value"))


def _entries(subscript: Any) -> tuple[Any, ...]:
    return subscript if isinstance(subscript, tuple) else (subscript,)


def _has_scalar_tensors(node: fx.Node) -> bool:
    """Whether the subscript has some, and no other advanced index."""
    x, subscript = _example(node.args[:2])
    others = [each for each in _entries(subscript) if type(each) not in _BASIC]
    return isinstance(x, Tensor) and bool(others) and all(map(_is_scalar_index, others))


def _is_scalar_index(x: Any) -> bool:
    return isinstance(x, Tensor) and not x.ndim and x.dtype in (torch.int32, torch.int64)


def _may_copy(node: fx.Node) -> bool:
    """Eager mode gives a view. A copy is as good if their memory is not written or returned."""
    storage = _example(node).untyped_storage()

    def aliases(nodes: Any) -> list[Tensor]:
        tensors = [x for x in tree_leaves(_example(nodes)) if isinstance(x, Tensor)]
        return [x for x in tensors if x.layout is torch.strided and x.untyped_storage() is storage]

    graph = node.graph
    assigned = [each.args[0] for each in graph.nodes if each.target in (operator.setitem, _write)]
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
