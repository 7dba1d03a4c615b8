"""Keeps arithmetic out of a contraction's left factor.

The right factor is computed in vectors, and once for many rows. The left one is broadcast an
element at a time, and again for each block of columns.
"""

from terrazzo import ir
from terrazzo.dialects import tile
from terrazzo.dialects.tile.structure import ops_behind
from terrazzo.support.index import Index
from terrazzo.support.sizes import typical
from terrazzo.tiling import tuning
from terrazzo.tiling.costs import matmul_of
from terrazzo.tiling.inlining import Inliner
from terrazzo.tiling.layouts import move_last
from terrazzo.tiling.packing.building import Builder, axes_of, map_of
from terrazzo.tiling.packing.panels import elements_of


def is_computed(factor: ir.Value) -> bool:
    """Whether it is made from a narrower number, by a conversion or a dequantization."""
    loads = (op for op in ops_behind([factor]) if isinstance(op, tile.Load) and not op.mask)
    width = ir.dtype_of(factor.type).itemsize
    return any(ir.dtype_of(load.result.type).itemsize < width for load in loads)


def simplify_left(stage: tile.Reduce, builder: Builder) -> None:
    """Weights become the right factor, and so stay narrow. What is only widened is stored wide."""
    contraction = matmul_of(stage)
    if contraction is None or not contraction.has_factors or not is_computed(contraction.left):
        return
    accesses = [op for op in ops_behind([contraction.left]) if isinstance(op, tile.Access)]
    load = accesses[0] if len(accesses) == 1 and isinstance(accesses[0], tile.Load) else None
    is_weight = load is None or elements_of(load.source) is not None
    if is_weight and not is_computed(contraction.right):
        move_last(stage, contraction.row)
    elif typical(stage.shape[contraction.column]) < tuning.SHORT_ROW:
        return
    elif load:
        _store_wide(stage, load, contraction.left, builder)
    else:
        _store_factor(stage, contraction.left, builder)


def _store_factor(stage: tile.Reduce, factor: ir.Value, builder: Builder) -> None:
    """Both factors are dequantized, and only one can be the right one."""
    with ir.before(stage):
        axes = sorted(axes_of(stage, factor))
        read = builder.stored(stage.extents, axes, lambda code, at: code.run([factor], at)[0])
    assert factor.op is not None
    code = Inliner(ir.Block())
    factor.replace_uses(read(code, tile.dimensions(stage.extents)))
    for op in list(code.block):
        stage.body.insert(op, factor.op)


def _store_wide(stage: tile.Reduce, load: tile.Load, factor: ir.Value, builder: Builder) -> None:
    def widened(code: Inliner, point: list[Index]) -> ir.Value:
        return code.run([factor], [], {load.result: code.read(load.source, point[0])})[0]

    if typical(load.source.shaped.size) * tuning.SHORT_ROW > typical(stage.work):
        return  # The stage reads only a small part of it.
    with ir.before(stage):
        wide = builder.once(map_of([load.source.shaped.size], widened))
    with ir.before(load):
        factor.replace_uses(tile.Load(load.map, load.symbols, wide, load.mask).result)
