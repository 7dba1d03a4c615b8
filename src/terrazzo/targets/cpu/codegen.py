"""What the runtime loads, for the CPU."""

from terrazzo import ir
from terrazzo.artifact import CpuCode, Target
from terrazzo.dialects import scf
from terrazzo.lowering.entry import main_function
from terrazzo.targets.cpu.machine_code import object_file_of
from terrazzo.targets.cpu.module import translate


def build(module: ir.Operation, target: Target) -> CpuCode:
    """The object file and the constants for a module at the loops level."""
    text, host, scratch_bytes, scratch_sizes = translate(module, target)
    has_loops = bool(main_function(module).find(scf.While))
    return CpuCode(
        host.signature,
        target,
        object_file_of(text, target),
        host.constants,
        host.workspace_bytes,
        scratch_bytes,
        has_loops,
        scratch_sizes,
        host.weights,
    )
