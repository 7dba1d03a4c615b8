"""What a converter is, and the table of them.

A converter takes a `Call` and then the op's arguments in the order of its schema, with terms for
tensors. It returns a term for each result. That term is then converted and reshaped to the type
that PyTorch expects, so a converter need not mind `keepdim` or narrow its floats.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import fx

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.frontends.torch.converters.terms import Term, reduce, reshape
from terrazzo.tensor import working_type

ELEMENTS: dict[torch.dtype, ir.Type] = {
    torch.bool: ir.i1,
    **{getattr(torch, f"int{width}"): ir.IntegerType(width) for width in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{width}"): ir.IntegerType(width, "u") for width in (8, 16, 32, 64)},
    torch.bfloat16: ir.bf16,
    torch.float16: ir.f16,
    torch.float32: ir.f32,
    torch.float64: ir.f64,
    torch.complex64: ir.ComplexType(ir.f32),
    torch.complex128: ir.ComplexType(ir.f64),
}


class Fault(NamedTuple):
    """An exception that eager PyTorch raises for some data."""

    kind: type[Exception]
    message: str


class Call:
    """One use of an op. `shape` and `element` are those of its first result."""

    def __init__(
        self, op: Any, examples: Sequence[Any], results: Sequence[Any], flags: dict[Fault, Term]
    ) -> None:
        self.name: str = op.overloadpacket.__name__
        self.examples = examples
        self.results = results
        first = next(result for result in results if result is not None)
        self.shape: tuple[int, ...] = tuple(first.shape)
        self.element = ELEMENTS[first.dtype]
        self.working = working_type(self.element)
        self._flags = flags

    def fail_if(self, condition: Term, kind: type[Exception], message: str) -> None:
        """Makes the compiled function raise if the condition holds anywhere."""
        fault = Fault(kind, f"{self.name}: {message}")
        flag = reshape(reduce(condition, range(len(condition.shape)), hlo.Or), ())
        self._flags[fault] = self._flags[fault] | flag if fault in self._flags else flag


class Converter(NamedTuple):
    convert: Callable[..., Any]
    takes_complex: bool
    # From examples of the arguments, words for a form of the op that `convert` does not take.
    refuses: Callable[..., str | None]


CONVERTERS: dict[Any, Converter] = {}
F = TypeVar("F", bound=Callable[..., Any])


def by_schema(node: fx.Node) -> list[Any]:
    """All the op's arguments in their declared order, with defaults filled in."""
    op: Any = node.target
    rest = op._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def overloads(names: str) -> frozenset[Any]:
    """`add.Tensor` is one overload, `add` is all that are pure, and `prims::add` is not ATen's."""
    found = []
    for name in names.split():
        namespace, _, name = name.rpartition("::")
        name, _, overload = name.partition(".")
        packet = getattr(getattr(torch.ops, namespace or "aten"), name)
        found += [
            getattr(packet, each) for each in ([overload] if overload else packet.overloads())
        ]
    return frozenset(filter(_is_pure_kernel, found))


def _is_pure_kernel(op: Any) -> bool:
    """TorchScript has overloads of its own, for lists and numbers."""
    return not op._schema.is_mutable and torch._C._dispatch_has_kernel(op.name())


def converts(
    names: str, *, takes_complex: bool = False, refuses: Callable[..., str | None] = lambda *_: None
) -> Callable[[F], F]:
    def register(convert: F) -> F:
        CONVERTERS.update(
            dict.fromkeys(overloads(names), Converter(convert, takes_complex, refuses))
        )
        return convert

    return register
