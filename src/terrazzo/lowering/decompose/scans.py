"""Rules for running totals, and for `chlo.scan`."""

from collections.abc import Sequence

from terrazzo import ir, tensor
from terrazzo.dialects import chlo
from terrazzo.dialects import stablehlo as hlo
from terrazzo.lowering.decompose.regions import vectorized
from terrazzo.rewrite import RuleSet
from terrazzo.support.numbers import ceil_div
from terrazzo.support.sizes import at_most
from terrazzo.tensor import Tensor, are_static, expands, replaced, wrap

RULES = RuleSet()

# A running total costs this many steps for each element, whatever its length.
BLOCK = 16
# With these bodies, an initial value that is not neutral shows how often it has been combined.
_NEUTRAL: dict[type, int] = {hlo.Add: 0, hlo.Multiply: 1, hlo.Xor: 0}


@expands(RULES, hlo.ReduceWindow)
def scan_in_blocks(root: hlo.ReduceWindow, first: Tensor, *_: Tensor) -> list[Tensor] | None:
    """A running total is that within a block, combined with that of the blocks before it."""
    axis = _running_axis(root)
    if axis is None or _counts_its_init(root):
        return None
    reducer = tensor.Reducer(wrap(root.init_values), tensor.body_of(root.body))
    length, is_reverse = first.shape[axis], root.padding[axis][0] == 0
    count = ceil_div(length, BLOCK)

    def extended(inputs: Sequence[Tensor], by: int, at_start: bool) -> list[Tensor]:
        """Longer or shorter at the end where the totals start, or at the other."""
        padding = {axis: (by, 0) if at_start != is_reverse else (0, by)}
        return [x.pad(padding, init) for x, init in zip(inputs, reducer.inits, strict=True)]

    def in_blocks(blocks: int) -> list[Tensor]:
        whole = extended(wrap(root.inputs), blocks * BLOCK - length, at_start=False)
        return [x.reshape(replaced(first.shape, axis, blocks, BLOCK)) for x in whole]

    if are_static(length):
        sums = reducer.reduce(in_blocks(count - 1), [axis + 1])
        carries = extended(reducer.scan(sums, axis, is_reverse), 1, at_start=True)
    else:
        sums = extended(reducer.reduce(in_blocks(count), [axis + 1]), 1, at_start=True)
        carries = _scan_by_doubling(root, extended(sums, -1, at_start=False), axis, is_reverse)
    within = reducer.scan(in_blocks(count), axis + 1, is_reverse)
    carries = [carry.expand_dims(axis + 1).broadcast(within[0].shape) for carry in carries]
    totals = vectorized(root.body, *(within + carries if is_reverse else carries + within))
    totals = [x.reshape(replaced(first.shape, axis, count * BLOCK)) for x in totals]
    return extended(totals, length - count * BLOCK, at_start=False)


def _scan_by_doubling(
    op: hlo.ReduceWindow, inputs: Sequence[Tensor], axis: int, is_reverse: bool
) -> list[Tensor]:
    """Hillis and Steele's scan. Blocks of blocks would need a level for each possible length."""
    length = inputs[0].shape[axis]
    padding = {axis: (0, length) if is_reverse else (length, 0)}

    def step(power: Tensor, *totals: Tensor) -> list[Tensor]:
        distance = power.like(1) << power
        start = distance if is_reverse else length - distance
        padded = (
            x.pad(padding, init) for x, init in zip(totals, wrap(op.init_values), strict=True)
        )
        earlier = tuple(tensor.dynamic_slice(x, axis, start, length) for x in padded)
        return vectorized(op.body, *(totals + earlier if is_reverse else earlier + totals))

    return tensor.for_loop(tensor.bit_length(length - 1), step, inputs)


def _running_axis(op: hlo.ReduceWindow) -> int | None:
    """The axis along which each window reaches from its own element to one end, if there is one."""
    shape, window = op.inputs[0].shaped.shape, op.window_dimensions
    axes = [axis for axis, size in enumerate(window) if size != 1 or any(op.padding[axis])]
    if len(axes) != 1 or {*op.window_strides, *op.base_dilations, *op.window_dilations} != {1}:
        return None
    [axis] = axes
    reach = window[axis] - 1
    is_running = at_most(shape[axis], window[axis]) and op.padding[axis] in ((reach, 0), (0, reach))
    is_short = are_static(shape[axis], reach) and shape[axis] <= 2 * BLOCK
    return axis if is_running and not is_short else None


def _counts_its_init(op: hlo.ReduceWindow) -> bool:
    init = op.init_values[0]
    while isinstance(init.op, hlo.BroadcastInDim | hlo.Convert):
        init = init.op.operand
    neutral, constant = _NEUTRAL.get(type(op.combiner)), ir.constant_of(init)
    is_neutral = isinstance(constant, ir.DenseElements) and constant.array == neutral
    return neutral is not None and not is_neutral


@expands(RULES, chlo.Scan)
def scan_to_loop(root: chlo.Scan, *_: Tensor) -> list[Tensor]:
    axis, count = root.dimension, len(root.outputs)

    def step(counter: Tensor, *carried: Tensor) -> list[Tensor]:
        place = root.length - 1 - counter if root.is_reverse else counter
        slices = [tensor.dynamic_index(x, axis, place) for x in wrap(root.inputs)]
        given = tensor.body_of(root.body)(*slices, *carried[count:])
        pairs = zip(carried[:count], given[:count], strict=True)
        outputs = [tensor.update_slice(x, axis, place, new.expand_dims(axis)) for x, new in pairs]
        return [*outputs, *given[count:]]

    initial = [*(output.like(0) for output in wrap(root.outputs)), *wrap(root.inits)]
    return tensor.for_loop(root.length, step, initial) if root.length else initial
