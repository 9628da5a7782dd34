"""ONNX's Resize, against the formulas of its specification in fractions, its evaluator and ONNX Runtime."""

import json
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import dwconv
from dwconv.graph.trace_files import write_trace
from tests.graph.files import Onnx, random

HALF = Fraction(1, 2)
POSITIONS = {
    "half_pixel": lambda i, n, out, scale: (i + HALF) / scale - HALF,
    "half_pixel_symmetric": lambda i, n, out, scale: (
        n * HALF * (1 - out / (n * scale)) + (i + HALF) / scale - HALF
    ),
    "pytorch_half_pixel": lambda i, n, out, scale: (i + HALF) / scale - HALF if out > 1 else 0,
    "tf_half_pixel_for_nn": lambda i, n, out, scale: (i + HALF) / scale,
    "asymmetric": lambda i, n, out, scale: i / scale,
    "align_corners": lambda i, n, out, scale: Fraction(i * (n - 1), out - 1) if out > 1 else 0,
}
NEAREST = {
    "round_prefer_floor": lambda position: math.ceil(position - HALF),
    "round_prefer_ceil": lambda position: math.floor(position + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}


@pytest.fixture
def write(tmp_path):
    def write(shape, dtype="float32", scales=None, sizes=None, roi=None, opset=19, **attributes):
        add = Onnx(shape, dtype, opset)
        inputs = [
            "" if given is None else np.array(given, kind)
            for given, kind in ((roi, "f4"), (scales, "f4"), (sizes, "i8"))
        ]
        return add.save(tmp_path / "model.onnx", add("Resize", "x", *inputs, **attributes))

    return write


def columns(count):
    return np.arange(count, dtype="f4").reshape(1, 1, 1, -1)


def evaluated(path, x):
    return ReferenceEvaluator(str(path)).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    ("length", "size", "way", "output", "column"),
    [(14, 19, "round_prefer_floor", 9, 6), (20, 6, "round_prefer_ceil", 4, 15)],
)
def test_ties(backend, write, length, size, way, output, column):
    path = write((1, 1, 1, length), sizes=[1, 1, 1, size], nearest_mode=way)
    assert dwconv.load(path, backend)(columns(length))[0, 0, 0, output] == column


@pytest.mark.parametrize("way", [*NEAREST, "linear"])
@pytest.mark.parametrize("mode", POSITIONS)
def test_positions_are_exact(write, mode, way):
    options = {"mode": "linear"} if way == "linear" else {"nearest_mode": way}
    by_size = [
        (n, Fraction(out, n), "sizes") for n, out in [(14, 19), (20, 6), (7, 1), (1, 4), (9, 33), (26, 22)]
    ]
    by_scale = [
        (31, Fraction(float(np.float32(scale))), "scales") for scale in (0.05, 0.5, 0.6, 1.01, 1.1, 3)
    ]
    for length, scale, given in by_size + by_scale:
        out = math.floor(length * scale)
        target = {given: [1, 1, 1, out if given == "sizes" else float(scale)]}
        path = write((1, 1, 1, length), coordinate_transformation_mode=mode, **target, **options)
        picks = [NEAREST.get(way, float)(POSITIONS[mode](i, length, out, scale)) for i in range(out)]
        result = dwconv.load(path, "reference")(columns(length)).ravel()
        np.testing.assert_allclose(result, np.clip(picks, 0, length - 1), 1e-7, err_msg=str(target))


@pytest.mark.parametrize("shape", [(10, 10), (1081, 1921), (2161, 3841)])
def test_a_large_image_takes_one_node(write, shape):
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    path = write((1, 1, *shape), scales=[1, 1, 1.3, 1.3], **options)
    model, scale = dwconv.load(path, "cpu"), Fraction(float(np.float32(1.3)))
    assert len(model.nodes) == 1
    x = np.arange(math.prod(shape), dtype="f4").reshape(1, 1, *shape)
    picks = [[i // scale for i in range(math.floor(length * scale))] for length in shape]
    assert np.array_equal(model(x)[0, 0], x[0, 0][np.ix_(*picks)])


CASES = {
    "half of an odd size": ((1, 3, 375, 500), {"scales": [1, 1, 0.5, 0.5], "mode": "linear"}),
    "channels last": ((2, 5, 7, 16), {"scales": [1, 1.7, 0.7, 1], "mode": "linear"}),
    "a sequence": ((2, 3, 21), {"scales": [1, 1, 1.5], "mode": "linear", "antialias": 1}),
    "a volume": ((1, 2, 3, 4, 5), {"sizes": [1, 2, 5, 3, 8], "mode": "linear"}),
    "a vector": ((9,), {"scales": [2.5]}),
    "every axis": ((2, 3, 4, 5), {"scales": [2, 2, 2, 2]}),
    "axes apart": ((2, 3, 4, 5), {"sizes": [10, 6], "axes": [-1, 1]}),
    "nothing": ((1, 2, 3, 4), {"scales": [1, 1, 1, 1], "cubic_coeff_a": -0.5}),
    "not larger": (
        (1, 2, 7, 10),
        {"sizes": [9, 5], "axes": [2, 3], "keep_aspect_ratio_policy": "not_larger", "mode": "linear"},
    ),
    "not smaller": (
        (1, 2, 7, 10),
        {"sizes": [9, 25], "axes": [2, 3], "keep_aspect_ratio_policy": "not_smaller"},
    ),
    "a crop": (
        (1, 2, 9, 8),
        {"sizes": [5, 7], "axes": [2, 3], "roi": [-0.3, 1e-20, 0.8, 1.4], "mode": "linear", **CROP},
    ),
    "a flipped crop": ((1, 2, 9, 8), {"sizes": [1, 7], "axes": [2, 3], "roi": [0.2, 1.3, 0.7, 0.1], **CROP}),
    "a crop outside": ((1, 2, 9, 8), {"sizes": [4], "axes": [2], "roi": [1.5, 2], **CROP}),
}
ON_KERNELS = ["half of an odd size", "channels last", "a crop"]


@pytest.mark.parametrize("name", CASES)
def test_as_onnxs_evaluator_and_onnx_runtime(write, name):
    shape, options = CASES[name]
    path, x = write(shape, **options), random(*shape)
    result = dwconv.load(path, "reference")(x)
    np.testing.assert_allclose(result, evaluated(path, x), 1e-5, 1e-5, strict=True)
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    np.testing.assert_allclose(result, session.run(None, {"x": x})[0], 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    "name", [name if name in ON_KERNELS else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_on_the_kernels(compiled_backend, write, name):
    shape, options = CASES[name]
    path, x = write(shape, **options), random(*shape)
    result = dwconv.load(path, compiled_backend)(x)
    np.testing.assert_allclose(result, evaluated(path, x), 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_nearest_takes_plain_integers(write, dtype):
    path, x = (
        write((1, 2, 3, 4), dtype, scales=[1, 1, 2, 0.8]),
        np.arange(24, dtype=dtype).reshape(1, 2, 3, 4),
    )
    np.testing.assert_array_equal(dwconv.load(path, "reference")(x), evaluated(path, x), strict=True)


def test_a_result_may_be_empty(write):
    path = write((1, 2, 3, 4), scales=[1, 1, 0.1, 2])
    assert dwconv.load(path, "reference")(random(1, 2, 3, 4)).shape == (1, 2, 0, 8)


@pytest.mark.parametrize("opset", [7, 9])
def test_upsample(tmp_path, opset):
    add, scales = Onnx((1, 1, 1, 3), opset=opset), [1.0, 1.0, 1.0, 1.5]
    y = add("Upsample", "x", scales=scales) if opset < 9 else add("Upsample", "x", np.float32(scales))
    model = dwconv.load(add.save(tmp_path / "model.onnx", y), "reference")
    assert model(columns(3)).ravel().tolist() == [0, 0, 1, 2]


def test_positions_are_pickled_and_traced(write, tmp_path):
    model = pickle.loads(
        pickle.dumps(dwconv.load(write((1, 1, 1, 3), sizes=[1, 1, 1, 2], mode="linear"), "reference"))
    )
    write_trace(model, {"x": columns(3)}, tmp_path, "npy")
    (node,) = json.loads((tmp_path / "manifest.json").read_text())["nodes"]
    assert node["options"]["sampling"] == [["0", "1"], ["1/4", "3/2"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scales": [1, 0.5], "mode": "linear", "antialias": 1}, "Resize with antialias=1"),
        ({"scales": [1, 2], "exclude_outside": 1}, "Resize with exclude_outside=1"),
        ({"scales": [1, 2], "nearest_mode": "up"}, "Resize with nearest_mode='up'"),
        ({"scales": [1, 2], "mode": "linear", "dtype": "uint8"}, "Resize with mode='linear' on uint8"),
        ({"scales": [1, np.nan]}, "scales must be 2 finite numbers"),
        ({"scales": [2]}, "scales must be 2 finite numbers"),
        ({"scales": [1, 0]}, "scales must be positive"),
        ({"scales": [1, 1e30]}, r"sizes must be from 0 to 2\*\*20"),
        ({"sizes": [3, -1]}, "sizes must not be negative"),
        ({"scales": [1, 2], "sizes": [3, 8]}, "one of scales and sizes"),
        ({}, "one of scales and sizes"),
        ({"sizes": [3, 8], "axes": [1, -1]}, "axes must name each axis once"),
        ({"sizes": [3, 8], "roi": [0, 1], **CROP}, "roi must be 4 finite numbers"),
    ],
)
def test_refusals(write, options, message):
    with pytest.raises(dwconv.DwconvError, match=message):
        dwconv.load(write((3, 4), **options), "reference")


@pytest.mark.parametrize(
    "options",
    [
        {"sampling": [(0, 1)]},
        {"sampling": [(0, 1), (0, 0.5)]},
        {"sampling": [(0, 1), (3, -1)]},
        {"sampling": [(0, 1), (0, 1)], "method": "area"},
        {"sampling": [(0, 1), (0, 1)], "border": "constant"},
    ],
)
def test_bad_positions(options):
    with pytest.raises(dwconv.DwconvError, match=r"(sampling|border) must be"):
        dwconv.resize(random(1, 3, 3, 1), 2, **options)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_random_positions_on_the_kernels(compiled_backend, dtype):
    rng = np.random.default_rng(0)
    for _ in range(25):
        x = random(2, *rng.integers(1, 70, 2), rng.choice([1, 3, 16]))
        x = x if dtype == "float32" else dwconv.quantize(x, dtype=dtype)
        sampling = [
            [Fraction(int(rng.integers(low, 40)), int(rng.integers(1, 14))) for low in (-20, 0)] for _ in "HW"
        ]
        size, method = rng.integers(1, 90, 2), str(rng.choice(["nearest", "bilinear"]))
        result, expected = (
            dwconv.resize(x, size, method=method, sampling=sampling, backend=each)
            for each in (compiled_backend, "reference")
        )
        if dtype == "float32":
            np.testing.assert_allclose(result, expected, 0, 1e-6 * (method == "bilinear"))
        else:
            assert np.abs(result.values.astype(int) - expected.values).max() <= (method == "bilinear")
