"""Programs of symbolic size, written at the loops level."""

from targets.loops import kernel, launch, module_text

from terrazzo.passes.target import attach_target
from terrazzo.runtime import open_device
from terrazzo.text import parse

N, U, WORDS = "n{0..}", "u{0..n{0..}}", "memref<?xi32>"
TILES = f"floordiv({N} + 3, 4)"


def tensor(size):
    return f"tensor<?xi32, #sizes.of<{size}>>"


def value(name, size):
    return f"{name} = sizes.value {size} : index\n"


def program_text(result, steps, kernels, workspace="0", attributes=""):
    signature = f"({tensor(N)}) -> {result}"
    signature += f", terrazzo.workspace = #sizes.of<{workspace}> {attributes}"
    buffers = f"%x: {WORDS}, %r: {WORDS}, %w: memref<?xi8>"
    return module_text(signature, buffers, value("%n", N) + steps, kernels)


# Adds a scalar to four elements in each tile, of which the last may be short.
ADD = kernel(
    "add",
    f"%from: {WORDS}, %to: {WORDS}, %count: index, %addend: index",
    f"""%tile = gpu.block_id x
    %start = arith.muli %tile, %4 : index
    %left = arith.subi %count, %start : index
    %lefts = vector.broadcast %left : index to vector<4xindex>
    %lanes = vector.step : vector<4xindex>
    %mask = arith.cmpi slt, %lanes, %lefts : vector<4xindex>
    %zeros = arith.constant dense<0> : vector<4xi32>
    %old = vector.maskedload %from[%start], %mask, %zeros
        : {WORDS}, vector<4xi1>, vector<4xi32> into vector<4xi32>
    %word = arith.index_cast %addend : index to i32
    %words = vector.broadcast %word : i32 to vector<4xi32>
    %new = arith.addi %old, %words : vector<4xi32>
    vector.maskedstore %to[%start], %mask, %new : {WORDS}, vector<4xi1>, vector<4xi32>""",
)


def add(source, target, addend, tiles="%tiles", count="%n"):
    arguments = f"{source} : {WORDS}, {target} : {WORDS}, {count} : index, {addend} : index"
    return launch("add", arguments, tiles)


def adding(addend):
    """Through two buffers in the workspace, of which the second has a symbolic offset."""
    steps = f"""{value("%tiles", TILES)} {value("%at", f"{TILES} * 64")} {value("%k", addend)}
        %minus = arith.constant -7 : index
        %a = memref.view %w[%0][%n] : memref<?xi8> to {WORDS}
        %b = memref.view %w[%at][%n] : memref<?xi8> to {WORDS}
        {add("%x", "%a", "%k")} {add("%a", "%b", "%minus")} {add("%b", "%r", "%7")}"""
    return program_text(tensor(N), steps, ADD, f"{TILES} * 128")


# The first element is the count of those to keep. No more than 5 may be.
KEEPING = program_text(
    tensor(U),
    f"""{value("%u", U)} {value("%tiles", f"floordiv({U} + 3, 4)")}
    %count = memref.view %w[%0][] : memref<?xi8> to memref<1xi32>
    %any = memref.view %w[%0][%1] : memref<?xi8> to {WORDS}
    {value("%some", f"min({N}, 1)")} {add("%x", "%any", "%0", "%some", "%1")}
    sizes.measure %count as {U} : memref<1xi32>
    {add("%x", "%r", "%u", count="%u")}""",
    ADD,
    "4",
    f', terrazzo.requirements = [[#sizes.of<5 - {U}>, "not {{0}}", #sizes.of<{U}>]]',
)


def at_loops_level(text, device="cpu"):
    block = "attributes {known_block_size = array<i32: 1, 1, 1>}"
    module = parse(text.replace(") kernel", f") kernel {block}"))
    attach_target(module, open_device(device).target)
    return module
