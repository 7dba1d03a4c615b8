"""LLVM IR for a whole module at the loops level."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from terrazzo import ir
from terrazzo.artifact import ALIGNMENT, Target
from terrazzo.artifact.backends import backend_of
from terrazzo.ir.interning import quoted
from terrazzo.support import Error
from terrazzo.support.numbers import round_up
from terrazzo.support.sizes import Size, Symbolic, greatest
from terrazzo.targets.cpu.entry import entry_text, kernel_symbol
from terrazzo.targets.cpu.kernel import KernelWriter
from terrazzo.targets.cpu.machine_code import PROMOTE
from terrazzo.targets.host import Host


class Translation(NamedTuple):
    text: str
    host: Host
    scratch_bytes: int
    scratch_sizes: tuple[tuple[Size, Size], ...]


def to_llvm(module: ir.Operation, target: Target) -> str:
    """The text of LLVM 22's IR for the host function and the kernels that it launches."""
    return translate(module, target).text


def translate(module: ir.Operation, target: Target) -> Translation:
    if backend_of(target).language != "llvm":
        raise Error(f"LLVM IR is for the CPU, but the target is {target.kind}")
    host = Host(module)
    _check_launches(host)
    parts = [f"target triple = {quoted(target.triple)}\n", entry_text(host)]
    metadata: list[str] = []
    writers = []
    for number, kernel in enumerate(host.kernels):
        out = KernelWriter(kernel.function, target, metadata)
        name = f"; {ir.SymbolRef((kernel.function.sym_name,))}"
        parameters = "ptr noalias %buffers, i64 %tile, ptr noalias %scratch"
        header = f"define internal void {kernel_symbol(number)}({parameters})"
        parts += name, out.text(f"{header} {PROMOTE}" if out.promotes else header)
        writers.append(out)
    text = "\n".join([*parts, _attributes(target), *metadata])
    needs = dict.fromkeys(_scratch_sizes(host, writers))
    varying = tuple(need for need in needs if Symbolic in map(type, need))
    scratch_bytes = max((size for tiles, size in needs if (tiles, size) not in varying), default=0)
    return Translation(text, host, scratch_bytes, varying)


def _scratch_sizes(host: Host, kernels: Sequence[KernelWriter]) -> Iterator[tuple[Size, Size]]:
    """The most tiles, and the most bytes, of each launch. A variant that is idle needs none."""
    most = host.rules.upper_bound
    for launch in host.launches.values():
        kernel, first = kernels[launch.shader], len(launch.buffers)
        if kernel.dynamic_scratch or kernel.scratch_bytes:
            size = kernel.scratch_bytes + sum(
                round_up(greatest(most(launch.scalars[position - first]), 0) * unit, ALIGNMENT)
                for position, unit in kernel.dynamic_scratch
            )
            yield most(launch.groups[0]), size


def _check_launches(host: Host) -> None:
    for op, launch in host.launches.items():
        if launch.groups[1:] != (1, 1) or host.kernels[launch.shader].block != (1, 1, 1):
            raise op.error("needs, on the CPU, one row of blocks with one thread each")


def _attributes(target: Target) -> str:
    """Without the widths, LLVM splits 512-bit vectors on the models that prefer shorter ones."""
    bits = str(8 * target.vector_bytes)
    settings = {
        "target-cpu": target.model,
        "target-features": ",".join(target.features),
        "min-legal-vector-width": bits,
        "prefer-vector-width": bits,
    }
    pairs = " ".join(f'"{name}"={quoted(value)}' for name, value in settings.items())
    return f"attributes #0 = {{ nounwind {pairs} }}\n"
