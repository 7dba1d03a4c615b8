"""Spares a transposed convolution the zeros that it would put between the elements of its input.

With an input dilated by d, the result at place d q + p meets the input only at every d-th tap of
the flipped kernel, from tap p on. So each **phase** p is a plain convolution with a smaller kernel,
and phases with as many taps can be features of one.
"""

from collections.abc import Sequence

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.rewrite import RuleSet, m
from terrazzo.support.numbers import ceil_div
from terrazzo.tensor import Tensor, concatenate, full, iota, reduce_sum, replaced, where
from terrazzo.tiling.propagation import tile_of

RULES = RuleSet()


@RULES.rule(m.op(hlo.Convolution))
def convolve_each_phase(root: hlo.Convolution) -> ir.Value | None:
    steps = zip(root.lhs_dilation, root.window_strides, root.rhs_dilation, strict=True)
    axes = [axis for axis, (gap, *others) in enumerate(steps) if gap > 1 and others == [1, 1]]
    return _Phases(root, axes[-1]).result().value if axes and tile_of(root) is None else None


class _Phases:
    """Along one spatial axis. Kernels and results end in [place, group, phase, feature] here."""

    def __init__(self, op: hlo.Convolution, axis: int) -> None:
        self._op, self._axis, self._count = op, axis, op.lhs_dilation[axis]
        numbers, self._rank = op.dimension_numbers, op.result.shaped.rank
        self._kernel_order = self._ending_in(numbers.kernel_order)
        self._output_order = self._ending_in(numbers.output_order)
        self._taps, features = (op.rhs.shaped.shape[a] for a in self._kernel_order[-2:])
        self._groups = op.feature_group_count * op.batch_group_count
        self._features = features // self._groups
        self._length = op.result.shaped.shape[self._output_order[-2]]
        # The result's first element is at this place and phase.
        self._start, self._skipped = divmod(self._taps - 1 - op.padding[axis][0], self._count)
        self._places = ceil_div(self._skipped + self._length, self._count)

    def _ending_in(self, order: Sequence[int]) -> list[int]:
        """A tensor's axes, with the spatial axis and then the output features last."""
        last = [order[2 + self._axis], order[1]]
        return [*(axis for axis in range(self._rank) if axis not in last), *last]

    def result(self) -> Tensor:
        kernel, rank = self._kernel(), self._rank
        taps, longer = divmod(self._taps, self._count)
        kinds = [(taps + 1, 0, longer), (taps, longer, self._count)]
        parts = [self._convolve(kernel, *kind) for kind in kinds if kind[1] < kind[2]]
        phases = concatenate(parts, rank)
        if phases.is_float:
            phases += _poison(kernel)
        shape = (*phases.shape[:-4], self._places * self._count, self._groups * self._features)
        interleaved = phases.move_axis(rank, rank - 1).reshape(shape)
        result = interleaved.slice(rank - 2, self._skipped, self._skipped + self._length)
        return result.untranspose(self._output_order)

    def _kernel(self) -> Tensor:
        kernel, rank = Tensor(self._op.rhs).transpose(self._kernel_order), self._rank
        if not self._op.window_reversal[self._axis]:
            kernel = kernel.reverse(rank - 2)
        kernel = kernel.pad({rank - 2: (0, -self._taps % self._count)})
        last = ceil_div(self._taps, self._count), self._count, self._groups, self._features
        return kernel.reshape((*kernel.shape[:-2], *last)).move_axis(rank, rank - 1)

    def _convolve(self, kernel: Tensor, taps: int, first: int, stop: int) -> Tensor:
        """The results of some phases that have so many taps each."""
        op, axis, rank = self._op, self._axis, self._rank
        others = [op.result.shaped.shape[a] for a in self._output_order[:-2]]
        shape = (*others, self._places, self._groups, stop - first, self._features)
        if not taps:
            return full(shape, 0, op.result.shaped.element)
        features = self._groups * (stop - first) * self._features
        kernel = kernel.slice(rank - 2, 0, taps).slice(rank, first, stop)
        kernel = kernel.reshape((*kernel.shape[:-3], features))
        length = op.lhs.shaped.shape[op.dimension_numbers.input_spatial_dimensions[axis]]
        edges = taps - 1 - self._start, self._start + self._places - length
        sizes = dict(zip(self._output_order, (*others, self._places, features), strict=True))
        type = op.result.shaped.with_shape(tuple(sizes[a] for a in range(rank)))
        part = hlo.Convolution.create([op.lhs, kernel.value], [type], dict(op.attributes))
        part.dimension_numbers = self._numbers()
        part.padding = replaced(op.padding, axis, edges)
        part.lhs_dilation = replaced(op.lhs_dilation, axis, 1)
        part.window_reversal = replaced(op.window_reversal, axis, True)
        return Tensor(ir.insert(part).result).transpose(self._output_order).reshape(shape)

    def _numbers(self) -> hlo.ConvDimensionNumbers:
        old = self._op.dimension_numbers
        inputs, outputs, *window = map(self._kernel_order.index, old.kernel_order)
        input = old.input_batch_dimension, old.input_feature_dimension, old.input_spatial_dimensions
        output = old.output_batch_dimension, old.output_feature_dimension
        kernel = inputs, outputs, tuple(window)
        return hlo.ConvDimensionNumbers(*input, *kernel, *output, old.output_spatial_dimensions)


def _poison(kernel: Tensor) -> Tensor:
    """What the zeros would have added to each phase: NaN, if another's tap is not finite."""
    own = reduce_sum(kernel * 0, range(kernel.rank - 3))
    shape = (own.shape[1], *own.shape)
    is_own = iota(shape, 0) == iota(shape, 2)
    return reduce_sum(where(is_own, 0, own.broadcast(shape, (1, 0, 3))), [0])
