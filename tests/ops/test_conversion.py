import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dwconv import DwconvError, QTensor, Quantization, quantize, requantize
from tests.data import BYTES, ROUNDINGS, operands
from tests.oracle import assert_identical, convolve

TIES = [-2.5, -1.5, -0.5, 0.5, 1.5, 2.5]


@pytest.mark.parametrize(
    ("rounding", "expected"), [("tflite", [7, 8, 9, 11, 12, 13]), ("onnx", [8, 8, 10, 10, 12, 12])]
)
def test_quantize_rounds_ties_as_the_runtime_does(rounding, expected):
    assert_identical(quantize(TIES, 1.0, 10, rounding=rounding), QTensor(np.uint8(expected), 1.0, 10))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32"])
def test_quantize_saturates(dtype):
    limits = np.iinfo(dtype)
    values = quantize([-np.inf, -1e30, 1e30, np.inf], 1e-20, dtype=dtype).values
    assert values.tolist() == [limits.min, limits.min, limits.max, limits.max]


def test_the_range_sets_the_scale():
    assert quantize([-1.0, 0.3, 4.1]).quant == Quantization(0.02, 50)
    assert quantize([1.0, 5.1], dtype="int8").quant == Quantization(0.02, -128)
    assert quantize([-2.54, 1.0], dtype="int8", symmetric=True).quant == Quantization(0.02, 0)
    per_row = quantize([[127.0, -1], [0, 0], [-254, 2]], dtype="int8", axis=0, symmetric=True)
    assert_identical(per_row, QTensor(np.int8([[127, -1], [0, 0], [-127, 1]]), [1, 1, 2], 0, 0))


@settings(max_examples=100)
@given(
    arrays(np.float32, (3, 5), elements=st.floats(-1e6, 1e6, width=32)),
    st.sampled_from(BYTES),
    st.sampled_from([None, 0, -1]),
    st.booleans(),
)
def test_a_round_trip_is_within_half_a_step(x, dtype, axis, symmetric):
    q = quantize(x, dtype=dtype, axis=axis, symmetric=symmetric)
    # The division and the product each round to float32.
    bound = q.quant.along_axis(q.scale, 2) * (0.5 + 2 * 255 * np.finfo(np.float32).eps)
    assert (np.abs(q.dequantize() - x) <= bound).all()
    assert not q.dequantize()[x == 0].any()


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("dtype", BYTES)
def test_requantized_accumulators_equal_the_fused_result(dtype, rounding):
    arguments = operands((2, 40, 40, 16), dtype=dtype, layout="NCHW", rounding=rounding)
    sums = convolve("reference", **arguments | {"out_quant": "int32"})
    separate = requantize(sums, arguments["out_quant"], dtype=dtype, rounding=rounding)
    assert_identical(separate, convolve("reference", **arguments))


def test_requantize_moves_between_types_and_saturates():
    q = QTensor(np.uint8([0, 127, 128, 255]), 0.5, 128)
    assert requantize(q, (0.5, 0), dtype="int8").values.tolist() == [-128, -1, 0, 127]
    assert requantize(q, (0.25, 100)).values.tolist() == [0, 98, 100, 255]
    assert requantize(q, (2**-20, 0), dtype="int16").values.tolist() == [-32768, -32768, 0, 32767]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quantize([np.nan]), "x must hold no NaN"),
        (lambda: quantize([np.inf]), "x must be finite"),
        (lambda: quantize([1.0], 0.0), "scale must be above 0"),
        (lambda: quantize([1.0], 1e-60), "scale must be above 0"),
        (lambda: quantize([1.0], zero_point=3), "zero_point needs a scale"),
        (lambda: quantize([1.0], 1.0, 300), "zero_point must be from 0 to 255"),
        (lambda: quantize([1.0], 1.0, 3, symmetric=True), "zero_point must be 128"),
        (lambda: quantize([1.0], 1.0, "128", symmetric=True), "zero_point must be 128"),
        (lambda: quantize([1.0], dtype="float16"), "dtype must be uint8"),
        (lambda: quantize([1.0], axis=1), "axis"),
        (lambda: quantize([1.0], rounding="up"), "rounding"),
        (lambda: quantize(quantize([1.0])), "QTensor is not an array"),
        (lambda: requantize(np.uint8([1]), (1.0, 0)), "q must be a QTensor"),
        (lambda: requantize(quantize([1.0]), (0.0, 0)), "out_quant"),
        (lambda: requantize(quantize([1.0]), (1.0, -1)), "out_quant's zero point"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(DwconvError, match=message):
        call()
