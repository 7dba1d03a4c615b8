"""Moves groups of stages out of the host function, into kernels."""

import math
from collections.abc import Hashable, Sequence

from terrazzo import ir
from terrazzo.dialects import func, tile
from terrazzo.tiling import spaces
from terrazzo.tiling.families import family_of
from terrazzo.tiling.grids import shape_within
from terrazzo.tiling.grouping import group_stages
from terrazzo.tiling.measures import order_measures


def form_kernels(module: ir.Operation) -> None:
    """Groups stages into kernels. Kernels of the same structure become one."""
    kernels, family = Kernels(module), family_of(module)
    for function in module.find(func.Func):
        for block in host_blocks(function):
            order_measures(block)
            for group in group_stages(block, family):
                stages = [op for op in group.ops if isinstance(op, tile.Stage)]
                if not stages:
                    block.insert(group.ops[0])
                    continue
                with ir.at_end(block, stages[0].location):
                    kernels.launch(stages, group.grid, group.reason)


def host_blocks(function: func.Func) -> list[ir.Block]:
    """Its body and the blocks of its loops and branches, outer ones first."""
    blocks = list(function.region.blocks)
    for block in blocks:
        holders = (op for op in block if not isinstance(op, tile.Stage))
        blocks += (inner for op in holders for region in op.regions for inner in region.blocks)
    return blocks


class Kernels:
    """The kernels of a module, each of which is there once."""

    def __init__(self, module: ir.Operation) -> None:
        self._block = module.regions[0].block
        self._names = set(ir.SymbolTables().symbols(module))
        self._known: dict[Hashable, str] = {}

    def launch(
        self, ops: Sequence[ir.Operation], grid: tuple[int, ...], reason: str
    ) -> tile.Launch:
        """Replaces some stages and loops with a launch at the insertion point."""
        made = [result for op in ops for result in op.results]
        body, arguments = _move_to_block(ops, grid)
        outside = {v: [user for user in v.users if not _is_in(body, user)] for v in made}
        # What is done in place has a buffer, even if it is not used.
        results = [value for value in made if outside[value] or _is_in_place(value)]
        launch = tile.Launch(self._define(body, results, grid), arguments, ir.types_of(results))
        launch.reason = reason
        for old, new in zip(results, launch.outputs, strict=True):
            for user in outside[old]:
                user.replace_operand(old, new)
        return launch

    def _define(self, body: ir.Block, results: list[ir.Value], grid: tuple[int, ...]) -> str:
        with ir.at_end(body):
            tile.Return(results)
        type = ir.FunctionType(ir.types_of(body.arguments), ir.types_of(results))
        with ir.at_end(self._block):
            kernel = tile.Kernel(self._fresh_name(), type, grid, region=body)
        name = self._known.setdefault(ir.structure_of(kernel, "sym_name"), kernel.sym_name)
        if name == kernel.sym_name:
            self._names.add(name)
        else:
            kernel.erase()
        return name

    def _fresh_name(self) -> str:
        number = len(self._names) - 1
        while f"kernel{number}" in self._names:
            number += 1
        return f"kernel{number}"


def fit_to_grid(stage: tile.Stage, grid: tuple[int, ...]) -> None:
    """Makes its shape begin with the grid, unless it is uniform."""
    if stage.size != 1 or math.prod(grid) == 1:
        spaces.reshape(stage, shape_within(grid, stage.shape), stage.over)


def _is_in(block: ir.Block, op: ir.Operation) -> bool:
    return any(outer.parent is block for outer in (op, *op.ancestors()))


def _is_in_place(result: ir.Value) -> bool:
    op = result.op
    return isinstance(op, tile.Update | tile.Loop) and op.operands[result.index].op is None


def _move_to_block(
    ops: Sequence[ir.Operation], grid: tuple[int, ...]
) -> tuple[ir.Block, list[ir.Value]]:
    """A block of the ops, and the tensors that its arguments stand for.

    What an op changes in place has an argument to itself, even if the op also reads that tensor.
    """
    body, arguments = ir.Block(), []
    sources: dict[ir.Value, ir.Value] = {}

    def argument_for(value: ir.Value) -> ir.Value:
        arguments.append(value)
        return body.add_argument(value.type)

    for op in ops:
        for stage in tile.stages_in([op]):
            fit_to_grid(stage, grid)
        body.insert(op).operands = [v if v.block is body else argument_for(v) for v in op.operands]
        captured = {tensor for tensor in ir.captured_values(op) if tensor.block is not body}
        for user in op.walk() if captured else ():
            for tensor in filter(captured.__contains__, user.operands):
                if tensor not in sources:
                    sources[tensor] = argument_for(tensor)
                user.replace_operand(tensor, sources[tensor])
    return body, arguments
