"""Models from ONNX Runtime's quantizer, against that runtime."""

import numpy as np
import pytest

import dwconv
from tests.graph.files import Onnx, random, small_onnx_network

runtime = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")
SHAPE = (1, 3, 12, 12)
FORMS = [
    ("QDQ", "QUInt8", "QUInt8", False),
    ("QDQ", "QInt8", "QInt8", True),
    ("QOperator", "QUInt8", "QInt8", True),
    ("QOperator", "QUInt8", "QUInt8", False),
]
pytestmark = pytest.mark.parametrize("form", FORMS, ids=str)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self._left = iter(range(8))

    def get_next(self):
        return next(({"x": random(*SHAPE, seed=seed)} for seed in self._left), None)


def quantized(path, form):
    kind, activations, weights, per_channel = form
    quantization.quantize_static(
        path,
        target := path.with_name("quantized.onnx"),
        Samples(),
        quant_format=quantization.QuantFormat[kind],
        per_channel=per_channel,
        # Without VNNI, the runtime's products of uint8 and int8 saturate over the full range.
        reduce_range=True,
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
    )
    options = runtime.SessionOptions()
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    return target, runtime.InferenceSession(target, options)


def test_convolutions_give_the_runtimes_bits(backend, tmp_path, form):
    add = Onnx(SHAPE)
    y = add("Relu", add("Conv", "x", random(8, 3, 3, 3), random(8), strides=[2, 2], pads=[1] * 4))
    y = add(
        "Conv", add("MaxPool", y, kernel_shape=[2, 2]), random(8, 1, 3, 3), random(8), group=8, pads=[1] * 4
    )
    path, session = quantized(add.save(tmp_path / "float.onnx", add("Conv", y, random(6, 8, 1, 1))), form)
    model = dwconv.load(path, backend)
    assert {node.output.dtype.itemsize for node in model.nodes if "conv2d" in node.operator} == {1}
    for seed in range(20):
        x = random(*SHAPE, seed=seed)
        np.testing.assert_array_equal(model(x), session.run(None, {"x": x})[0], strict=True)


def test_a_network_stays_in_8_bits_and_within_a_step(tmp_path, form):
    path, session = quantized(small_onnx_network(tmp_path / "float.onnx"), form)
    model = dwconv.load(path, "reference")
    heavy = [node for node in model.nodes if node.operator in ("conv2d", "fully_connected", "add", "pool2d")]
    assert {node.output.dtype.itemsize for node in heavy} == {1}
    steps = {
        node.output.name: node.inputs["x"].quant.scale
        for node in model.nodes
        if node.operator == "dequantize"
    }
    for seed in range(20):
        x = random(*SHAPE, seed=seed)
        for (name, ours), theirs in zip(
            model.run({"x": x}).items(), session.run(None, {"x": x}), strict=True
        ):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1.01 * steps[name])
