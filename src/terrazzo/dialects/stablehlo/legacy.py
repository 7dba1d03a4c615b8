"""The ops that the specification has dropped, and that older exports still hold."""

import math
import re
from typing import Any

from terrazzo.define import Attr, Operand, Result, kinds
from terrazzo.dialects.stablehlo.base import (
    INTEGER,
    SIGNATURE,
    TENSOR,
    Checked,
    UsualForm,
    tensor_of,
)
from terrazzo.dialects.stablehlo.claims import (
    ordered,
    same_shape,
)
from terrazzo.ir import Trait
from terrazzo.support.sizes import least
from terrazzo.text import Parser

_FORMULA = re.compile(r"[A-Za-z]*(,[A-Za-z]*)*->[A-Za-z]*")


class Broadcast(Checked, name="stablehlo.broadcast", traits=(Trait.PURE,)):
    """Adds dimensions before those of the operand."""

    operand = Operand(TENSOR)
    broadcast_sizes = Attr(kinds.SIZES)
    result = Result(TENSOR)
    syntax = f"$operand `,` `sizes` `=` $broadcast_sizes {SIGNATURE}"

    def verify_sized(self) -> None:
        operand = self.operand.shaped
        self.check_result(self.broadcast_sizes + operand.shape, operand.element)


class TorchIndexSelect(Checked, name="stablehlo.torch_index_select", traits=(Trait.PURE,)):
    """Takes slices along `dim`. The first `batch_dims` dimensions are shared with `index`."""

    operand = Operand(TENSOR)
    index = Operand(tensor_of(INTEGER))
    dim = Attr(kinds.I64)
    batch_dims = Attr(kinds.I64)
    result = Result(TENSOR)

    @property
    def axis(self) -> int:
        return self.dim + (self.operand.shaped.rank if self.dim < 0 else 0)

    @property
    def batch_rank(self) -> int:
        return self.batch_dims + (self.index.shaped.rank if self.batch_dims < 0 else 0)

    def verify_sized(self) -> None:
        shape, index = self.operand.shaped.shape, self.index.shaped.shape
        axis, batch = self.axis, self.batch_rank
        self.check_dimensions("'dim'", [axis], len(shape))
        if not 0 <= batch <= axis or not same_shape(shape[:batch], index[:batch]):
            raise self.error(f"cannot share {self.batch_dims} dimensions before 'dim' with 'index'")
        selected = shape[:axis] + index[batch:] + shape[axis + 1 :]
        self.check_result(selected, self.operand.shaped.element)
        if not ordered(math.prod(least(size, 1) for size in selected), shape[axis]):
            raise self.error("cannot select from an empty dimension")


class Summation(UsualForm, traits=(Trait.PURE,)):
    """A sum of products by a formula such as "ab,bc->ac"."""

    einsum_config = Attr(kinds.STRING)
    quantization = "none"
    shown = ("einsum_config",)
    result: Result  # Each member declares it, after its operands.

    @property
    def subscripts(self) -> list[str]:
        """Those of each operand, and then those of the result."""
        return re.split(",|->", self.einsum_config.replace(" ", ""))

    def verify_sized(self) -> None:
        if not _FORMULA.fullmatch(self.einsum_config.replace(" ", "")):
            raise self.error(f'needs a formula such as "ab,bc->ac", not "{self.einsum_config}"')
        *inputs, output = self.subscripts
        self.check_length("the operands of its formula", inputs, len(self.operands))
        sizes: dict[str, int] = {}
        for letters, value in zip(self.subscripts, (*self.operands, self.result), strict=True):
            if len(set(letters)) < len(letters):
                raise self.error(f"repeats a letter in '{letters}', which is not supported")
            self.check_length(f"the shape of '{letters}'", value.shaped.shape, len(letters))
            known = map(sizes.setdefault, letters, value.shaped.shape)
            self.check_shape(f"'{letters}'", value, known)
        if not set(output) <= set("".join(inputs)):
            raise self.error(f"has a letter in '{output}' that no operand has")

    @classmethod
    def parse_clauses(cls, parser: Parser) -> dict[str, Any]:
        parser.expect(",", "config", "=")
        return {"einsum_config": parser.parse_string()}

    def clauses(self) -> str:
        return f", config = {kinds.STRING.text(self.einsum_config)}"


class Einsum(Summation, name="stablehlo.einsum"):
    lhs = Operand(TENSOR)
    rhs = Operand(TENSOR)
    result = Result(TENSOR)


class UnaryEinsum(Summation, name="stablehlo.unary_einsum"):
    operand = Operand(TENSOR)
    result = Result(TENSOR)
