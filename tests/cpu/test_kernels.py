import numpy as np
import pytest

import dwconv
from benchmarks.case import values
from dwconv.cpu.codegen.target import TARGET
from tests.cpu.kernels import KERNELS, arguments_for, prepared
from tests.data import operands
from tests.oracle import assert_correct, check


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_is_reached_and_right(kernel, dtype):
    arguments = arguments_for(kernel, dtype)
    plan = prepared(**arguments)
    assert plan.kernel.startswith(f"{kernel}_{dtype}_")
    assert_correct(plan(arguments["x"]), **arguments)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 24, 24, 1), {"multiplier": 32, "stride": 2}),
        ((1, 9, 40, 1), {}),
        ((1, 9, 40, 3), {}),
        ((1, 9, 40, 8), {}),
        ((1, 9, 40, 24), {"dilation": 3, "stride": 2}),
        ((1, 9, 40, 5), {"layout": "NCHW"}),
    ],
    ids=str,
)
def test_odd_layers_fill_their_vectors(shape, options):
    plan = prepared(**operands(shape, padding="same", **options))
    assert int(plan.kernel.rpartition("x")[2]) >= 3 / 4 * TARGET.vector_bits / 32


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_window_that_leaves_registers_for_one_band(layout, dtype):
    length = TARGET.registers - 4
    kernel = (4, length) if layout == "NHWC" else (length, 4)
    arguments = operands((1, 33, 35, 19), kernel, dtype, layout=layout, padding="same", padding_mode="edge")
    plan = prepared(**arguments)
    assert f"_loop_{dtype}_1x" in plan.kernel
    assert_correct(plan(arguments["x"]), **arguments)


@pytest.mark.skipif(TARGET.description != "AVX2", reason="only AVX2 has vectors of two registers")
@pytest.mark.parametrize(
    ("dtype", "options"),
    [("float32", {"stride": 2}), ("uint8", {}), ("int8", {"stride": 2}), ("int8", {"out_quant": "int32"})],
    ids=str,
)
def test_vectors_of_two_registers(dtype, options):
    arguments = operands((1, 9, 21, 45), dtype=dtype, padding="same", **options)
    arguments["bias"][20] = 2**31 - 1000  # which sends one 8-bit block along the careful path
    plan = prepared(**arguments)
    assert plan.kernel.endswith("x16")
    assert_correct(plan(arguments["x"]), **arguments)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("layout", ["NWC", "NCW"])
def test_an_axis_that_repeats_its_tables(layout, dtype):
    for length in (8192, 8194, 8197, 12301):
        check("cpu", **operands((2, length, 17), (4,), dtype, layout=layout, padding=(2, 3)))


def test_long_rows_and_columns_together():
    check("cpu", **operands((1, 8200, 3, 1), padding="same"))
    check("cpu", **operands((1, 3, 16500, 1), padding="same", stride=2))


def test_results_start_on_a_cache_line():
    results = [check("cpu", **operands((1, height, 5, 16))) for height in range(3, 9)]
    assert {values(result).ctypes.data % 64 for result in results} == {0}


def test_every_float16_passes_through_unchanged():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(1, 64, 64, 16)
    np.testing.assert_array_equal(dwconv.cpu.depthwise_conv2d(x, np.ones((1, 1, 16))), x, strict=True)


def test_float16_results_round_to_the_nearest_even():
    """Each sum is a bias that lies on or beside the middle between two neighbouring values."""
    bits = np.r_[0:40, 0x3F0:0x410, 0x3C00:0x3C20, 0x7BF0:0x7BFF].astype(np.uint16)
    middles = (bits.view(np.float16).astype(np.float32) + (bits + 1).view(np.float16)) / 2
    middles = np.append(middles, np.float32(65520))
    sums = np.concatenate([middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf)])
    sums = np.concatenate([sums, -sums])
    x = np.zeros((1, 1, len(sums)), np.float16)
    result = dwconv.cpu.depthwise_conv2d(x, np.ones(x.shape), sums)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(result.ravel(), sums.astype(np.float16), strict=True)
