"""The ops that take sizes as operands. `infer-sizes` turns them into plain ops where it can.

Where the types are static, an operand that only repeats the shape of the result is never read.
"""

from terrazzo import ir
from terrazzo.define import Attr, Operand, Result, kinds
from terrazzo.dialects.stablehlo.attributes import GatherDimensionNumbers
from terrazzo.dialects.stablehlo.base import (
    INTEGER,
    SCALAR,
    SIGNATURE,
    TENSOR,
    Checked,
    Shape,
    UsualForm,
    other_dimensions,
    scalar_type,
    sizes_at,
    tensor_of,
)
from terrazzo.dialects.stablehlo.claims import ordered, same_shape
from terrazzo.dialects.stablehlo.contractions import Convolving
from terrazzo.dialects.stablehlo.elementwise import NUMBER
from terrazzo.dialects.stablehlo.indexing import check_gather
from terrazzo.dialects.stablehlo.quantized import or_quantized
from terrazzo.dialects.stablehlo.shapes import check_broadcast, check_reshape
from terrazzo.ir import Trait
from terrazzo.support.sizes import least

SIZES = tensor_of(INTEGER)


def _check_vectors(op: Checked, rank: int, *names: str) -> None:
    for name in names:
        op.check_shape(f"'{name}'", getattr(op, name), [rank])


def check_repeats(op: Checked, name: str, shape: Shape) -> None:
    _check_vectors(op, len(shape), name)
    given = ir.constant_of(getattr(op, name))
    if isinstance(given, ir.DenseElements) and not same_shape(sizes := given.array.tolist(), shape):
        raise op.error(f"needs '{name}' to be {list(shape)}, but it is {sizes}")


class GetDimensionSize(Checked, name="stablehlo.get_dimension_size", traits=(Trait.PURE,)):
    operand = Operand(TENSOR)
    dimension = Attr(kinds.I64)
    result = Result(scalar_type(ir.i32))
    quantization = "any"
    syntax = f"$operand `,` `dim` `=` $dimension {SIGNATURE}"

    @property
    def size(self) -> int:
        return self.operand.shaped.shape[self.dimension]

    def verify_sized(self) -> None:
        self.check_dimensions("'dimension'", [self.dimension], self.operand.shaped.rank)
        if not ordered(self.size, 2**31 - 1):
            raise self.error(f"cannot give the size {self.size} as an i32")


class SetDimensionSize(Checked, name="stablehlo.set_dimension_size", traits=(Trait.PURE,)):
    """Keeps the first `size` elements along a dimension. Any that the operand lacks are zero."""

    operand = Operand(TENSOR)
    size = Operand(scalar_type(ir.i32))
    dimension = Attr(kinds.I64)
    result = Result(TENSOR)
    syntax = f"$operand `,` $size `,` `dim` `=` $dimension {SIGNATURE}"

    def verify_sized(self) -> None:
        operand, axis = self.operand.shaped, self.dimension
        self.check_dimensions("'dimension'", [axis], operand.rank)
        self.check_length("the shape of its result", self.result.shaped.shape, operand.rank)
        size = self.result.shaped.shape[axis]
        shape = (*operand.shape[:axis], size, *operand.shape[axis + 1 :])
        self.check_result(shape, operand.element)


class DynamicIota(Checked, name="stablehlo.dynamic_iota", traits=(Trait.PURE,)):
    output_shape = Operand(SIZES)
    iota_dimension = Attr(kinds.I64)
    result = Result(tensor_of(or_quantized(NUMBER)))
    quantization = "any"
    dequantizes = True
    syntax = f"$output_shape `,` `dim` `=` $iota_dimension {SIGNATURE}"

    def verify_sized(self) -> None:
        self.check_dimensions("'iota_dimension'", [self.iota_dimension], self.result.shaped.rank)
        check_repeats(self, "output_shape", self.result.shaped.shape)


class DynamicReshape(UsualForm, name="stablehlo.dynamic_reshape", traits=(Trait.PURE,)):
    operand = Operand(TENSOR)
    output_shape = Operand(SIZES)
    result = Result(TENSOR)
    quantization = "any"

    def verify_sized(self) -> None:
        check_reshape(self)
        check_repeats(self, "output_shape", self.result.shaped.shape)


class DynamicBroadcastInDim(
    Checked, name="stablehlo.dynamic_broadcast_in_dim", traits=(Trait.PURE,)
):
    operand = Operand(TENSOR)
    output_dimensions = Operand(SIZES)
    broadcast_dimensions = Attr(kinds.I64_ARRAY)
    result = Result(TENSOR)
    known_expanding_dimensions = Attr(kinds.I64_ARRAY, default=None)
    known_nonexpanding_dimensions = Attr(kinds.I64_ARRAY, default=None)
    quantization = "any"
    syntax = f"$operand `,` $output_dimensions `,` `dims` `=` $broadcast_dimensions {SIGNATURE}"

    def verify_sized(self) -> None:
        check_broadcast(self, self.broadcast_dimensions)
        check_repeats(self, "output_dimensions", self.result.shaped.shape)


class DynamicPad(UsualForm, name="stablehlo.dynamic_pad", traits=(Trait.PURE,)):
    operand = Operand(TENSOR)
    padding_value = Operand(SCALAR)
    edge_padding_low = Operand(SIZES)
    edge_padding_high = Operand(SIZES)
    interior_padding = Operand(SIZES)
    result = Result(TENSOR)

    def verify_sized(self) -> None:
        operand = self.operand.shaped
        self.check_element("'padding_value'", self.padding_value, operand.element)
        self.check_element("its result", self.result, operand.element)
        self.check_length("the shape of its result", self.result.shaped.shape, operand.rank)
        amounts = "edge_padding_low", "edge_padding_high", "interior_padding"
        _check_vectors(self, operand.rank, *amounts)


class RealDynamicSlice(UsualForm, name="stablehlo.real_dynamic_slice", traits=(Trait.PURE,)):
    """A `slice` whose ranges are operands. A start is clamped so that the whole slice fits."""

    operand = Operand(TENSOR)
    start_indices = Operand(SIZES)
    limit_indices = Operand(SIZES)
    strides = Operand(SIZES)
    result = Result(TENSOR)

    def verify_sized(self) -> None:
        operand, result = self.operand.shaped, self.result.shaped
        self.check_element("its result", self.result, operand.element)
        self.check_length("the shape of its result", result.shape, operand.rank)
        _check_vectors(self, operand.rank, "start_indices", "limit_indices", "strides")
        if not all(map(ordered, result.shape, operand.shape)):
            raise self.error(f"cannot take {result} out of {operand}")


class DynamicGather(Checked, name="stablehlo.dynamic_gather", traits=(Trait.PURE,)):
    operand = Operand(TENSOR)
    start_indices = Operand(tensor_of(INTEGER))
    sizes = Operand(SIZES)
    dimension_numbers = Attr(kinds.attribute_of(GatherDimensionNumbers, "a #stablehlo.gather"))
    result = Result(TENSOR)
    indices_are_sorted = Attr(kinds.BOOL, default=False)

    @property
    def slice_sizes(self) -> Shape:
        """As the result's type shows them."""
        numbers, shape = self.dimension_numbers, self.operand.shaped.shape
        dropped = numbers.collapsed_slice_dims + numbers.operand_batching_dims
        spanned = other_dimensions(len(shape), dropped)
        shown = sizes_at(self.result.shaped.shape, numbers.offset_dims)
        window = dict(zip(spanned, shown, strict=False))
        return tuple(window.get(axis, least(size, 1)) for axis, size in enumerate(shape))

    def verify_sized(self) -> None:
        numbers = self.dimension_numbers
        self.check_dimensions("'offset_dims'", numbers.offset_dims, self.result.shaped.rank)
        check_gather(self, numbers, self.slice_sizes)
        _check_vectors(self, self.operand.shaped.rank, "sizes")


class DynamicConv(Convolving, name="stablehlo.dynamic_conv"):
    """A convolution whose padding is an operand."""

    padding = Operand(SIZES)

    def spatial_sizes(self, space: Shape, window: Shape) -> Shape:
        self.check_shape("'padding'", self.padding, (self.window_rank, 2))
        return sizes_at(self.result.shaped.shape, self.dimension_numbers.output_spatial_dimensions)
