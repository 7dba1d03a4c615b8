"""Every name that we use and that PyTorch does not promise to keep.

A new release of PyTorch should need changes only here.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch._inductor.inductor_prims  # Declares prims::fma, which Dynamo uses for optimisers.
from torch import fx
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._decomp.decompositions import pw_cast_for_opmath, upsample_compute_output_size
from torch._dynamo.backends.common import aot_autograd
from torch._export.serde import schema, serialize
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.aot_autograd import aot_export_module
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._ops import OpOverload
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch._prims_common import is_non_overlapping_and_dense_or_false, suggest_memory_format
from torch._subclasses import FakeTensorMode
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import has_free_symbols, statically_known_true, sym_eq
from torch.utils._pytree import tree_leaves

__all__ = [
    "FakeTensorMode",
    "OpOverload",
    "aot_autograd",
    "core_aten_decompositions",
    "get_decompositions",
    "has_free_symbols",
    "is_non_overlapping_and_dense_or_false",
    "make_boxed_func",
    "min_cut_rematerialization_partition",
    "run_and_save_rng_state",
    "run_with_rng_state",
    "statically_known_true",
    "suggest_memory_format",
    "sym_eq",
    "tree_leaves",
]

Rule = Callable[..., Any]
interpolated_sizes: Rule = upsample_compute_output_size
gather_unchecked = torch.ops.aten._unsafe_index

# What tracing raises for an op that needs the data.
DEPENDS_ON_DATA = DataDependentOutputException, DynamicOutputShapeException
# What the numbers in a `.pt2` file stand for.
SAVED_DTYPES: Mapping[Any, torch.dtype] = serialize._SERIALIZE_TO_TORCH_DTYPE
SAVED_LAYOUTS: Mapping[Any, torch.layout] = serialize._SERIALIZE_TO_TORCH_LAYOUT
SAVED_MEMORY_FORMATS: Mapping[Any, Any] = serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT
SAVED_POSITIONAL = schema.ArgumentKind.POSITIONAL


def in_opmath(rule: Rule) -> Rule:
    """Makes a rule compute with f16 and bf16 in f32, and round its result."""
    widened: Rule = pw_cast_for_opmath(rule)
    return widened


def parameters_of(op: Any) -> list[torch.Argument]:
    return list(op._schema.arguments)


def is_kernel(op: Any) -> bool:
    """TorchScript has overloads of its own, for lists, numbers and files."""
    return torch._C._dispatch_has_kernel(op.name())


def is_pure_kernel(op: Any) -> bool:
    return not op._schema.is_mutable and is_kernel(op)


def is_parameter_or_buffer(tensor: torch.Tensor) -> bool:
    """Whether it belongs to a module, or is a view of a tensor that does."""
    base = tensor if tensor._base is None else tensor._base
    return isinstance(base, torch.nn.Parameter) or hasattr(base, "_dynamo_static_input_type")


def version_of(tensor: torch.Tensor) -> int:
    return tensor._version


def input_updates(graph: fx.Graph) -> Iterator[tuple[fx.Node, fx.Node]]:
    """Each input that the traced function changed in place, with the node of its new value."""
    output = graph.output_node()
    results: Any = output.args[0]
    for new, role in zip(results, output.meta["desc"], strict=True):
        if isinstance(role, InputMutationAOTOutput):
            for old in graph.find_nodes(op="placeholder"):
                if old.meta.get("desc") == role.mutated_input:
                    yield old, new


def result_tree(program: Any) -> Any:
    """The containers that an exported program returns its results in."""
    return program.call_spec.out_spec


def tree_parts(tree: Any) -> tuple[Any, list[Any]] | None:
    return None if tree.is_leaf() else (tree.context, tree.children())


def trace_without_data(
    module: torch.nn.Module, examples: Sequence[torch.Tensor], rules: dict[Any, Rule]
) -> tuple[Any, list[int]]:
    """The pure graph for tensors like these, and the positions of those that it would change."""
    with FakeTensorMode(allow_fallback_kernels=False):
        fakes = [
            torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cpu") for x in examples
        ]
    graph, signature = aot_export_module(module, fakes, decompositions=rules, trace_joint=False)
    changed = signature.user_inputs_to_mutate.values()
    return graph, [i for i, name in enumerate(signature.user_inputs) if name in changed]


@contextmanager
def without_onednn() -> Iterator[None]:
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)


def call_unreplaced(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls an op with PyTorch's own gradient, from within a rule that replaces it."""
    return op._op_dk(torch._C.DispatchKey.Autograd, *args, **kwargs)


@contextmanager
def replacing_before_autograd(rules: Mapping[Any, Rule]) -> Iterator[None]:
    """Replaces the rules that PyTorch applies before it takes gradients. Only tracing sees them."""

    def install(op: Any, kernels: dict[Any, Rule]) -> None:
        op.py_kernels = kernels
        op._dispatch_cache.clear()

    keys, originals = torch._C.DispatchKey, {op: op.py_kernels for op in rules}
    try:
        for op, rule in rules.items():
            replaced = originals[op].keys() & {keys.CompositeImplicitAutograd} | {keys.Autograd}
            install(op, originals[op] | dict.fromkeys(replaced, rule))
        yield
    finally:
        for op, kernels in originals.items():
            install(op, kernels)
