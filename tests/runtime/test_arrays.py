"""Arrays and the checking of arguments, on every device."""

import gc
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from runtime import native, shaders

import terrazzo
from terrazzo.artifact import ArrayType, Signature
from terrazzo.runtime import Array, list_devices, open_device, to_device, wrap_function
from terrazzo.runtime.host import HOST_MEMORY
from terrazzo.runtime.memory import SPARE_OVERHEAD, Spares
from terrazzo.support import Error

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
GRID_TYPE = ArrayType((3, 4), "float32")


class Foreign:
    def __array__(self, dtype=None, copy=None):
        return GRID


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def big_endian(array):
    return array.byteswap().view(array.dtype.newbyteorder(">"))


LAYOUTS = {
    "plain": (GRID, GRID),
    "strided": (GRID[::-1, ::2], GRID[::-1, ::2]),
    "one strided element": (GRID[0, 1::4], GRID[0, 1:2]),
    "broadcast": (np.broadcast_to(GRID[1], (3, 4)), GRID[[1, 1, 1]]),
    "read-only": (np.frombuffer(GRID.tobytes(), GRID.dtype).reshape(3, 4), GRID),
    "all at once": (unaligned(big_endian(GRID)).T[::-1], GRID.T[::-1]),
    "transposed booleans": ((GRID > 4).T, (GRID > 4).T),
    "fortran": (np.asfortranarray(GRID), GRID),
    "big-endian": (big_endian(GRID), GRID),
    "big-endian complex": (big_endian(GRID * 1j + 2), GRID * 1j + 2),
    "unaligned": (unaligned(GRID), GRID),
    "rank 0": (np.array(7, np.int16), np.array(7, np.int16)),
    "scalar": (np.float32(2.5), np.array(2.5, np.float32)),
    "python scalar": (True, np.array(True)),
    "empty": (GRID[:0], GRID[:0]),
    "bfloat16": (GRID.astype(ml_dtypes.bfloat16).T, GRID.T.astype(ml_dtypes.bfloat16)),
    "loose booleans": (np.array([0, 1, 2], np.uint8).view(bool), np.array([False, True, True])),
    "foreign": (Foreign(), GRID),
}


def identity(device, array_type=GRID_TYPE):
    if device == "reference":
        return wrap_function(Signature((array_type,), (array_type,)), lambda x: [x])
    size = np.empty(array_type.shape, array_type.dtype).nbytes
    make_code = native.copy_code if device == "cpu" else shaders.copy_code
    return open_device(device).load(make_code(array_type, size))


def assert_same(array, expected):
    values = np.asarray(array)
    assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
    assert (values.shape, values.dtype) == (expected.shape, expected.dtype)
    assert values.flags.c_contiguous
    assert values.tobytes() == expected.tobytes()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_accepted(device, layout):
    given, expected = LAYOUTS[layout]
    program = identity(device, ArrayType(expected.shape, expected.dtype.name))
    resident = to_device(given, device)
    assert_same(resident, expected)
    assert_same(program(given)[0], expected)
    assert_same(program(resident)[0], expected)


def test_compiled_kernels_read_every_layout(device):
    """They use vectors, which must assume no more alignment than an element's."""
    type = "tensor<37x64xf32>"
    text = f"""func.func @main(%x: {type}) -> {type} {{
      %0 = stablehlo.negate %x : {type}
      return %0 : {type}
    }}"""
    program, numbers = terrazzo.compile(text, device), np.arange(5000, dtype=np.float32)
    shifted, spaced = (part[: 37 * 64].reshape(37, 64) for part in (numbers[1:], numbers[::-2]))
    repeated = np.broadcast_to(numbers[:64], (37, 64))
    changes = (np.asfortranarray, big_endian, unaligned)
    for given in (shifted, spaced, repeated, *(change(shifted) for change in changes)):
        for argument in (given, to_device(given, device)):
            assert np.array_equal(program(argument)[0], -given)


@pytest.mark.parametrize("other", ["cpu", "reference"])
def test_arrays_move_between_devices(device, other):
    [there] = identity(device)(to_device(GRID, other))
    [back] = identity(other)(there)
    assert (there.device, back.device, to_device(there, other).device) == (device, other, other)
    assert_same(back, GRID)
    assert_same(to_device(there, other), GRID)


def test_arrays_do_not_follow_their_source(device):
    source = GRID.copy()
    arrays = [to_device(source, device), *identity(device)(source)]
    source[:] = -1
    for array in arrays:
        assert_same(array, GRID)


def test_a_view_outlives_its_array_and_program(device):
    program = identity(device)
    view = np.asarray(program(GRID)[0])[1:].T
    for _ in range(3):
        program(-GRID)
    del program
    gc.collect()
    assert np.array_equal(view, GRID[1:].T)


def test_a_result_that_dies_in_a_cycle_is_released_once(device):
    program = identity(device)
    cycle = [program(GRID)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    results = [program(GRID + number)[0] for number in range(20)]
    others = [to_device(-GRID, device) for _ in range(200)]
    assert np.array_equal(results, [GRID + number for number in range(20)])
    assert np.array_equal(others, [-GRID] * 200)


def test_host_views_are_shared_aligned_and_read_only():
    for array in (to_device(GRID), *identity("cpu")(GRID)):
        view = np.asarray(array, copy=False)
        assert np.shares_memory(view, np.asarray(array))
        assert view.ctypes.data % 64 == 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.flags.writeable = True


def test_conversion_honours_copy_and_dtype(device):
    array = to_device(GRID, device)
    np.array(array, copy=True)[:] = 0
    assert_same(array, GRID)
    assert_same(np.asarray(array, np.int8), GRID.astype(np.int8))
    with pytest.raises(ValueError, match="copy"):
        np.asarray(array, np.int8, copy=False)


def test_arrays_print_pickle_and_have_a_truth_value(device):
    array = to_device(np.array([1, 2], np.int32), device)
    assert repr(array) == f"Array([1, 2], int32[2], device={device!r})"
    assert pickle.loads(pickle.dumps(array)).tolist() == [1, 2]
    assert not to_device(False, device)


def test_arrays_compare_and_convert_by_value(device):
    array, other, scalar = (to_device(np.float32(x), device) for x in ([1, 2], [1, 3], 2.5))
    assert ((array == other).tolist(), (array != 2).tolist()) == ([True, False], [True, False])
    assert (float(scalar), int(scalar), bool(scalar == 2.5)) == (2.5, 2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "expected 1 argument, got 0: argument 0, float32[3, 4], is missing"),
        ((GRID, GRID), "expected 1 argument, got 2"),
        ((GRID.T,), "argument 0: expected float32[3, 4], got float32[4, 3]"),
        ((GRID.astype(np.float64),), "argument 0: expected float32[3, 4], got float64[3, 4]"),
        ((GRID.astype(np.int32),), "argument 0: expected float32[3, 4], got int32[3, 4]"),
        (((GRID,),), "argument 0: expected float32[3, 4], got float32[1, 3, 4] from a tuple"),
        ((None,), "argument 0: expected float32[3, 4], got a NoneType"),
        (("weights.npy",), "argument 0: expected float32[3, 4], got a str"),
        (([[1], [2, 3]],), "argument 0: expected float32[3, 4], got a list that NumPy cannot"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(Error) as raised:
        identity("reference")(*arguments)
    assert str(raised.value).startswith(message)


def test_resident_arguments_are_checked_too(device):
    with pytest.raises(Error, match=r"argument 0: expected float32\[3, 4\], got float32\[12\]"):
        identity(device)(to_device(GRID.ravel(), device))


def test_only_numbers_go_to_a_device():
    with pytest.raises(Error, match="expected an array of numbers, got an array of object"):
        to_device(np.array([None]))


def test_a_wrapped_function_must_keep_to_its_signature():
    program = wrap_function(Signature((), (GRID_TYPE,)), lambda: [GRID.T])
    with pytest.raises(Error, match=r"results \(float32\[3, 4\]\), got \(float32\[4, 3\]\)"):
        program()


def test_results_are_a_tuple_of_arrays():
    program = wrap_function(Signature((GRID_TYPE,), (GRID_TYPE,) * 2), lambda x: (x + 1, x * 2))
    results = program(GRID)
    assert type(results) is tuple
    assert all(isinstance(result, Array) for result in results)
    assert np.array_equal(results, [GRID + 1, GRID * 2])


def test_released_results_are_reused():
    program = identity("cpu")
    held = program(GRID)
    addresses = {np.asarray(program(GRID)[0]).ctypes.data for _ in range(5)}
    assert len(addresses) == 1
    assert np.asarray(held[0]).ctypes.data not in addresses


def test_spares_are_bounded_and_the_oldest_size_goes_first():
    spares = Spares(limit=3 * (SPARE_OVERHEAD + 100))
    spares.keep_for(spares, (10, 20, 30, 10**6))
    for size in (10, 20, 30, 20, 10**6):
        spares.keep(HOST_MEMORY.new_block(size))
    found = [spares.take(size) is not None for size in (10, 20, 20, 20, 30, 10**6)]
    assert found == [False, True, True, False, True, False]
    assert spares.total == 0


@pytest.mark.parametrize("name", ["gpu", "", "cpu:0", "vulkan:", "vulkan:-1", "vulkan:x", None])
def test_unknown_devices_are_refused(name):
    with pytest.raises(Error, match=r"unknown device .*: expected cpu, vulkan"):
        open_device(name)


def test_devices_are_listed_and_opened_once():
    listings = [listing for listing in list_devices() if listing.available]
    assert {"cpu", "reference"} <= {listing.name for listing in listings}
    for listing in listings:
        assert open_device(listing.name) is open_device(listing.name)
        assert open_device(listing.name).description == listing.description


def test_importing_loads_no_driver():
    script = "import sys, terrazzo.runtime; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "llvmlite" not in modules
    assert "runtime.vulkan" not in modules
