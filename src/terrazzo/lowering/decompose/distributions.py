"""`stablehlo.rng`, with no hidden state.

A draw's key is made from which op it is, and from the iteration of each loop around that op.
"""

import math

from terrazzo import ir
from terrazzo.dialects import chlo
from terrazzo.dialects import stablehlo as hlo
from terrazzo.lowering.decompose.random import U64, threefry_bits
from terrazzo.lowering.terms import FORMATS
from terrazzo.tensor import Tensor, scalar, where, working_type, wrap


def expand_draws(draws: list[hlo.Rng]) -> None:
    """It needs every kind of repetition to have become a `while`."""
    draws[0].warn_of_seed()
    around = {op: None for draw in draws for op in draw.ancestors() if isinstance(op, hlo.While)}
    for loop in around:
        _add_counter(loop)
    for number, draw in enumerate(draws):
        type = draw.result.shaped
        with ir.before(draw):
            bits, _ = threefry_bits(_key(draw, number), scalar(0, U64), type.shape, is_wide=True)
            a, b = (x.broadcast(bits.shape) for x in wrap([draw.a, draw.b]))
            formula = _normal if draw.rng_distribution == "NORMAL" else _uniform
            draw.replace([formula(a, b, bits).to(type.element).reshape(type.shape).value])


def _add_counter(loop: hlo.While) -> None:
    """The count of iterations becomes the last argument of each of the loop's blocks."""
    end = loop.body.terminator
    with ir.before(loop):
        inputs = [*loop.inputs, scalar(0, U64).value]
        loop.cond.add_argument(inputs[-1].type)
        counter = Tensor(loop.body.add_argument(inputs[-1].type))
        with ir.before(end):
            end.operands = [*end.operands, (counter + 1).value]
        counted = hlo.While(inputs, ir.types_of(inputs), *(r.take() for r in loop.regions))
    loop.replace(counted.outputs[:-1])


def _key(draw: hlo.Rng, number: int) -> Tensor:
    key, inner = scalar(number, U64), draw.parent
    for holder in draw.ancestors():
        assert inner is not None
        if isinstance(holder, hlo.Combining):
            raise draw.error(f"cannot be compiled inside a '{holder.name}'")
        if isinstance(holder, hlo.While):
            bits, _ = threefry_bits(key, Tensor(inner.arguments[-1]), (), is_wide=True)
            key = bits.reshape(())
        inner = holder.parent
    return key


def _fraction(bits: Tensor, element: ir.Type) -> Tensor:
    """Between 0 and 1, and never either."""
    digits = FORMATS[element].fraction_bits
    return ((bits >> 64 - digits).to(element) + 0.5) * 2.0**-digits


def _uniform(low: Tensor, high: Tensor, bits: Tensor) -> Tensor:
    if not low.is_float:
        return low.to(U64) + bits % (high.to(U64) - low.to(U64))
    share = _fraction(bits, working_type(low.element))
    x = (low.widen() * (1 - share) + high.widen() * share).to(low.element)
    return where((x < low) | (x >= high), low, x)  # Rounding may have reached the bound.


def _normal(mean: Tensor, deviation: Tensor, bits: Tensor) -> Tensor:
    standard = (_fraction(bits, working_type(mean.element)) * 2 - 1).apply(chlo.ErfInv) * math.sqrt(
        2
    )
    return mean.widen() + deviation.widen() * standard
