"""How products read their operands: in lines, in place, and past the taps that lie in the padding."""

import pytest

import dwconv
from dwconv.cpu.codegen.target import TARGET
from tests.data import operands
from tests.operators.cases import Case
from tests.operators.oracle import assert_right
from tests.oracle import assert_correct

DTYPES = ["float32", "float16", "uint8", "int8"]


def kernel_of_checked(dtype, shapes, **options):
    tensors, options = Case("conv2d", dtype, shapes, options).arguments()
    plan = dwconv.Conv2D(*tensors[1:], **options, backend="cpu").prepare(tensors[0])
    for result in (plan(tensors[0]), dwconv.cpu.conv2d(*tensors, **options)):
        assert_right(result, "conv2d", tensors, options)
    return plan.kernel


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2, "padding": "same"},
        {"padding": ((4, 5), (70, 3)), "dilation": (2, 1)},
        {"stride": (1, 4)},
    ],
)
def test_few_channels_are_read_in_lines(dtype, options):
    assert "lines" in kernel_of_checked(dtype, [(2, 7, 101, 3), (3, 3, 3, 21)], **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("dilation", "padding", "reading"),
    [
        (6, "same", "taps"),
        ((9, 2), "same", "taps"),
        (9, ((18, 0), (3, 15)), "taps"),
        (24, "same", "rows|copies|amx"),
    ],
)
def test_a_dense_window_wider_than_its_image(dtype, dilation, padding, reading):
    kernel = kernel_of_checked(dtype, [(2, 7, 8, 20), (3, 3, 20, 21)], dilation=dilation, padding=padding)
    assert any(word in kernel for word in reading.split("|"))


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    "options",
    [
        {"dilation": 12},
        {"dilation": (4, 9), "stride": 2, "kernel": (5, 3)},
        {"dilation": 12, "padding_mode": "edge"},
    ],
)
def test_a_depthwise_window_wider_than_its_image(dtype, layout, options):
    arguments = operands((2, 7, 8, 19), dtype=dtype, layout=layout, padding="same", **options)
    assert_correct(dwconv.cpu.depthwise_conv2d(**arguments), **arguments)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_two_rows_read_their_filters_in_place(dtype):
    tensors, options = Case(
        "fully_connected", dtype, [(2, 131), (37, 131)], {"activation": "swish"}
    ).arguments()
    plan = dwconv.FullyConnected(*tensors[1:], **options, backend="cpu").prepare(tensors[0])
    assert plan.kernel == "gemm_dots"
    assert_right(plan(tensors[0]), "fully_connected", tensors, options)


@pytest.mark.skipif(not TARGET.matrices, reason="only there is AMX")
@pytest.mark.parametrize(
    ("dtype", "weights_dtype"), [("int8", "int8"), ("uint8", "uint8"), ("int8", "uint8")]
)
@pytest.mark.parametrize("sizes", [(9, 128, 5), (49, 96, 72), (33, 320, 33), (700, 144, 24)])
@pytest.mark.parametrize("ending", [{}, {"out_quant": "int32"}, {"rounding": "onnx", "activation": "relu"}])
def test_amx(dtype, weights_dtype, sizes, ending):
    pixels, depth, width = sizes
    shapes = [(1, 1, pixels, depth), (1, 1, depth, width)]
    assert kernel_of_checked(dtype, shapes, weights_dtype=weights_dtype, **ending) == "gemm_amx"
