"""ONNX Runtime, with its input and output bound."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from benchmarks.case import Case, values
from benchmarks.other_layers import RESPONSE, ResponseCase
from benchmarks.paths import Path, aligned, with_byte_types


def paths(case: Case, threads: int) -> Iterator[Path]:
    if case.out_quant is None:
        yield prepare(case, threads)
        return
    # Each pair of types has kernels of its own.
    for x_dtype in dict.fromkeys([case.x.dtype.name, "uint8"]):
        for weights_dtype in dict.fromkeys([case.weights.dtype.name, "int8"]):
            yield prepare(with_byte_types(case, x_dtype, weights_dtype), threads)


def prepare(case: Case, threads: int) -> Path:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(_build(case), options, providers=["CPUExecutionProvider"])
    x, y = aligned(values(case.x)), aligned(np.zeros(case.output.shape, case.x.dtype))
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    run = partial(session.run_with_iobinding, binding)

    def result() -> NDArray[Any]:
        run()
        return y

    return Path(f"{x.dtype} by {case.weights.dtype}", run, result, case)


def _build(case: Case) -> bytes:
    assert case.activation is None
    window: dict[str, Any] = {
        "kernel_shape": case.filters().shape[2:],
        "strides": case.stride,
        "dilations": case.dilation,
        "pads": np.transpose(case.padding).ravel().tolist(),
        "group": case.groups,
    }
    if case.out_quant is not None:
        constants = {
            "x_scale": case.x.scale,
            "x_zero_point": np.array(case.x.zero_point, case.x.dtype),
            "weights": case.filters(),
            "weights_scale": case.weights.scale,
            "weights_zero_point": np.array(case.weights.zero_point, case.weights.dtype),
            "y_scale": np.float32(case.out_quant[0]),
            "y_zero_point": np.array(case.out_quant[1], case.x.dtype),
            "bias": case.bias,
        }
        # The form that ONNX Runtime rewrites its own models to, which needs no transposes.
        nhwc: dict[str, Any] = {"domain": "com.microsoft", "channels_last": 1} if case.channels_last else {}
        nodes = [helper.make_node("QLinearConv", ["x", *constants], ["y"], **window, **nhwc)]
    else:
        name, constants = "Conv", {"weights": case.filters(), "bias": case.bias}
        if isinstance(case, ResponseCase):
            name, constants, window = (
                "LRN",
                {},
                dict(zip(("size", "alpha", "beta", "bias"), RESPONSE, strict=True)),
            )
        nodes = [helper.make_node(name, ["x", *constants], ["y"], **window)]
        if case.channels_last:
            # The optimizer folds both transposes into the reorders that its blocked kernels need anyway.
            nodes = [
                helper.make_node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2]),
                helper.make_node(name, ["planes", *constants], ["sums"], **window),
                helper.make_node("Transpose", ["sums"], ["y"], perm=[0, 2, 3, 1]),
            ]
    element = helper.np_dtype_to_tensor_dtype(case.x.dtype)
    graph = helper.make_graph(
        nodes,
        "depthwise",
        [helper.make_tensor_value_info("x", element, case.x.shape)],
        [helper.make_tensor_value_info("y", element, case.output.shape)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString())
