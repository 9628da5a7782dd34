"""The oracle must refuse what is wrong, or the other tests show nothing."""

import numpy as np
import pytest

from dwconv import QTensor
from tests.data import ACTIVATIONS, FLOATS, operands
from tests.oracle import assert_correct, check


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda activation: activation.name)
def test_one_wrong_float(dtype, activation):
    arguments = operands((1, 6, 6, 4), dtype=dtype, activation=activation)
    y = check("reference", **arguments)
    largest = np.argmax(np.where(np.isfinite(y), np.abs(y), 0))
    slightly = 1 + (2 if dtype == "float16" else 200) * np.finfo(dtype).eps
    for wrong in (y.flat[largest] * slightly, np.nan, np.inf):
        y.flat[largest] = wrong
        with pytest.raises(AssertionError, match="1 of 64 values"):
            assert_correct(y, **arguments)


def test_wrong_shape_or_dtype():
    arguments = operands((1, 6, 6, 4))
    y = check("reference", **arguments)
    for wrong in (y[0], y.astype(np.float64)):
        with pytest.raises(AssertionError):
            assert_correct(wrong, **arguments)


def test_one_wrong_step_or_quantization():
    arguments = operands((1, 6, 6, 4), dtype="uint8")
    y = check("reference", **arguments)
    stepped = y.values.copy()
    stepped.flat[5] ^= 1
    for wrong in (QTensor(stepped, y.scale, y.zero_point), QTensor(y.values, y.scale, 0), y.values):
        with pytest.raises(AssertionError):
            assert_correct(wrong, **arguments)
