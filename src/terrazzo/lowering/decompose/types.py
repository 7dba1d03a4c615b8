"""Rules that turn the changes of element type inside an op into ops of their own."""

from terrazzo import ir
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo import build
from terrazzo.dialects.stablehlo.base import COMPLEX, bit_width, scalar_type
from terrazzo.ir import Value
from terrazzo.lowering.decompose import tensors
from terrazzo.rewrite import RuleSet, m

RULES = RuleSet()


def working_type(element: ir.Type) -> ir.Type:
    """The type in which to compute a result of many steps, so that it is rounded only once."""
    return ir.f32 if element in (ir.f16, ir.bf16) else element


def _computed_in(root: ir.Operation, element: ir.Type, *regions: ir.Region) -> Value:
    """An op like `root`, with operands and a result of `element`, converted back to its type."""
    type = root.results[0].shaped
    indices = root.scatter_indices if isinstance(root, hlo.Scatter) else None
    operands = [x if x is indices else build.convert(x, element) for x in root.operands]
    twin = root.create(operands, [type.with_element(element)], dict(root.attributes), regions)
    return build.convert(ir.insert(twin).results[0], type.element)


@RULES.rule(m.op((hlo.DotGeneral, hlo.Convolution)))
def contract_in_one_type(root: hlo.Contraction) -> Value | None:
    element = working_type(root.result.shaped.element)
    if all(value.shaped.element is element for value in (root.lhs, root.rhs, root.result)):
        return None
    return _computed_in(root, element)


@RULES.rule(m.op((hlo.Reduce, hlo.ReduceWindow)))
def accumulate_in_f32(root: hlo.Combining) -> Value | None:
    combiner, element = root.combiner, root.results[0].shaped.element
    wide = working_type(element)
    if wide is element or not isinstance(combiner, hlo.Add | hlo.Multiply):
        return None
    return _computed_in(root, wide, ir.Region(build.combining(type(combiner), wide)))


@RULES.rule(m.op(hlo.Scatter))
def scatter_in_f32(root: hlo.Scatter) -> Value | None:
    """Converting costs the whole input. Where no updates collide, each rounds once as it is."""
    combiner, element = root.combiner, root.results[0].shaped.element
    wide = working_type(element)
    accumulates = isinstance(combiner, hlo.Add | hlo.Subtract | hlo.Multiply | hlo.Divide)
    if wide is element or combiner is None or not accumulates or not root.may_collide:
        return None
    return _computed_in(root, wide, ir.Region(build.combining(type(combiner), wide)))


@RULES.rule(m.op(hlo.Combining))
def promote_operands(root: hlo.Combining) -> hlo.Combining | None:
    """The operands are a group for the results, then a scatter's indices, then another group."""
    elements = [result.shaped.element for result in root.results]
    indices = [root.scatter_indices.shaped.element] if isinstance(root, hlo.Scatter) else []
    promoted = tuple(map(build.convert, root.operands, elements + indices + elements))
    if promoted == root.operands:
        return None
    root.operands = promoted
    return root


@RULES.rule(m.op(hlo.BitcastConvert))
def bitcast_by_shifts(root: hlo.BitcastConvert) -> Value | None:
    source, target = root.operand.shaped, root.result.shaped
    if source.rank == target.rank or COMPLEX.test(source.element):
        return None
    bits = tensors.bitcast(root.operand, tensors.unsigned(source.element))
    regroup = _split if source.rank < target.rank else _join
    return tensors.bitcast(
        regroup(bits, target.with_element(tensors.unsigned(target.element))), target.element
    )


def _split(words: Value, pieces: ir.ShapedType) -> Value:
    copies = build.broadcast(words, pieces.shape)
    shifted = hlo.ShiftRightLogical(copies, _offsets(copies.shaped, pieces.element)).result
    if pieces.element is ir.i1:
        # Converting to a boolean tests every bit, where any other conversion keeps the lowest.
        shifted = hlo.And(shifted, build.splat(shifted.shaped, 1)).result
    return build.convert(shifted, pieces.element)


def _join(pieces: Value, words: ir.ShapedType) -> Value:
    wide = build.convert(pieces, words.element)
    placed = hlo.ShiftLeft(wide, _offsets(wide.shaped, pieces.shaped.element)).result
    zero, body = build.splat(scalar_type(words.element), 0), build.combining(hlo.Or, words.element)
    return hlo.Reduce([placed], [zero], [words.rank], [words], body).outputs[0]


def _offsets(type: ir.ShapedType, piece: ir.Type) -> Value:
    """The first bit of each piece along the last dimension."""
    return hlo.Multiply(
        hlo.Iota(type.rank - 1, type).result, build.splat(type, bit_width(piece))
    ).result
