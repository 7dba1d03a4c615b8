"""The ops on triangular matrices. Dimensions before the last two are a batch."""

from typing import Any

from terrazzo import ir
from terrazzo.define import Attr, Operand, Result, TypeVariable, kinds
from terrazzo.dialects.stablehlo.attributes import enumeration
from terrazzo.dialects.stablehlo.base import Checked, UsualForm, accept_clause, tensor_of
from terrazzo.dialects.stablehlo.claims import (
    equal,
    same_shape,
)
from terrazzo.dialects.stablehlo.elementwise import INEXACT
from terrazzo.dialects.stablehlo.quantized import baseline, or_quantized
from terrazzo.ir import Trait
from terrazzo.text import Parser

_MATRICES = TypeVariable(tensor_of(or_quantized(INEXACT)))


def check_square(op: ir.Operation, a: ir.ShapedType) -> None:
    if a.rank < 2 or not equal(a.shape[-1], a.shape[-2]):
        raise op.error(f"needs square matrices, but has a {a}")


def check_system(op: ir.Operation, a: ir.ShapedType, b: ir.ShapedType, left_side: bool) -> None:
    check_square(op, a)
    is_alike = (a.rank, baseline(a.element)) == (b.rank, baseline(b.element))
    is_alike = is_alike and same_shape(a.shape[:-2], b.shape[:-2])
    if not is_alike or not equal(a.shape[-1], b.shape[-2 if left_side else -1]):
        side = "left" if left_side else "right"
        raise op.error(f"cannot divide a {b} by a {a} on the {side}")


class Cholesky(UsualForm, name="stablehlo.cholesky", traits=(Trait.PURE,)):
    """L such that `a` is L L*, or U such that it is U* U. Only that triangle of `a` is read.

    The other triangle is zero. A matrix that is not positive definite gives all NaN.
    """

    a = Operand(_MATRICES)
    lower = Attr(kinds.BOOL, default=False)
    result = Result(_MATRICES)
    abbreviates = True
    dequantizes = True
    shown = ("lower",)

    def verify_sized(self) -> None:
        check_square(self, self.a.shaped)

    @classmethod
    def parse_clauses(cls, parser: Parser) -> dict[str, Any]:
        return {"lower": parser.parse_bool()} if accept_clause(parser, "lower") else {}

    def clauses(self) -> str:
        return f", lower = {self.attributes['lower']}" if "lower" in self.attributes else ""


class TriangularSolve(Checked, name="stablehlo.triangular_solve", traits=(Trait.PURE,)):
    """x such that `a` x is `b`, or else x `a` is. `lower` names the triangle before transposing.

    The other triangle is never read, and with `unit_diagonal` nor is the diagonal.
    """

    a = Operand(tensor_of(or_quantized(INEXACT)))
    b = Operand(_MATRICES)
    left_side = Attr(kinds.BOOL)
    lower = Attr(kinds.BOOL)
    unit_diagonal = Attr(kinds.BOOL)
    transpose_a = Attr(enumeration("transpose", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"))
    result = Result(_MATRICES)
    dequantizes = True

    def verify_sized(self) -> None:
        check_system(self, self.a.shaped, self.b.shaped, self.left_side)
