"""Normalisation by the mean and variance of each feature, over all the other dimensions."""

from terrazzo import ir
from terrazzo.define import Attr, Operand, Result, TypeVariable, kinds
from terrazzo.dialects.stablehlo.base import FLOAT, Checked, tensor_of
from terrazzo.dialects.stablehlo.quantized import or_quantized
from terrazzo.ir import Trait

_DATA = TypeVariable(tensor_of(or_quantized(FLOAT)))
_FEATURES = TypeVariable(tensor_of(or_quantized(FLOAT)))
_F32 = kinds.Kind[float](
    "a float of type f32",
    accepts=lambda a: isinstance(a, ir.FloatAttr) and a.type is ir.f32,
    wrap=lambda value: ir.number_attr(value, ir.f32),
    unwrap=lambda attribute: attribute.value,
    parse=lambda parser: parser.parse_number(ir.f32).value,
    text=str,
)


class BatchNorm(Checked, traits=(Trait.PURE,)):
    operand = Operand(_DATA)
    scale = Operand(_FEATURES)
    epsilon = Attr(_F32)
    feature_index = Attr(kinds.I64)
    dequantizes = True

    def verify_sized(self) -> None:
        operand = self.operand.shaped
        self.check_dimensions("'feature_index'", [self.feature_index], operand.rank)
        self.check_shape("'scale'", self.scale, [operand.shape[self.feature_index]])
        self.check_element("'scale'", self.scale, operand.element)


class BatchNormInference(BatchNorm, name="stablehlo.batch_norm_inference"):
    offset = Operand(_FEATURES)
    mean = Operand(_FEATURES)
    variance = Operand(_FEATURES)
    result = Result(_DATA)


class BatchNormTraining(BatchNorm, name="stablehlo.batch_norm_training"):
    offset = Operand(_FEATURES)
    output = Result(_DATA)
    batch_mean = Result(_FEATURES)
    batch_var = Result(_FEATURES)


class BatchNormGrad(BatchNorm, name="stablehlo.batch_norm_grad"):
    mean = Operand(_FEATURES)
    variance = Operand(_FEATURES)
    grad_output = Operand(_DATA)
    grad_operand = Result(_DATA)
    grad_scale = Result(_FEATURES)
    grad_offset = Result(_FEATURES)
