"""ONNX's two ways to write 8-bit operators: between DequantizeLinear and QuantizeLinear, or as QLinear ones.

Its tensors are plain integers, and each reader says what they mean.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dwconv.core.arguments import axis_of
from dwconv.core.checks import BYTES
from dwconv.core.errors import DwconvError, ModelError, UnsupportedOperatorError
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import join
from dwconv.graph.importers import onnx_operators
from dwconv.graph.importers.common import data_of
from dwconv.graph.importers.onnx_values import Operator, dtype_of
from dwconv.graph.nodes import Value
from dwconv.ops.conversion import quantize

_PRODUCTS = ("Conv", "Gemm", "MatMul")
_OF_ALL_INPUTS = ("Add", "Sub", "Mul", "Concat")
_RESCALING = (
    *("AveragePool", "GlobalAveragePool", "MaxPool", "GlobalMaxPool", "ReduceMean", "Resize", "Softmax"),
    *("Relu", "Clip", "Sigmoid", "Tanh", "LeakyRelu", "HardSwish"),
)
_MOVING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather", "Pad", "Identity")


def _quantization(op: Operator, index: int, axis: int = 1) -> Quantization:
    """From the scale at `index` and the zero point after it."""
    scale, zero = data_of(op.input(index), "scales"), op.optional(index + 1)
    if scale.ndim > 1 or op.get("block_size"):
        raise UnsupportedOperatorError("in blocks")
    zeros = 0 if zero is None else data_of(zero, "zero points").squeeze()
    return Quantization(scale.squeeze(), zeros, axis if scale.size > 1 else None)


def _labelled(op: Operator, index: int, axis: int = 1) -> Value:
    """The input at `index`, with the quantization that follows it."""
    x = op.input(index)
    is_per_axis = math.prod(op.input(index + 1).shape) > 1
    quant = _quantization(op, index + 1, axis_of("axis", axis, x.shape) if is_per_axis else 0)
    if x.dtype not in (*BYTES, np.int32):
        raise UnsupportedOperatorError(f"on {x.dtype}")
    if x.data is not None:
        return Value.of(x.name, join(x.data, quant))
    if quant.axis is not None:
        raise UnsupportedOperatorError("with a scale for each channel of a computed tensor")
    return x if x.quant == quant else op.graph.reshape(x, x.shape, out_quant=quant)


def _result_dtype(op: Operator) -> np.dtype[Any]:
    zero, code = op.optional(2), op.get("output_dtype")
    dtype = dtype_of(code) if code else np.dtype(np.uint8) if zero is None else zero.dtype
    if zero is not None and zero.dtype != dtype:
        raise ModelError(f"output_dtype must be the zero point's {zero.dtype}, got {dtype}")
    return dtype


def _quantize(op: Operator) -> Value:
    x, dtype = op.x, _result_dtype(op)
    quant = _quantization(op, 1, op.get("axis", 1))
    if dtype not in BYTES:
        raise UnsupportedOperatorError(f"to {dtype}")
    op.ignore("saturate")  # It applies to 8-bit floats.
    if x.quant == quant:  # the operator before it has worked in integers
        return x
    if quant.axis is None:
        return op.graph.quantize(x, quant, dtype=dtype)
    weights = data_of(x, "inputs, and a scale for each channel")
    op.graph._spend(weights.nbytes)
    options: dict[str, Any] = {"dtype": dtype, "axis": quant.axis, "rounding": op.graph._rounding}
    return Value.of(x.name, quantize(weights, quant.scale, quant.zero_point, **options))


def _dequantize(op: Operator) -> Value:
    integers, code = _labelled(op, 0, op.get("axis", 1)), op.get("output_dtype")
    real, dtype = op.graph.dequantize(integers), dtype_of(code) if code else op.input(1).dtype
    if dtype != np.float32:
        return op.graph.cast(real, dtype)
    op.translation.dequantized[real] = integers
    return real


def in_integers(kind: str, op: Operator, quantizer: Operator) -> Value | None:
    """The operator on the integers behind its inputs, if that gives what `quantizer` would make of it."""
    if kind not in (*_PRODUCTS, *_OF_ALL_INPUTS, *_RESCALING, *_MOVING):
        return None
    given = op._inputs  # The translation below records what it reads of them.
    count = len(given) if kind in (*_PRODUCTS, *_OF_ALL_INPUTS) else 1
    found = [op.translation.dequantized.get(value) for value in given[:count] if value is not None]
    integers = [value for value in found if value is not None]
    try:
        quant = _quantization(quantizer, 1)
        if not found or len(integers) < len(found) or integers[0].dtype != _result_dtype(quantizer):
            return None
        if kind in _MOVING and integers[0].quant != quant:
            return None
        if kind in _PRODUCTS and len(integers) > 2 and (bias := _as_sums(*integers)) is not None:
            integers[2] = bias
        inputs = [*integers, *given[len(integers) :]]
        result = onnx_operators.TRANSLATIONS[kind](replace(op, _inputs=inputs, ending={"out_quant": quant}))
    except DwconvError:  # our 8-bit operator lacks some option, which the float one may have
        return None
    assert isinstance(result, Value)
    if result in integers:
        result = op.graph.reshape(result, result.shape)
    op.translation.dequantized[result] = result  # the file has it as floats
    return result


def _as_sums(x: Value, weights: Value, bias: Value) -> Value | None:
    """The bias as plain integers, if it has the scale of the sums."""
    first, second, own = (value.quant for value in (x, weights, bias) if value.quant)
    fits = np.shape(own.scale) in ((), np.shape(second.scale)) and not np.any(own.zero_point)
    fits = fits and bias.data is not None and np.allclose(own.scale, first.scale * second.scale, 1e-6, 0)
    return Value.of(bias.name, bias.data) if fits else None


def _as(kind: str, op: Operator, inputs: list[Value | None], result: int) -> Value | list[Value]:
    """The float operator's translation, on quantized inputs. `result` is the index of the result's scale."""
    zero, x = op.optional(result + 1), inputs[0]
    if zero is not None and x is not None and zero.dtype != x.dtype:
        raise UnsupportedOperatorError(f"from {x.dtype} to {zero.dtype}")
    op.insist("channels_last", 0)
    ending = {"out_quant": _quantization(op, result)}
    return onnx_operators.TRANSLATIONS[kind](replace(op, _inputs=inputs, ending=ending))


def _of_one(kind: str, op: Operator) -> Value | list[Value]:
    return _as(kind, replace(op, opset=op.get("opset", op.opset)), [_labelled(op, 0)], 3)


def _of_two(kind: str, op: Operator) -> Value | list[Value]:
    return _as(kind, op, [_labelled(op, 0), _labelled(op, 3)], 6)


def _gemm(op: Operator) -> Value | list[Value]:
    op.insist("alpha", 1.0)
    if op.optional(7) is None:
        raise UnsupportedOperatorError("with a float result")
    return _as(
        "Gemm", op, [_labelled(op, 0), _labelled(op, 3, 0 if op.get("transB") else 1), op.optional(6)], 7
    )


TRANSLATIONS: dict[str, Callable[[Operator], Value | list[Value]]] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "QLinearConv": lambda op: _as("Conv", op, [_labelled(op, 0), _labelled(op, 3, 0), op.optional(8)], 6),
    "QLinearMatMul": partial(_of_two, "MatMul"),
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearConcat": lambda op: _as(
        "Concat", op, [_labelled(op, index) for index in range(2, op.input_count, 3)], 0
    ),
    **{f"com.microsoft.QLinear{kind}": partial(_of_two, kind) for kind in ("Add", "Mul")},
    **{
        f"com.microsoft.QLinear{kind}": partial(_of_one, kind)
        for kind in ("AveragePool", "GlobalAveragePool", "Sigmoid", "LeakyRelu", "Softmax")
    },
}
