"""Threefry and Philox (Salmon et al., 2011), with their words placed as XLA places them.

`stablehlo.rng` leaves its numbers open, so those are NumPy's, and differ from a compiled program's.
"""

import math
from collections.abc import Callable

import numpy as np

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.reference.numbers import (
    Array,
    as_double,
    convert,
    dtype_of,
    from_bits,
    is_float,
    native_type,
    unsigned_bits,
)

WORD, DOUBLE_WORD = 1 << 32, 1 << 64


def _counters(first: int, count: int) -> Array:
    """Consecutive numbers of 128 bits, each as a row of four words, the lowest first."""
    low = np.arange(count, dtype=np.uint64) + np.uint64(first % DOUBLE_WORD)
    high = (low < low[:1]) + np.uint64(first // DOUBLE_WORD)
    return np.stack([low, high], 1).view(np.uint32)


def _threefry(key: int, counters: Array) -> Array:
    schedule = [key % WORD, key // WORD, key % WORD ^ key // WORD ^ 0x1BD11BDA]
    left, right = counters[:, 0] + schedule[0], counters[:, 1] + schedule[1]
    for round in range(20):
        turn = (13, 15, 26, 6, 17, 29, 16, 24)[round % 8]
        left = left + right
        right = left ^ (right << turn | right >> 32 - turn)
        if round % 4 == 3:
            injection = round // 4 + 1
            left = left + schedule[injection % 3]
            right = right + schedule[(injection + 1) % 3] + injection
    return np.stack([left, right], 1)


def _philox(key: int, counters: Array) -> Array:
    keys, blocks = np.array([key % WORD, key // WORD], np.uint32), counters
    for _ in range(10):
        products = blocks[:, [2, 0]] * np.array([0xCD9E8D57, 0xD2511F53], np.uint64)
        mixed = (products >> 32).astype(np.uint32) ^ blocks[:, [1, 3]] ^ keys
        blocks = np.stack([mixed, products.astype(np.uint32)], 2).reshape(-1, 4)
        keys += np.array([0x9E3779B9, 0xBB67AE85], np.uint32)
    return np.ascontiguousarray(blocks)


def _threefry_words(key: int, counter: int, shape: tuple[int, ...]) -> tuple[Array, int]:
    """A block's two words are neighbours along the first even axis, or else along the longest."""
    even = [axis for axis, size in enumerate(shape) if size % 2 == 0]
    axis = even[0] if even else int(np.argmax(shape))
    halved = [(size + 1) // 2 if each == axis else size for each, size in enumerate(shape)]
    blocks = _threefry(key, _counters(counter, math.prod(halved)))
    halved_twice = [2 * size if each == axis else size for each, size in enumerate(halved)]
    words = np.moveaxis(blocks.reshape(*halved, 2), -1, axis + 1).reshape(halved_twice)
    return words.take(range(shape[axis]), axis), len(blocks)


def _rng_bit_generator(op: hlo.RngBitGenerator, state: Array) -> list[Array]:
    key, low, *high = map(int, unsigned_bits(state))
    shape, size, dtype = op.output.shaped.shape, op.output.shaped.size, dtype_of(op.output)
    counter, word = low + (high or [key])[0] * DOUBLE_WORD, np.dtype(f"u{max(dtype.itemsize, 4)}")
    if op.rng_algorithm != "THREE_FRY":
        used = -(-size * word.itemsize // 16)
        words = _philox(key, _counters(counter, used)).ravel().view(word)[:size]
    elif dtype.itemsize == 8:
        words, used = _threefry(key, _counters(counter, size)).ravel().view(word), size
    else:
        words, used = _threefry_words(key, counter, shape or (1,))
    carry, low = divmod(counter + used, DOUBLE_WORD)
    following = np.array([key, low, carry % DOUBLE_WORD][: len(state)], np.uint64)
    output = from_bits(words, dtype).reshape(shape)
    return [following.view(state.dtype), output]


def draw(op: hlo.Rng, generator: np.random.Generator, a: Array, b: Array) -> Array:
    shape = op.result.shaped.shape
    if op.rng_distribution == "NORMAL":
        return convert(as_double(a) + as_double(b) * generator.standard_normal(shape), a.dtype)
    if not is_float(a.dtype):
        end = max(int(b), int(a) + 1)
        return convert(generator.integers(int(a), end, shape, native_type(a.dtype)), a.dtype)
    share = generator.random(shape)
    x = convert(as_double(a) * (1 - share) + as_double(b) * share, a.dtype)
    return np.where((a <= x) & (x < b), x, a)


MEANINGS: dict[type[ir.Operation], Callable[..., list[Array]]] = {
    hlo.RngBitGenerator: _rng_bit_generator
}
