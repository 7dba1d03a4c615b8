"""The counter-based generators of Salmon et al. (2011), with their bits placed as XLA places them.

Each element computes the whole block that it is a word of. That repeats arithmetic, but makes the
generator one elementwise kernel.
"""

import math
from collections.abc import Sequence

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.base import bit_width
from terrazzo.rewrite import RuleSet
from terrazzo.support.numbers import ceil_div
from terrazzo.tensor import (
    Operand,
    Shape,
    Tensor,
    are_static,
    expands,
    full,
    iota,
    scalar,
    stack,
    unsigned_type,
    unstack,
    where,
)

RULES = RuleSet()

U32, U64 = ir.IntegerType(32, "u"), ir.IntegerType(64, "u")
THREEFRY_PARITY = 0x1BD11BDA
THREEFRY_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
PHILOX_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
PHILOX_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


@expands(RULES, hlo.RngBitGenerator)
def expand_rng_bit_generator(root: hlo.RngBitGenerator, state: Tensor) -> list[Tensor]:
    (key, *counter), type = unstack(state.bitcast(U64), 0), root.output.shaped
    is_wide = bit_width(type.element) == 64
    if root.rng_algorithm == "THREE_FRY":
        bits, used = threefry_bits(key, counter[0], type.shape, is_wide)
        counter = [counter[0] + used]
    else:
        low, high = (*counter, key)[:2]
        bits, used = _philox_bits(key, low, high, type.size, is_wide)
        counter = _advance(low, high, low.like(used))[: len(counter)]
    output = bits.to(unsigned_type(type.element)).reshape(type.shape)
    return [stack([key, *counter], 0).bitcast(state.element), output.bitcast(type.element)]


def _halves(x: Tensor) -> list[Tensor]:
    return [x.to(U32), (x >> 32).to(U32)]


def _joined(low: Tensor, high: Tensor) -> Tensor:
    return low.to(U64) | high.to(U64) << 32


def _pick(words: Sequence[Tensor], place: Tensor) -> Tensor:
    """The word at `place`, modulo their number."""
    chosen, number = words[0], place & len(words) - 1
    for position, word in enumerate(words[1:], 1):
        chosen = where(number == position, word, chosen)
    return chosen


def threefry_bits(
    key: Tensor, counter: Tensor, shape: Shape, is_wide: bool
) -> tuple[Tensor, Operand]:
    """The bits, and how many blocks they take.

    The two words of a block are neighbours along the first even axis, or else along the longest.
    """
    sizes = shape or (1,)
    if not are_static(*sizes):
        return _symbolic_threefry_bits(key, counter, sizes, is_wide)
    axis = next((a for a, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    outer, length, inner = shape = (
        math.prod(sizes[:axis]),
        sizes[axis],
        math.prod(sizes[axis + 1 :]),
    )
    before, place, after = (iota(shape, each, U64) for each in range(3))
    blocks, block = (length, place) if is_wide else (ceil_div(length, 2), place >> 1)
    key, counter = key.broadcast(shape), counter.broadcast(shape)
    words = _threefry(_halves(key), _halves(counter + (before * blocks + block) * inner + after))
    return _joined(*words) if is_wide else _pick(words, place), outer * blocks * inner


def _symbolic_threefry_bits(
    key: Tensor, counter: Tensor, shape: Shape, is_wide: bool
) -> tuple[Tensor, Tensor]:
    sizes, block, word = [scalar(size, U64) for size in shape], full(shape, 0, U64), scalar(0, U64)
    used, paired = scalar(1, U64), scalar(-1) if is_wide else _paired_axis(sizes)
    for axis, size in enumerate(sizes):
        is_paired, place = (paired == axis).to(U64), iota(shape, axis, U64)
        blocks = size + is_paired >> is_paired
        block, word = block * blocks + (place >> is_paired), word | place & is_paired
        used *= blocks
    words = _threefry(_halves(key.broadcast(shape)), _halves(counter + block))
    return _joined(*words) if is_wide else _pick(words, word), used


def _paired_axis(sizes: Sequence[Tensor]) -> Tensor:
    chosen, longest = scalar(0), sizes[0]
    for axis, size in enumerate(sizes):
        chosen, longest = where(size > longest, axis, chosen), longest.maximum(size)
    for axis, size in reversed(list(enumerate(sizes))):
        chosen = where(size & 1 == 0, axis, chosen)
    return chosen


def _threefry(key: Sequence[Tensor], counter: Sequence[Tensor]) -> list[Tensor]:
    """Threefry-2x32, of 20 rounds."""
    keys = [*key, key[0] ^ key[1] ^ THREEFRY_PARITY]
    a, b = counter[0] + keys[0], counter[1] + keys[1]
    for group in range(1, 6):
        for rotation in THREEFRY_ROTATIONS[(group - 1) % 2]:
            a += b
            b = (b << rotation | b >> 32 - rotation) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return [a, b]


def _advance(low: Tensor, high: Tensor, by: Tensor) -> list[Tensor]:
    """Adds to a counter of 128 bits."""
    total = low + by
    return [total, high + (total < low).to(U64)]


def _philox_bits(
    key: Tensor, low: Tensor, high: Tensor, size: int, is_wide: bool
) -> tuple[Tensor, int]:
    """The bits, and how many blocks they take. A block's words are neighbours."""
    place, shift = iota([size], 0, U64), 1 if is_wide else 2
    key, low, high = (x.broadcast([size]) for x in (key, low, high))
    counter = [word for half in _advance(low, high, place >> shift) for word in _halves(half)]
    words = _philox(_halves(key), counter)
    if is_wide:
        words = [_joined(*words[:2]), _joined(*words[2:])]
    return _pick(words, place), ceil_div(size, len(words))


def _philox(key: Sequence[Tensor], counter: Sequence[Tensor]) -> list[Tensor]:
    """Philox-4x32, of 10 rounds."""
    a, b, c, d = counter
    for _ in range(10):
        low_a, high_a = _halves(a.to(U64) * PHILOX_MULTIPLIERS[0])
        low_c, high_c = _halves(c.to(U64) * PHILOX_MULTIPLIERS[1])
        a, b, c, d = high_c ^ b ^ key[0], low_c, high_a ^ d ^ key[1], low_a
        key = [word + step for word, step in zip(key, PHILOX_KEY_STEPS, strict=True)]
    return [a, b, c, d]
