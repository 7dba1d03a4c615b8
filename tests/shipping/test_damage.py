"""Whatever has happened to a saved program, loading it gives a program or a clear error.

Nothing that is loaded here is run, and no machine code or shader is changed: a file is trusted
as an executable is.
"""

import json
import random
from contextlib import suppress

import pytest
from shipping.files import SAVED, manifest_of, resealed, with_manifest

import terrazzo
from terrazzo.artifact import Code
from terrazzo.artifact.file import unpack
from terrazzo.runtime.devices import load_bytes

CPU_FILE = (SAVED / "powers-x86-64.trz").read_bytes()
ODD_VALUES = [
    *(None, True, -1, 0, 1, 2, 2**31, 2**32, 2**63 - 1, 2**64, 0.5, float("nan")),
    *("", "\0", "\ud800", "object", "void", "finfo", "__name__", "result", "If", "VulkanCode"),
    *("n", "u", "-1", "2 * 2", "n +", "floordiv(n, 0)", "n{5..2}"),
    *([], [[]], [0] * 3, [1] * 100, [2**62, 2**62, 0], {}, {"is": "Slice"}, {"is": []}),
]


def places_in(node):
    for key in range(len(node)) if isinstance(node, list) else node:
        yield node, key
        if isinstance(node[key], list | dict):
            yield from places_in(node[key])


def mutate(manifest, rng):
    places = list(places_in(manifest))
    (node, key), (other, other_key) = rng.choices(places, k=2)
    match rng.randrange(5):
        case 0:
            del node[key]
        case 1:
            node[key] = json.loads(json.dumps(other[other_key]))
        case 2 if type(node[key]) is int:
            node[key] += rng.choice([-64, -1, 1, 64])
        case _:
            node[key] = rng.choice(ODD_VALUES)


def load_mutants(name, count, seed=0):
    """How many of them load."""
    rng, data, loaded = random.Random(seed), (SAVED / name).read_bytes(), 0
    sizes = manifest_of(data)["blobs"]
    for _ in range(count):
        mutant = with_manifest(data, lambda manifest: mutate(manifest, rng))
        try:
            repr(load_bytes(mutant, "p", None))
        except terrazzo.Error as error:
            assert str(error).startswith(("p is damaged: ", "cannot load p: "))
        else:
            assert manifest_of(mutant)["blobs"] == sizes
            loaded += 1
    return loaded


@pytest.mark.parametrize("name", ["powers-x86-64.trz", "branches-x86-64.trz", "prefix-x86-64.trz"])
def test_changed_manifests_for_the_cpu(name):
    assert load_mutants(name, 150) < 150


def test_changed_manifests_for_vulkan(vulkan):
    assert 0 < load_mutants("powers-vulkan.trz", 150) < 150
    assert 0 < load_mutants("prefix-vulkan.trz", 100) < 100


def test_changed_bytes_with_the_checksum_repaired():
    rng, end = random.Random(0), CPU_FILE.index(b"\x7fELF")
    for _ in range(500):
        changed = bytearray(CPU_FILE)
        changed[rng.choice([rng.randrange(8, 16), rng.randrange(56, end)])] = rng.randrange(256)
        with suppress(terrazzo.Error):
            assert isinstance(unpack(resealed(changed), Code, "p"), Code)


def test_any_change_or_cut_is_noticed():
    for place in [*range(80), *range(80, len(CPU_FILE), 37)]:
        changed = bytearray(CPU_FILE)
        changed[place] ^= 1
        for data in (bytes(changed), CPU_FILE[:place]):
            with pytest.raises(terrazzo.Error, match=r"^p (is damaged|is not a saved|has format)"):
                unpack(data, Code, "p")


def first_argument(manifest):
    return manifest["record"]["signature"]["arguments"][0]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m["record"].pop("signature"), "a CpuCode lacks its signature"),
        (lambda m: m["record"].update(scratch_bytes="1"), "expected int, found '1'"),
        (lambda m: m["record"].update(workspace_bytes=-1), "expected int, found -1"),
        (lambda m: m["record"].update(constants=9), "expected bytes, found 9"),
        (lambda m: m["record"].update({"is": "Target"}), "expected .*CpuCode"),
        (lambda m: m["blobs"].append(1), "the sizes of its parts do not add up"),
        (lambda m: first_argument(m).update(dtype="object"), "no type of number called 'object'"),
        (lambda m: first_argument(m).update(shape=[1] * 65), "65 dimensions"),
    ],
)
def test_a_wrong_manifest_is_named(edit, message):
    with pytest.raises(terrazzo.Error, match=message):
        load_bytes(with_manifest(CPU_FILE, edit), "p", None)


def symbols(manifest):
    return manifest["record"]["signature"]["symbols"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m["record"].update(workspace_bytes="n *"), r"the formula 'n \*' is wrong"),
        (lambda m: m["record"].update(workspace_bytes="k"), "'k' is used where it has no value"),
        (lambda m: m["record"].update(workspace_bytes="u"), "'u' is used where it has no value"),
        (lambda m: first_argument(m).update(shape=["n", "k"]), "there is no symbol 'k'"),
        (lambda m: first_argument(m).update(shape=["n", "4"]), "'4' in a shape has no symbol"),
        (lambda m: first_argument(m).update(shape=["n", 4]), "determines the size 'm'"),
        (lambda m: first_argument(m).update(shape=["u", "m"]), "a symbol that is measured"),
        (lambda m: symbols(m)[1].update(name="n"), "needs a name of its own"),
        (lambda m: symbols(m)[1].update(high=2**31), "cannot be from 1 to 2147483648"),
        (lambda m: symbols(m).insert(1, symbols(m).pop()), "measured must come last"),
    ],
)
def test_a_wrong_formula_is_named(edit, message):
    with pytest.raises(terrazzo.Error, match=message):
        load_bytes(with_manifest((SAVED / "prefix-x86-64.trz").read_bytes(), edit), "p", None)
