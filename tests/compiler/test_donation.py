"""Donated arguments: updated in place where nobody can tell, and an error to use afterwards."""

import copy
import pickle
import threading

import numpy as np
import pytest

import terrazzo
from terrazzo.artifact import ArrayType, Signature
from terrazzo.runtime import wrap_function

T, ROW, INDEX = "tensor<512x64xf32>", "tensor<1x64xf32>", "tensor<i32>"
START = np.arange(512 * 64, dtype=np.float32).reshape(512, 64)
NEW, AT = np.full((1, 64), -1, np.float32), np.int32(3)


def put(target, row="%row", at="%at"):
    return f"stablehlo.dynamic_update_slice {target}, {row}, {at}, %zero : ({T}, {ROW}, {INDEX}, {INDEX}) -> {T}"  # noqa: E501


def get(source, at="%at"):
    return f"stablehlo.dynamic_slice {source}, {at}, %zero, sizes = [1, 64] : ({T}, {INDEX}, {INDEX}) -> {ROW}"  # noqa: E501


def module(body, results=T, mark="{tf.aliasing_output = 0 : i32}", attributes=""):
    return f"""
    func.func @main(%x: {T} {mark}, %other: {T}, %row: {ROW}, %at: {INDEX})
        -> ({results}) {attributes} {{
      %zero = stablehlo.constant dense<0> : {INDEX}
      %one = stablehlo.constant dense<1> : {INDEX}
      %flag = stablehlo.compare GT, %at, %zero : ({INDEX}, {INDEX}) -> tensor<i1>
      {body} : {results}
    }}"""


def loop(first, step):
    return f"""%y:2 = stablehlo.while(%s = {first}, %i = %zero) : {T}, {INDEX} cond {{
        %go = stablehlo.compare LT, %i, %at : ({INDEX}, {INDEX}) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      }} do {{
        {step}
        %next = stablehlo.add %i, %one : {INDEX}
        stablehlo.return %t, %next : {T}, {INDEX}
      }}"""


def branch(if_true, if_false):
    return f"""%y = "stablehlo.if"(%flag) ({{ %t = {if_true} \n stablehlo.return %t : {T} }},
        {{ stablehlo.return {if_false} : {T} }}) : (tensor<i1>) -> {T}"""


UPDATE = module(f"%y = {put('%x')} \n return %y")
# Each with the result that the donated argument becomes, if any.
PROGRAMS = {
    "update": (UPDATE, 0),
    "donor": (module(f"%y = {put('%x')} \n return %y", mark="{jax.buffer_donor = true}"), 0),
    "identity": (module("return %x"), 0),
    "second": (module(f"%y = {put('%x')} \n return %other, %y", f"{T}, {T}"), 1),
    "twice": (module(f"%y = {put('%x')} \n return %y, %y", f"{T}, {T}"), 1),
    "old and new": (module(f"%y = {put('%x')} \n return %y, %x", f"{T}, {T}"), 1),
    "late": (module(f"%y = {put('%x')} \n %r = {get('%x')} \n return %y, %r", f"{T}, {ROW}"), 0),
    "own row": (module(f"%r = {get('%x', '%one')} \n %y = {put('%x', '%r')} \n return %y"), 0),
    "loop": (module(loop("%x", f"%t = {put('%s', at='%i')}") + "\n return %y#0"), 0),
    "whole loop": (
        module(loop("%x", f"%t = stablehlo.reverse %s, dims = [0] : {T}") + "\n return %y#0"),
        0,
    ),
    "branch": (module(branch(put("%x"), "%x") + "\n return %y"), 0),
    "either": (module(branch(put("%x"), "%other") + "\n return %y"), 0),
    "elementwise": (module(f"%y = stablehlo.add %x, %other : {T} \n return %y"), None),
    "temporary": (
        module(f"%y = {put('%x')} \n %z = stablehlo.reverse %y, dims = [0] : {T} \n return %z"),
        None,
    ),
    "copied": (
        module(f"%y = {put('%x')} \n %z = stablehlo.add %y, %x : {T} \n return %z"),
        None,
    ),
    "temporary branch": (
        module(branch(put("%x"), "%x") + f"\n %z = stablehlo.negate %y : {T} \n return %z"),
        None,
    ),
}  # fmt: skip


def updated(array=START):
    return np.concatenate([array[:3], NEW, array[4:]])


def address(array):
    return array._buffer.address


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_donated_argument_becomes_the_result_that_it_flows_to(name, device):
    text, result = PROGRAMS[name]
    program, oracle = terrazzo.compile(text, device), terrazzo.compile(text, "reference")
    assert program.signature.donated == (0,)
    for at in AT, np.int32(0):
        x, other = terrazzo.to_device(START, device), terrazzo.to_device(-START, device)
        before = address(x)
        results = program(x, other, NEW, at)
        np.testing.assert_equal(*([*map(np.asarray, each)] for each in (
            results, oracle(START, -START, NEW, at)
        )))  # fmt: skip
        np.testing.assert_array_equal(other, -START)
        assert x.is_deleted()
        if device != "reference":
            assert program.signature.in_place == (() if result is None else ((0, result),))
            assert result is None or address(results[result]) == before


@pytest.fixture
def update(device):
    return terrazzo.compile(UPDATE, device)


def test_using_a_donated_array_is_an_error(update):
    x = terrazzo.to_device(START, update.device)
    update(x, START, NEW, AT)
    again = lambda x: update(x, START, NEW, AT)  # noqa: E731
    for use in np.asarray, np.from_dlpack, pickle.dumps, terrazzo.to_device, again:
        with pytest.raises(terrazzo.Error, match=r"float32\[512, 64\] has been deleted.*donated"):
            use(x)
    assert repr(x) == f"Array(deleted, float32[512, 64], device={update.device!r})"


def test_a_numpy_array_is_never_written(update):
    x = START.copy()
    np.testing.assert_array_equal(update(x, START, NEW, AT)[0], updated())
    np.testing.assert_array_equal(x, START)


@pytest.mark.parametrize("show", [np.asarray, np.from_dlpack, terrazzo.to_device, copy.deepcopy])
def test_what_a_view_shows_is_copied(update, show):
    x = terrazzo.to_device(START, update.device)
    view = show(x)
    np.testing.assert_array_equal(update(x, START, NEW, AT)[0], updated())
    np.testing.assert_array_equal(view, START)
    assert x.is_deleted()


@pytest.mark.parametrize("mark", ["", "{jax.buffer_donor = true}"])
def test_an_array_that_is_passed_twice_is_copied(device, mark):
    text = module(
        f"%y = {put('%x')} \n %z = {put('%other', at='%one')} \n return %y, %z", f"{T}, {T}"
    )
    program = terrazzo.compile(text.replace(f"%other: {T}", f"%other: {T} {mark}"), device)
    x = terrazzo.to_device(START, device)
    y, z = program(x, x, NEW, AT)
    np.testing.assert_array_equal(y, updated())
    np.testing.assert_array_equal(z, np.concatenate([START[:1], NEW, START[2:]]))


def test_what_another_call_still_reads_is_copied():
    has_begun, may_end, seen = threading.Event(), threading.Event(), []

    def slow(x):
        has_begun.set()
        may_end.wait()
        return [x]

    type = ArrayType(START.shape, "float32")
    reader, x = wrap_function(Signature((type,), (type,)), slow), terrazzo.to_device(START)
    thread = threading.Thread(target=lambda: seen.extend(reader(x)))
    thread.start()
    has_begun.wait()
    try:
        (y,) = terrazzo.compile(UPDATE)(x, START, NEW, AT)
    finally:
        may_end.set()
        thread.join()
    np.testing.assert_array_equal(y, updated())
    np.testing.assert_array_equal(seen[0], START)


def test_an_array_of_another_device_is_used_up_too(vulkan):
    for home, device in ("cpu", vulkan), (vulkan, "cpu"):
        x = terrazzo.to_device(START, home)
        view = np.asarray(x)
        (y,) = terrazzo.compile(UPDATE, device)(x, START, NEW, AT)
        np.testing.assert_equal([np.asarray(y), view], [updated(), START])
        assert x.is_deleted()


def test_a_call_that_fails_loses_nothing(device):
    body = f"%y = {put('%x')} \n return %y, %flag"
    checks = 'attributes {terrazzo.checks = ["too far"]}'
    program = terrazzo.compile(module(body, f"{T}, tensor<i1>", attributes=checks), device)
    x = terrazzo.to_device(START, device)
    with pytest.raises(terrazzo.Error, match="argument 2"):
        program(x, START, START, AT)
    with pytest.raises(terrazzo.Error, match="too far"):
        program(x, START, NEW, AT)
    np.testing.assert_array_equal(x, START)
    (y,) = program(x, START, NEW, np.int32(0))
    np.testing.assert_array_equal(y, np.concatenate([NEW, START[1:]]))
    assert x.is_deleted()


def test_an_argument_that_no_result_could_fill_is_left_alone(device):
    program = terrazzo.compile(module(f"%r = {get('%x')} \n return %r", ROW), device)
    x = terrazzo.to_device(START, device)
    program(x, x, NEW, AT)
    np.testing.assert_array_equal(x, START)


@pytest.mark.parametrize("name", ["update", "loop"])
def test_symbolic_sizes_in_a_saved_program(name, device):
    text = PROGRAMS[name][0].replace("512x", "?x").replace("%other: tensor<?x64xf32>", "%o: " + ROW)
    program = pickle.loads(pickle.dumps(terrazzo.compile(text, device)))
    for rows in 512, 5:
        x = terrazzo.to_device(START[:rows], device)
        before, expected = address(x), START[:rows].copy()
        expected[3 if name == "update" else slice(3)] = NEW
        (y,) = program(x, NEW, NEW, AT)
        np.testing.assert_array_equal(y, expected)
        assert x.is_deleted()
        assert device == "reference" or address(y) == before


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        ("terrazzo.donated = array<i64: 4>", "to list positions of its arguments"),
        ("terrazzo.donated = [0]", "to be an array<i64>"),
        ("terrazzo.in_place = array<i64: 0>", "to list pairs"),
        ("terrazzo.in_place = array<i64: 2, 0>", "argument 2 cannot become result 0 in place"),
    ],
)
def test_wrong_attributes_are_errors(attribute, message):
    with pytest.raises(terrazzo.Error, match=message):
        terrazzo.compile(module("return %x", attributes=f"attributes {{{attribute}}}"), "reference")
