"""Results that are known without the reference, on every backend."""

import numpy as np
import pytest

import dwconv
from dwconv import QTensor
from tests.data import BYTES
from tests.operators.cases import near_ties, tensor
from tests.operators.oracle import WINOGRAD_ERROR, assert_right
from tests.oracle import assert_identical


@pytest.fixture
def on(backend):
    return getattr(dwconv, backend)


@pytest.mark.parametrize(
    ("even", "reached"), [("onnx", [2, 3, 4, 5]), ("torch", [3, 4, 5, 6]), ("acl", [2, 3, 4, 5, 6])]
)
def test_an_even_window_takes_the_named_side(on, even, reached):
    x = np.float32([[[1, 1, 1, 1, 1e3, 1, 1, 1, 1]]])
    y = on.local_response_norm(x, 4, alpha=4, beta=1, kappa=0, even=even)[0, 0]
    assert np.flatnonzero(y < 0.01).tolist() == reached


def test_float16_responses_of_large_values_are_finite(on):
    y = on.local_response_norm(np.full((2, 2, 9), 300, np.float16))
    assert y[0, 0, 4] == np.float16(300 / 10**0.75)
    assert np.isfinite(y).all()


@pytest.mark.parametrize(("dtype", "bits"), [("int8", 1), ("int8", 6), ("int16", 1), ("int16", 14)])
def test_fixed_point_responses_are_within_a_step_of_the_real_result(on, dtype, bits):
    x = QTensor(tensor(np.random.default_rng(0), (4, 5, 19), f"plain {dtype}"), 2.0**-bits)
    y = on.local_response_norm(x, 3, alpha=0.5, beta=0.5)
    real = x.dequantize().astype(np.float64)
    squares = np.apply_along_axis(np.convolve, -1, real**2, [1, 1, 1], "same")
    assert y.quant == x.quant
    assert np.abs(y.values - real / np.sqrt(1 + squares / 6) * 2**bits).max() <= 0.51


@pytest.mark.parametrize(
    ("tile", "kernel"), [(2, 3), (4, 3), (4, 5), (2, 7), ((4, 1), (3, 1)), ((1, 2), (1, 7))], ids=str
)
def test_the_three_transforms_make_a_convolution_with_leftover_tiles(on, tile, kernel):
    rng = np.random.default_rng(0)
    x, weights, bias = (
        rng.uniform(-1, 1, shape).astype("f4")
        for shape in ((2, 22, 6, 5), (*np.broadcast_to(kernel, 2), 5, 3), 3)
    )
    spectra = on.winograd_input_transform(x, tile=tile, kernel=kernel, padding="same")
    products = spectra @ on.winograd_filter_transform(weights, tile=tile)
    y = on.winograd_output_transform(products, bias, tile=tile, kernel=kernel, size=(22, 6))
    expected, sizes = (
        dwconv.reference.conv2d(*map(f, (x, weights, bias)), padding="same") for f in (np.float64, np.abs)
    )
    assert np.abs(y - expected).max() <= WINOGRAD_ERROR[np.max(kernel)] * np.finfo("f4").eps * sizes.max()


def test_the_order_of_a_transformed_input(on):
    x = np.arange(24, dtype=np.float32).reshape(1, 4, 6, 1) ** 2
    inward = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
    expected = [(inward @ x[0, :, left : left + 4, 0] @ inward.T).ravel() for left in (0, 2)]
    assert (
        on.winograd_input_transform(x, tile=2, kernel=3)[0, :, :, 0].T.tolist()
        == np.float32(expected).tolist()
    )


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [("tflite", [0, 1, 1, -1, -2]), ("onnx", [0, 0, 1, 0, -2]), ("acl", [1, 1, 2, -1, -2])],
)
def test_a_fully_connected_layer_rounds_as_its_runtime_does(on, rounding, expected):
    x, weights = QTensor(np.int8([1]), 0.5), QTensor(np.int8([[1], [2], [5], [-2], [-6]]), 0.5)
    assert on.fully_connected(x, weights, out_quant=(1.0, 0), rounding=rounding).values.tolist() == expected


@pytest.mark.parametrize("dtype", BYTES)
def test_fully_connected_sums_near_ties(compiled_backend, dtype):
    for seed in range(40):
        *tensors, options = near_ties(dtype, seed)
        assert_right(
            dwconv.fully_connected(*tensors, **options, backend=compiled_backend),
            "fully_connected",
            tensors,
            options,
        )


@pytest.mark.parametrize("rounding", ["tflite", "tflite-single", "onnx"])
@pytest.mark.parametrize("name", ["add", "subtract", "multiply"])
@pytest.mark.slow_on_gpu
def test_arithmetic_on_every_pair_of_bytes(compiled_backend, name, rounding):
    rng, every = np.random.default_rng(0), np.arange(256, dtype=np.uint8)
    for scales in [
        (1, 1, 2),
        (1, 0.5, 4),
        (1, 0, 1),
        (0, 0, 1),
        (1, 1e-9, 1e-9),
        (1, 1, 1e-30),
        *rng.uniform(0.01, 0.05, (30, 3)),
    ]:
        tensors = [QTensor(every[:, None], scales[0], 120), QTensor(every, scales[1], 7)]
        options = {"out_quant": (float(scales[2]), 100), "rounding": rounding}
        assert_right(
            getattr(dwconv, name)(*tensors, **options, backend=compiled_backend), name, tensors, options
        )


@pytest.mark.parametrize("method", ["direct", "gemm"])
def test_products_of_bytes_do_not_saturate_early(on, method):
    x, weights = QTensor(np.uint8([[[210, 198]]]), 1), QTensor(np.int8([-81, -80]).reshape(1, 1, 2, 1), 1)
    assert on.conv2d(x, weights, out_quant="int32", method=method).values.item() == -32850


def test_the_longest_sum_of_bytes_is_exact_and_its_bias_saturates(on):
    x, weights = QTensor(np.full(2**15, 255, np.uint8), 1), QTensor(np.full((2, 2**15), 255, np.uint8), 1)
    sums = on.fully_connected(x, weights, np.int32([-1, 2**30]), out_quant="int32")
    assert sums.values.tolist() == [255 * 255 * 2**15 - 1, 2**31 - 1]


def test_padding_holds_the_zero_point(on):
    x = QTensor(np.full((5, 5, 3), 77, np.uint8), 0.1, 77)
    weights = tensor(np.random.default_rng(0), (3, 3, 3, 4), "uint8")
    assert (on.conv2d(x, weights, padding="same", out_quant=(0.1, 9)).values == 9).all()
    assert (on.pool2d(x, "avg", 3, padding=1, exclude_padding=False).values == 77).all()
    assert (on.resize(x, 9, border="constant").values == 77).all()


@pytest.mark.parametrize("size", [None, (1, 2)])
@pytest.mark.parametrize(("rounding", "expected"), [("tflite", [-2, 1, 2]), ("onnx", [-1, 1, 1])])
def test_ties_of_an_average(on, size, rounding, expected):
    x = QTensor(np.int8([[[-2, 0, 1], [-1, 1, 2]] * (1 if size is None else 2)]), 1.0, 5)
    assert on.pool2d(x, "avg", size, rounding=rounding).values[0, 0].tolist() == expected


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_nan_passes_through_max_pooling(on, layout):
    x = np.zeros((17, 17, 17), np.float32)
    x[8, 8, 8] = np.nan
    assert np.isnan(on.pool2d(x, "max", 3, stride=1, activation="relu6", layout=layout)).sum() == 9
    assert np.isnan(on.pool2d(x, "max", layout=layout)).sum() == 1


def test_max_pooling_ignores_padding(on):
    x = np.full((2, 2, 1), -np.inf, np.float32)
    assert (on.pool2d(x, "max", 3, padding=1) == -np.inf).all()


def test_resizing_to_the_same_size_spreads_no_infinity(on):
    x = np.float32([[[1], [np.inf]], [[np.nan], [4]]])
    assert_identical(on.resize(x, 2), x)


def test_softmax_of_extreme_values(on):
    y = on.softmax(np.float32([[1e30, 1e30, -np.inf], [-1e30, -2e30, -2e30], [0, np.nan, 0]]))
    assert_identical(y, np.float32([[0.5, 0.5, 0], [1, 0, 0], [np.nan] * 3]))


@pytest.mark.parametrize(("size", "step"), [(1, 255), (4, 64), (511, 1), (512, 0), (20000, 0)])
def test_softmax_of_equal_bytes(on, size, step):
    y = on.softmax(QTensor(np.zeros(size, np.int8), 0.1))
    assert_identical(y, QTensor(np.full(size, step - 128, np.int8), 1 / 256, -128))


def test_long_sums_of_floats_stay_accurate(on):
    x = np.full((3_000_000, 3), 0.1, np.float32)
    np.testing.assert_allclose(on.mean(x, 0), 0.1, 1e-5)
    np.testing.assert_allclose(on.mean(x, (0, 1)), 0.1, 1e-5)
    x[0] = 0.5
    np.testing.assert_allclose(on.softmax(x[:, 0]).sum(dtype=np.float64), 1, 1e-5)


def test_plain_integers_saturate_or_wrap(on):
    a, b = np.int16([32767, -32768, 300]), np.int16([1, 1, 300])
    assert on.add(a, b).tolist() == [32767, -32767, 600]
    assert on.add(a, b, overflow="wrap").tolist() == [-32768, -32767, 600]
    assert on.subtract(np.uint8([3]), 5).tolist() == [0]
    assert on.multiply(a, b).tolist() == [32767, -32768, 32767]


def test_a_python_number_takes_the_dtype_of_the_tensor(on):
    assert_identical(on.subtract(1, np.float16([0.25])), np.float16([0.75]))
    assert_identical(on.multiply(np.float32(3), 0.5), np.array(1.5, np.float32))


def test_accumulators_with_scales_that_are_equal_in_float32_stay_apart(on):
    def requantized(x_scale, weights_scale):
        x, weights = QTensor(np.int8([0]), x_scale), QTensor(np.int8([[0]]), weights_scale)
        sums = on.fully_connected(x, weights, np.int32([2**30]), out_quant="int32")
        return on.requantize(sums, (1.0, 0)).values.item()

    assert [requantized(1, 1), requantized(1 + 2**-13, 1 - 2**-13)] == [2**30, 2**30 - 16]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("dtype", "rounding"), [("uint8", "tflite"), ("int8", "tflite"), ("int8", "onnx")])
@pytest.mark.slow_on_gpu
def test_means_over_powers_of_two_are_exact(compiled_backend, dtype, rounding, layout):
    """A scale of 1/8 makes the reference's float64 exact too, at ties."""
    random = tensor(np.random.default_rng(0), (1, 16, 16, 16), dtype).values
    random[0, :8], random[0, 8:, :8] = np.iinfo(dtype).max, np.iinfo(dtype).min
    for zero_point in (np.iinfo(dtype).min, np.iinfo(dtype).max):
        x, options = (
            QTensor(
                np.concatenate([random, tensor(np.random.default_rng(1), random.shape, dtype).values]),
                0.125,
                int(zero_point),
            ),
            {"layout": layout, "rounding": rounding},
        )
        for name, more in [
            ("pool2d", {"kind": "avg", "size": (8, 16), "stride": 1}),
            ("pool2d", {"kind": "avg", "size": 2, "stride": 1, "padding": 1}),
            ("resize", {"size": (32, 64), "border": "constant"}),
            ("resize", {"size": (4, 8), "method": "area"}),
        ]:
            result = getattr(dwconv, name)(x, **options, **more, backend=compiled_backend)
            assert_identical(result, getattr(dwconv.reference, name)(x, **options, **more))


def test_large_windows_keep_their_last_terms(on):
    frame = QTensor(np.full((1080, 1920, 1), 201, np.uint8), 1.0)
    assert on.resize(frame, 1, method="area").values.item() == 201
    np.testing.assert_allclose(on.pool2d(np.full((1500, 1500, 1), 0.1, "f4"), "avg", 1499), 0.1, 1e-4)


def test_a_steep_batch_norm_loses_nothing_at_its_mean(on):
    x = QTensor(np.uint8([[199], [200], [201]]), 1.0)
    assert on.batch_norm(x, [200], [0], [3], [0.3], out_quant=(1 / 256, 0)).values.ravel().tolist() == [
        0,
        77,
        255,
    ]
    np.testing.assert_allclose(on.normalize_planar_yuv(np.float32([[1000]]), [1000.00002], [1e-5]), -2, 1e-5)


def test_ceil_mode_lets_one_window_overhang_the_input(on):
    x = np.arange(25, dtype=np.float32).reshape(5, 5, 1)
    assert on.pool2d(x, "avg", 6, stride=2, ceil_mode=True, exclude_padding=False).item() == pytest.approx(12)
    assert on.depthwise_conv2d(x, np.ones((6, 6, 1)), stride=2, ceil_mode=True).item() == 300


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_softmax_of_many_short_lines(compiled_backend, dtype):
    for shape in [(256, 1), (511, 2), (3, 257, 21), (768, 64)]:
        x = tensor(np.random.default_rng(0), shape, dtype)
        assert_right(dwconv.softmax(x, backend=compiled_backend), "softmax", [x], {})
