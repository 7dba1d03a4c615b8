"""The casts between a quantized type and the two types that it is made of."""

from terrazzo import ir
from terrazzo.define import Constraint, Op, Operand, Result
from terrazzo.define.constraints import FLOAT, SIGNLESS, instance_of
from terrazzo.dialects.quant.types import QuantizedType, UniformType
from terrazzo.ir import Trait
from terrazzo.rewrite import CANONICAL, m

_TENSORS = (ir.TensorType, ir.UnrankedTensorType)
_QUANTIZED = instance_of(QuantizedType, "a quantized type")


def _scalar_or_tensor(element: Constraint) -> Constraint:
    return Constraint(
        f"{element.description}, or a tensor of those",
        lambda type: element.test(type.element if isinstance(type, _TENSORS) else type),
    )


def _form(type: ir.Type) -> object:
    return type.shape if isinstance(type, ir.TensorType) else isinstance(type, _TENSORS)


class Cast(Op, traits=(Trait.PURE,)):
    """One side is quantized, and both have the same shape."""

    input: Operand
    result: Result
    syntax = "$input attr-dict `:` type($input) `to` type($result)"

    def verify(self) -> None:
        if _form(self.input.type) != _form(self.result.type):
            raise self.error(f"cannot change the shape of {self.input.type} to {self.result.type}")
        match ir.element_of(self.input.type), ir.element_of(self.result.type):
            case QuantizedType(), QuantizedType():
                raise self.error("cannot have a quantized type on both sides")
            case (QuantizedType() as quantized, plain) | (plain, QuantizedType() as quantized):
                self._check_plain(plain, quantized)
                self._check_shape(quantized)
            case _:
                raise self.error("needs a quantized type on one side")

    def _check_plain(self, plain: ir.Type, quantized: QuantizedType) -> None:
        if plain is not getattr(quantized, "expressed", None):
            raise self.error(f"needs {plain} to be the expressed type of {quantized}")

    def _check_shape(self, element: QuantizedType) -> None:
        type = self.input.type
        if not isinstance(element, UniformType) or element.is_per_tensor:
            return
        if isinstance(type, ir.TensorType):
            element.check_fits(self, type.shape)
        elif element.blocks is not None:
            raise self.error("needs a ranked tensor, to have a scale for each block")
        elif not isinstance(type, _TENSORS):
            raise self.error("needs a tensor, to have scales along an axis")


class QuantizeCast(Cast, name="quant.qcast"):
    """Rounds floats to a quantized type, as `stablehlo.uniform_quantize` does."""

    input = Operand(_scalar_or_tensor(FLOAT))
    result = Result(_scalar_or_tensor(_QUANTIZED))


class DequantizeCast(Cast, name="quant.dcast"):
    """The floats that quantized values stand for."""

    input = Operand(_scalar_or_tensor(_QUANTIZED))
    result = Result(_scalar_or_tensor(FLOAT))


class StorageCast(Cast, name="quant.scast"):
    """Reads a quantized value as its bits, or the reverse."""

    input = Operand(_scalar_or_tensor(SIGNLESS | _QUANTIZED))
    result = Result(_scalar_or_tensor(SIGNLESS | _QUANTIZED))

    def _check_plain(self, plain: ir.Type, quantized: QuantizedType) -> None:
        storage = getattr(quantized, "storage", None)
        if storage is None or plain is not ir.IntegerType(storage.type.width):
            raise self.error(f"needs {plain} to be the storage type of {quantized}")


@CANONICAL.rule(m.op(StorageCast, m.op(StorageCast, m.any("source"))))
def drop_inverse_storage_casts(root: StorageCast, source: ir.Value) -> ir.Value | None:
    """MLIR also drops a `qcast` and its `dcast`. We do not, since they round."""
    return source if source.type is root.result.type else None
