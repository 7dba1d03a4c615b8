"""Where each declared field of an op lives among its flat operands, results and regions."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from terrazzo import ir
from terrazzo.define.constraints import Bindings, Derived
from terrazzo.define.fields import (
    REQUIRED,
    Attr,
    Body,
    Field,
    OperandField,
    RegionField,
    ResultField,
    SuccessorField,
    ValueField,
)
from terrazzo.define.kinds import I32_ARRAY
from terrazzo.support import plural

SEGMENTS = "operandSegmentSizes"


class Layout:
    def __init__(self, fields: Sequence[Field], equal_groups: bool) -> None:
        self.fields = {field.name: field for field in fields}
        self.operands = [f for f in fields if isinstance(f, OperandField)]
        self.results = [f for f in fields if isinstance(f, ResultField)]
        self.attributes: list[Attr[Any]] = [f for f in fields if isinstance(f, Attr)]
        self.regions = [f for f in fields if isinstance(f, RegionField)]
        self.successors = [f for f in fields if isinstance(f, SuccessorField)]
        for group in (self.results, self.regions, self.successors):
            if len(varied := [field.name for field in group if field.arity != "one"]) > 1:
                raise TypeError(f"only one of {ir.commas(varied)} may vary in length")
        self._groups = sum(field.arity != "one" for field in self.operands)
        # With several groups of operands, an attribute holds their sizes unless they are equal.
        self.has_segments = self._groups > 1 and not equal_groups
        self.spans: dict[Field, slice] = (
            _spans(self.results) | _spans(self.regions) | _spans(self.successors)
        )
        if self._groups < 2:
            self.spans |= _spans(self.operands)
        self._operand_spans: dict[ir.Attribute | int, dict[OperandField, slice]] = {}
        # Variables are bound before the types that derive from them are checked.
        values: list[ValueField] = [*self.operands, *self.results]
        self._typed = sorted(values, key=lambda field: isinstance(field.constraint, Derived))
        bound = {field.constraint for field in self.operands if field.arity == "one"}
        self.inferred = {
            f for f in self.results if f.arity == "one" and f.constraint.is_inferable(bound)
        }
        given = [field for field in fields if field not in self.inferred]
        self.parameters = sorted(given, key=lambda field: field.default is not REQUIRED)

    def _sizes(self, op: ir.Operation) -> Sequence[int]:
        """How many operands each field has, where that takes more than counting."""
        if self.has_segments:
            return I32_ARRAY.unwrap(op.attributes[SEGMENTS])
        each = (len(op.operands) - len(self.operands) + self._groups) // self._groups
        return [1 if field.arity == "one" else each for field in self.operands]

    def operand_span(self, field: OperandField, op: ir.Operation) -> slice:
        """For a field that is not in `spans`, because its place differs from op to op."""
        key = op.attributes[SEGMENTS] if self.has_segments else len(op.operands)
        spans = self._operand_spans.get(key)
        if spans is None:
            ends = list(accumulate(self._sizes(op), initial=0))
            spans = dict(zip(self.operands, map(slice, ends, ends[1:]), strict=False))
            self._operand_spans[key] = spans
        return spans[field]

    def check_arguments(
        self, class_name: str, positional: Sequence[Any], named: dict[str, Any]
    ) -> None:
        """Explains why a constructor has failed, if it was given something else for a value."""
        given = dict(zip((f.name for f in self.parameters), positional, strict=False)) | named
        for field in self.operands:
            argument = given.get(field.name)
            for item in argument if isinstance(argument, list | tuple) else [argument]:
                if item is not None and not isinstance(item, ir.Value):
                    raise TypeError(
                        f"{class_name} needs a value for '{field.name}', such as an op's result, "
                        f"but got {item!r}"
                    ) from None

    def check(self, op: Any) -> None:
        """Raises an error where the op's parts are not as declared."""
        _check_count(op, self.operands, len(op.operands), "operand")
        _check_count(op, self.results, len(op.results), "result")
        _check_count(op, self.regions, len(op.regions), "region")
        _check_count(op, self.successors, len(op.successors), "successor")
        if self._groups > 1:
            self._check_groups(op)
        for attribute in self.attributes:
            _check_attribute(op, attribute)
        bindings: Bindings = {}
        for field in self._typed:
            for value in field.values(op):
                if field.constraint.accepts(value.type, bindings):
                    continue
                inferred = field.constraint.infer(bindings)
                if inferred is None or not op.tolerates(value.type, inferred):
                    wanted = field.constraint.describe(bindings)
                    raise op.error(f"needs '{field.name}' to be {wanted}, but it is {value.type}")
        for region in self.regions:
            if isinstance(region, Body) and len(op.regions[self.spans[region]][0].blocks) != 1:
                raise op.error(f"needs exactly one block in '{region.name}'")

    def _check_groups(self, op: ir.Operation) -> None:
        if self.has_segments and not I32_ARRAY.accepts(op.attributes.get(SEGMENTS, ir.UnitAttr())):
            raise op.error(f"needs the attribute '{SEGMENTS}', {I32_ARRAY.description}")
        sizes = self._sizes(op)
        if len(sizes) != len(self.operands) or sum(sizes) != len(op.operands) or min(sizes) < 0:
            raise op.error(
                f"cannot share its operands among {ir.commas(f.name for f in self.operands)}"
            )
        for field, size in zip(self.operands, sizes, strict=True):
            _check_count(op, [field], size, f"'{field.name}' operand")


def _spans(fields: Sequence[Field]) -> dict[Field, slice]:
    """Fields after the one of varying length are counted from the end."""
    spans, varied = {}, False
    for position, field in enumerate(fields):
        start = position - len(fields) if varied else position
        varied |= field.arity != "one"
        stop = position + 1 - len(fields) if varied else position + 1
        spans[field] = slice(start, stop or None)
    return spans


def _check_count(op: ir.Operation, fields: Sequence[Field], count: int, noun: str) -> None:
    if count == len(fields):
        return
    least = sum(field.arity == "one" for field in fields)
    unbounded = any(field.arity == "any" for field in fields)
    if count < least or (count > len(fields) and not unbounded):
        limit = "" if least == len(fields) else "at least " if count < least else "at most "
        wanted = plural(least if count < least else len(fields), noun)
        raise op.error(f"needs {limit}{wanted}, but has {count}")


def _check_attribute(op: ir.Operation, field: Attr[Any]) -> None:
    attribute = op.attributes.get(field.key)
    if attribute is None and field.default is REQUIRED:
        raise op.error(f"needs the attribute '{field.key}'")
    if attribute is not None and not field.kind.accepts(attribute):
        raise op.error(f"needs '{field.key}' to be {field.kind.description}, but it is {attribute}")
