"""Plain ops in place of those that take sizes as operands, and of JAX's custom calls for them.

A new op may leave a `?` in its results, where its verifier can tell what that is.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from terrazzo import ir, tensor
from terrazzo.define import kinds
from terrazzo.dialects import chlo, func
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import INTEGER, TENSOR, Shape, tensor_of
from terrazzo.dialects.stablehlo.claims import is_open
from terrazzo.dialects.stablehlo.windows import PADDING
from terrazzo.lowering.infer_sizes.inference import Inference, resized
from terrazzo.lowering.infer_sizes.numbers import Number
from terrazzo.lowering.infer_sizes.requirements import subject
from terrazzo.support import plural
from terrazzo.support.numbers import ceil_div
from terrazzo.support.sizes import (
    Requirement,
    Size,
    at_most,
    greatest,
    is_below,
    least,
    plain_text,
)
from terrazzo.tensor import Tensor

Values = Sequence[ir.Value]

_NAMING = "terrazzo.name_size"  # A custom call of this pass's own, which outlives inlining.
_SHAPE_OPERANDS = "indices_of_shape_operands"


def make_plain(inference: Inference, op: ir.Operation) -> Values | None:
    """The values to replace the op with, or None if it may stay."""
    if not isinstance(op, hlo.CustomCall):
        simplify = _OPS.get(type(op))
    elif _SHAPE_OPERANDS in op.attributes:
        simplify = _drop_shape_operands
    else:
        simplify = _CALLS.get(op.call_target_name)
    outcome = simplify(inference, op) if simplify else None
    if isinstance(outcome, ir.Value):
        return [outcome]
    return outcome.results if isinstance(outcome, ir.Operation) else outcome


def needs_inference(op: ir.Operation) -> bool:
    """For an op that is about sizes, even where every type is static."""
    if not isinstance(op, hlo.CustomCall):
        return True
    return op.call_target_name in _CALLS or _SHAPE_OPERANDS in op.attributes


# --- Reading operands ---


def _numbers(inference: Inference, op: ir.Operation, value: ir.Value, count: int) -> list[Number]:
    if not tensor_of(INTEGER).test(value.type) or value.shaped.size != count:
        raise op.error(f"needs {count} integers as sizes, but has a {value.type}")
    return inference.numbers.of(value)


def _formulas(inference: Inference, op: ir.Operation, value: ir.Value, count: int) -> Shape | None:
    """None if any depends on data."""
    numbers = _numbers(inference, op, value, count)
    if any(number.is_data for number in numbers):
        return None
    return tuple(inference.formula(op, number) for number in numbers)


def _element(vector: ir.Value, position: int) -> Tensor:
    """Shapes are put together from scalars, so this is most often one of those."""
    vector, position = _origin(vector, position)
    if not vector.shaped.rank:
        return Tensor(vector)
    return Tensor(vector).flatten().slice(0, position, position + 1).reshape(())


def _origin(vector: ir.Value, position: int) -> tuple[ir.Value, int]:
    """Where an element was before it was moved."""
    while True:
        op = vector.op
        if isinstance(op, hlo.Concatenate) and op.dimension == 0:
            for vector in op.inputs:
                if position < vector.shaped.size:
                    break
                position -= vector.shaped.size
        elif isinstance(op, hlo.Reshape):
            vector = op.operand
        elif isinstance(op, hlo.BroadcastInDim) and op.operand.shaped.size == 1:
            vector, position = op.operand, 0
        else:
            return vector, position


def _size(
    inference: Inference,
    op: ir.Operation,
    number: Number,
    actual: Callable[[], Tensor],
    declared: Size,
    bound: Size | None,
) -> Size:
    """Where a type has the size, data that should only repeat it is not read."""
    if number.is_data:
        is_unknown = declared == ir.DYNAMIC
        return inference.measure(op, number, actual, bound) if is_unknown else declared
    size = inference.formula(op, number)
    if declared not in (ir.DYNAMIC, size):
        inference.equate(op, size, declared)
        return declared
    if is_below(size, 0):
        raise op.error(f"would give the size {plain_text(size)}")
    return size


def _sizes(
    inference: Inference,
    op: ir.Operation,
    vector: ir.Value,
    declared: Sequence[Size],
    bounds: Sequence[Size | None],
) -> Shape:
    numbers = _numbers(inference, op, vector, len(declared))
    return tuple(
        _size(inference, op, number, partial(_element, vector, i), declared[i], bounds[i])
        for i, number in enumerate(numbers)
    )


def _type_of(inference: Inference, result: ir.Value, shape: ir.Value) -> ir.TensorType:
    """For a result whose shape is an operand."""
    op, bounds = result.op, inference.bounds_of(result)
    assert op is not None
    return ir.TensorType(
        _sizes(inference, op, shape, result.shaped.shape, bounds), result.shaped.element
    )


def _open(value: ir.Value) -> ir.TensorType:
    return ir.TensorType((ir.DYNAMIC,) * value.shaped.rank, value.shaped.element)


# --- Ops ---


def _dimension_size(inference: Inference, op: hlo.GetDimensionSize) -> ir.Value:
    return tensor.scalar(op.size, ir.i32).value


def _iota(inference: Inference, op: hlo.DynamicIota) -> hlo.Iota:
    return hlo.Iota(op.iota_dimension, _type_of(inference, op.result, op.output_shape))


def _dynamic_reshape(inference: Inference, op: hlo.DynamicReshape) -> hlo.Reshape:
    return hlo.Reshape(op.operand, _type_of(inference, op.result, op.output_shape))


def _reshape(inference: Inference, op: hlo.Reshape) -> hlo.Reshape | None:
    """Products that are equal only by a requirement meet in one axis."""
    old, new = op.operand.shaped, op.result.shaped
    if is_open(new) or old.size == new.size:
        return None
    inference.equate(op, old.size, new.size)
    flat = hlo.Reshape(op.operand, old.with_shape((old.size,))).result
    return hlo.Reshape(resized(flat, [new.size]), new)


def _dynamic_broadcast(inference: Inference, op: hlo.DynamicBroadcastInDim) -> hlo.BroadcastInDim:
    type, shape = _type_of(inference, op.result, op.output_dimensions), [*op.operand.shaped.shape]
    for axis, target in enumerate(op.broadcast_dimensions):
        if axis in (op.known_expanding_dimensions or ()):
            wanted: Size = 1
        elif axis in (op.known_nonexpanding_dimensions or ()) and shape[axis] != 1:
            wanted = type.shape[target]
        else:
            continue
        inference.equate(op, shape[axis], wanted)
        shape[axis] = wanted
    return hlo.BroadcastInDim(resized(op.operand, shape), op.broadcast_dimensions, type)


def _broadcast(inference: Inference, op: hlo.BroadcastInDim) -> hlo.BroadcastInDim | None:
    """A symbolic size never grows in a plain broadcast, though it may be 1."""
    x, type = op.operand, op.result.shaped
    if is_open(type):
        return None
    for axis, target in enumerate(type.shape[i] for i in op.broadcast_dimensions):
        size = x.shaped.shape[axis]
        if size in (1, target):
            continue
        if is_below(1, size) or target == 1:
            inference.equate(op, size, target)
            x = resized(x, _with(x.shaped.shape, axis, target))
        else:
            misfit = least(greatest(size - 1, 1 - size), greatest(size - target, target - size))
            wish = f"needs {plain_text(size)} to be 1 or {plain_text(target)}"
            message = f"{subject(op)} {wish}, but these are {{0}} and {{1}}"
            inference.require(op, Requirement(-misfit, message, (size, target)))
            x = _kept_or_repeated(Tensor(x), axis, target).value
    return None if x is op.operand else hlo.BroadcastInDim(x, op.broadcast_dimensions, type)


def _with(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _kept_or_repeated(x: Tensor, axis: int, target: Size) -> Tensor:
    """An axis whose size is either 1 or `target`, at the size `target`."""
    size = x.shape[axis]
    kept, first = (x.pad({axis: (0, length - size)}, 0) for length in (target, 1))
    repeated = first.broadcast(kept.shape, range(len(x.shape)))
    return tensor.where(tensor.scalar(size, ir.i32) == 1, repeated, kept)


def _pad(inference: Inference, op: hlo.DynamicPad) -> hlo.Pad | None:
    rank, vectors = op.operand.shaped.rank, op.operands[2:]
    amounts = [_formulas(inference, op, vector, rank) for vector in vectors]
    if None not in amounts:
        return hlo.Pad(op.operand, op.padding_value, *amounts, op.result.type)
    shape, bounds = [], inference.bounds_of(op.result)
    for axis, size in enumerate(op.operand.shaped.shape):
        low, high, gap = numbers = [inference.numbers.of(vector)[axis] for vector in vectors]
        gaps = greatest(size - 1, 0)
        needs = tuple(need for number in numbers for need in number.needs)
        total = Number(low.formula + high.formula + gap.formula * gaps + size, needs)

        def actual(axis: int = axis, size: Size = size, gaps: Size = gaps) -> Tensor:
            low, high, gap = (_element(vector, axis) for vector in vectors)
            return low + high + gap * gaps + size

        shape.append(
            _size(inference, op, total, actual, op.result.shaped.shape[axis], bounds[axis])
        )
    op.result.type = ir.TensorType(tuple(shape), op.result.shaped.element)
    return None


def _slice(inference: Inference, op: hlo.RealDynamicSlice) -> ir.Value | None:
    x, rank = op.operand, op.operand.shaped.rank
    starts, limits = (_numbers(inference, op, vector, rank) for vector in op.operands[1:3])
    strides = _formulas(inference, op, op.strides, rank)
    if strides is None:
        return None
    for stride in strides:
        message = f"{subject(op)} needs a positive stride, but {plain_text(stride)} is {{0}}"
        inference.require(op, Requirement(stride - 1, message, (stride,)))
    counts, spans = [], []
    for axis, (start, limit, stride) in enumerate(zip(starts, limits, strides, strict=True)):
        span = limit.formula - start.formula

        def actual(axis: int = axis, stride: Size = stride) -> Tensor:
            span = _element(op.limit_indices, axis) - _element(op.start_indices, axis)
            return span if stride == 1 else (span + (stride - 1)) // stride

        number = Number(ceil_div(span, stride), start.needs + limit.needs)
        bound = ceil_div(x.shaped.shape[axis], stride)
        count = _size(inference, op, number, actual, op.result.shaped.shape[axis], bound)
        counts.append(count)
        is_plain = count == number.formula and not Number(span).is_data
        spans.append(span if is_plain else count + greatest(count - 1, 0) * (stride - 1))
    if all(map(_needs_no_clamp, starts, spans, x.shaped.shape)):
        firsts = [inference.formula(op, start) for start in starts]
    else:
        spans = [
            count + greatest(count - 1, 0) * (stride - 1)
            for count, stride in zip(counts, strides, strict=True)
        ]
        rooms = map(operator.sub, x.shaped.shape, spans)
        places = [_start(inference, op.start_indices, *each) for each in enumerate(rooms)]
        x, firsts = hlo.DynamicSlice(x, places, spans, _open(x)).result, [0] * rank
        if all(stride == 1 for stride in strides):
            return x
    ends = [first + span for first, span in zip(firsts, spans, strict=True)]
    return hlo.Slice(x, firsts, ends, strides, _open(x)).result


def _needs_no_clamp(start: Number, span: Size, size: Size) -> bool:
    """Given that the span fits in the axis."""
    if start.is_data:
        return False
    first, end = start.formula, start.formula + span
    return first == 0 or end == size or (at_most(0, first) and at_most(end, size))


def _start(inference: Inference, starts: ir.Value, axis: int, room: Size) -> ir.Value:
    """A `dynamic_slice` clamps its starts, so the clamp that JAX writes can go."""
    start = inference.numbers.of(starts)[axis]
    if not start.is_data and not start.needs:
        return tensor.scalar(start.formula, starts.shaped.element).value
    if isinstance(clamp := starts.op, hlo.Clamp):
        low, high = (inference.numbers.of(bound) for bound in (clamp.min, clamp.max))
        if (low[axis % len(low)], high[axis % len(high)]) == (Number(0), Number(room)):
            starts = clamp.operand
    return _element(starts, axis).value


def _set_size(inference: Inference, op: hlo.SetDimensionSize) -> ir.Value:
    x, axis, [number] = Tensor(op.operand), op.dimension, inference.numbers.of(op.size)
    old, room = x.shape[axis], inference.bounds_of(op.operand)[axis]
    declared, limit = op.result.shaped.shape[axis], old if room is None else room
    size = _size(inference, op, number, lambda: Tensor(op.size), declared, limit)
    if room is not None and not at_most(size, old):
        x = x.pad({axis: (0, greatest(size - old, 0))}, 0)
    return resized(x.value, _with(x.shape, axis, size))


def _gather(inference: Inference, op: hlo.DynamicGather) -> hlo.Gather:
    numbers, shape = op.dimension_numbers, op.operand.shaped.shape
    dropped = numbers.collapsed_slice_dims + numbers.operand_batching_dims
    declared = list(op.slice_sizes)
    for axis, number in enumerate(_numbers(inference, op, op.sizes, len(shape))):
        if axis in dropped and not number.is_data:
            declared[axis] = ir.DYNAMIC
    slice_sizes = _sizes(inference, op, op.sizes, declared, shape)
    operands, type = (op.operand, op.start_indices), op.result.type
    return hlo.Gather(*operands, numbers, slice_sizes, type, op.indices_are_sorted)


def _pairs(edges: Shape) -> ir.Attribute:
    return PADDING.wrap(tuple(zip(edges[::2], edges[1::2], strict=True)))


def _convolution(inference: Inference, op: hlo.DynamicConv) -> hlo.Convolution | None:
    edges = _formulas(inference, op, op.padding, 2 * op.window_rank)
    if edges is None:
        return None
    attributes = op.attributes | {"padding": _pairs(edges)}
    return ir.insert(hlo.Convolution.create([op.lhs, op.rhs], [op.result.type], attributes))


def _rng(inference: Inference, op: hlo.Rng) -> None:
    op.result.type = _type_of(inference, op.result, op.shape)


def _branch(inference: Inference, op: hlo.Conditional) -> Values | None:
    """A branch that no call takes must add no requirement."""
    [number] = inference.numbers.of(op.operands[0])
    if number.needs or not isinstance(choice := number.formula, int):
        return None
    index = int(choice < 0) if isinstance(op, hlo.If) else choice
    return ir.inline_block(op.regions[index if 0 <= index < len(op.regions) else -1].block, ())


_OPS: dict[type[ir.Operation], Callable[[Inference, Any], Any]] = {
    hlo.BroadcastInDim: _broadcast,
    hlo.Case: _branch,
    hlo.DynamicBroadcastInDim: _dynamic_broadcast,
    hlo.DynamicConv: _convolution,
    hlo.DynamicGather: _gather,
    hlo.DynamicIota: _iota,
    hlo.DynamicPad: _pad,
    hlo.DynamicReshape: _dynamic_reshape,
    hlo.GetDimensionSize: _dimension_size,
    hlo.If: _branch,
    hlo.RealDynamicSlice: _slice,
    hlo.Reshape: _reshape,
    hlo.Rng: _rng,
    hlo.SetDimensionSize: _set_size,
}


# --- JAX's custom calls ---


def mark_names(main: func.Func, tables: ir.SymbolTables) -> None:
    """JAX names its symbols on the arguments of the function that @main passes them to."""
    for call in [op for op in main.body if isinstance(op, func.Call)]:
        callee = tables.lookup(call, call.callee)
        assert isinstance(callee, func.Func)
        for value, attributes in zip(call.arguments, callee.arg_attrs or (), strict=False):
            name = dict(attributes.entries).get("jax.global_constant")
            if isinstance(name, ir.StringAttr) and name.value and _is_integer(value):
                with ir.before(call):
                    hlo.CustomCall(_NAMING, [value], [], backend_config=name)


def _is_integer(value: ir.Value) -> bool:
    return tensor_of(INTEGER).test(value.type) and not value.shaped.rank


def name_given_by(call: hlo.CustomCall) -> str:
    is_naming = call.call_target_name == _NAMING and len(call.inputs) == 1
    name = call.backend_config
    return name.value if is_naming and isinstance(name, ir.StringAttr) else ""


def _naming(inference: Inference, call: hlo.CustomCall) -> Values:
    _check_form(call, 1, 0)
    [number] = _numbers(inference, call, call.inputs[0], 1)
    if not number.is_data and not inference.is_measured(number.formula):
        inference.symbols.learn_name(name_given_by(call), number.formula)
    return ()


def _check_form(call: hlo.CustomCall, operands: int, results: int) -> None:
    values = (*call.inputs, *call.outputs)
    counts = len(call.inputs), len(call.outputs)
    if counts != (operands, results) or not all(TENSOR.test(value.type) for value in values):
        raise call.error(
            f"calls @{call.call_target_name}, which takes {plural(operands, 'tensor')} and gives"
            f" {results}"
        )


def _assertion(inference: Inference, call: hlo.CustomCall) -> Values:
    _check_form(call, max(len(call.inputs), 1), 0)
    condition, *shown = call.inputs
    if condition.type is not ir.TensorType((), ir.i1):
        raise call.error(f"needs one boolean to assert, but has a {condition.type}")
    given = call.attributes.get("error_message")
    message = given.value if isinstance(given, ir.StringAttr) else f"{subject(call)} has failed"
    [margin] = inference.numbers.of(condition)
    numbers = [_numbers(inference, call, value, 1)[0] for value in shown]
    if margin.is_data or any(number.is_data for number in numbers):
        message = Requirement(0, message).filled(["?"] * len(numbers))
        numbers = []
    if margin.is_data:
        inference.refuse_if(call, ~Tensor(condition), message)
    else:
        formulas = tuple(number.formula for number in numbers)
        inference.assume(call, Requirement(inference.formula(call, margin), message, formulas))
    return ()


def _drop_shape_operands(inference: Inference, call: hlo.CustomCall) -> hlo.CustomCall:
    """They are the last operands, one for each result."""
    attributes, count = dict(call.attributes), len(call.inputs) - len(call.outputs)
    given = attributes.pop(_SHAPE_OPERANDS)
    _check_form(call, len(call.inputs), len(call.outputs))
    is_usual = isinstance(given, ir.DenseElements) and given.type.shape == (len(call.outputs),)
    if not is_usual or count < 0 or given.array.tolist() != [*range(count, len(call.inputs))]:
        raise call.error(f"needs '{_SHAPE_OPERANDS}' to list a last operand for each result")
    if call.operand_layouts is not None:
        attributes["operand_layouts"] = ir.ArrayAttr(call.operand_layouts.items[:count])
    types = [*map(partial(_type_of, inference), call.outputs, call.inputs[count:])]
    return ir.insert(hlo.CustomCall.create(call.inputs[:count], types, attributes))


def _reduce_window(inference: Inference, call: hlo.CustomCall) -> hlo.ReduceWindow:
    count = max(len(call.outputs), 1)
    _check_form(call, 2 * count + 5, count)
    rank, attributes = call.inputs[0].shaped.rank, {}
    names = "window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"
    for name, value in zip(names, call.inputs[2 * count :], strict=True):
        is_padding = name == "padding"
        if (given := _formulas(inference, call, value, rank * (1 + is_padding))) is None:
            raise call.error(f"takes its '{name}' from data, which is not supported")
        attributes[name] = _pairs(given) if is_padding else kinds.SIZES.wrap(given)
    scalars = [ir.TensorType((), value.shaped.element) for value in call.outputs]
    type = ir.FunctionType(tuple(scalars * 2), tuple(scalars))
    reducer, body = call.called_function(inference.tables, type, "reducer"), ir.Block(type.inputs)
    with ir.at_end(body):
        hlo.Return(ir.inline_block(reducer.body, body.arguments))
    operands, types = call.inputs[: 2 * count], ir.types_of(call.outputs)
    return ir.insert(hlo.ReduceWindow.create(operands, types, attributes, [ir.Region(body)]))


def _count(inference: Inference, call: hlo.CustomCall, axis: int) -> Size:
    """The `k` of a top-k, which is its last operand."""
    k, input, output = call.inputs[-1], call.inputs[0].shaped, call.outputs[0].shaped
    if not 0 <= axis < input.rank == output.rank:
        raise call.error(f"cannot take a {output} from a {input}")
    [number] = _numbers(inference, call, k, 1)
    actual = partial(_element, k, 0)
    return _size(inference, call, number, actual, output.shape[axis], input.shape[axis])


def _top_k(inference: Inference, call: hlo.CustomCall) -> chlo.TopK:
    _check_form(call, 2, 2)
    k = _count(inference, call, call.inputs[0].shaped.rank - 1)
    return chlo.TopK(call.inputs[0], k, *ir.types_of(call.outputs))


def _approximate_top_k(inference: Inference, call: hlo.CustomCall) -> hlo.CustomCall:
    count, axis = max(len(call.outputs), 1), call.option("reduction_dim")
    _check_form(call, 2 * count + 1, count)
    if axis is None:
        raise call.error("needs 'reduction_dim' in its configuration")
    # Without `aggregate_to_topk` it may give more than `k`, and then its type says how many.
    size = call.outputs[0].shaped.shape[axis] if 0 <= axis < call.outputs[0].shaped.rank else 0
    shape = call.inputs[0].shaped.shape
    shape = _with(shape, axis, _count(inference, call, axis) if size == ir.DYNAMIC else size)
    types = [ir.TensorType(shape, output.shaped.element) for output in call.outputs]
    attributes = call.attributes | {"call_target_name": ir.StringAttr(hlo.ApproxTopK.target)}
    return ir.insert(hlo.CustomCall.create(call.inputs[:-1], types, attributes))


def _random_bits(inference: Inference, call: hlo.CustomCall) -> hlo.RngBitGenerator:
    _check_form(call, 2, 2)
    state, shape = call.inputs
    types = [state.type, _type_of(inference, call.outputs[1], shape)]
    attributes = {name: a for name, a in call.attributes.items() if name == "rng_algorithm"}
    return ir.insert(hlo.RngBitGenerator.create([state], types, attributes))


_CALLS: dict[str, Callable[[Inference, Any], Any]] = {
    _NAMING: _naming,
    "shape_assertion": _assertion,
    "stablehlo.dynamic_approx_top_k": _approximate_top_k,
    "stablehlo.dynamic_reduce_window": _reduce_window,
    "stablehlo.dynamic_rng_bit_generator": _random_bits,
    "stablehlo.dynamic_top_k": _top_k,
}
