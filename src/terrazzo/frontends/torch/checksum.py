"""A checksum of some memory, by a program of our own: those of the standard library are slower."""

from functools import lru_cache

import numpy as np

from terrazzo import ir
from terrazzo.compiler.driver import compile
from terrazzo.frontends.torch.translation import module_of
from terrazzo.runtime import Array, Program, open_device
from terrazzo.runtime.array import Layout
from terrazzo.runtime.host import HOST_MEMORY
from terrazzo.runtime.memory import Bytes
from terrazzo.tensor import Tensor, iota, reduce_sum

# A program takes whole blocks. What is left over is kept as it is, so most biases need none.
BLOCK_BYTES = 4096
WORD = ir.IntegerType(64, "u")
# Odd, so that multiplying by one loses no bit. They are those of SplitMix64.
STEP, FACTORS = 0x9E3779B97F4A7C15, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


def checksum(data: Bytes) -> bytes:
    """A change within one word always shows. Any other goes unseen about once in 2**64 times."""
    whole, rest = np.split(data, [data.size - data.size % BLOCK_BYTES])
    if not whole.size:
        return rest.tobytes()
    program = _summing(whole.size // 8)
    # As an array of ours it is read where it is, though it may not be aligned.
    layout = Layout.of(program.signature.arguments[0])
    (total,) = program(Array(open_device("cpu"), layout, HOST_MEMORY.borrow(whole)))
    return np.asarray(total).tobytes() + rest.tobytes()


@lru_cache(maxsize=256)
def _summing(words: int) -> Program:
    return compile(module_of([ir.TensorType((words,), WORD)], _scrambled_sum))


def _scrambled_sum(words: Tensor) -> list[Tensor]:
    words += iota(words.shape, 0, WORD) * STEP
    for factor in FACTORS:
        words = (words ^ words >> 32) * factor
    return [reduce_sum(words ^ words >> 32, [0])]
