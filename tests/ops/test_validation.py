import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dwconv
from dwconv import TensorInfo, validate
from tests.data import BYTES, FLOATS
from tests.oracle import convolve
from tests.strategies import convolutions

X, WEIGHTS = TensorInfo((2, 16, 16, 8), "float32"), TensorInfo((3, 3, 16), "float32")


def info(tensor):
    return TensorInfo(tensor.shape, tensor.dtype, getattr(tensor, "quant", None))


@settings(max_examples=60)
@given(st.data(), st.sampled_from(FLOATS + BYTES), st.sampled_from(["NHWC", "NCHW", "NWC", "NCW"]))
def test_it_describes_the_result(data, dtype, layout):
    arguments = data.draw(convolutions(dtype, layout)).arguments()
    infos = {name: info(arguments[name]) for name in arguments.keys() & {"x", "weights", "bias"}}
    name = "depthwise_conv2d" if "H" in layout else "depthwise_conv1d"
    assert validate(name, **arguments | infos) == info(convolve("reference", **arguments))


@pytest.mark.parametrize("op", [dwconv.depthwise_conv2d, dwconv.gpu.depthwise_conv2d, "depthwise_conv2d"])
def test_the_operator_in_any_form(op):
    assert validate(op, X, WEIGHTS, None, stride=2) == TensorInfo((2, 7, 7, 16), "float32")


def test_it_allocates_nothing():
    huge = TensorInfo((1000, 4096, 4096, 8), "float16")
    assert validate("depthwise_conv2d", huge, WEIGHTS, padding="same").shape == (1000, 4096, 4096, 16)


def test_it_checks_out():
    with pytest.raises(ValueError, match="out must have the result's shape"):
        validate("depthwise_conv2d", X, WEIGHTS, out=X)


def test_bad_calls():
    with pytest.raises(ValueError, match=r"op must be.*depthwise_conv2d"):
        validate(print, X, WEIGHTS)
    with pytest.raises(dwconv.DwconvError, match="op must be"):
        validate(np.ones((8, 8, 4)), WEIGHTS)
    with pytest.raises(dwconv.DwconvError, match="weights"):
        validate("depthwise_conv2d", X)
    with pytest.raises(dwconv.DwconvError, match="strides"):
        validate("depthwise_conv2d", X, WEIGHTS, strides=2)
