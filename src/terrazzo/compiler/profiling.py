"""Times one kernel on its own."""

import time
from collections.abc import Sequence

import numpy as np

from terrazzo import ir
from terrazzo.artifact import Target
from terrazzo.artifact.sizes import CallSizes, SizeRules
from terrazzo.compiler.driver import compile
from terrazzo.dialects import builtin, func, tile
from terrazzo.lowering.entry import ENTRY, SIGNATURE
from terrazzo.passes.target import attach_target
from terrazzo.runtime import to_device
from terrazzo.runtime.array import Layout
from terrazzo.support.sizes import Size
from terrazzo.tiling.copies import insert_copies
from terrazzo.tiling.scheduling import choose_schedules

# A timed call repeats its kernel until it has about so much work, to drown its own cost.
TIMED_WORK, MOST_REPEATS = 1 << 26, 100
TIMED_CALLS = 5


def time_kernel(
    kernel: tile.Kernel, work: int, target: Target, device: str, sizes: CallSizes
) -> float:
    """The best time of the kernel alone, on made-up inputs, with warm caches.

    `work` is about how many operations, or bytes, one launch takes.
    """
    repeats = min(max(TIMED_WORK // max(work, 1), 1), MOST_REPEATS)
    given = {each.symbol.name: sizes[each.symbol.name] for each in sizes.rules.solutions}
    program = compile(_repeated(kernel, repeats, target, [*map(sizes.rules.parse, given)]), device)
    types = SizeRules(program.signature).given(given).argument_types()
    random = np.random.default_rng(0)
    inputs = [
        to_device(random.uniform(0.5, 1.5, type.shape).astype(type.dtype), device)
        for type in map(Layout.of, types)
    ]
    times = []
    for _ in range(TIMED_CALLS):
        start = time.perf_counter()
        program(*inputs)
        times.append(time.perf_counter() - start)
    return min(times) / repeats


def _repeated(
    kernel: tile.Kernel, repeats: int, target: Target, symbols: Sequence[Size]
) -> ir.Operation:
    """An empty argument gives each symbol, since the kernel's own shapes may not."""
    own, module = kernel.function_type, builtin.Module(body=ir.Block())
    empty = (ir.TensorType((symbol, 0), ir.i32) for symbol in symbols)
    type = ir.FunctionType((*own.inputs, *empty), own.results)
    alone = module.body.insert(kernel.clone())
    alone.replaces = alone.margin = None
    with ir.at_end(module.body, kernel.location):
        main = func.Func(ENTRY, type, ir.Block(type.inputs))
    main.attributes[SIGNATURE] = type
    with ir.at_end(main.body, kernel.location):
        arguments = list(main.body.arguments[: len(own.inputs)])
        for _ in range(repeats):
            launch = tile.Launch(kernel.sym_name, arguments, type.results)
            for result, argument in kernel.in_place.items():
                arguments[argument] = launch.outputs[result]
        func.Return(launch.outputs)
    attach_target(module, target)
    insert_copies(module)
    choose_schedules(module)
    return module
