"""Takes zero points out of the inner loops of integer products and convolutions.

    (a - za) . (b - zb)  =  a . b  -  zb * sum(a)  -  za * sum(b - zb)

That leaves a product of bytes, for which there are dot instructions, and corrections for its
epilogue. Both sides are the same modulo 2**32, so no result changes.
"""

from collections.abc import Container
from typing import NamedTuple

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import INTEGER, bit_width, other_dimensions
from terrazzo.dialects.stablehlo.folds import splat_of
from terrazzo.lowering.quantized.contractions import targets_of, with_factors
from terrazzo.nn.quantization import broadcast_blocks, placed
from terrazzo.passes.canonicalize import canonicalize
from terrazzo.passes.cse import cse
from terrazzo.tensor import Shape, Tensor, constant, count_along, full, reduce_sum, replaced
from terrazzo.tensor.folding import folded, known

_VIEWS = hlo.Reshape, hlo.Slice, hlo.Reverse, hlo.BroadcastInDim, hlo.DynamicSlice, hlo.Gather
_MOST_VIEWS = 16  # Between a subtraction and its product.


class _Shifted(NamedTuple):
    """A factor that is `raw - zero`."""

    raw: Tensor  # Of at most 8 bits.
    zero: Tensor | None  # Of i32, with size 1 along each axis where it does not vary.

    def varies_only_along(self, axes: Container[int]) -> bool:
        counts = enumerate(() if self.zero is None else self.zero.shape)
        return all(count == 1 or axis in axes for axis, count in counts)

    def sums(self, axes: tuple[int, ...]) -> Tensor:
        """Those of `raw - zero`, along axes on which `zero` does not depend."""
        wide = self.raw.to(ir.i32)
        sums = reduce_sum(wide, axes, keepdims=True)
        return folded(sums if self.zero is None else sums - self.zero * count_along(wide, axes))


def fold_zero_points(module: ir.Operation) -> None:
    """Turn each i32 product of shifted bytes into one of bytes, and corrections.

    It needs ops decomposed.
    """
    products = [
        op
        for op in module.walk()
        if isinstance(op, hlo.DotGeneral | hlo.Convolution) and op.lhs.shaped.element is ir.i32
    ]
    for op in products:
        with ir.before(op):
            result = _without_zero_points(op)
        if result is not None:
            op.replace([result.value])
    if products:
        canonicalize(module)
        cse(module)


def _without_zero_points(op: hlo.DotGeneral | hlo.Convolution) -> Tensor | None:
    left, right = _shifted(Tensor(op.lhs)), _shifted(Tensor(op.rhs))
    if left is None or right is None or (left.zero is None and right.zero is None):
        return None
    if not all(map(_Shifted.varies_only_along, (left, right), targets_of(op))):
        return None
    return _dot(op, left, right) if isinstance(op, hlo.DotGeneral) else _convolve(op, left, right)


# --- Finding the zero points ---


def _shifted(x: Tensor, views: int = 0) -> _Shifted | None:
    if views > _MOST_VIEWS:
        return None
    match op := x.value.op:
        case hlo.Convert():
            raw = Tensor(op.operand)
            is_narrow = INTEGER.test(raw.element) and bit_width(raw.element) <= 8
            return _Shifted(raw, None) if is_narrow else None
        case hlo.Constant():
            return _shifted_constant(x)
        case hlo.Subtract() | hlo.Add():
            return _shifted_sum(op)
        case hlo.Transpose() if inner := _shifted(Tensor(op.operand), views + 1):
            zero = None if inner.zero is None else inner.zero.transpose(op.permutation)
            return _Shifted(inner.raw.transpose(op.permutation), zero)
    inner = _shifted(Tensor(op.operands[0]), views + 1) if isinstance(op, _VIEWS) else None
    if op is None or inner is None or not inner.varies_only_along(()):
        return None
    type = x.value.shaped.with_element(inner.raw.element)
    view = ir.insert(op.create([inner.raw.value, *op.operands[1:]], [type], dict(op.attributes)))
    zero = None if inner.zero is None else inner.zero.reshape([1] * x.rank)
    return _Shifted(Tensor(view.results[0]), zero)


def _shifted_sum(op: hlo.Subtract | hlo.Add) -> _Shifted | None:
    is_sum = isinstance(op, hlo.Add)
    for wide, offset in (op.operands, op.operands[::-1])[: 1 + is_sum]:
        inner = _shifted(Tensor(wide)) if isinstance(wide.op, hlo.Convert) else None
        if inner and (zero := _unbroadcast(Tensor(offset))) is not None:
            return _Shifted(inner.raw, folded(-zero if is_sum else zero))
    return None


def _shifted_constant(x: Tensor) -> _Shifted | None:
    """NumPy may have done the subtraction, before the program was traced."""
    array = known(x)
    if array is None or not array.size:
        return None
    low, high = int(array.min()), int(array.max())
    if high - low > 255:
        return None
    if low >= -128 and high < 128:
        return _Shifted(constant(array, ir.i8), None)
    zero = full([1] * x.rank, -low, ir.i32) if low else None
    return _Shifted(constant(array - low, ir.IntegerType(8, "u")), zero)


def _unbroadcast(x: Tensor) -> Tensor | None:
    """A smaller tensor of the same rank, of which `x` is a broadcast."""
    op = x.value.op
    if (splat := splat_of(x.value)) is not None:
        return full([1] * x.rank, splat.array[(0,) * splat.type.rank], x.element)
    if isinstance(op, hlo.BroadcastInDim):
        return placed(Tensor(op.operand), dict(enumerate(op.broadcast_dimensions)), x.rank)
    inner = _unbroadcast(Tensor(op.operand)) if isinstance(op, hlo.Convert) else None
    return None if inner is None else inner.to(x.element)


# --- Correcting for them ---


def _dot(op: hlo.DotGeneral, left: _Shifted, right: _Shifted) -> Tensor:
    result = with_factors(op, left.raw.to(ir.i32), right.raw.to(ir.i32))
    lefts, rights = targets_of(op)
    terms = (right, rights, _Shifted(left.raw, None), lefts), (left, lefts, right, rights)
    for own, own_targets, other, targets in terms:
        if own.zero is not None:
            sums = other.sums(other_dimensions(other.raw.rank, list(targets)))
            zero = placed(own.zero, own_targets, result.rank)
            result = result - _small_product(zero, placed(sums, targets, result.rank))
    return result


def _small_product(first: Tensor, second: Tensor) -> Tensor:
    """It is folded only if that makes no constant of a new size."""
    return folded(first * second) if first.size == 1 or second.size == 1 else first * second


def _convolve(op: hlo.Convolution, image: _Shifted, kernel: _Shifted) -> Tensor:
    """Padding and the holes of a dilated image stand for the zero point, and not for a raw 0."""
    raw, has_holes = image.raw, any(step > 1 for step in op.lhs_dilation)
    has_gaps = has_holes or any(edge != 0 for edges in op.padding for edge in edges)
    # A transposed convolution skips its holes later, so those are never filled.
    if has_gaps and not has_holes and (fill := _raw_zero_point(image)) is not None:
        axes = op.dimension_numbers.input_spatial_dimensions
        raw, has_gaps = raw.pad(dict(zip(axes, op.padding, strict=True)), fill), False
        del op.attributes["padding"]
    result = with_factors(op, raw.to(ir.i32), kernel.raw.to(ir.i32))
    targets = targets_of(op)[1]
    if kernel.zero is not None:
        sums = broadcast_blocks(_window_sums(op, raw.to(ir.i32)), result.shape)
        result = result - sums * placed(kernel.zero, targets, result.rank)
    if image.zero is not None:
        if has_gaps:
            sums = _sums_over_image(op, kernel)
        else:
            sums = kernel.sums(other_dimensions(raw.rank, list(targets)))
            sums = placed(sums, targets, result.rank)
        result = result - _small_product(image.zero, sums)
    return result


def _raw_zero_point(x: _Shifted) -> int | None:
    """If it is known, and the raw type can hold it."""
    zero, element = None if x.zero is None else known(x.zero), x.raw.element
    assert isinstance(element, ir.IntegerType)
    return zero.item() if zero is not None and element.wrap(zero.item()) == zero.item() else None


def _window_sums(op: hlo.Convolution, image: Tensor) -> Tensor:
    """The sum of the image in each window, with one feature for each group."""
    layout, groups = op.dimension_numbers, op.feature_group_count
    axis, outputs = layout.input_feature_dimension, groups * op.batch_group_count
    grouped = image.reshape(replaced(image.shape, axis, groups, image.shape[axis] // groups))
    shape = replaced(op.rhs.shaped.shape, layout.kernel_input_feature_dimension, 1)
    ones = full(replaced(shape, layout.kernel_output_feature_dimension, outputs), 1, ir.i32)
    shape = replaced(op.result.shaped.shape, layout.output_feature_dimension, outputs)
    return _slide(op, reduce_sum(grouped, [axis + 1]), ones, shape)


def _sums_over_image(op: hlo.Convolution, kernel: _Shifted) -> Tensor:
    """For each window, the sum of the kernel's taps that lie on elements of the image."""
    layout = op.dimension_numbers
    axes = layout.input_spatial_dimensions
    ones = full((n if i in axes else 1 for i, n in enumerate(op.lhs.shaped.shape)), 1, ir.i32)
    taps = kernel.sums((layout.kernel_input_feature_dimension,))
    shape = replaced(op.result.shaped.shape, layout.output_batch_dimension, 1)
    return _slide(op, ones, taps, shape, is_grouped=False)


def _slide(
    op: hlo.Convolution, image: Tensor, kernel: Tensor, shape: Shape, is_grouped: bool = True
) -> Tensor:
    """Another convolution with the same windows."""
    attributes = {name: a for name, a in op.attributes.items() if name in op.property_names}
    twin = op.create([image.value, kernel.value], [ir.TensorType(shape, ir.i32)], attributes)
    if not is_grouped:
        twin.feature_group_count = twin.batch_group_count = 1
    return Tensor(ir.insert(twin).result)
