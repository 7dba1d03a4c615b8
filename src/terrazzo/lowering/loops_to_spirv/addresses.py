"""Reaches a kernel's buffers through a table of addresses, as `artifact.Shader` describes."""

from terrazzo import ir
from terrazzo.dialects import gpu, memref, scf, spirv, vector
from terrazzo.lowering.loops_to_spirv.memref_rules import load
from terrazzo.lowering.loops_to_spirv.types import ADDRESS_BYTES, pointer_to_block
from terrazzo.targets.host import is_written

TABLE = "__table"


def load_buffers(kernel: gpu.Func, function: spirv.Func) -> list[ir.Value]:
    """A pointer to the elements of each buffer, read once from the table of addresses."""
    if not (arguments := kernel.inputs):
        return []
    shared = buffers_between_threads(kernel)
    entries = [
        spirv.Member(_buffer_pointer(argument, argument in shared), argument.index * ADDRESS_BYTES)
        for argument in arguments
    ]
    table_type = pointer_to_block(entries, "PhysicalStorageBuffer", read_only=True)
    push_type = pointer_to_block([spirv.Member(table_type, 0)], "PushConstant")
    with ir.before(function):
        spirv.GlobalVariable(TABLE, push_type)
    table = load(_member(spirv.AddressOf(TABLE, push_type).result, 0))
    return [_member(load(_member(table, a.index)), 0) for a in arguments]


def buffers_between_threads(kernel: gpu.Func) -> list[ir.Value]:
    """Those that one thread may write before a barrier, and another read or write after it."""
    if not kernel.find(gpu.Barrier):
        return []
    repeats = bool(kernel.find(scf.While))
    written = (v for v in kernel.inputs if isinstance(v.type, ir.MemRefType) and is_written(v))
    stores = memref.Store, vector.Store
    return [v for v in written if repeats or not all(isinstance(u, stores) for u in v.users)]


def _buffer_pointer(buffer: ir.Value, is_shared: bool) -> spirv.PointerType:
    element = buffer.shaped.element
    array = spirv.ArrayType(element, None, ir.dtype_of(element).itemsize)
    # A barrier makes the writes of other threads visible only in a coherent buffer.
    member = spirv.Member(array, 0, (spirv.Decoration("Coherent"),) if is_shared else ())
    return pointer_to_block([member], "PhysicalStorageBuffer", not is_written(buffer))


def _member(pointer: ir.Value, index: int) -> ir.Value:
    type = spirv.pointer_type(pointer)
    assert isinstance(type.pointee, spirv.StructType)
    result = spirv.PointerType(type.pointee.members[index].type, type.storage_class)
    return spirv.AccessChain(pointer, [spirv.constant(index, ir.i32)], result).result
