"""OpenVINO's CPU plugin, on shared tensors."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import opset13 as ops

from benchmarks.case import Case, values
from benchmarks.other_layers import RESPONSE, DenseCase, ResponseCase
from benchmarks.paths import Path, aligned, with_byte_types

_CORE = openvino.Core()


def paths(case: Case, threads: int) -> Iterator[Path]:
    if case.out_quant is None:
        yield _prepare(case, threads)
        return
    # Its integer kernels are written for uint8 activations and int8 weights.
    yield _prepare(with_byte_types(case, "uint8", "int8"), threads)


def _prepare(case: Case, threads: int) -> Path:
    request = compiled(_build(case), threads).create_infer_request()
    x, y = aligned(values(case.x)), aligned(np.zeros(case.output.shape, case.x.dtype))
    request.set_output_tensor(openvino.Tensor(y, shared_memory=True))
    # The base class's method, since the wrapper around it spends microseconds on sorting its arguments.
    run = partial(openvino._pyopenvino.InferRequest.infer, request, {}, True, True)

    def result() -> NDArray[Any]:
        request.set_input_tensor(openvino.Tensor(x, shared_memory=True))
        run()
        return y

    return Path(f"{x.dtype} by {case.weights.dtype}", run, result, case)


def _build(case: Case) -> Any:
    parameter = ops.parameter(case.x.shape, case.x.dtype)
    x = ops.transpose(parameter, np.array([0, 3, 1, 2])) if case.channels_last else parameter
    if isinstance(case, ResponseCase):
        size, *numbers = RESPONSE
        y = ops.lrn(x, np.array([1]), *numbers, size)
    else:
        y = _convolution(x, case)
    if case.channels_last:
        y = ops.transpose(y, np.array([0, 2, 3, 1]))
    return openvino.Model([y], [parameter])


def _convolution(x: Any, case: Case) -> Any:
    filters, bias = case.filters(), case.bias
    weights = ops.constant(filters)
    if case.out_quant is not None:
        x = _map_range(ops.convert(x, np.float32), (0, 255), _real_range(case.x.scale, case.x.zero_point))
        weights = _dequantize(weights, case.weights)
        bias = (bias * case.x.scale * case.weights.scale).astype(np.float32)
    if not isinstance(case, DenseCase):
        weights = ops.reshape(weights, np.array([case.channels, -1, *filters.shape[1:]]), special_zero=False)
    before, after = zip(*case.padding, strict=True)
    convolve = ops.convolution if isinstance(case, DenseCase) else ops.group_convolution
    y = convolve(x, weights, case.stride, before, after, case.dilation)
    y = ops.add(y, bias.reshape(1, -1, 1, 1))
    if case.out_quant is not None:
        y = ops.convert(_map_range(y, _real_range(*case.out_quant), (0, 255)), np.uint8)
    return y


def _real_range(scale: float, zero_point: int) -> tuple[float, float]:
    return -zero_point * scale, (255 - zero_point) * scale


def _map_range(node: Any, source: tuple[float, float], target: tuple[float, float]) -> Any:
    """The plugin picks its integer kernel only between two such nodes, and then drops both."""
    limits = (ops.constant(np.full((1, 1, 1, 1), limit, np.float32)) for limit in (*source, *target))
    return ops.fake_quantize(node, *limits, 256)


def _dequantize(node: Any, tensor: Any) -> Any:
    real = ops.convert(node, np.float32)
    if tensor.zero_point:
        zero_point = ops.constant(np.full((1, 1, 1, 1), tensor.zero_point, tensor.dtype))
        real = ops.subtract(real, ops.convert(zero_point, np.float32))
    return ops.multiply(real, np.reshape(tensor.scale, (-1, 1, 1, 1)))


def compiled(model: Any, threads: int) -> Any:
    """From a model or its path."""
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    return _CORE.compile_model(model, "CPU", settings)
