"""What follows the loop of an online softmax: the factors that depend on the row alone."""

from collections.abc import Sequence
from functools import reduce

from terrazzo import ir
from terrazzo.dialects import arith
from terrazzo.support.index import Index, flatten
from terrazzo.tiling.attention.building import (
    ANY,
    Code,
    Stages,
    converted,
    exponential,
    headroom,
    wrapped,
)
from terrazzo.tiling.attention.matching import Attention, Statistic, Wrapper


class Epilogue:
    """Makes each statistic what it was before, from what the loop has carried."""

    def __init__(self, attention: Attention) -> None:
        """Builds the stages that must come before the kernel."""
        self._attention, self._rank = attention, len(attention.rows)
        self._kept = {
            (total, wrapper): self._any_kept(total.wrappers[: number + 1])
            for total in attention.sums
            for number, wrapper in enumerate(total.wrappers)
            if self._selects_keys(wrapper)
        }

    def _selects_keys(self, wrapper: Wrapper) -> bool:
        return isinstance(wrapper.op, arith.Select) and self._attention.varies_with_key(
            wrapper.other
        )

    def _any_kept(self, wrappers: list[Wrapper]) -> tuple[Stages, ir.Value]:
        """Where these leave a row no key, its sum is 0, even if the row's own factors are NaN."""
        attention, selects = self._attention, list(filter(self._selects_keys, wrappers))
        axes = [a for a in attention.rows if any(a in attention.axes[w.other] for w in selects)]

        def is_kept(code: Code) -> ir.Value:
            one = arith.constant(1, ir.i32)
            return reduce(
                lambda v, w: wrapped(w, v, code.at(w.other, code.point[-1])), selects, one
            )

        stages = Stages(attention, axes)
        return stages, stages.reduce([attention.keys], ANY, is_kept)

    def build(self, statistic: Statistic, carried: dict[Statistic, ir.Value]) -> ir.Value:
        """The statistic over the rows, and for the output over its columns too."""
        attention = self._attention

        def final(code: Code) -> Sequence[ir.Value]:
            given: dict[ir.Value, ir.Value] = {}
            for each in attention.statistics:
                value = self._final(code, each, carried, given)
                if each is statistic:
                    return [value]
                given.update({each.load: value} if each.load else {})
            raise AssertionError("the statistic is the attention's own")

        columns = attention.columns if statistic is attention.output else []
        return Stages(attention, attention.rows + columns).map(final)[0]

    def _final(
        self,
        code: Code,
        statistic: Statistic,
        carried: dict[Statistic, ir.Value],
        given: dict[ir.Value, ir.Value],
    ) -> ir.Value:
        attention = self._attention
        rank = len(code.point) if statistic is attention.output else self._rank
        highest = code.own(carried[attention.maximum], self._rank)  # Of the scores, once shifted.
        for shift in statistic.shifts:
            by = converted(code.at(shift, Index(), given), highest.type)
            highest = arith.SubF(highest, by).result
        if statistic in attention.sums:
            # This is 1 for a plain softmax, and NaN where each of its terms was.
            factor = exponential(attention, highest)
            value = arith.MulF(code.own(carried[statistic], rank), factor).result
            for wrapper in statistic.wrappers:
                value = self._wrap(code, statistic, wrapper, value, given)
            value = arith.MulF(value, headroom(attention, value.type)).result
        elif statistic is attention.maximum or statistic not in carried:
            value = converted(highest, statistic.term.type)
        else:
            value = code.own(carried[statistic], rank)
        total = ir.inline_block(statistic.stage.init, ())
        for term in [value, code.at(statistic.sink, Index(), given)] if statistic.sink else [value]:
            total = ir.inline_block(statistic.stage.combine, [*total, term])
        return total[0]

    def _wrap(
        self,
        code: Code,
        total: Statistic,
        wrapper: Wrapper,
        value: ir.Value,
        given: dict[ir.Value, ir.Value],
    ) -> ir.Value:
        if not self._attention.varies_with_key(wrapper.other):
            return wrapped(wrapper, value, code.at(wrapper.other, Index(), given))
        if not self._selects_keys(wrapper):
            return value
        stages, flags = self._kept[total, wrapper]
        flag = code.read(flags, flatten([code.position[a] for a in stages.axes], stages.shape))
        is_kept = arith.CmpI("ne", flag, arith.constant(0, ir.i32)).result
        return arith.Select(is_kept, value, arith.constant(0, value.type)).result
