"""`separable_conv2d` is `depthwise_conv2d` and then a 1x1 `conv2d`."""

import pickle
import tracemalloc

import numpy as np
import pytest

import dwconv
from dwconv import QTensor
from dwconv.graph import Graph
from tests.data import VIEWS, mapped, operands, random_bytes
from tests.oracle import assert_identical

WINDOWS = {
    "plain": {"shape": (1, 40, 21, 19), "padding": "same"},
    "strided batch": {"shape": (3, 41, 18, 8), "padding": 2, "stride": 2, "kernel": (5, 3)},
    "dilated": {"shape": (1, 70, 9, 16), "padding": "same", "dilation": 2},
    "multiplier": {"shape": (1, 33, 30, 3), "multiplier": 4},
    "rows of only padding": {"shape": (1, 20, 9, 8), "padding": ((9, 11), (0, 0))},
    "reflected": {"shape": (1, 32, 9, 8), "padding": "same", "padding_mode": "reflect"},
    "channels first": {"shape": (2, 50, 30, 7), "padding": "same", "layout": "NCHW"},
    "large planes": {"shape": (2, 301, 130, 15), "padding": 1, "multiplier": 2, "layout": "NCHW"},
    "one pixel": {"shape": (1, 3, 3, 8)},
}


def arguments_for(window, dtype="float32", width=11):
    """Those of the separable convolution, and of its two halves."""
    first = operands(dtype=dtype, activation="relu6", **WINDOWS[window])
    rng, layout, channels = np.random.default_rng(1), first["layout"], len(first["bias"])
    shape = (1, 1, channels, width) if layout == "NHWC" else (width, channels, 1, 1)
    second = {"weights": rng.normal(size=shape).astype("f4"), "bias": rng.normal(size=width).astype("f4")}
    if isinstance(first["x"], QTensor):
        weights = QTensor(random_bytes(rng, shape, dtype), 0.002, 5)
        second = {"weights": weights, "bias": rng.integers(-999, 999, width), "out_quant": (0.05, 20)}
    second |= {"activation": "relu", "layout": layout}
    names = {"out_quant": "depthwise_quant"} | {
        key: f"depthwise_{key}" for key in ("weights", "bias", "activation")
    }
    both = {names.get(key, key): value for key, value in first.items()}
    both |= {"pointwise_weights" if key == "weights" else key: value for key, value in second.items()}
    return both, first, second


def in_turn(first, second, backend="cpu"):
    return dwconv.conv2d(dwconv.depthwise_conv2d(**first, backend=backend), **second, backend=backend)


def assert_same(result, expected):
    if isinstance(expected, QTensor):
        assert_identical(result, expected)
    else:
        assert result.dtype == expected.dtype
        np.testing.assert_allclose(
            result, expected, 0, 8 * np.finfo(expected.dtype).eps * np.abs(expected).max()
        )


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("window", WINDOWS)
def test_function_and_layer_on_the_cpu(window, dtype):
    both, first, second = arguments_for(window, dtype)
    expected = in_turn(first, second, "reference")
    for _ in range(2):
        assert_same(dwconv.cpu.separable_conv2d(**both), expected)
    x = both.pop("x")
    assert_same(dwconv.SeparableConv2D(**both, backend="cpu")(x), expected)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_every_way_to_run_it(backend, dtype):
    both, first, second = arguments_for("plain", dtype)
    expected = in_turn(first, second, backend)
    assert dwconv.validate("separable_conv2d", **both).shape == expected.shape
    assert_identical(dwconv.separable_conv2d(**both, backend=backend), expected)
    x = both.pop("x")
    layer = dwconv.SeparableConv2D(**both, backend=backend)
    for run in (layer, layer.prepare(x), pickle.loads(pickle.dumps(layer))):
        assert_identical(run(x, out=np.zeros(expected.shape, expected.dtype)), expected)
    graph, quant = Graph(), getattr(x, "quant", None)
    y = graph.separable_conv2d(graph.input("x", dwconv.TensorInfo(x.shape, x.dtype, quant)), **both, name="y")
    np.testing.assert_array_equal(
        graph.compile(y, backend).run({"x": x})["y"], getattr(expected, "values", expected)
    )


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("window", ["plain", "channels first"])
def test_other_floats(window, dtype):
    both, first, second = arguments_for(window, dtype)
    assert_same(dwconv.cpu.separable_conv2d(**both), in_turn(first, second, "reference"))


@pytest.mark.parametrize("view", VIEWS)
def test_views_and_a_result_over_the_input(view):
    both, first, second = arguments_for("plain", width=19)
    expected, x = in_turn(first, second), mapped(both["x"].copy(), VIEWS[view])
    if not np.array_equal(x, both["x"]):
        expected = in_turn(first | {"x": x}, second)
    out = x if x.flags.writeable and all(x.strides[1:]) else None
    assert_same(dwconv.cpu.separable_conv2d(**both | {"x": x}, out=out), expected)


@pytest.mark.parametrize(
    ("layout", "dtype"), [("NHWC", "float32"), ("NHWC", "int8"), ("NCHW", "float32"), ("NCHW", "int8")]
)
def test_the_tensor_between_never_exists_whole(layout, dtype, monkeypatch):
    window = {"shape": (1, 2048, 300, 4), "multiplier": 16, "padding": "same", "layout": layout}
    monkeypatch.setitem(WINDOWS, "large", window)
    both, *_ = arguments_for("large", dtype, width=2)
    x = both.pop("x")
    plan = dwconv.SeparableConv2D(**both, backend="cpu").prepare(x)
    tracemalloc.start()
    try:
        plan(x)
        assert tracemalloc.get_traced_memory()[1] < 2048 * 300 * 64 * x.dtype.itemsize / 2
    finally:
        tracemalloc.stop()


def test_no_images():
    both, *_ = arguments_for("plain")
    assert dwconv.cpu.separable_conv2d(**both | {"x": both["x"][:0]}).shape == (0, 40, 21, 11)


@pytest.mark.parametrize(
    ("dtype", "change", "message"),
    [
        ("float32", {"pointwise_weights": np.ones((3, 3, 19, 4))}, "pointwise_weights must have shape"),
        ("float32", {"pointwise_weights": np.ones((1, 1, 18, 4))}, "pointwise_weights must have 19 input"),
        ("float32", {"depthwise_weights": np.ones((3, 3, 18))}, "depthwise_weights"),
        ("float32", {"depthwise_bias": np.ones(3)}, "depthwise_bias"),
        ("float32", {"depthwise_activation": "nothing"}, "depthwise_activation"),
        ("float32", {"depthwise_quant": (0.1, 0)}, "depthwise_quant"),
        ("int8", {"depthwise_quant": None}, "depthwise_quant"),
        ("int8", {"depthwise_quant": "int32"}, "depthwise_quant"),
    ],
)
def test_an_error_names_the_argument(dtype, change, message):
    with pytest.raises(dwconv.DwconvError, match=f"^{message}"):
        dwconv.separable_conv2d(**arguments_for("plain", dtype)[0] | change)
