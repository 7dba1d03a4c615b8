"""Programs of symbolic size, written at the loops level, on both kinds of device."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from targets.loops import kernel, launch, module_text

import terrazzo
from terrazzo.passes.target import attach_target
from terrazzo.runtime import open_device
from terrazzo.runtime.calls import RECENT_SIZES
from terrazzo.targets.host import Host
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


@pytest.fixture(params=["cpu", "vulkan"])
def device(request):
    return request.param if request.param == "cpu" else request.getfixturevalue("vulkan")


def compiled(text, device="cpu"):
    module = parse(
        text.replace(") kernel", ") kernel attributes {known_block_size = array<i32: 1, 1, 1>}")
    )
    attach_target(module, open_device(device).target)
    return terrazzo.compile(module, device)


def call(program, values):
    return np.asarray(program(np.asarray(values, np.int32))[0])


@pytest.mark.parametrize(
    ("addend", "expected"),
    [
        (f"floordiv({N} - 9, 4)", lambda n: (n - 9) // 4),
        (f"floordiv(100 - {N} * {N}, {N})", lambda n: 100 // max(n, 1) - n),
        (f"max({N} * 3, 10) - min({N}, 2)", lambda n: max(n * 3, 10) - min(n, 2)),
    ],
)
def test_one_program_serves_every_size(device, addend, expected):
    program = compiled(adding(addend), device)
    for n in 0, 1, 3, 4, 5, 1000, 2, 40_000, 1:
        np.testing.assert_array_equal(call(program, range(n)), np.arange(n) + expected(n))


def test_a_measured_size_is_clamped_and_checked(device):
    program = compiled(KEEPING, device)
    assert call(program, [2, 10, 20]).tolist() == [4, 12]
    assert call(program, [9, 10, 20]).tolist() == [12, 13, 23]
    assert call(program, [-1, 10, 20]).tolist() == call(program, []).tolist() == []
    assert call(program, [5] + [0] * 5000).tolist() == [10, 5, 5, 5, 5]
    with pytest.raises(terrazzo.Error, match=r"not 6 \(u is 6 in the data\)"):
        call(program, [6] * 9)


def test_threads_call_at_different_sizes(device):
    program = compiled(adding(N), device)
    sizes = [n * 37 % 301 for n in range(600)]
    with ThreadPoolExecutor(4) as pool:
        for n, result in zip(
            sizes, pool.map(lambda n: call(program, range(n)), sizes), strict=True
        ):
            np.testing.assert_array_equal(result, np.arange(n) + n)


def test_spare_memory_is_reused_and_follows_the_recent_sizes(device, monkeypatch):
    program, memory = compiled(adding(N), device), open_device(device).memory
    memory.spares.clear()
    large = terrazzo.to_device(np.zeros(100_000, np.int32), device)
    near = terrazzo.to_device(np.zeros(100_001, np.int32), device)
    program(large)
    fresh, new_block = [], memory.new_block
    monkeypatch.setattr(memory, "new_block", lambda size: fresh.append(size) or new_block(size))
    program(large)
    program(near)
    assert max(fresh, default=0) < 1000
    assert memory.spares.total > 3_000_000
    for n in range(RECENT_SIZES):
        call(program, range(n))
    assert memory.spares.total < 1_000_000


def test_a_size_that_would_overflow_is_an_error(device):
    program = compiled(adding(" * ".join([N] * 5)), device)
    assert call(program, [0, 1]).tolist() == [32, 33]
    with pytest.raises(terrazzo.Error, match=r"bits.*n is 10000 in axis 0 of argument 'x'"):
        call(program, range(10_000))


def test_a_saved_program_keeps_its_formulas(device, tmp_path):
    for text, expected in (adding(f"-{N}"), [-1, 7, 17]), (KEEPING, [4, 12]):
        compiled(text, device).save(tmp_path / "p.trz")
        assert call(terrazzo.load(tmp_path / "p.trz", device), [2, 10, 20]).tolist() == expected


def test_scratch_follows_the_sizes():
    """Each tile reverses the whole argument through its scratch, and keeps one element."""
    body = f"""%before = memref.alloca() : memref<1xi32>
    %copy = memref.alloca(%count) : {WORDS}
    %after = memref.alloca() : memref<1xi32>
    %one = arith.constant 1 : i32
    memref.store %one, %before[%0] : memref<1xi32>
    memref.store %one, %after[%0] : memref<1xi32>
    %last = arith.subi %count, %1 : index
    scf.for %i = %0 to %count step %1 {{
      %element = memref.load %from[%i] : {WORDS}
      %mirror = arith.subi %last, %i : index
      memref.store %element, %copy[%mirror] : {WORDS}
    }}
    %tile = gpu.block_id x
    %kept = memref.load %copy[%tile] : {WORDS}
    %a = memref.load %before[%0] : memref<1xi32>
    %b = memref.load %after[%0] : memref<1xi32>
    %two = arith.addi %a, %b : i32
    %sum = arith.addi %kept, %two : i32
    memref.store %sum, %to[%tile] : {WORDS}"""
    reverse = kernel("reverse", f"%from: {WORDS}, %to: {WORDS}, %count: index", body)
    steps = value("%tiles", f"min({N}, 40)")
    steps += launch("reverse", f"%x : {WORDS}, %r : {WORDS}, %n : index", "%tiles")
    program = compiled(program_text(tensor(f"min({N}, 40)"), steps, reverse))
    for n in 0, 1, 17, 300_000:
        np.testing.assert_array_equal(call(program, range(n)), np.arange(n)[::-1][:40] + 2)


REFUSED = {
    "'u' is used where it has no value": KEEPING.replace(f"min({N}, 1)", f"min({U}, 1)"),
    "'terrazzo.workspace' to give the bytes": adding(N).replace("terrazzo.workspace", "other"),
    "at offset": adding(N).replace(f"#sizes.of<{TILES} * 128>", "#sizes.of<-1>"),
    "sizes of its block to be constant": adding(N).replace("threads in (%1", "threads in (%n"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_plan_that_cannot_hold_is_a_located_error(message):
    with pytest.raises(terrazzo.Error, match=message) as caught:
        Host(parse(REFUSED[message]))
    assert caught.value.location is not None
