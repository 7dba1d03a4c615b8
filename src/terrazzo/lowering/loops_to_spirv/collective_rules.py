"""What the threads of a workgroup or a subgroup do together."""

import math

from terrazzo import ir
from terrazzo.dialects import gpu, scf, spirv
from terrazzo.dialects.gpu.collectives import AllReduce, Shuffle, SubgroupReduce
from terrazzo.dialects.spirv.environment import workgroup_size_of
from terrazzo.dialects.spirv.instruction import function_around
from terrazzo.lowering.loops_to_spirv.gpu_rules import read_built_in
from terrazzo.lowering.loops_to_spirv.memref_rules import (
    element_pointer,
    load,
    shared_variable,
    store,
)
from terrazzo.lowering.loops_to_spirv.types import INDEX
from terrazzo.lowering.loops_to_spirv.vector_rules import combine
from terrazzo.rewrite import RuleSet, m

RULES = RuleSet()

# By mode: the lane that a shuffle reads, from this one and the offset.
_SOURCE_LANES = {"xor": spirv.BitwiseXor, "up": spirv.ISub, "down": spirv.IAdd}
# By type and combiner. Vulkan makes other widths optional.
_REDUCTIONS: dict[ir.Type, dict[str, str]] = {
    ir.i32: {
        "add": "IAdd",
        "mul": "IMul",
        "minsi": "SMin",
        "maxsi": "SMax",
        "minui": "UMin",
        "maxui": "UMax",
        "and": "BitwiseAnd",
        "or": "BitwiseOr",
        "xor": "BitwiseXor",
    },
    ir.f32: {"add": "FAdd", "mul": "FMul"},
}
# By combiner: that of the keys which stand for the floats, and the key of a NaN, to win or to lose.
_EXTREMES = {
    "maximumf": ("maxsi", 2**31 - 1),
    "maxnumf": ("maxsi", -(2**31)),
    "minimumf": ("minsi", -(2**31)),
    "minnumf": ("minsi", 2**31 - 1),
}


@RULES.rule(m.op(gpu.Barrier))
def wait_for_workgroup(root: gpu.Barrier) -> ir.Operation:
    return spirv.ControlBarrier("Workgroup", "Workgroup", "AcquireRelease|WorkgroupMemory")


@RULES.rule(m.op(Shuffle))
def exchange_in_subgroup(root: Shuffle) -> list[ir.Value]:
    """The second result says whether the lane that is read is among the first `width`."""
    if root.mode == "xor" and not root.results[1].users:
        shuffle = spirv.op_class("GroupNonUniformShuffleXor")("Subgroup", root.value, root.offset)
        return [shuffle.results[0], spirv.constant(1, ir.i1)]
    source = root.offset
    if root.mode in _SOURCE_LANES:
        lane = read_built_in("SubgroupLocalInvocationId", INDEX, function_around(root))
        source = _SOURCE_LANES[root.mode](lane, source).results[0]
    shuffle = spirv.op_class("GroupNonUniformShuffle")("Subgroup", root.value, source)
    return [shuffle.results[0], spirv.ULessThan(source, root.width).result]


@RULES.rule(m.op(SubgroupReduce).where(lambda op: op.cluster_size is None))
def reduce_in_subgroup(root: SubgroupReduce) -> ir.Operation | None:
    type = root.value.type
    if (name := _REDUCTIONS.get(ir.element_of(type), {}).get(root.combiner)) is None:
        return None
    return spirv.op_class(f"GroupNonUniform{name}")("Subgroup", "Reduce", root.value, type)


@RULES.rule(m.op(SubgroupReduce).where(lambda op: op.combiner in _EXTREMES))
def reduce_floats_by_key(root: SubgroupReduce) -> ir.Operation | None:
    """SPIR-V's own extremes are loose about NaNs and the signs of zeros."""
    floats = root.value
    if ir.element_of(floats.type) is not ir.f32 or root.cluster_size is not None:
        return None
    (combiner, nan_key), words = _EXTREMES[root.combiner], ir.shaped_like(floats.type, ir.i32)
    key = _flip_negative(spirv.Bitcast(floats, words).result)
    key = spirv.Select(spirv.IsNan(floats).result, spirv.constant(nan_key, words), key).result
    best = SubgroupReduce(combiner, key).result
    return spirv.Bitcast(_flip_negative(best), floats.type)


def _flip_negative(words: ir.Value) -> ir.Value:
    """Between the bits of floats, and signed integers that are in the same order."""
    sign = spirv.ShiftRightArithmetic(words, spirv.constant(31, words.type)).result
    magnitude = spirv.BitwiseAnd(sign, spirv.constant(2**31 - 1, words.type)).result
    return spirv.BitwiseXor(words, magnitude).result


@RULES.rule(m.op(AllReduce).where(lambda op: len(op.region.blocks) < 2))
def reduce_in_workgroup(root: AllReduce) -> ir.Value:
    """A tree in workgroup memory. Only neighbours are combined, so the threads keep their order."""
    function = function_around(root)
    if not root.uniform and root.parent is not function.body:
        raise root.error("must be 'uniform' inside a loop or a branch, since it needs a barrier")
    count = math.prod(workgroup_size_of(function))
    type = spirv.PointerType(spirv.ArrayType(root.value.type, count, 0), "Workgroup")
    totals = shared_variable(type, function).result
    thread = read_built_in("LocalInvocationIndex", INDEX, function)
    own = element_pointer(totals, [thread])
    store(own, root.value)
    gpu.Barrier()
    for distance in (2**level for level in range((count - 1).bit_length())):
        other = spirv.IAdd(thread, spirv.constant(distance, INDEX)).result
        place = spirv.UMod(thread, spirv.constant(2 * distance, INDEX)).result
        leads = spirv.IEqual(place, spirv.constant(0, INDEX)).result
        has_other = spirv.ULessThan(other, spirv.constant(count, INDEX)).result
        with ir.at_end(scf.If(spirv.LogicalAnd(leads, has_other).result).then_block):
            store(own, _combined(root, load(own), load(element_pointer(totals, [other]))))
            scf.Yield()
        gpu.Barrier()
    total = load(element_pointer(totals, ()))
    gpu.Barrier()  # In a loop, the next iteration writes the same memory.
    return total


def _combined(op: AllReduce, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    if op.combiner is None:
        return ir.inline_block(op.region.block, (lhs, rhs))[0]
    return combine(op.combiner, lhs, rhs)
