"""`vector`, for flat vectors of up to four elements. Most ops only rearrange those."""

from functools import partial, reduce

from terrazzo import ir
from terrazzo.dialects import arith, math, scf, spirv, vector
from terrazzo.lowering.loops_to_spirv.bits import Builder
from terrazzo.lowering.loops_to_spirv.memref_rules import (
    element_pointer,
    holds_vectors,
    load,
    store,
)
from terrazzo.lowering.loops_to_spirv.types import INDEX, convert_type
from terrazzo.lowering.loops_to_spirv.vectors import elements_of, vector_of
from terrazzo.rewrite import RuleSet, m

RULES = RuleSet()

_COMBINERS: dict[str, Builder] = {
    "add": arith.AddI,
    "mul": arith.MulI,
    "and": arith.AndI,
    "or": arith.OrI,
    "xor": arith.XOrI,
    "minui": arith.MinUI,
    "minsi": arith.MinSI,
    "maxui": arith.MaxUI,
    "maxsi": arith.MaxSI,
    "minnumf": arith.MinNumF,
    "maxnumf": arith.MaxNumF,
    "minimumf": arith.MinimumF,
    "maximumf": arith.MaximumF,
}
_FLOAT_COMBINERS = _COMBINERS | {"add": arith.AddF, "mul": arith.MulF}


@RULES.rule(m.op(vector.Broadcast))
def repeat_element(root: vector.Broadcast) -> ir.Value:
    elements = elements_of(root.source)
    return vector_of(elements * (root.result.shaped.size // len(elements)))


@RULES.rule(m.op(vector.FromElements))
def gather_elements(root: vector.FromElements) -> ir.Value:
    return vector_of(root.operands)


@RULES.rule(m.op(vector.ToElements))
def scatter_elements(root: vector.ToElements) -> list[ir.Value]:
    return elements_of(root.source)


@RULES.rule(m.op(vector.Step))
def count_elements(root: vector.Step) -> ir.Value:
    return vector_of([spirv.constant(n, INDEX) for n in range(root.result.shaped.size)])


@RULES.rule(m.op((vector.ShapeCast, vector.Bitcast)))
def reinterpret_vector(root: vector.ShapeCast | vector.Bitcast) -> ir.Value | None:
    type = convert_type(root.result.type)
    if root.source.type is type:
        return root.source
    has_bits = ir.i1 not in map(ir.element_of, (root.source.type, type))
    return spirv.Bitcast(root.source, type).result if has_bits else None


@RULES.rule(m.op(vector.Extract))
def extract_element(root: vector.Extract) -> ir.Value:
    whole = root.source
    if not root.position or not isinstance(whole.type, ir.VectorType):
        return whole
    if root.dynamic:
        return spirv.VectorExtractDynamic(whole, *root.dynamic).result
    if root.position[0] < 0:
        return spirv.Undef(whole.type.element).result
    return spirv.CompositeExtract(whole, root.position, whole.type.element).result


@RULES.rule(m.op(vector.Insert))
def insert_element(root: vector.Insert) -> ir.Value:
    if root.value.type is root.target.type:
        return root.value
    if root.dynamic:
        return spirv.VectorInsertDynamic(root.target, root.value, *root.dynamic).result
    if root.position[0] < 0:
        return spirv.Undef(root.target.type).result
    return spirv.CompositeInsert(root.value, root.target, root.position).result


def _pick(first: ir.Value, second: ir.Value, indices: list[int]) -> ir.Value:
    """From two vectors laid end to end. The index -1 stands for any value."""
    if len(indices) > 1 and all(isinstance(each.type, ir.VectorType) for each in (first, second)):
        type = ir.VectorType((len(indices),), first.shaped.element)
        return spirv.VectorShuffle(first, second, indices, type).result
    elements = elements_of(first) + elements_of(second)
    return vector_of([elements[index] for index in indices])


def _length(value: ir.Value) -> int:
    return spirv.types.length_of(value.type) or 1


@RULES.rule(m.op(vector.Shuffle))
def shuffle_elements(root: vector.Shuffle) -> ir.Value:
    return _pick(root.first, root.second, list(root.mask))


@RULES.rule(m.op(vector.Interleave))
def interleave_elements(root: vector.Interleave) -> ir.Value:
    count = _length(root.even)
    return _pick(root.even, root.odd, [n + side for n in range(count) for side in (0, count)])


@RULES.rule(m.op(vector.Deinterleave))
def deinterleave_elements(root: vector.Deinterleave) -> list[ir.Value]:
    whole = root.source
    return [_pick(whole, whole, [*range(start, _length(whole), 2)]) for start in (0, 1)]


@RULES.rule(m.op(vector.ExtractStridedSlice))
def extract_slice(root: vector.ExtractStridedSlice) -> ir.Value:
    start = sum(root.offsets)
    return _pick(root.source, root.source, [*range(start, start + root.result.shaped.size)])


@RULES.rule(m.op(vector.InsertStridedSlice))
def insert_slice(root: vector.InsertStridedSlice) -> ir.Value:
    start, count, size = sum(root.offsets), _length(root.value), _length(root.target)
    indices = [*range(start), *range(size, size + count), *range(start + count, size)]
    return _pick(root.target, root.value, indices)


@RULES.rule(m.op(vector.Fma))
def multiply_and_add(root: vector.Fma) -> ir.Operation:
    return math.Fma(*root.operands)


@RULES.rule(m.op(vector.Reduction).where(lambda op: not isinstance(op.parent_op, vector.Mask)))
def combine_elements(root: vector.Reduction) -> ir.Value:
    """In order, and from the initial value, since floats round."""
    elements = [*root.operands[1:], *elements_of(root.source)]
    return reduce(partial(combine, root.kind), elements)


def combine(kind: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    """One step of a reduction. Its op is yet to be converted."""
    is_float = isinstance(lhs.type, ir.FloatType)
    return (_FLOAT_COMBINERS if is_float else _COMBINERS)[kind](lhs, rhs).results[0]


def _places(
    root: vector.Load | vector.Store | vector.MaskedLoad | vector.MaskedStore, count: int
) -> list[list[ir.Value]]:
    """The indices of each element."""
    if count == 1:
        return [list(root.indices)]
    *outer, last = root.indices
    return [[*outer, spirv.IAdd(last, spirv.constant(n, INDEX)).result] for n in range(count)]


@RULES.rule(m.op(vector.Load))
def load_elements(root: vector.Load) -> ir.Value:
    if holds_vectors(root.buffer):
        return load(element_pointer(root.buffer, root.indices))
    places = _places(root, root.result.shaped.size)
    return vector_of([load(element_pointer(root.buffer, indices)) for indices in places])


@RULES.rule(m.op(vector.Store))
def store_elements(root: vector.Store) -> list[ir.Value]:
    parts = [root.value] if holds_vectors(root.buffer) else elements_of(root.value)
    for part, indices in zip(parts, _places(root, len(parts)), strict=True):
        store(element_pointer(root.buffer, indices), part)
    return []


@RULES.rule(m.op(vector.MaskedLoad))
def load_chosen_elements(root: vector.MaskedLoad) -> ir.Value:
    """SPIR-V has no masks, so each element has a branch, which is yet to be converted."""
    flags, elements = elements_of(root.mask), list[ir.Value]()
    places, fallbacks = _places(root, len(flags)), elements_of(root.fallback)
    for flag, indices, fallback in zip(flags, places, fallbacks, strict=True):
        branch = scf.If(flag, [fallback.type])
        with ir.at_end(branch.then_block):
            scf.Yield([load(element_pointer(root.buffer, indices))])
        with ir.at_end(branch.else_block):
            scf.Yield([fallback])
        elements += branch.outputs
    return vector_of(elements)


@RULES.rule(m.op(vector.MaskedStore))
def store_chosen_elements(root: vector.MaskedStore) -> list[ir.Value]:
    flags, parts = elements_of(root.mask), elements_of(root.value)
    for flag, indices, part in zip(flags, _places(root, len(flags)), parts, strict=True):
        with ir.at_end(scf.If(flag).then_block):
            store(element_pointer(root.buffer, indices), part)
            scf.Yield([])
    return []
