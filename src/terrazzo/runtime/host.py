"""The memory of this process, where the CPU and the reference interpreter keep arrays."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrazzo.artifact import ALIGNMENT
from terrazzo.runtime.machine import usable_bytes
from terrazzo.runtime.memory import Borrowed, Buffer, Bytes, Mapping, Memory
from terrazzo.support import Error
from terrazzo.support.forking import after_fork

SPARE_LIMIT = 1 << 30

# Up to this size, Python's own allocator is quicker than the spares. Each class has room to align.
SMALL_BYTES = 1024
_SMALL_BLOCKS = [ctypes.c_char * (n + 2 * ALIGNMENT) for n in range(0, SMALL_BYTES + 1, ALIGNMENT)]
# NumPy's C interface fixes the address of an array's data as its first field. Reading that takes a
# tenth of the time of `array.ctypes.data`.
_DATA_FIELD, _word_at = object.__basicsize__, ctypes.c_size_t.from_address


class HostBlock:
    __slots__ = ("address", "data", "size")

    def __init__(self, data: Bytes) -> None:
        self.data = data
        self.address = data.ctypes.data
        self.size = data.size


class HostMemory(Memory):
    def new_block(self, size: int) -> HostBlock:
        try:
            # NumPy asks the system for huge pages when the size is large.
            padded = np.empty(size + ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise Error(f"out of memory: cannot allocate {size:,} bytes") from None
        return HostBlock(padded[-padded.ctypes.data % ALIGNMENT :][:size])

    def allocate(self, size: int, room: int = 0) -> Buffer:
        if size > SMALL_BYTES:
            return Memory.allocate(self, size, room)
        block = _SMALL_BLOCKS[size // ALIGNMENT]()
        return Buffer(block, (ctypes.addressof(block) + ALIGNMENT - 1) & -ALIGNMENT, size)

    def borrow(self, array: NDArray[Any]) -> Buffer:
        return Borrowed(array, _word_at(id(array) + _DATA_FIELD).value, array.nbytes)

    def write(self, buffer: Buffer, data: Bytes) -> None:
        np.asarray(Mapping(buffer.address, buffer.size, buffer, writable=True))[:] = data

    def read(self, buffer: Buffer) -> Bytes:
        return np.asarray(Mapping(buffer.address, buffer.size, buffer, writable=False))


HOST_MEMORY = HostMemory(SPARE_LIMIT, usable_bytes())
after_fork(HOST_MEMORY.spares.recover_from_fork)
