"""Programs, arrays and errors go to other processes, and are copied."""

import copy
import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import terrazzo

SHIFT = """func.func @main(%x: tensor<3xbf16>) -> tensor<3xbf16> {
  %c = stablehlo.constant dense<[1.0, 2.0, 3.0]> : tensor<3xbf16>
  %0 = stablehlo.add %x, %c : tensor<3xbf16>
  return %0 : tensor<3xbf16>
}"""
ONES = np.ones(3, ml_dtypes.bfloat16)


@pytest.fixture(scope="module")
def worker():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *call: pool.submit(*call).result(120)


def test_a_program_goes_to_a_worker_and_back(worker, device):
    program = terrazzo.compile(SHIFT, device)
    (result,) = worker(operator.call, program, terrazzo.to_device(ONES, device))
    assert (type(result), result.dtype, result.tolist()) == (np.ndarray, ONES.dtype, [2, 3, 4])
    with pytest.raises(terrazzo.Error, match="expected 1 argument, got 0"):
        worker(operator.call, program)
    returned = worker(copy.copy, program)
    assert (returned.device, returned.signature) == (device, program.signature)
    assert np.asarray(returned(ONES)[0]).tolist() == [2, 3, 4]


def test_an_error_keeps_its_place(worker):
    with pytest.raises(terrazzo.Error) as caught:
        worker(terrazzo.compile, SHIFT.replace(".add", ".nothing"))
    assert caught.value.location.line == 3


def test_a_damaged_pickle_is_refused():
    data = pickle.dumps(terrazzo.compile(SHIFT)).replace(b"terrazzo_main", b"terrazzo_pain")
    with pytest.raises(terrazzo.Error, match="the pickled program is damaged"):
        pickle.loads(data)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_stays_on_its_device(device, duplicate):
    program, array = terrazzo.compile(SHIFT, device), terrazzo.to_device(ONES, device)
    program, array = duplicate(program), duplicate(array)
    assert program.device == array.device == device
    assert np.asarray(program(array)[0]).tolist() == [2, 3, 4]
