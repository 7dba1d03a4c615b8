"""Builds the StableHLO module for some nodes of an ATen graph, at concrete sizes."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from terrazzo import ir
from terrazzo.dialects import builtin, func
from terrazzo.frontends.torch.converters import CONVERTERS, ELEMENTS, Call, Fault, by_schema
from terrazzo.frontends.torch.private import FakeTensorMode, has_free_symbols
from terrazzo.frontends.torch.strided import Strided
from terrazzo.lowering.entry import ENTRY
from terrazzo.tensor import Tensor, full, unwrap, wrap

Values = dict[fx.Node, Any]


class Translation(NamedTuple):
    """@main takes the inputs that are tensors. It gives the results, and a flag for each fault."""

    module: ir.Operation
    results: list[Strided]
    faults: list[Fault]


def translate(
    inputs: Mapping[fx.Node, Any], body: Sequence[fx.Node], outputs: Sequence[fx.Node]
) -> Translation:
    examples = _examples(inputs, body)
    forms = {node: Strided.of(x) for node, x in inputs.items() if isinstance(x, torch.Tensor)}
    results = [Strided.of(examples[node]) for node in outputs]
    flags: dict[Fault, Tensor] = {}

    def main(*arguments: Tensor) -> list[Tensor]:
        values = dict(inputs)
        for (node, form), argument in zip(forms.items(), arguments, strict=True):
            values[node] = argument.untranspose(form.order)
        for node in body:
            values[node] = convert_node(node, values, examples, flags)
        given = [values[n].transpose(form.order) for n, form in zip(outputs, results, strict=True)]
        return [*given, *flags.values()]

    module = module_of([_type_in_memory(form) for form in forms.values()], main)
    return Translation(module, results, list(flags))


def module_of(types: Sequence[ir.Type], main: Callable[..., Sequence[Tensor]]) -> ir.Operation:
    block, top = ir.Block(types), ir.Block()
    with ir.at_end(block):
        returned = unwrap(main(*wrap(block.arguments)))
        func.Return(returned)
    with ir.at_end(top):
        func.Func(ENTRY, ir.FunctionType(tuple(types), ir.types_of(returned)), ir.Region(block))
    return builtin.Module(body=top)


def _type_in_memory(form: Strided) -> ir.Type:
    return ir.TensorType(tuple(form.shape[axis] for axis in form.order), ELEMENTS[form.dtype])


def _examples(inputs: Mapping[fx.Node, Any], body: Sequence[fx.Node]) -> Values:
    """Each node's number, or a tensor that has its sizes but no data."""
    traced = {node: node.meta.get("val") for node in (*inputs, *body)}
    if all(node.op != "call_function" for node in inputs) and _is_static(list(traced.values())):
        return traced | {node: _without_data(x) for node, x in inputs.items()}
    with FakeTensorMode(), torch.no_grad(), torch.autocast("cpu", enabled=False):
        examples = {node: _without_data(x, "cpu") for node, x in inputs.items()}
        for node in body:
            args, kwargs = fx.map_arg((node.args, node.kwargs), examples.__getitem__)
            op: Any = node.target
            examples[node] = op(*args, **kwargs)
    return examples


def _is_static(example: Any) -> bool:
    if isinstance(example, list | tuple):
        return all(map(_is_static, example))
    return example is None or (isinstance(example, torch.Tensor) and not has_free_symbols(example))


def _without_data(x: Any, device: str = "meta") -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)


def convert_node(
    node: fx.Node, values: Values, examples: Values, flags: dict[Fault, Tensor]
) -> Any:
    example = examples[node]
    if node.target is operator.getitem:
        return operator.getitem(*fx.map_arg(node.args, values.__getitem__))
    if isinstance(example, int | float):
        return example
    is_single = isinstance(example, torch.Tensor)
    wanted = [example] if is_single else example
    results: Any = [None] * len(wanted)
    converter = CONVERTERS[node.target]
    if converter.checks_empty or any(each is not None and each.numel() for each in wanted):
        arguments = by_schema(node)
        call = Call(node.target, fx.map_arg(arguments, examples.__getitem__), wanted, flags)
        results = converter.convert(call, *fx.map_arg(arguments, values.__getitem__))
    fitted = list(map(_fit, [results] if isinstance(results, Tensor) else results, wanted))
    return fitted[0] if is_single else fitted


def _fit(result: Tensor | None, example: torch.Tensor | None) -> Tensor | None:
    if example is None:
        return None
    shape, element = tuple(example.shape), ELEMENTS[example.dtype]
    if result is None or not example.numel():
        return full(shape, 0, element)
    return result.to(element).reshape(shape)
