"""Random StableHLO programs, with odd sizes and shared intermediates.

They compute on integers, held in any element type and kept small, so every device must agree
exactly, in whatever order it sums.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import terrazzo
from terrazzo.define import kinds
from terrazzo.support.sizes import typical
from terrazzo.tiling.propagation import TILE

SIZES = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 33, 48, 64, 70, 130]
MOST_ELEMENTS = 60_000
# In these, a long sum is not exact.
NARROW = [np.bool_, np.float16, jnp.bfloat16]
TYPES = [*NARROW, np.int8, np.uint8, np.int16, np.int32, np.uint64, np.float32, np.float64]
STEPS = []


def step(function):
    STEPS.append(function)
    return function


def summing(function):
    @functools.wraps(function)
    def widened(b, x):
        b.dtype = np.float32 if x.dtype in NARROW else x.dtype
        return function(b, x.astype(b.dtype)).astype(x.dtype)

    return widened


class Builder:
    """Draws ops while JAX traces them. `random` is a `random.Random`."""

    def __init__(self, random, pool):
        self.random, self.pool = random, pool
        self.dtype = random.choice([pool.dtype, random.choice(TYPES)])  # Of the step being drawn.
        self.values = []

    def size(self):
        return self.random.choice(SIZES)

    def largest(self, size):
        """Its greatest value in any run."""
        return size

    def part(self, size):
        """A size from 1 to this one."""
        return self.random.randint(1, size)

    def start(self, size):
        """A place in the first third of an axis."""
        return self.random.randrange((size + 2) // 3)

    def shape(self, rank, most=MOST_ELEMENTS):
        shape = [self.size() for _ in range(rank)]
        while self.largest(math.prod(shape)) > max(most, 1):
            largest = [*map(self.largest, shape)]
            shape[largest.index(max(largest))] = max(max(largest) // 3, 1)
        return tuple(shape)

    def same_count(self, shape):
        """Another shape with as many elements."""
        new, rest = [], math.prod(shape)
        for _ in range(self.random.randint(0, 3)):
            new.append(self.random.choice([n for n in range(1, 131) if rest % n == 0]))
            rest //= new[-1]
        new.insert(self.random.randint(0, len(new)), rest)
        return new

    def fresh(self, shape, dtype=None):
        """Part of the program's first argument."""
        start = self.random.randrange(16)
        return (
            self.pool[start : start + math.prod(shape)].reshape(shape).astype(dtype or self.dtype)
        )

    def of_shape(self, shape):
        """An earlier value if one has enough elements, and else a new one."""
        size = math.prod(shape)
        fitting = [
            value for value in self.values if (value.size, value.dtype) == (size, self.dtype)
        ]
        return self.random.choice(fitting).reshape(shape) if fitting else self.fresh(shape)

    def integers(self, shape, low, high):
        return self.fresh(shape, jnp.int32) * (high - low) // 8 + (low + high) // 2

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def axes(self, x):
        return self.random.sample(range(x.ndim), self.random.randint(1, x.ndim))

    def change(self):
        """What a loop does to a tensor of any rank, given a number that differs each time."""
        return self.random.choice(CHANGES)

    def first(self):
        return self.fresh(self.shape(self.random.randint(1, 4)))

    def step(self, x):
        return self.random.choice(STEPS)(self, x)

    def build(self, length):
        self.values.append(self.first())
        while len(self.values) <= length:
            x = self.random.choice(self.values[-2:])
            self.dtype = x.dtype
            y = self.step(x if x.ndim else x[None])
            if 0 < self.largest(y.size) <= MOST_ELEMENTS:
                self.values.append(y)
        return self.values[-1], *self.random.sample(self.values, self.random.randint(0, 2))


def small(x):
    """Floats go by way of integers, whose remainder is far quicker to compile."""
    whole = x if jnp.issubdtype(x.dtype, np.integer) else x.astype(np.int32)
    return lax.rem(whole, jnp.asarray(7, whole.dtype)).astype(x.dtype)


def add_number(x, number):
    return small(x + number.astype(x.dtype))


def look_up(x, number):
    return jnp.array([3, 1, 0, 1, 5], x.dtype)[(x.astype(np.int32) + number) % 5]


def mix_rows(x, number):
    row = jnp.atleast_1d(x)
    return add_number(jnp.minimum(row[..., ::-1], row.max(-1, keepdims=True)), number).reshape(
        x.shape
    )


def move_element(x, number):
    flat, place = x.ravel(), number.astype(np.int32) % x.size
    return flat.at[place].set(flat[place - 1]).reshape(x.shape)


CHANGES = [add_number, look_up, mix_rows, move_element]


@step
def convert(b, x):
    return small(small(x).astype(b.random.choice(TYPES)))


@step
def reshape(b, x):
    return x.reshape(b.same_count(x.shape))


@step
def transpose(b, x):
    return x.transpose(b.random.sample(range(x.ndim), x.ndim))


@step
def broadcast(b, x):
    axis = b.random.randint(0, x.ndim)
    shape = (*x.shape[:axis], b.size(), *x.shape[axis:])
    return jnp.broadcast_to(jnp.expand_dims(x, axis), shape) if x.ndim < 5 else x


@step
def strided_slice(b, x):
    starts = [b.start(size) for size in x.shape]
    strides = [b.random.choice([1, 1, 1, 2, 3]) for _ in x.shape]
    return lax.slice(x, starts, x.shape, strides)


@step
def reverse(b, x):
    return lax.rev(x, b.axes(x))


@step
def pad(b, x):
    edges = [(b.random.randint(-1, 3), b.random.randint(0, 2), b.random.choice([0, 0, 1, 2]))]
    return lax.pad(x, b.fresh(()), [b.random.choice([*edges, (0, 0, 0)]) for _ in x.shape])


@step
def concatenate(b, x):
    parts = [x, *(b.of_shape(x.shape) for _ in range(b.random.choice([1, 1, 2, 9])))]
    return jnp.concatenate(parts, b.axis(x))


@step
def combine(b, x):
    operation = b.random.choice([jnp.add, jnp.multiply, jnp.maximum, jnp.minimum])
    return small(operation(x, b.of_shape(x.shape)))


@step
def select(b, x):
    iota = lax.broadcasted_iota(np.int32, x.shape, b.axis(x))
    return jnp.where(x > b.of_shape(x.shape), x, small(iota).astype(x.dtype))


@step
def extreme(b, x):
    return b.random.choice([jnp.max, jnp.min])(x, b.axes(x))


@step
@summing
def total(b, x):
    return small(jnp.sum(x, b.axes(x), x.dtype))


@step
@summing
def centre(b, x):
    operation = b.random.choice([jnp.sum, jnp.max, jnp.any])
    return small(x - operation(x, b.axes(x), keepdims=True).astype(x.dtype))


@step
def argmax(b, x):
    return small(jnp.argmax(x, b.axis(x))).astype(x.dtype)


@step
@summing
def window(b, x):
    sizes = [b.random.choice([1, 1, 2, 3, 5]) for _ in x.shape]
    strides = [b.random.choice([1, 1, 2]) for _ in x.shape]
    padding = [(b.random.randrange(size), size - 1) for size in sizes]
    return small(lax.reduce_window(x, np.zeros((), x.dtype), lax.add, sizes, strides, padding))


@step
@summing
def contract(b, x):
    axes = b.axes(x)
    count = b.random.randint(1, min(len(axes), 2))
    summed, batch = axes[:count], axes[count : count + b.random.randint(0, 1)]
    shared = [x.shape[axis] for axis in summed + batch]
    room = MOST_ELEMENTS // b.largest(math.prod(shared))
    shape = shared + list(b.shape(b.random.randint(0, 2), room))
    order = b.random.sample(range(len(shape)), len(shape))
    other = b.of_shape(tuple(shape[axis] for axis in order))
    places = [order.index(axis) for axis in range(len(shared))]
    numbers = (summed, places[:count]), (batch, places[count:])
    if b.random.random() < 0.5:
        return small(lax.dot_general(x, other, numbers))
    return small(lax.dot_general(other, x, tuple(pair[::-1] for pair in numbers)))


@step
@summing
def convolve(b, x):
    x = x.reshape((1,) * (4 - x.ndim) + x.shape) if x.ndim < 4 else x.reshape(-1, *x.shape[-3:])
    layout = b.random.choice(["NHWC", "NCHW"])
    channels = x.shape[layout.index("C")]
    splits = [channels, math.gcd(channels, 2)] if isinstance(channels, int) else []
    groups = b.random.choice([1, 1, *splits])
    kernel = (b.random.randint(1, 3), 2, channels // groups, groups * b.random.choice([1, 3, 18]))
    if b.largest(math.prod(kernel)) > MOST_ELEMENTS:
        return x
    strides, inner, outer = ([b.random.choice([1, 1, 2]) for _ in range(2)] for _ in range(3))
    arguments = strides, [(2, 2), (1, 1)], inner, outer, (layout, "HWIO", layout), groups
    return small(lax.conv_general_dilated(x, b.fresh(kernel), *arguments))


@step
def gather(b, x):
    axis = b.axis(x)
    indices = b.integers(b.shape(b.random.randint(0, 1)), -3, x.shape[axis] + 3)
    return jnp.take(x, indices, axis, mode="clip")


@step
@summing
def scatter(b, x):
    moved = jnp.moveaxis(x, b.axis(x), 0)
    count, *row = moved.shape
    indices = b.integers(b.shape(1, MOST_ELEMENTS // b.largest(math.prod(row))), -3, count + 3)
    updates = b.of_shape((*indices.shape, *row))
    return small(moved.at[indices].add(updates, mode="drop"))


@step
def shift(b, x):
    sizes = [b.part(size) for size in x.shape]
    read, write = ([b.integers((), -2, size) for size in x.shape] for _ in range(2))
    return lax.dynamic_update_slice(x, lax.dynamic_slice(x, read, sizes), write)


@step
def look_into_view(b, x):
    """The place is known only at run time, and goes through several index maps."""
    view = reverse(b, reshape(b, transpose(b, x)))
    starts = [b.integers((), -2, size) for size in view.shape]
    return lax.dynamic_slice(view, starts, [b.part(size) for size in view.shape])


@step
def loop(b, x):
    outer, swaps = b.of_shape(x.shape), b.random.random() < 0.5

    def body(count, carried):
        first, second = carried
        changed = b.random.choice(
            [
                small(first + jnp.flip(second) * outer).at[count % x.shape[0]].set(True),
                first.at[1:].set(first[:-1]),
                first.at[count % x.shape[0]].max(second[0]).at[0].set(False),
            ]
        )
        return (second, changed) if swaps else (changed, b.random.choice([first, second, outer]))

    return b.random.choice(lax.fori_loop(0, b.integers((), 0, 4), body, (x, outer)))


@step
def branch(b, x):
    other = b.of_shape(x.shape)
    return lax.cond(b.fresh((), np.int32) > 0, lambda: x, lambda: small(x * other))


@step
def scan(b, x):
    """It stacks its outputs, and its state has two types."""
    is_reversed, change = b.random.random() < 0.5, b.change()

    def body(carried, row):
        state, is_odd = carried
        new = change(jnp.where(is_odd, row, jnp.maximum(state, row)), is_odd)
        return (new, ~is_odd), b.random.choice([new, state])

    start = b.of_shape(x.shape[1:]), b.fresh((), np.int32) > 0
    (last, _), stack = lax.scan(body, start, x, reverse=is_reversed)
    return b.random.choice([stack, stack, last])


@step
def nested_loops(b, x):
    """The inner one runs as often as the outer one has, and so at first not at all."""
    change = b.change()

    def body(count, carried):
        inner = lax.fori_loop(0, count, lambda i, y: change(y, i), carried[0])
        return tuple(b.random.sample([inner, *carried], 2))

    return b.random.choice(
        lax.fori_loop(0, b.random.choice([4, b.integers((), 0, 5)]), body, (x, x))
    )


@step
def vmapped_while(b, x):
    """Each row stops at its own time."""
    change = b.change()

    def count_down(count, row):
        return lax.while_loop(
            lambda s: s[0] > 0, lambda s: (s[0] - 1, change(s[1], s[0])), (count, row)
        )[1]

    return jax.vmap(count_down)(b.integers(x.shape[:1], -1, 5), x)


@step
def branch_in_loop(b, x):
    first, second, outer = b.change(), b.change(), b.fresh((), np.int32)

    def body(count, pair):
        blocks = [
            lambda: pair,
            lambda: (pair[1], first(pair[0], count)),
            lambda: (x, lax.fori_loop(0, count, lambda i, y: second(y, i), pair[1])),
        ]
        choice = b.random.choice([count, outer, pair[0].ravel()[0].astype(np.int32)])
        return lax.switch(choice % 3, b.random.sample(blocks, 3))

    return b.random.choice(lax.fori_loop(0, 5, body, (x, b.of_shape(x.shape))))


def pinned(text, random):
    """With tiles of any size on a few ops, of any kind."""
    module = terrazzo.parse(text)
    ops = [op for op in module.walk() if op.results]
    for op in random.sample(ops, min(len(ops), random.randint(1, 6))):
        shape = map(typical, op.results[0].shaped.shape)
        sizes = (random.choice([1, n, n, random.choice(SIZES)]) for n in shape)
        op.attributes[TILE] = kinds.I64_ARRAY.wrap(tuple(max(size, 1) for size in sizes))
    return str(module)


def random_program(random):
    """StableHLO text, and its one input."""
    dtype = random.choice([np.float32, np.float32, np.int32])
    pool = np.random.default_rng(random.getrandbits(32)).integers(-4, 5, MOST_ELEMENTS + 16)
    traced = jax.jit(lambda pool: Builder(random, pool).build(random.randint(2, 7)))
    with jax.enable_x64():
        text = traced.lower(pool.astype(dtype)).as_text()
    return pinned(text, random) if random.random() < 0.4 else text, pool.astype(dtype)
