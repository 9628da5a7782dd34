"""The reference against PyTorch, LiteRT's reference kernels and ONNX Runtime."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.case import Case, same_padding
from dwconv import reference
from tests.data import BYTES, operands
from tests.oracle import assert_correct, assert_identical
from tests.strategies import windows

# Nothing is compiled here, so examples are cheap.
many = settings(max_examples=max(80, settings().max_examples))


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def litert():
    return pytest.importorskip("benchmarks.peers.litert")


@pytest.fixture(scope="module")
def onnx_runtime():
    return pytest.importorskip("benchmarks.peers.onnx_runtime")


@st.composite
def cases(draw, dtype, layout, rank=2, **options):
    """(a case with its padding in numbers, the same padding as a caller might name it)."""
    size, kernel, window = draw(windows(rank, ceil_mode=False))
    stride, dilation, padding = window["stride"], window["dilation"], window["padding"]
    named = {
        "valid": ((0, 0),) * rank,
        "same": tuple(map(same_padding, size, kernel, stride, dilation)),
        "causal": (((kernel[0] - 1) * dilation[0], 0),),
    }
    shape = (draw(st.integers(1, 2)), *size, draw(st.integers(1, 9)))
    options |= {"multiplier": draw(st.integers(1, 3)), "seed": draw(st.integers(0, 999))}
    arguments = operands(shape, kernel, dtype, layout=layout, **options)
    return Case(**arguments, stride=stride, dilation=dilation, padding=named.get(padding, padding)), padding


def assert_reference_gives(result, case, padding):
    if case.out_quant is None:
        assert_correct(result, case.x, case.weights, case.bias, **case.options | {"padding": padding})
    else:
        assert_identical(replace(case, padding=padding).run("reference"), result)


@pytest.mark.parametrize("layout", ["NCHW", "NCW"])
@many
@given(data=st.data())
def test_pytorch(torch, layout, data):
    case, padding = data.draw(cases("float64", layout, rank=len(layout) - 2))
    x = torch.nn.functional.pad(torch.from_numpy(case.x), np.ravel(case.padding[::-1]).tolist())
    weights, bias = torch.from_numpy(case.filters()), torch.from_numpy(case.bias)
    convolve = torch.conv2d if layout == "NCHW" else torch.conv1d
    y = convolve(x, weights, bias, case.stride, 0, case.dilation, case.channels)
    assert_reference_gives(y.numpy(), case, padding)


@pytest.mark.parametrize(
    ("mode", "name"), [("reflect", "reflect"), ("edge", "replicate"), ("wrap", "circular")]
)
def test_pytorch_padding_modes(torch, mode, name):
    layer = torch.nn.Conv2d(4, 8, (3, 5), padding=(2, 3), groups=4, padding_mode=name).requires_grad_(False)
    x = operands((2, 6, 7, 4), layout="NCHW")["x"]
    y = layer(torch.from_numpy(x)).numpy()
    assert_correct(y, x, layer.weight, layer.bias, layout="NCHW", padding=(2, 3), padding_mode=mode)


@many
@given(size=st.integers(7, 30), kernel=st.integers(1, 7), stride=st.integers(1, 8), data=st.data())
def test_pytorch_ceil_mode(torch, size, kernel, stride, data):
    """Only its pooling has the mode, so a window of ones stands against a sum."""
    padding = data.draw(st.integers(0, kernel // 2))
    x = operands((1, size, size + 1, 2), dtype="float64", layout="NCHW")["x"]
    window = {"stride": stride, "padding": padding, "ceil_mode": True}
    y = torch.nn.functional.avg_pool2d(torch.from_numpy(x), kernel, **window, divisor_override=1)
    assert_correct(y.numpy(), x, np.ones((2, kernel, kernel)), layout="NCHW", **window)


@pytest.mark.parametrize(
    "name",
    ["relu", "relu6", "leaky_relu", "elu", "sigmoid", "tanh", "softplus", "hardswish", "silu", "gelu"],
)
def test_pytorch_activations_by_name(torch, name):
    x = np.linspace(-12, 12, 97)[:, None]
    expected = getattr(torch.nn.functional, name)(torch.from_numpy(x)).numpy()
    y = reference.depthwise_conv1d(x, [[1]], activation=name)
    np.testing.assert_allclose(y, expected, rtol=1e-14, atol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", *BYTES])
@many
@given(data=st.data(), activation=st.sampled_from([None, "relu", "relu6"]))
def test_litert(litert, dtype, activation, data):
    case, padding = data.draw(cases(dtype, "NHWC", activation=activation))
    assert_reference_gives(litert.prepare(case, 1, litert.OpResolverType.BUILTIN_REF).result(), case, padding)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", ["float32", *BYTES])
@many
@given(data=st.data())
def test_onnx_runtime(onnx_runtime, dtype, layout, data):
    case, padding = data.draw(cases(dtype, layout, rounding="onnx"))
    assert_reference_gives(onnx_runtime.prepare(case, 1).result(), case, padding)
