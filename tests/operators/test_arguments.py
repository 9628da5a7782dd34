"""What all the operators share: signatures, `validate`, `out`, empty tensors and bad input."""

import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dwconv
from benchmarks.case import values
from dwconv import DwconvError, QTensor, TensorInfo, validate
from dwconv.ops.registry import OPERATORS
from tests.data import VIEWS
from tests.operators.cases import TOUR
from tests.operators.strategies import CASES
from tests.oracle import assert_identical

X = np.ones((1, 6, 6, 4), np.float32)
Q = QTensor(np.ones(X.shape, np.uint8), 0.5, 3)
W = np.ones((3, 3, 4, 2), np.float32)
QW = QTensor(np.ones(W.shape, np.int8), 0.5)
ONES = np.ones(4)
BF_X, BF_W, BF_ONES = (array.astype(ml_dtypes.bfloat16) for array in (X, W, ONES))


def info(tensor):
    if isinstance(tensor, list):
        return list(map(info, tensor))
    return TensorInfo(tensor.shape, tensor.dtype, getattr(tensor, "quant", None))


@pytest.mark.parametrize(
    "operator",
    [each.function for each in OPERATORS.values() if each.function],
    ids=lambda operator: operator.__name__,
)
def test_every_backend_has_the_one_signature(operator):
    assert operator.__name__ in dwconv.__all__
    expected = dict(inspect.signature(operator).parameters)
    assert (expected.pop("backend").default, expected["out"].default) == ("auto", None)
    for backend in (dwconv.cpu, dwconv.gpu, dwconv.reference):
        bound = getattr(backend, operator.__name__)
        assert dict(inspect.signature(bound).parameters) == expected
        assert pickle.loads(pickle.dumps([bound, operator])) == [bound, operator]


@settings(max_examples=150)
@given(st.one_of(*CASES.values()))
def test_validate_describes_the_result(case):
    tensors, options = case.arguments()
    assert validate(case.name, *map(info, tensors), **options) == info(case.run("reference"))


@pytest.mark.parametrize("view", ["contiguous", "sliced", "reversed", "unaligned"])
@pytest.mark.parametrize("name", ["table", "broadcast", "copy", "channels", "patches"])
def test_out_takes_the_result(backend, name, view):
    expected = TOUR[name].run(backend)
    out = VIEWS[view](np.zeros_like(values(expected)))
    assert values(TOUR[name].run(backend, out=out)) is out
    assert_identical(out, values(expected))


@pytest.mark.parametrize("shift", [0, 1, 100])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, **options: dwconv.activation(x, "relu", **options),
        lambda x, **options: dwconv.add(x, x[:1], **options),
        lambda x, **options: dwconv.local_response_norm(x, **options),
        lambda x, **options: dwconv.fully_connected(x, x[0], **options),
    ],
)
def test_out_may_overlap_an_input(backend, call, shift):
    memory = np.random.default_rng(0).uniform(-1, 1, 3 * 20 * 20 + 100).astype(np.float32)
    x = memory[:-100].reshape(3, 20, 20)
    expected = call(x.copy(), backend=backend)
    out = memory[shift : shift + x.size].reshape(x.shape) if shift else x
    assert_identical(call(x, backend=backend, out=out), expected)


def test_an_empty_batch_gives_an_empty_result(backend):
    on, x = getattr(dwconv, backend), X[:0]
    assert on.conv2d(x, W, method="winograd").shape == (0, 4, 4, 2)
    assert on.pool2d(x, "avg").shape == (0, 1, 1, 4)
    assert on.mean(x, (1, 2)).shape == (0, 4)
    assert on.softmax(x, 0).shape == on.add(x, X).shape == on.batch_norm(x, ONES, ONES).shape == x.shape
    assert_identical(on.concatenate([x, X, x], 0), X)


def test_changed_weights_are_seen(backend):
    weights = W.copy()
    before = dwconv.conv2d(X, weights, backend=backend)
    weights *= 2
    assert_identical(dwconv.conv2d(X, weights, backend=backend), 2 * before)


def test_threads_may_call_at_once(compiled_backend):
    names = ["shifts", "patches", "softmax across", "winograd"]
    expected = [TOUR[name].run(compiled_backend) for name in names]
    with ThreadPoolExecutor(4) as pool:
        for result, alone in zip(
            pool.map(lambda name: TOUR[name].run(compiled_backend), names * 20), expected * 20, strict=True
        ):
            assert_identical(result, alone)


BAD = [
    ("conv2d", (X, W), {"method": "winograd", "stride": 2}, "stride must be 1 for method 'winograd'"),
    ("conv2d", (X, W), {"method": "winograd", "dilation": 2}, "dilation must be 1"),
    ("conv2d", (X, W[:2, :2]), {"method": "winograd"}, r"kernel must be .* got \(2, 2\)"),
    ("conv2d", (X, W[:, :, :2]), {"method": "winograd", "groups": 2}, "groups must be 1"),
    ("conv2d", (Q, QW), {"method": "winograd", "out_quant": (1, 0)}, "x must be floats"),
    ("conv2d", (X, W), {"method": "fft"}, "method must be one of"),
    ("conv2d", (X, W), {"groups": 3}, "groups must divide"),
    ("conv2d", (X, W), {"groups": 2}, "weights must have 2 input channels"),
    ("conv2d", (X, W[0]), {}, r"weights must have shape \(KH, KW"),
    ("conv2d", (X, W, ONES), {}, r"bias must have shape \(2,\)"),
    ("conv2d", (X, W), {"padding": 10**9}, "padding must be from"),
    ("conv2d", (X, W), {"padding": 2**20}, r"at most 2\*\*40 bytes"),
    ("conv2d", (Q, QW), {}, "out_quant must be"),
    ("conv2d", (Q, QTensor(QW.values, ONES, 0, 2)), {"out_quant": (1, 0)}, "along their output channels"),
    ("fully_connected", (X, np.ones((4, 5))), {}, "x must have a last axis of 5"),
    ("fully_connected", (X, ONES), {}, r"weights must have shape \(out, in\)"),
    ("winograd_input_transform", (X,), {"tile": 3, "kernel": 3}, "tile and kernel must make"),
    ("winograd_input_transform", (X,), {"tile": (4, 2), "kernel": 3}, "tile and kernel must make"),
    ("winograd_input_transform", (Q,), {"tile": 2, "kernel": 3}, "x must be float16"),
    ("winograd_filter_transform", (W,), {"tile": 4, "kernel": 5}, r"kernel must be \(3, 3\)"),
    ("winograd_output_transform", (X,), {"tile": 2, "kernel": 3, "size": 4}, r"shape \(N, 16, 4, C\)"),
    ("local_response_norm", (X, 4), {}, "'onnx'.*'torch'.*'acl'"),
    ("local_response_norm", (X, 0), {}, "size must be from 1"),
    ("local_response_norm", (X,), {"alpha": -1}, "alpha must be"),
    ("local_response_norm", (X,), {"beta": float("nan")}, "beta must be finite"),
    ("local_response_norm", (X,), {"kappa": "1"}, "kappa must be a number"),
    ("local_response_norm", (Q.values,), {}, "wrap quantized values as QTensor"),
    ("batch_norm", (X, ONES, ONES[:3]), {}, r"var must have shape \(4,\)"),
    ("batch_norm", (ONES, ONES, ONES), {}, "x must have axes"),
    ("batch_norm", (Q, ONES, ONES), {}, "out_quant must be"),
    ("pool2d", (X, "min", 2), {}, "kind must be one of"),
    ("pool2d", (X, "max", 7), {}, "no window fits: a size of 7"),
    ("pool2d", (X, "max", 2), {"padding": 2}, "padding must be less than size"),
    ("pool2d", (X, "max"), {"padding": 1}, "padding must be 'valid' when size is None"),
    ("pool2d", (X, "max"), {"out_quant": (1, 0)}, "out_quant must be None"),
    ("pool2d", (Q, "max"), {"out_quant": "int32"}, "out_quant must be a Quantization"),
    ("resize", (X, (0, 3)), {}, "size must be from 1"),
    ("resize", (X, 2**22), {}, r"at most 2\*\*40 bytes"),
    ("resize", (X, 3), {"method": "area", "sampling": "top_left"}, "sampling must be 'center'"),
    ("mean", (X, (1, -3)), {}, "each axis once"),
    ("mean", (X[:0], 0), {}, "must not be empty"),
    ("softmax", (X, 4), {}, "axis must name an axis"),
    ("softmax", (X,), {"beta": -1}, "beta must be"),
    ("activation", (X, "swoosh"), {}, "activation must be one of"),
    ("add", (X, ONES), {}, "one dtype, got float32 and float64"),
    ("add", (X, X[..., :3]), {}, "must broadcast"),
    ("add", (Q, Q.values), {}, "both be QTensors"),
    ("add", (Q, Q), {}, "out_quant must be"),
    ("add", (X, X), {"overflow": "wrap"}, "overflow must be 'saturate'"),
    ("add", (Q.values, 300), {}, "b must be an integer that fits uint8"),
    ("add", (Q.values, Q.values), {"activation": "relu"}, "must be None for plain uint8"),
    ("multiply", ([1], [2]), {}, "float64, uint8, int8, int16 or int32, got int64"),
    ("concatenate", (X, 0), {}, "tensors must be a list"),
    ("concatenate", ([X.astype(object)] * 2, 0), {}, "tensors must hold real numbers"),
    ("add", (X, 10**400), {}, "b must be finite"),
    ("concatenate", ([], 0), {}, "at least one"),
    ("concatenate", ([X, X[..., :3]], 1), {}, r"tensors\[1\] must have shape"),
    ("concatenate", ([Q, QTensor(Q.values, 0.1)], 0), {}, "out_quant must be given"),
    ("requantize", (Q, (1, 0)), {"backend": "tpu"}, "backend must be one of"),
    ("depthwise_conv2d_grad_weights", (X, X, (1, 1, 4)), {"out": 3}, "out must be a pair.*int"),
    ("depthwise_conv2d_grad_weights", (X, X, (1, 1, 4)), {"out": (X[:, 0, :1],)}, "out must be a pair"),
    ("activation", (BF_X, "relu"), {}, "x must not be bfloat16, which only depthwise convolution"),
    ("add", (BF_X, 1.0), {}, "a must not be bfloat16"),
    ("batch_norm", (X, ONES, BF_ONES), {}, "var must not be bfloat16"),
    ("concatenate", ([BF_X, BF_X], 0), {}, r"tensors\[0\] must not be bfloat16"),
    ("conv2d", (BF_X, W[:, :, :1, :1].repeat(4, 3)), {"groups": 4}, "x must not be bfloat16"),
    ("conv2d", (X, BF_W), {}, "weights must not be bfloat16"),
    ("fully_connected", (X, np.ones((4, 4)), BF_ONES), {}, "bias must not be bfloat16"),
    ("winograd_output_transform", (X, BF_ONES), {"tile": 2, "kernel": 3, "size": 4}, "bias must not be"),
]


@pytest.mark.parametrize(("name", "arguments", "options", "message"), BAD, ids=[row[-1] for row in BAD])
def test_bad_input_is_named_by_the_operator_and_by_validate(name, arguments, options, message):
    with pytest.raises(DwconvError, match=message):
        getattr(dwconv, name)(*arguments, **options)
    with pytest.raises(DwconvError, match=message):
        validate(name, *arguments, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda out: dwconv.batch_norm(X, ONES, -ONES, out=out), r"var \+ eps must be above 0"),
        (lambda out: dwconv.normalize_planar_yuv(X, ONES, 0 * ONES, out=out), "std must hold no 0"),
        (lambda out: dwconv.softmax(info(X), out=out), "x must be an array, got a TensorInfo"),
        (lambda out: dwconv.pool2d(X, "max", 2, out=out), "out must have the result's shape"),
        (lambda out: dwconv.softmax(X.astype("f2"), out=out), "out must have the result's dtype"),
    ],
)
def test_bad_values_leave_out_untouched(call, message):
    out = np.full_like(X, 7)
    with pytest.raises(DwconvError, match=message):
        call(out)
    assert (out == 7).all()
