"""The CPU as a device: each call of a program is one native call."""

import struct
from functools import partial

from terrazzo.artifact import ALIGNMENT, CPU_ENTRY, Code, CpuCode, Target
from terrazzo.artifact.sizes import SizeRules
from terrazzo.runtime.calls import Bind
from terrazzo.runtime.cpu.linker import Library
from terrazzo.runtime.cpu.pool import THREAD_LIMIT, Pool, check_platform
from terrazzo.runtime.cpu.target import architecture_of, host_target, system_of
from terrazzo.runtime.device import Device
from terrazzo.runtime.host import HOST_MEMORY
from terrazzo.runtime.memory import Buffer
from terrazzo.support import Error, plural
from terrazzo.support.forking import COMPILER_LOCK
from terrazzo.support.numbers import round_up

SMALL_WORKSPACE = 16384
PORTABLE = "compile it on this machine, or for an older processor with `terrazzo compile --cpu`"


class CpuDevice(Device):
    def __init__(self, target: Target) -> None:
        check_platform(target)
        cores, bits = plural(target.workers, "core"), 8 * target.vector_bytes
        super().__init__("cpu", f"{target.model}, {cores}, {bits}-bit vectors", target, HOST_MEMORY)
        self._pool: Pool | None = None

    def _prepare(self, code: Code, rules: SizeRules, constants: Buffer) -> Bind:
        if not isinstance(code, CpuCode):
            return super()._prepare(code, rules, constants)
        self._check_target(code.target)
        if self._pool is None:
            with COMPILER_LOCK:
                self._pool = self._pool or Pool(self.target)
        run = Executable(code, constants, self._pool).run
        return lambda sizes: run

    def _check_target(self, wanted: Target) -> None:
        if any(part(wanted) != part(self.target) for part in (architecture_of, system_of)):
            raise Error(f"the program is for {wanted.triple}, but this is {self.target.triple}")
        needed = {feature for feature in wanted.features if feature.startswith("+")}
        if missing := sorted(needed.difference(self.target.features)):
            names = ", ".join(feature[1:] for feature in missing)
            raise Error(f"the program needs features that this CPU lacks: {names}; {PORTABLE}")


def open_cpu(name: str) -> CpuDevice:
    return CpuDevice(host_target())


class Executable:
    """A loaded object file. Each call has a workspace of its own, so calls may overlap."""

    def __init__(self, code: CpuCode, constants: Buffer, pool: Pool) -> None:
        self._call = pool.call_interruptibly if code.has_loops else pool.call
        self._idle: list[Buffer] = []  # Small workspaces, which are quicker to keep than to find.
        self._library = Library(code.object_file, CPU_ENTRY)
        self._constants = constants
        stride = round_up(code.scratch_bytes, ALIGNMENT)
        self._scratch_offset = round_up(code.workspace_bytes, ALIGNMENT)
        self._workspace_bytes = self._scratch_offset + pool.threads * stride
        HOST_MEMORY.spares.keep_for(self, [self._workspace_bytes])
        arguments, results = len(code.signature.arguments), len(code.signature.outputs)
        header = self._library.addresses[CPU_ENTRY], self._constants.address, stride, arguments
        self._pack = partial(
            struct.Struct(f"{len(header) + 3 + arguments + results}P").pack, *header
        )

    def run(self, arguments: list[Buffer], results: list[Buffer]) -> None:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = HOST_MEMORY.allocate(self._workspace_bytes)
        start = workspace.address
        fields = [start, start + self._scratch_offset, THREAD_LIMIT.get()]
        for buffer in arguments + results:
            fields.append(buffer.address)
        self._call(self._pack(*fields))
        if self._workspace_bytes <= SMALL_WORKSPACE:
            self._idle.append(workspace)
