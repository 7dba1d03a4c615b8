"""Packs the constants whose numbers need less than a byte.

Such a constant is cut into equal parts, its **planes**, which share bytes: the first has the lowest
bits of each. So neighbours stay neighbours, and a vector of them is a load, a shift and a mask.
Each plane runs on into the next as far as a load needs, so that no row of a load straddles two.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrazzo import ir
from terrazzo.dialects import arith, tile
from terrazzo.dialects.tile.structure import access_strides
from terrazzo.support.index import Index
from terrazzo.support.numbers import ceil_div, round_up
from terrazzo.support.sizes import Size, at_most, most
from terrazzo.tiling import spaces, tuning
from terrazzo.tiling.costs import PANEL, reads_panels
from terrazzo.tiling.packing.panels import elements_of


class Field(NamedTuple):
    """Some bits of each number, which are stored in a tensor of their own."""

    width: int
    start: int = 0
    slot: int = 8  # The room of one number. An element of a panel has several.

    @property
    def planes(self) -> int:
        """How many share a slot."""
        return self.slot // self.width

    def mask(self, element_bits: int) -> int:
        return sum((1 << self.width) - 1 << at for at in range(0, element_bits, self.slot))


class Encoding(NamedTuple):
    fields: tuple[Field, ...]
    least: int = 0  # It is taken off each number.

    @property
    def planes(self) -> int:
        return max(field.planes for field in self.fields)


# It takes two loads and saves little, so it is only for what may be the bits of 6-bit floats.
_SIX_BITS = Encoding((Field(4), Field(2, start=4)))
_HALF_NIBBLE = Field(2, slot=4)  # For 2-bit numbers in the panels of `pack-products`.


def pack_constants(module: ir.Operation) -> None:
    """Stores large constants of bytes in 2, 4 or 6 bits each, where their numbers allow it."""
    constants = [op for host in spaces.host_functions(module) for op in host.find(arith.Constant)]
    encodings = {op: encoding for op in constants if (encoding := _encoding_of(op.result))}
    for op, encoding in encodings.items():
        _pack(op, encoding)
    if encodings:
        spaces.simplify_spaces(module)


def _encoding_of(tensor: ir.Value) -> Encoding | None:
    constant = elements_of(tensor)
    if constant is None or len(constant.data) < tuning.LEAST_PACKED_BYTES:
        return None
    values, element = constant.array, tensor.shaped.element
    if element is ir.i8:
        least, greatest = int(values.min()), int(values.max())
        if greatest - least < 16:
            return Encoding((Field(2 if greatest - least < 4 else 4),), least)
        return _SIX_BITS if least >= 0 and greatest < 64 else None
    readers = [user.parent_op for user in tensor.users]
    if element is ir.i32 and any(isinstance(r, tile.Stage) and reads_panels(r) for r in readers):
        is_sparse = not int(np.bitwise_or.reduce(values)) & ~_HALF_NIBBLE.mask(32)
        return Encoding((_HALF_NIBBLE,)) if is_sparse else None
    return None


def _pack(constant: arith.Constant, encoding: Encoding) -> None:
    tensor, elements = constant.result, elements_of(constant.result)
    assert elements is not None
    _copy_for_other_users(tensor)
    share = ceil_div(tensor.shaped.size, encoding.planes)
    for stage in dict.fromkeys(map(_stage_of, tensor.users)):
        _make_rows(stage, tensor, share // tuning.PACKING_WASTE)
    loads = [user for user in tensor.users if isinstance(user, tile.Load)]
    indices = [load.index_at(tile.dimensions(_stage_of(load).extents)) for load in loads]
    period = _period(share, indices)
    places = [_place(index, period) for index in indices]
    length = max(period, *(most(offset.high) + 1 for _, offset in places))
    planes = _planes(elements.array, encoding, period, length)
    with ir.before(constant):
        stores = [_store(planes, field, tensor.shaped.element) for field in encoding.fields]
    for load, (plane, offset) in zip(loads, places, strict=True):
        with ir.before(load):
            load.replace([_unpacked(stores, encoding, plane, offset, load.mask)])
    constant.erase()


def _stage_of(load: ir.Operation) -> tile.Stage:
    assert isinstance(load.parent_op, tile.Stage)
    return load.parent_op


def _copy_for_other_users(tensor: ir.Value) -> None:
    """A result, or the start of a loop's state, is unpacked when the program runs."""
    for user in [user for user in tensor.users if not isinstance(user, tile.Load)]:
        with ir.before(user):
            user.replace_operand(tensor, tile.Map.copy_of(tensor).outputs[0])


# --- Where an element lies ---


def _make_rows(stage: tile.Stage, tensor: ir.Value, longest: int) -> None:
    """Splits each long axis that runs along the tensor, so that its rows need little overlap."""
    rows = access_strides(stage)
    strides = [rows[load] for load in stage.loads if load.source is tensor and load in rows]
    parts = [
        _in_rows(extent, longest) if any(row[axis] in (1, -1) for row in strides) else [extent]
        for axis, extent in enumerate(stage.extents)
    ]
    rank = len(stage.shape)
    shape, over = ([n for part in some for n in part] for some in (parts[:rank], parts[rank:]))
    if spaces.keeps_pin(stage, shape):
        spaces.reshape(stage, shape, over)


def _in_rows(extent: Size, longest: int) -> list[Size]:
    if not isinstance(extent, int) or extent <= longest:
        return [extent]
    pairs = ((n, extent // n) for n in range(1, math.isqrt(extent) + 1) if extent % n == 0)
    row = max(n for pair in pairs for n in pair if n <= longest)
    return [extent // row, row] if row >= PANEL else [extent]


def _limit(size: int) -> int:
    return size + size // tuning.PACKING_WASTE


def _period(least: int, indices: Sequence[Index]) -> int:
    """How far apart the planes begin: a multiple of the longest stride that wastes little."""
    strides = {abs(f) for index in indices for f in index.terms.values() if isinstance(f, int)}
    periods = (round_up(least, stride) for stride in sorted(strides, reverse=True))
    return next((period for period in periods if period <= _limit(least)), least)


def _place(index: Index, period: int) -> tuple[Index, Index]:
    """The plane of an element, and its offset there. The plane varies along few axes."""
    for inner in _inner_parts(index):
        outer = index - inner
        if at_most(0, outer.low) and most((outer % period + inner).high) < _limit(period):
            return outer // period, outer % period + inner
    return index // period, index % period


def _inner_parts(index: Index) -> Iterator[Index]:
    """The sums of its terms of shortest stride, the largest first. Each is at least 0."""
    terms = [Index(0, {atom: f}) for atom, f in index.terms.items() if isinstance(f, int)]
    own = [term for term in terms if not any(isinstance(v.name, ir.Value) for v in term.variables)]
    own.sort(key=lambda term: abs(*term.terms.values()))
    for count in range(len(own), 0, -1):
        inner = sum(own[:count], Index())
        yield inner - inner.low


# --- Packing and unpacking ---


def _planes(values: NDArray[Any], encoding: Encoding, period: int, length: int) -> NDArray[Any]:
    padded = np.zeros((encoding.planes - 1) * period + length, values.dtype)
    np.subtract(values, encoding.least, out=padded[: values.size])
    return np.lib.stride_tricks.sliding_window_view(padded, length)[::period]


def _store(planes: NDArray[Any], field: Field, element: ir.Type) -> ir.Value:
    stored = np.zeros((len(planes) // field.planes, planes.shape[1]), f"u{planes.itemsize}")
    for number, plane in enumerate(planes.view(stored.dtype)):
        bits = (plane >> field.start if field.start else plane) & field.mask(8 * planes.itemsize)
        bits *= 1 << number % field.planes * field.width  # NumPy shifts bytes one at a time.
        stored[number // field.planes] |= bits
    type = tile.flat_tensor(stored.size, element)
    return arith.Constant(ir.DenseElements.of_bytes(type, stored.tobytes())).result


def _unpacked(
    stores: Sequence[ir.Value],
    encoding: Encoding,
    plane: Index,
    offset: Index,
    mask: ir.Value | None,
) -> ir.Value:
    """Where a field has more planes than share a byte, groups of them follow one another."""
    element = stores[0].shaped.element
    assert isinstance(element, ir.IntegerType)
    parts = [arith.constant(encoding.least, element)] if encoding.least else []
    for store, field in zip(stores, encoding.fields, strict=True):
        groups = encoding.planes // field.planes
        start = plane // field.planes % groups * (store.shaped.size // groups)
        stored = tile.Load.of(start + offset, store, mask).result
        shift = tile.IndexValue.of(plane % field.planes * field.width, element).result
        ones = arith.constant(field.mask(element.width), element)
        parts.append(arith.AndI(arith.ShRUI(stored, shift).result, ones).result)
        if field.start:
            parts[-1] = arith.ShLI(parts[-1], arith.constant(field.start, element)).result
    return reduce(lambda total, part: arith.AddI(total, part).result, parts)
