"""TFLite's operators as ours. Each takes an `Operator`, and gives its result or a list of them."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from dwconv.core.activation import Activation
from dwconv.core.errors import UnsupportedOperatorError
from dwconv.core.geometry import place_window
from dwconv.core.quantization import as_target
from dwconv.graph.draft import Draft
from dwconv.graph.importers import common, composites, tflite_rearranging, tflite_tables
from dwconv.graph.importers.common import data_of, integers
from dwconv.graph.importers.tflite_values import Operator
from dwconv.graph.nodes import Value

_OUTPUTS_LAST = (1, 2, 3, 0)


def _beside_floats(op: Operator, x: Value, weights: Value, axes: int, symmetric: bool) -> tuple[Value, Value]:
    """Beside 8-bit weights, LiteRT rounds floats to 8 bits too."""
    if x.dtype.kind != "f" or weights.quant is None:
        return x, weights
    return op.graph.snap(x, axes, symmetric=symmetric), op.graph.dequantize(weights)


def _transposed_convolution(op: Operator) -> Value:
    x, weights, window = op.input(2), common.transposed_weights(op.input(1), _OUTPUTS_LAST), op.window
    if x.dtype.kind == "f" and weights.quant is not None:
        raise UnsupportedOperatorError("with int8 weights under floats")
    size, stride = integers(op.x, "shapes")[1:3], window["stride"]
    before = [
        place_window("rows or columns", *axis, 1, "same", False).before if window["padding"] == "same" else 0
        for axis in zip(size, weights.shape, stride, strict=False)
    ]
    return composites.transposed_convolution(
        op.graph, x, weights, op.optional(3), stride, before, size, 1, **op.ending
    )


def _convolution(op: Operator) -> Value:
    weights, quant = common.transposed_weights(op.input(1), _OUTPUTS_LAST), op.input(1).quant
    has_one_scale = quant is None or np.all(quant.scale == np.ravel(quant.scale)[0])
    x, weights = _beside_floats(op, op.x, weights, 3, bool(has_one_scale))
    options = {"dilation": _dilation(op), "groups": max(x.shape[-1] // weights.shape[2], 1)}
    return op.graph.conv2d(x, weights, _bias(op), **op.window, **options, **op.ending)


def _depthwise(op: Operator) -> Value:
    data_of(op.input(1), "weights")
    x, weights = _beside_floats(op, op.x, op.input(1), 3, symmetric=False)
    options = {"dilation": _dilation(op), "weights_layout": "tflite"}
    return op.graph.depthwise_conv2d(x, weights, _bias(op), **op.window, **options, **op.ending)


def _dilation(op: Operator) -> tuple[int, int]:
    return op.options.DilationHFactor(), op.options.DilationWFactor()


def _bias(op: Operator) -> Value | None:
    if (bias := op.optional(2)) is not None:
        data_of(bias, "bias")
    return bias


def _fully_connected(op: Operator) -> Value:
    x, depth, options = op.x, data_of(op.input(1), "weights").shape[1], op.options
    if options is not None and options.WeightsFormat():
        raise UnsupportedOperatorError("with shuffled weights")
    if x.dtype.kind == "f" and op.input(1).quant is not None and x.shape[-1:] != (depth,):
        x = op.graph.reshape(x, (-1, depth))
    symmetric = options is None or not options.AsymmetricQuantizeInputs()
    x, weights = _beside_floats(op, x, op.input(1), 1, symmetric)
    flatten = options is None or not options.KeepNumDims()
    return op.graph.fully_connected(x, weights, _bias(op), flatten=flatten, **op.ending)


def _pool(kind: str, op: Operator) -> Value:
    size = op.options.FilterHeight(), op.options.FilterWidth()
    return op.graph.pool2d(op.relabelled(), kind, size, **op.window, activation=op.activation)


def _resize(method: str, op: Operator) -> Value:
    sampling, options = "top_left", op.options
    if options is not None and (options.AlignCorners() or options.HalfPixelCenters()):
        sampling = "align_corners" if options.AlignCorners() else "center"
    return op.graph.resize(op.relabelled(), integers(op.input(1), "sizes"), method=method, sampling=sampling)


def _arithmetic(name: str, op: Operator) -> Value:
    ending = {} if name in ("maximum", "minimum") else op.ending
    return common.arithmetic(op.graph, name, op.x, op.input(1), **ending)


def _activation(function: Activation, op: Operator, table: tflite_tables.Table | None = None) -> Value:
    x = op.x
    if x.quant is None or function.bounds is not None:
        return op.graph.activation(x, function, out_quant=op.quant)
    return _looked_up(op, table or tflite_tables.in_float32(function.tabulate))


def _looked_up(op: Operator, table: tflite_tables.Table) -> Value:
    x, quant = op.x, as_target("the result's quantization", op.quant)
    results = tflite_tables.table_of(table, x.dtype, as_target("the input's quantization", x.quant), quant)
    return op.graph.lookup(x, results, out_quant=quant)


def _leaky_relu(op: Operator) -> Value:
    alpha = op.options.Alpha()
    return _activation(
        Activation("leaky_relu", a=alpha), op, tflite_tables.leaky_relu(alpha, op.graph._rounding)
    )


def _gelu(op: Operator) -> Value:
    if op.options is not None and op.options.Approximate():
        raise UnsupportedOperatorError("by tanh")
    return _activation(Activation("gelu"), op)


def _on_floats(translate: Callable[[Draft, Value, Operator], Value], op: Operator) -> Value:
    if op.x.dtype.kind != "f":
        raise UnsupportedOperatorError(f"on {op.x.dtype}")
    return translate(op.graph, op.x, op)


def _l2_normalization(graph: Draft, x: Value, op: Operator) -> Value:
    squares = common.reduce(graph, "sum", graph.activation(x, "square"), [-1], keepdims=True)
    return graph.divide(x, common.clamp(graph, graph.activation(squares, "sqrt"), 1e-6, math.inf))


def _response_normalization(graph: Draft, x: Value, op: Operator) -> Value:
    numbers = {"alpha": op.options.Alpha(), "beta": op.options.Beta(), "kappa": op.options.Bias()}
    return graph.local_response_norm(x, 2 * op.options.Radius() + 1, scaled=False, **numbers)


def _quantize(op: Operator) -> Value:
    convert = op.graph.quantize if op.x.quant is None else op.graph.requantize
    return convert(op.x, op.quant, dtype=op.declared[0].dtype)


def _dequantize(op: Operator) -> Value:
    return op.graph.cast(op.x, "float32")


def _reduce(kind: str, op: Operator) -> Value:
    keepdims = op.options is not None and op.options.KeepDims()
    return common.reduce(op.graph, kind, op.x, integers(op.input(1), "axes"), keepdims, out_quant=op.quant)


_ACTIVATIONS = {
    "RELU": Activation("relu"),
    "RELU6": Activation("relu6"),
    "RELU_N1_TO_1": common.clamping(-1, 1),
    "RELU_0_TO_1": common.clamping(0, 1),
    "TANH": Activation("tanh"),
    "ELU": Activation("elu"),
}
_ON_FLOATS: dict[str, Callable[[Draft, Value, Operator], Value]] = {
    "ABS": lambda graph, x, op: graph.activation(x, "abs"),
    "SQUARE": lambda graph, x, op: graph.activation(x, "square"),
    "SQRT": lambda graph, x, op: graph.activation(x, "sqrt"),
    "RSQRT": lambda graph, x, op: graph.divide(1.0, graph.activation(x, "sqrt")),
    "NEG": lambda graph, x, op: graph.multiply(x, -1.0),
    "EXP": lambda graph, x, op: graph.exp(x),
    "LOG": lambda graph, x, op: graph.log(x),
    "LOG_SOFTMAX": lambda graph, x, op: composites.log_softmax(graph, x, -1),
    "POW": lambda graph, x, op: common.power(graph, x, op.input(1)),
    "SQUARED_DIFFERENCE": lambda graph, x, op: graph.subtract(x, op.input(1), activation="square"),
    "L2_NORMALIZATION": _l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": _response_normalization,
}
_ARITHMETIC = {
    "ADD": "add",
    "SUB": "subtract",
    "MUL": "multiply",
    "DIV": "divide",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
}
_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_PROD": "product"}

TRANSLATIONS: dict[str, Callable[[Operator], Value | list[Value]]] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "AVERAGE_POOL_2D": partial(_pool, "avg"),
    "MAX_POOL_2D": partial(_pool, "max"),
    "L2_POOL_2D": partial(_pool, "l2"),
    "RESIZE_BILINEAR": partial(_resize, "bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, "nearest"),
    **{kind: partial(_arithmetic, name) for kind, name in _ARITHMETIC.items()},
    **{kind: partial(_activation, function) for kind, function in _ACTIVATIONS.items()},
    **{kind: partial(_on_floats, translate) for kind, translate in _ON_FLOATS.items()},
    **{kind: partial(_reduce, name) for kind, name in _REDUCTIONS.items()},
    "HARD_SWISH": lambda op: _activation(Activation("hard_swish"), op, tflite_tables.hard_swish),
    "LOGISTIC": lambda op: _activation(Activation("logistic"), op, tflite_tables.logistic),
    "LEAKY_RELU": _leaky_relu,
    "GELU": _gelu,
    "PRELU": lambda op: op.graph.prelu(op.x, op.input(1), out_quant=op.quant),
    "SOFTMAX": lambda op: op.graph.softmax(op.x, beta=op.options.Beta(), out_quant=op.quant),
    "ARG_MAX": lambda op: op.graph.argmax(op.x, op.axis(1), dtype=op.declared[0].dtype),
    "QUANTIZE": _quantize,
    "DEQUANTIZE": _dequantize,
    "CAST": lambda op: common.cast(op.graph, op.x, op.declared[0].dtype),
    **tflite_rearranging.TRANSLATIONS,
    "SHAPE": lambda op: Value.of("shape", np.array(op.x.shape, op.declared[0].dtype)),
    "FILL": lambda op: common.filled(op.graph, op.x, data_of(op.input(1), "values")),
    "RANGE": lambda op: common.arange(op.graph, op.x, op.input(1), op.input(2)),
    "FLOOR_DIV": lambda op: common.folded(op.graph, np.floor_divide, op.x, op.input(1)),
    "FLOOR_MOD": lambda op: common.folded(op.graph, np.mod, op.x, op.input(1)),
    "FLOOR": lambda op: common.folded(op.graph, np.floor, op.x),
}
