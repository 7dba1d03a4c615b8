"""A model from `torch.export` as one module, which holds its weights and needs no PyTorch."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from terrazzo import ir
from terrazzo.frontends.torch import private
from terrazzo.frontends.torch.converters import ELEMENTS, Call, Fault, overloads
from terrazzo.frontends.torch.corrections import BEFORE_AUTOGRAD
from terrazzo.frontends.torch.decompositions import decompositions
from terrazzo.frontends.torch.placement import RANDOM, obstacle_in
from terrazzo.frontends.torch.translation import convert_node, module_of
from terrazzo.lowering.entry import CHECKS, main_function, set_names, set_strings
from terrazzo.support import Error
from terrazzo.tensor import Tensor, constant

_ASSERTIONS = overloads("_assert_async")
_CHECKED_BY_TRACING = overloads("_assert_tensor_metadata")
_NEEDING_NO_CONVERTER = {operator.getitem, *_ASSERTIONS, *_CHECKED_BY_TRACING}
_NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


class Input(NamedTuple):
    name: str
    tensor: torch.Tensor  # Only a weight's has data.
    is_weight: bool


class Model(NamedTuple):
    """What an `ExportedProgram` and its file have in common."""

    forward: Callable[..., Sequence[Any]]  # From a tensor for each input, a value for each result.
    inputs: list[Input]
    results: list[str]  # Their names. An empty one stands for the default.


def dynamic_shape(name: str) -> Error:
    return Error(
        f"'{name}' has a dynamic size, but shapes must be static: export the model"
        " without dynamic_shapes"
    )


def changed_in_place(name: str) -> Error:
    return Error(
        f"it changes '{name}' in place, but a program never writes its arguments or weights:"
        " return the new value, and call eval() on a model before you export it"
    )


def leaf_names(
    tree: Any, parts_of: Callable[[Any], Any], path: tuple[object, ...] = ()
) -> list[str]:
    """Such as `logits` or `states.0`, for each leaf that is within a dictionary.

    `parts_of` gives None for a leaf, and else PyTorch's context of the node and its children.
    """
    if (parts := parts_of(tree)) is None:
        return [".".join(map(str, path)) if any(isinstance(key, str) for key in path) else ""]
    context, children = parts
    has_keys = isinstance(context, list) and [*map(type, context)] == [str] * len(children)
    pairs = zip(context if has_keys else range(len(children)), children, strict=True)
    return [name for key, child in pairs for name in leaf_names(child, parts_of, (*path, key))]


def module_of_program(program: object) -> ir.Operation:
    if not isinstance(program, ExportedProgram):
        raise Error(
            f"expected PyTorch's ExportedProgram, but got {type(program).__name__}:"
            " pass `torch.export.export(model, arguments)`"
        )
    try:
        return module_of_model(_model_of(program))
    except Error as error:
        raise Error(f"cannot compile the exported program: {error.message}") from error


def _model_of(program: ExportedProgram) -> Model:
    signature, weights = program.graph_signature, {**program.state_dict, **program.constants}
    for spec in signature.output_specs:
        if spec.kind is not OutputKind.USER_OUTPUT:
            if spec.kind.name.endswith("_MUTATION"):
                raise changed_in_place(str(spec.target))
            raise Error(f"it has a result of the kind {spec.kind.name.lower()}")
    examples = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    inputs, fixed = [], {}
    for position, (spec, example) in enumerate(zip(signature.input_specs, examples, strict=True)):
        if isinstance(spec.arg, ConstantArgument):
            fixed[position] = spec.arg.value
        elif spec.kind is InputKind.USER_INPUT and isinstance(example, torch.Tensor | torch.SymInt):
            if private.has_free_symbols(example):
                raise dynamic_shape(spec.arg.name)
            inputs.append(Input(spec.arg.name, example, is_weight=False))  # type: ignore[arg-type]
        elif isinstance(weight := weights.get(spec.target or ""), torch.Tensor):
            inputs.append(Input(str(spec.target), weight.detach(), is_weight=True))
        else:
            raise Error(f"its input '{spec.target or spec.arg.name}' is no tensor")

    def forward(*tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        values = [fixed[i] if i in fixed else next(given) for i in range(len(examples))]
        interpreter = fx.Interpreter(program.graph_module)
        interpreter.extra_traceback = False
        return interpreter.run(*values, enable_io_processing=False)

    return Model(forward, inputs, leaf_names(private.result_tree(program), private.tree_parts))


def module_of_model(model: Model) -> ir.Operation:
    """@main takes the inputs that are no weights, and gives the results that are not None."""
    for each in model.inputs:
        _check_input(each)
    traced, results = _trace(model)
    for node in traced.graph.nodes:
        if node.op == "call_function" and node.target not in _NEEDING_NO_CONVERTER:
            _check_op(node)
    arguments = [each for each in model.inputs if not each.is_weight]
    flags: dict[Fault, Tensor] = {}

    def main(*tensors: Tensor) -> list[Tensor]:
        given, values = iter(tensors), {}
        for node, each in zip(traced.graph.find_nodes(op="placeholder"), model.inputs, strict=True):
            if not each.is_weight:
                values[node] = next(given)
            elif node.users:
                values[node] = _constant(each.tensor)
        return [*_convert(traced, values, flags), *flags.values()]

    types = [ir.TensorType(tuple(x.shape), ELEMENTS[x.dtype]) for _, x, _ in arguments]
    module = module_of(types, main)
    set_names(main_function(module), [each.name for each in arguments], results)
    set_strings(main_function(module), CHECKS, [fault.message for fault in flags])
    return module


def _check_input(input: Input) -> None:
    name, tensor, is_weight = input
    if tensor.dtype not in ELEMENTS or tensor.layout is not torch.strided:
        kind = tensor.layout if tensor.dtype in ELEMENTS else tensor.dtype
        raise Error(f"'{name}' is a tensor of {kind}, which is not supported")
    if is_weight and (type(tensor) is not torch.Tensor or tensor.device.type != "cpu"):
        raise Error(
            f"the weight '{name}' is a {type(tensor).__name__} on {tensor.device}, but must be a"
            " plain tensor on the CPU"
        )


class _Forward(torch.nn.Module):
    """PyTorch traces only modules. This one gives tensors alone, and notes their names."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.names: list[str] = []

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        results = zip(self.model.results, self.model.forward(*tensors), strict=True)
        kept = [(name, value) for name, value in results if value is not None]
        self.names = [name for name, _ in kept]
        return [_as_tensor(value) for _, value in kept]


def _as_tensor(result: object) -> torch.Tensor:
    if isinstance(result, torch.Tensor):
        return result
    if isinstance(result, int | float):
        return torch.full((), result, dtype=_NUMBER_TYPES[type(result)], device="cpu")
    raise Error(f"it returns a {type(result).__name__}, but results must be tensors or numbers")


def _trace(model: Model) -> tuple[fx.GraphModule, list[str]]:
    """The pure graph of ATen ops that the backend would get, and the names of its results."""
    forward = _Forward(model)
    try:
        with (
            torch.inference_mode(False),
            torch.autocast("cpu", enabled=False),
            private.without_onednn(),
            private.replacing_before_autograd(BEFORE_AUTOGRAD),
        ):
            tensors = [each.tensor for each in model.inputs]
            traced, changed = private.trace_without_data(forward, tensors, decompositions())
    except (Error, MemoryError):
        raise
    except private.DEPENDS_ON_DATA as error:
        raise Error(f"a size or a Python number in it depends on the data, at {error}") from error
    except Exception as error:  # An op refuses its arguments with any kind of exception.
        raise Error(f"PyTorch cannot trace it: {type(error).__name__}: {error}") from error
    if changed:
        raise changed_in_place(model.inputs[changed[0]].name)
    return traced, forward.names


def _convert(traced: fx.GraphModule, values: dict[fx.Node, Any], flags: dict[Fault, Tensor]) -> Any:
    """Builds each node from the `values` of the placeholders, and gives the results."""
    examples = {node: node.meta.get("val") for node in traced.graph.nodes}
    for node in traced.graph.nodes:
        if node.op == "get_attr":
            values[node] = _constant(getattr(traced, node.target))
        elif node.target in _ASSERTIONS:
            condition: Any = node.args[0]
            message = str(node.args[1]) if node.args[1:] else "an assertion of the model has failed"
            call = Call(node.target, [], [examples[condition]], flags)
            call.flag(~values[condition].to(ir.i1), Fault(RuntimeError, message))
        elif node.op == "call_function" and node.target not in _CHECKED_BY_TRACING:
            values[node] = convert_node(node, values, examples, flags)
    return fx.map_arg(traced.graph.output_node().args[0], values.__getitem__)


def _check_op(node: fx.Node) -> None:
    if node.target in RANDOM:
        raise Error(
            f"{node.target} draws from PyTorch's generator: pass random numbers as arguments, and"
            " call eval() on a model before you export it"
        )
    if obstacle := obstacle_in(node):
        raise Error(f"{obstacle} is not supported outside torch.compile")


def _constant(weight: torch.Tensor) -> Tensor:
    """It goes by its bytes, since PyTorch gives NumPy no bfloat16."""
    element = ELEMENTS[weight.dtype]
    dense = torch.empty(weight.shape, dtype=weight.dtype, device="cpu").copy_(weight)
    data = dense.reshape(-1).view(torch.uint8).numpy()
    return constant(np.frombuffer(data, ir.dtype_of(element)).reshape(weight.shape), element)
