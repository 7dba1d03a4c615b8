"""Which array of a file reaches which argument."""

import re
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

RUN = "run p.mlir --device reference"
REFUSED = None


def write_identity(arguments):
    """Each argument is a name, and perhaps a location, as in `%a@loc("x")`."""
    pairs = [argument.partition("@")[::2] for argument in arguments.split()]
    declared = ", ".join(f"{name}: tensor<i64> {location}" for name, location in pairs)
    names, types = ", ".join(name for name, _ in pairs), ", ".join(["tensor<i64>"] * len(pairs))
    text = f"func.func @main({declared}) -> ({types}) {{ return {names} : {types} }}"
    Path("p.mlir").write_text(text)


def arrivals(terrazzo, suffix, names, flags=""):
    """The name of the array that each argument got, with ? for a random one."""
    arrays = {name: np.array(100 + i) for i, name in enumerate(names)}
    if suffix == "npz":
        np.savez("in.npz", **arrays)
    else:
        safetensors.numpy.save_file(arrays, "in.safetensors")
    status, out, err = terrazzo(f"{RUN} in.{suffix} {flags}")
    if status:
        assert "list them with --order" in err
        return REFUSED
    values = map(int, re.findall(r"= (\d+)", out))
    return " ".join(names[value - 100] if value >= 100 else "?" for value in values)


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
@pytest.mark.parametrize(
    ("arguments", "names", "expected"),
    [
        ("%a %b", "b a", "a b"),
        ("%a %b", "b arr_0", "arr_0 b"),
        ("%a %b", "a arr_0", REFUSED),
        ("%a %b", "w arr_0", REFUSED),
        ("%a %b", "arr_0 w", REFUSED),
        ("%a %b", "b w", REFUSED),
        ("%a %b", "w arg0", REFUSED),
        ("%x1 %x0", "x0 x1", "x1 x0"),
        ("%arg1 %arg0", "arg0 arg1", "arg1 arg0"),
        ("%1 %0", "0 1", "0 1"),
        ('%arg0@loc("x") %arg1@loc("w")', "w x", "x w"),
        ('%arg0@loc("x") %arg1@loc("x")', "x arr_1", REFUSED),
        ("%a %b", "in01 in00", "in00 in01"),
        ("%a %b", "x2 x1", "x1 x2"),
        ("%arg0 %arg1", "arg2 arg1", "arg1 arg2"),
        ("%a %b", "x10 x2", REFUSED),
        ("%a %b %c", "w2 x w1", REFUSED),
        ("%a %b %c", "b", "? b ?"),
        ("%a %b %c", "arr_2 arr_0", "arr_0 ? arr_2"),
        ("%a %b %c", "arr_1", "? arr_1 ?"),
        ("%a %b %c", "ids", "ids ? ?"),
        ("%a %b %c", "arr_7", REFUSED),
    ],
)
def test_names_and_numbers_settle_the_order_or_nothing_does(
    terrazzo, suffix, arguments, names, expected
):
    write_identity(arguments)
    assert arrivals(terrazzo, suffix, names.split(), "--random") == expected


@pytest.mark.parametrize("names", ["z y", "a w", "w1 w8"])
def test_only_an_npz_keeps_the_order_of_saving(terrazzo, names):
    write_identity("%a %b")
    assert arrivals(terrazzo, "npz", names.split()) == names
    assert arrivals(terrazzo, "safetensors", names.split()) is REFUSED


def test_a_saved_program_is_matched_by_its_names(terrazzo):
    write_identity("%a %b")
    np.savez("in.npz", b=2, a=1)
    assert terrazzo("compile p.mlir -o p.trz").status == 0
    assert re.findall(r"= (\d)", terrazzo("run p.trz in.npz").out) == ["1", "2"]
    assert re.findall(r"= (\d)", terrazzo("run p.trz in.npz --order b,a").out) == ["2", "1"]


def test_a_gap_is_named(terrazzo):
    write_identity("%a %b")
    np.savez("in.npz", b=1)
    assert "argument 0, int64[], is missing" in terrazzo(f"{RUN} in.npz").err


@pytest.mark.parametrize("path", ["in.npz", "in.safetensors"])
def test_what_the_order_leaves_out_is_not_read(terrazzo, path):
    write_identity("%a %b")
    np.savez("in.npz", x=7, notes={"epoch": 3})
    with zipfile.ZipFile("in.npz", "a") as archive:
        archive.writestr("config.json", "{}")
        archive.writestr("damaged.npy", "?")
    narrow = np.ones(2, ml_dtypes.float8_e4m3fn)
    safetensors.numpy.save_file({"x": np.array(7), "narrow": narrow}, "in.safetensors")
    status, out, _ = terrazzo(f"{RUN} {path} --order x,x")
    assert (status, out.count("= 7")) == (0, 2)
