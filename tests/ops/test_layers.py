import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dwconv import Activation, DepthwiseConv1D, DepthwiseConv2D, QTensor, TensorInfo
from tests.data import VIEWS, mapped, operands
from tests.oracle import assert_correct, assert_identical


def make_layer(backend, shape=(1, 7, 9, 20), kernel=(3, 3), **options):
    """(the layer, an input, the other arguments of the same convolution)."""
    arguments = operands(shape, kernel, **options)
    x = arguments.pop("x")
    kind = DepthwiseConv2D if len(kernel) == 2 else DepthwiseConv1D
    return kind(backend=backend, **arguments), x, arguments


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_layer_owns_its_weights(backend, dtype):
    layer, x, arguments = make_layer(backend, dtype=dtype)
    original = copy.deepcopy(arguments)
    mapped(arguments["weights"], lambda weights: np.multiply(weights, 0, out=weights))
    arguments["bias"][...] = 0
    assert_correct(layer(x), x, **original)


def test_one_layer_takes_any_size_strides_and_float_type(backend):
    layer, x, arguments = make_layer(backend, (2, 9, 12, 20), padding="same")
    others = [
        x[0],
        x[:, :4],
        x.astype(np.float16),
        x.astype(np.float64),
        *(view(x) for view in VIEWS.values()),
    ]
    for each in [x, *others, x]:
        assert_correct(layer(each), each, **arguments)


def test_one_layer_takes_any_quantization_of_x(backend):
    layer, x, arguments = make_layer(backend, dtype="uint8", padding="same", out_quant=(0.07, 100))
    signed = QTensor(x.values.view(np.int8), 0.02, -5)
    for each in (x, QTensor(x.values, x.scale, 3), QTensor(x.values, 0.004, x.zero_point), signed, x):
        assert_correct(layer(each), each, **arguments)


def test_a_layer_writes_to_any_out(backend):
    layer, x, arguments = make_layer(backend, padding="same")
    for view in VIEWS.values():
        out = view(np.zeros_like(x))
        assert layer(x, out=out) is out
        assert_correct(out, x, **arguments)
    in_place = x.copy()
    assert_correct(layer(in_place, out=in_place), x, **arguments)


@pytest.mark.parametrize(
    "options",
    [
        {"padding": "same", "stride": (2, 1), "activation": "relu6", "bias": None},
        {"padding": ((0, 1), (2, 0)), "padding_mode": "reflect", "layout": "NCHW"},
        {"dtype": "int8", "rounding": "onnx", "activation": Activation("tanh", quant=(0.05, 1))},
        {"dtype": "uint8", "out_quant": "int32"},
        {"shape": (1, 30, 20), "kernel": (4,), "padding": "causal"},
        {"shape": (1, 30, 20), "kernel": (4,), "padding": (1, 2)},
    ],
    ids=lambda options: "-".join(options),
)
def test_a_used_layer_pickles(backend, options):
    layer, x, _ = make_layer(backend, **options)
    expected = layer(x)
    restored = pickle.loads(pickle.dumps(layer))
    assert_identical(restored(x), expected)
    assert restored.prepare(x).backend == backend


def test_a_plan_refuses_to_be_pickled(backend):
    layer, x, _ = make_layer(backend)
    with pytest.raises(TypeError, match="pickle its layer"):
        pickle.dumps(layer.prepare(x))


def test_threads_share_a_layer(backend):
    layer, x, arguments = make_layer(backend, (24, 12, 12, 20))
    inputs = [image[: 4 + index % 5] for index, image in enumerate(x)]
    with ThreadPoolExecutor(4) as pool:
        for image, y in zip(inputs, pool.map(layer, inputs), strict=True):
            assert_correct(y, image, **arguments)


def test_prepare_needs_no_data(backend):
    layer, x, arguments = make_layer(backend, dtype="uint8")
    plan = layer.prepare(TensorInfo(x.shape, x.dtype, x.quant))
    assert plan.backend == backend
    assert plan.kernel == layer.prepare(x).kernel
    assert plan.output == TensorInfo((1, 5, 7, 20), "uint8", arguments["out_quant"])
    assert_correct(plan(x), x, **arguments)


def test_a_plan_refuses_other_inputs(backend):
    layer, x, _ = make_layer(backend, dtype="uint8")
    plan = layer.prepare(x)
    with pytest.raises(TypeError, match="x must be uint8"):
        plan(x.dequantize())
    for other in (mapped(x, lambda values: values[:, 1:]), QTensor(x.values, 1.0), x.values):
        with pytest.raises(ValueError, match="for this plan"):
            plan(other)


@pytest.mark.parametrize("option", ["strides", "out"])
def test_unknown_options_are_refused_at_construction(option):
    with pytest.raises(TypeError, match=f"options must be among stride.*got {option}"):
        DepthwiseConv2D(np.ones((3, 3, 4)), **{option: 2})
