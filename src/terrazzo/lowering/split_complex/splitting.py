"""Splits the ops, from definitions to uses.

On the way, each complex value is the result of a `stablehlo.complex`, from which its users take the
parts. At the end nothing uses those ops.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from terrazzo import ir, tensor
from terrazzo.dialects import func
from terrazzo.dialects import stablehlo as hlo
from terrazzo.dialects.stablehlo.build import move_ops
from terrazzo.lowering.decompose import decompose_stablehlo
from terrazzo.lowering.entry import keep_signature, main_function
from terrazzo.lowering.split_complex.functions import FUNCTIONS
from terrazzo.lowering.split_complex.memory import interleave, memory_type, separate
from terrazzo.lowering.split_complex.pairs import Pair, compare
from terrazzo.passes.target import TARGET, target_of
from terrazzo.rewrite import RuleSet, convert, m
from terrazzo.tensor import Tensor
from terrazzo.tiling.propagation import TILE

# These do the same to each part.
_MOVES = (
    hlo.BroadcastInDim,
    hlo.Concatenate,
    hlo.DynamicSlice,
    hlo.DynamicUpdateSlice,
    hlo.Gather,
    hlo.Pad,
    hlo.Reshape,
    hlo.Reverse,
    hlo.Select,
    hlo.Slice,
    hlo.Transpose,
)

RULES = RuleSet()


def split_complex(module: ir.Operation) -> None:
    """Replaces each complex tensor of @main with two real ones.

    It needs calls inlined and ops decomposed, and leaves them so. Complex arguments and results
    become their interleaved memory, and `terrazzo.signature` remembers their types.
    """
    main = main_function(module)
    values = (result for op in main.walk() for result in op.results)
    if not any(map(_is_complex, main.body.arguments)) and not any(map(_is_complex, values)):
        return
    in_words = TARGET in module.attributes and target_of(module).vector_bytes > 0
    keep_signature(main, main)
    _separate_arguments(main.body, in_words)
    convert(main, RULES, _is_legal)
    _pin_parts(main)
    end = main.body.terminator
    with ir.before(end):
        end.operands = [
            interleave(_pair(value), in_words).value if _is_complex(value) else value
            for value in end.operands
        ]
    main.function_type = ir.FunctionType(*map(ir.types_of, (main.body.arguments, end.operands)))
    decompose_stablehlo(module)


def _pin_parts(main: ir.Operation) -> None:
    """A pin has passed to the op that joins the parts, and would go with it."""
    for whole in main.find(hlo.Complex):
        for part in whole.operands if TILE in whole.attributes else ():
            if part.op is not None:
                part.op.attributes.setdefault(TILE, whole.attributes[TILE])


def _is_complex(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and isinstance(value.type.element, ir.ComplexType)


def _is_legal(op: ir.Operation) -> bool:
    is_glue = isinstance(op, hlo.Complex | func.Return)
    return is_glue or not any(map(_is_complex, (*op.operands, *op.results)))


def _part_type(value: ir.Value) -> ir.ShapedType:
    return value.shaped.with_element(tensor.real_type(value.shaped.element))


def _pair(value: ir.Value) -> Pair:
    assert isinstance(value.op, hlo.Complex)
    return Pair(Tensor(value.op.lhs), Tensor(value.op.rhs))


def _parts(value: ir.Value) -> Sequence[ir.Value]:
    return _pair(value).values if _is_complex(value) else [value]


def _joined(parts: Sequence[ir.Value]) -> ir.Value:
    return hlo.Complex(*parts).result


def _separate_arguments(body: ir.Block, in_words: bool) -> None:
    assert body.first is not None
    with ir.before(body.first):
        for argument in filter(_is_complex, body.arguments):
            users, part = list(argument.users), _part_type(argument)
            argument.type = memory_type(part.shape, part.element, in_words)
            whole = _joined(separate(Tensor(argument)).values)
            for user in users:
                user.replace_operand(argument, whole)


# --- Element by element ---


@RULES.rule(m.op(hlo.Constant))
def split_constant(root: hlo.Constant) -> ir.Value:
    value, type = root.value, _part_type(root.result)
    numbers = np.frombuffer(value.data, ir.dtype_of(value.type.element))
    return _joined(
        [tensor.full(type.shape, x, type.element).value for x in (numbers.real, numbers.imag)]
    )


@RULES.rule(m.op(hlo.Iota))
def split_iota(root: hlo.Iota) -> ir.Value:
    type = _part_type(root.result)
    re = tensor.iota(type.shape, root.iota_dimension, type.element)
    return _joined(Pair(re, re.like(0)).values)


@RULES.rule(m.op((hlo.Real, hlo.Imag)))
def take_part(root: hlo.Real | hlo.Imag) -> ir.Value:
    return _parts(root.operand)[isinstance(root, hlo.Imag)]


@RULES.rule(m.op(hlo.Abs))
def split_abs(root: hlo.Abs) -> ir.Value:
    return abs(_pair(root.operand)).value


@RULES.rule(m.op(hlo.Compare))
def split_compare(root: hlo.Compare) -> ir.Value:
    return compare(root.comparison_direction, _pair(root.lhs), _pair(root.rhs)).value


@RULES.rule(m.op(tuple(FUNCTIONS)))
def split_function(root: hlo.Elementwise) -> ir.Value:
    return _joined(FUNCTIONS[type(root)](*map(_pair, root.operands)).values)


@RULES.rule(m.op(hlo.Convert))
def split_convert(root: hlo.Convert) -> ir.Value:
    element = tensor.real_type(root.result.shaped.element)
    re, *im = (part.to(element) for part in tensor.wrap(_parts(root.operand)))
    if not _is_complex(root.result):
        return re.value
    return _joined(Pair(re, im[0] if im else re.like(0)).values)


@RULES.rule(m.op(hlo.BitcastConvert))
def split_bitcast(root: hlo.BitcastConvert) -> ir.Value:
    """The two f32 parts of each complex<f32> are the halves of one f64 part."""
    if root.operand.type is root.result.type:
        return root.operand
    memory, type = interleave(_pair(root.operand)), _part_type(root.result)
    other = hlo.BitcastConvert(memory.value, type.with_shape((*type.shape, 2)))
    return _joined(separate(Tensor(other.result)).values)


# --- Ops that are linear in each operand ---


def _on_parts(root: ir.Operation, *choices: int) -> ir.Value:
    """An op like `root` on real numbers: those of the chosen part of each complex operand."""
    pairs = zip(root.operands, choices, strict=True)
    operands = [_parts(v)[choice] if _is_complex(v) else v for v, choice in pairs]
    type = _part_type(root.results[0])
    add = tensor.combining(hlo.Add)
    regions = [ir.Region(tensor.scalar_region([type.element] * 2, add)) for _ in root.regions]
    return ir.insert(root.create(operands, [type], dict(root.attributes), regions)).results[0]


@RULES.rule(m.op((*_MOVES, hlo.Combining)))
def split_move_or_sum(root: ir.Operation) -> ir.Value | None:
    """Two plain sums are scheduled far better than one reduction of pairs."""
    if isinstance(root, hlo.Combining) and not isinstance(root.combiner, hlo.Add):
        return None
    return _joined([_on_parts(root, *[part] * len(root.operands)) for part in (0, 1)])


@RULES.rule(m.op((hlo.DotGeneral, hlo.Convolution)))
def split_contraction(root: hlo.Contraction) -> ir.Value:
    rr, ri, ir_, ii = (Tensor(_on_parts(root, left, right)) for left in (0, 1) for right in (0, 1))
    return _joined(Pair(rr - ii, ri + ir_).values)


# --- Ops with regions, which take two values in the place of each complex one ---


def _flat(values: Iterable[ir.Value]) -> list[ir.Value]:
    return [part for value in values for part in _parts(value)]


def _flat_types(values: Iterable[ir.Value]) -> list[ir.Type]:
    return [t for v in values for t in ([_part_type(v)] * 2 if _is_complex(v) else [v.type])]


def _regrouped(flat: Iterable[ir.Value], models: Iterable[ir.Value]) -> list[ir.Value]:
    rest = iter(flat)
    return [_joined([next(rest), next(rest)]) if _is_complex(m) else next(rest) for m in models]


def _with_flat_arguments(old: ir.Block) -> ir.Region:
    """Moves a block's ops to a new one."""
    new = ir.Block(_flat_types(old.arguments))
    with ir.at_end(new):
        wholes = _regrouped(new.arguments, old.arguments)
    move_ops(old, new, wholes)
    return ir.Region(new)


@RULES.rule(m.op((hlo.Combining, hlo.While, hlo.If)))
def flatten_values(root: ir.Operation) -> list[ir.Value]:
    regions = [_with_flat_arguments(region.block) for region in root.regions]
    types = _flat_types(root.results)
    twin = ir.insert(root.create(_flat(root.operands), types, dict(root.attributes), regions))
    return _regrouped(twin.results, root.results)


@RULES.rule(m.op(hlo.Return))
def flatten_return(root: hlo.Return) -> hlo.Return:
    root.operands = _flat(root.operands)
    return root
