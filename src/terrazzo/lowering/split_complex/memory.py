"""Complex numbers as memory holds them: each real part, and then its imaginary part.

A pair of f32 may be read as one 64-bit word. Vectors of those load and store whole, where every
other float would need a gather, and one stage computes both parts.
"""

from terrazzo import ir
from terrazzo.lowering.split_complex.pairs import Pair
from terrazzo.tensor import Shape, Tensor, stack, unstack

_HALF, _WORD = ir.IntegerType(32, "u"), ir.IntegerType(64, "u")


def memory_type(shape: Shape, part: ir.Type, in_words: bool) -> ir.TensorType:
    if in_words and part is ir.f32:
        return ir.TensorType(shape, _WORD)
    return ir.TensorType((*shape, 2), part)


def interleave(z: Pair, in_words: bool = False) -> Tensor:
    if in_words and z.re.element is ir.f32:
        low, high = (part.bitcast(_HALF).to(_WORD) for part in (z.re, z.im))
        return low | high << 32
    return stack([z.re, z.im], z.re.rank)


def separate(memory: Tensor) -> Pair:
    if memory.element is _WORD:
        return Pair(memory.to(_HALF).bitcast(ir.f32), (memory >> 32).to(_HALF).bitcast(ir.f32))
    return Pair(*unstack(memory, memory.rank - 1))
