"""Reading the host function."""

import numpy as np
import pytest
from targets.loops import kernel, launch, module_text

from terrazzo.artifact import ArrayType, Dispatch, If, Signature, Slice, While
from terrazzo.dialects import memref
from terrazzo.support import Error
from terrazzo.targets.host import Host
from terrazzo.text import parse

PAIR = "memref<2xf32>"
COPY = kernel(
    "copy",
    f"%from: {PAIR}, %to: {PAIR}",
    f"%x = memref.load %from[%0] : {PAIR}\nmemref.store %x, %to[%0] : {PAIR}",
)
CONSTANTS = """
memref.global "private" constant @unused : memref<1xi8> = dense<1>
memref.global "private" constant @bytes : memref<3xi8> = dense<[1, 2, 3]>
memref.global "private" constant @pair : memref<2xf32> = dense<1.5>
memref.global "private" @variable : memref<2xf32> = dense<0.0>
"""
FLAG = "%byte = memref.load %w[%9] : memref<16xi8>\n%flag = arith.trunci %byte : i8 to i1\n"


def copy(source, target, tiles="%1"):
    return launch("copy", f"{source} : {PAIR}, {target} : {PAIR}", tiles)


def view(name, offset):
    return f"{name} = memref.view %w[{offset}][] : memref<16xi8> to {PAIR}\n"


def text_of(steps, signature="(tensor<1x2xf32>) -> tensor<2xf32>", kernels=COPY):
    buffers = f"%a: {PAIR}, %r: {PAIR}, %w: memref<16xi8>"
    return module_text(signature, buffers, steps, kernels, CONSTANTS)


def test_the_signature_keeps_the_types_that_the_buffers_lose():
    signature = "(tensor<2x4xi1>) -> tensor<2x2xbf16>"
    host = Host(parse(text_of("", signature)))
    assert host.signature == Signature(
        (ArrayType((2, 4), "bool"),), (ArrayType((2, 2), "bfloat16"),)
    )
    assert (host.workspace_bytes, host.constants, host.plan) == (16, b"", ())


def test_each_used_constant_is_in_the_blob_once_and_aligned():
    steps = "memref.get_global @bytes : memref<3xi8>\n" + f"memref.get_global @pair : {PAIR}\n" * 2
    module = parse(text_of(steps))
    host = Host(module)
    assert host.constants == b"\1\2\3".ljust(64, b"\0") + np.float32([1.5, 1.5]).tobytes()
    offsets = [host.slice_of(op.result).offset for op in module.find(memref.GetGlobal)]
    assert offsets == [0, 64, 64]


def test_the_plan_follows_the_function():
    steps = f"""
        {view("%t", "%4")} {copy("%a", "%t", "%3")} {copy("%a", "%t", "%0")}
        scf.while : () -> () {{ {FLAG} scf.condition(%flag) }} do {{
          {FLAG} scf.if %flag {{ {copy("%t", "%r")} }}
          scf.yield
        }}"""
    host = Host(parse(text_of(steps)))
    a, r = Slice("argument", 0, 0, 8), Slice("result", 0, 0, 8)
    t, flag = Slice("workspace", 0, 4, 8), Slice("workspace", 0, 9, 1)
    branch = If(flag, (Dispatch(0, (1, 1, 1), (t, r)),), ())
    assert host.plan == (Dispatch(0, (3, 1, 1), (a, t)), While((), flag, (branch,)))
    assert [(each.block, each.writes) for each in host.kernels] == [((1, 1, 1), (False, True))]


REFUSED = {
    "needs a function @main": text_of("").replace("@main", "@other"),
    "needs the attribute 'terrazzo.signature'": text_of("", "1"),
    "needs tensors of known sizes": text_of("", "(tensor<?xf32>) -> tensor<2xf32>"),
    "arrays of i3": text_of("", "(tensor<8xi3>) -> tensor<2xf32>"),
    "must take 1 buffer": text_of("", "() -> tensor<2xf32>"),
    "needs 12 bytes for result 0": text_of("", "(tensor<2xf32>) -> tensor<3xf32>"),
    "one axis": text_of("memref.view %w[%0][] : memref<16xi8> to memref<2x2xi8>"),
    "needs a buffer of i8": text_of("memref.view %w[%0][] : memref<16xi8> to memref<2xi1>"),
    "at offset 9 of only 16": text_of(view("%t", "%9")),
    "not aligned for f32": text_of(view("%t", "%2")),
    "must be a constant": text_of(f"memref.get_global @variable : {PAIR}"),
    "'arith.addi' is not supported in the host": text_of("arith.addi %1, %1 : index"),
    "negative size": text_of("%n = arith.constant -1 : index\n" + copy("%a", "%r", "%n")),
    "buffer 1, which is read-only": text_of(copy("%r", "%a")),
    "overlaps its buffer 0": text_of(view("%t", "%0") + view("%u", "%4") + copy("%t", "%u")),
    "threads in a block": text_of(
        copy("%a", "%r"),
        kernels=COPY.replace(
            "kernel", "kernel attributes {known_block_size = array<i32: 8, 1, 1>}"
        ),
    ),
    "cannot carry values": text_of(
        FLAG + "scf.if %flag -> index { scf.yield %0 : index } else { scf.yield %1 : index }"
    ),
    "of a loaded i8": text_of("%flag = arith.constant true\nscf.if %flag {}"),
    "after the last step": text_of(FLAG + copy("%a", "%r") + "scf.if %flag {}"),
    "in its block": text_of(
        FLAG + "scf.while : () -> () { scf.condition(%flag) } do { scf.yield }"
    ),
    "byte 16 of only 16": text_of(
        "%n = arith.constant 16 : index\n" + FLAG.replace("%9", "%n") + "scf.if %flag {}"
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_valid_text_of_another_form_is_a_located_error(message):
    module = parse(REFUSED[message])
    with pytest.raises(Error, match=message) as caught:
        Host(module)
    assert caught.value.location is not None
