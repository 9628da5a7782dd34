"""The native launcher reads array objects itself, so it must decline all that it was not made for."""

import numpy as np
import pytest

from tests.cpu.kernels import prepared
from tests.data import operands
from tests.oracle import assert_correct

ARGUMENTS = operands((2, 6, 7, 16), padding="same")
MISFITS = {
    "a list": np.ndarray.tolist,
    "None": lambda array: None,
    "a subclass": np.ma.array,
    "another dtype": lambda array: array.view(np.int32),
    "another byte order": lambda array: array.astype(array.dtype.newbyteorder()),
    "fewer axes": lambda array: array[0],
    "a shorter axis": lambda array: array[:1],
    "other strides": np.asfortranarray,
}


@pytest.fixture
def attempt():
    try_run = prepared(**ARGUMENTS)._try_run
    return lambda x, y: try_run(y, x)


def test_it_runs_arrays_that_fit(attempt):
    y = np.zeros_like(ARGUMENTS["x"])
    assert attempt(ARGUMENTS["x"], y) is True
    assert_correct(y, **ARGUMENTS)


@pytest.mark.parametrize("misfit", MISFITS)
def test_it_declines_others(attempt, misfit):
    x, y = ARGUMENTS["x"], np.zeros_like(ARGUMENTS["x"])
    assert attempt(MISFITS[misfit](x), y) is False
    assert attempt(x, MISFITS[misfit](y)) is False
    assert not y.any()


def test_it_declines_a_read_only_or_overlapping_result(attempt):
    shape, size = ARGUMENTS["x"].shape, ARGUMENTS["x"].size
    memory = np.ones(2 * size - 1, np.float32)
    assert attempt(memory[:size].reshape(shape), memory[-size:].reshape(shape)) is False
    assert attempt(memory[-size:].reshape(shape), memory[:size].reshape(shape)) is False
    memory.flags.writeable = False
    assert attempt(ARGUMENTS["x"], memory[:size].reshape(shape)) is False
    assert (memory == 1).all()
