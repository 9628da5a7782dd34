"""ONNX's operators as ours. Each takes an `Operator`, and gives its result or a list of them."""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dwconv.core.activation import Activation
from dwconv.core.arguments import axis_of
from dwconv.core.errors import UnsupportedOperatorError
from dwconv.graph.importers import common, composites, gathering, onnx_images, onnx_resize
from dwconv.graph.importers.common import data_of, integers
from dwconv.graph.importers.onnx_values import Operator, dtype_of
from dwconv.graph.nodes import Value


def _transposed(weights: Value) -> Value:
    if len(weights.shape) != 2:
        raise UnsupportedOperatorError(f"with weights of {len(weights.shape)} axes")
    return common.transposed_weights(weights, (1, 0))


def _gemm(op: Operator) -> Value:
    graph, (alpha, beta), bias = op.graph, (op.get("alpha", 1.0), op.get("beta", 1.0)), op.optional(2)
    x = graph.transpose(op.x, (1, 0)) if op.get("transA") else op.x
    data_of(op.input(1), "weights")
    weights = op.input(1) if op.get("transB") else _transposed(op.input(1))
    if alpha == beta == 1 and (bias is None or (bias.data is not None and bias.shape == weights.shape[:1])):
        return graph.fully_connected(x, weights, bias, **op.ending)
    y = graph.multiply(graph.fully_connected(x, weights), alpha)
    return y if bias is None else graph.add(y, graph.multiply(bias, beta))


def _arithmetic(name: str, op: Operator) -> Value:
    inputs = op.all_inputs()
    if not op.ending and any(value.quant for value in inputs):  # plain integers to ONNX
        raise UnsupportedOperatorError(f"on {op.x.dtype}")
    return functools.reduce(partial(common.arithmetic, op.graph, name, **op.ending), inputs)


def _activation(name: str, op: Operator, **defaults: float) -> Value:
    _refuse_integers(op)
    parameters = {"a": op.get("alpha", defaults["alpha"])} if defaults else {}
    return op.graph.activation(op.x, Activation(name, **parameters), **op.ending)


def _refuse_integers(op: Operator) -> None:
    """ONNX would apply the function to the integers themselves, not to what they stand for."""
    if op.x.dtype.kind != "f" and not op.ending:
        raise UnsupportedOperatorError(f"on {op.x.dtype}")


def _gelu(op: Operator) -> Value:
    op.insist("approximate", "none")
    return _activation("gelu", op)


def _hard_sigmoid(op: Operator) -> Value:
    line = Activation("linear", a=op.get("alpha", 0.2), b=op.get("beta", 0.5))
    return common.clamp(op.graph, op.graph.activation(op.x, line), 0, 1)


def _clip(op: Operator) -> Value:
    bounds = [op.get("min", -math.inf), op.get("max", math.inf)]
    for index in (1, 2):
        if (given := op.optional(index)) is not None:
            bounds[index - 1] = data_of(given, "bounds").item()
    if op.x.dtype.kind != "f" and op.x.quant is None:
        return common.folded(op.graph, lambda x: np.clip(x, *bounds), op.x)
    _refuse_integers(op)
    return common.clamp(op.graph, op.x, bounds[0], bounds[1], **op.ending)


def _softmax(op: Operator, in_logs: bool = False) -> Value:
    """Before opset 13 it runs over all the axes from `axis` on."""
    x = op.x
    axis = axis_of("axis", op.get("axis", -1 if op.opset >= 13 else 1), x.shape)
    along = partial(composites.log_softmax, op.graph) if in_logs else partial(op.graph.softmax, **op.ending)
    if op.opset >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
        return along(x, axis)
    lines = op.graph.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return op.graph.reshape(along(lines, -1), x.shape)


def _argmax(op: Operator) -> Value:
    op.insist("select_last_index", 0)
    return op.graph.argmax(op.x, op.get("axis", 0), keepdims=op.get("keepdims", 1))


def _reduce(kind: str, op: Operator) -> Value:
    axes, keepdims = op.numbers("axes", 1), bool(op.get("keepdims", 1))
    if op.get("noop_with_empty_axes") and not axes:
        return op.x
    axes = axes or range(len(op.x.shape))
    return common.reduce(op.graph, kind, op.x, axes, keepdims, **op.ending)


def _reshape(op: Operator) -> Value:
    shape, keeps_zero = integers(op.input(1), "shapes"), op.get("allowzero")
    shape = [op.x.shape[axis] if size == 0 and not keeps_zero else size for axis, size in enumerate(shape)]
    return common.reshape(op.graph, op.x, shape, op.translation.batch)


def _flatten(op: Operator) -> Value:
    shape, axis = op.x.shape, op.get("axis", 1)
    return op.graph.reshape(op.x, (math.prod(shape[:axis]), math.prod(shape[axis:])))


def _slice(op: Operator) -> Value:
    starts, ends, axes, steps = map(op.numbers, ("starts", "ends", "axes", "steps"), range(1, 5))
    index = [slice(None)] * len(op.x.shape)
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        # Going down, a start before the first element still takes that one.
        index[axis] = slice(max(start, -op.x.shape[axis]) if step < 0 else start, end, step)
    return op.graph.slice(op.x, index)


def _split(op: Operator) -> list[Value]:
    axis, sizes = op.get("axis", 0), op.numbers("split", 1)
    op.insist("num_outputs", op.outputs)
    if sizes is None:
        length = op.x.shape[axis]
        most = -(-length // op.outputs)
        sizes = [min(most, max(length - most * part, 0)) for part in range(op.outputs)]
    return op.graph.split(op.x, sizes, axis)


def _pad(op: Operator) -> Value:
    x, mode = op.x, op.insist("mode", "constant", "reflect", "edge", "wrap")
    padding, pads = np.zeros((len(x.shape), 2), np.int64), op.numbers("pads", 1)
    padding[op.numbers("axes", 3) or slice(None)] = np.reshape(pads, (2, -1)).T
    if (padding < 0).any():
        x = op.graph.slice(
            x, [slice(max(-before, 0), min(after, 0) or None) for before, after in padding.tolist()]
        )
    sides, given = np.maximum(padding, 0).tolist(), op.optional(2)
    if mode != "constant":
        op.ignore("value")
        return gathering.mirror(op.graph, x, sides, mode, once=False)
    value = (
        op.get("value", 0.0) if given is None or not given.nbytes else data_of(given, "padding values").item()
    )
    if x.quant is not None and given is not None and given.dtype.kind != "f":
        value = (value - x.quant.zero_point) * float(x.quant.scale)
    elif x.quant is not None and not op.ending:  # plain integers to ONNX
        value = -x.quant.zero_point * float(x.quant.scale)
    return op.graph.pad(x, sides, value=value)


def _concatenate(op: Operator) -> Value:
    parts = op.all_inputs()
    if not op.ending:  # integers are joined as they are, whatever they were taken to mean
        quant = next((part.quant for part in parts if part.quant), None)
        parts = [
            part if part.quant == quant else op.graph.reshape(part, part.shape, out_quant=quant)
            for part in parts
        ]
    return op.graph.concatenate(parts, op.required("axis"), **op.ending)


def _constant(op: Operator) -> Value:
    kinds = {"value": None, "value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}
    for name, dtype in kinds.items():
        if (value := op.get(name)) is not None:
            return Value.of("constant", np.asarray(value, dtype))
    raise UnsupportedOperatorError("of strings or sparse values")


def _expand(op: Operator) -> Value:
    x, shape = op.x, np.broadcast_shapes(op.x.shape, tuple(integers(op.input(1), "shapes")))
    if math.prod(shape) == math.prod(x.shape):
        return op.graph.reshape(x, shape)
    data = data_of(x, "inputs")
    return common.computed(op.graph, shape, x.dtype, lambda: np.broadcast_to(data, shape))


def _tile(op: Operator) -> Value:
    data, repeats = data_of(op.x, "inputs"), integers(op.input(1), "repeats")
    shape = [size * count for size, count in zip(data.shape, repeats, strict=True)]
    return common.computed(op.graph, shape, data.dtype, lambda: np.tile(data, repeats))


def _folded(function: Callable[..., Any], op: Operator, dtype: Any = None) -> Value:
    return common.folded(op.graph, function, *op.all_inputs(), dtype=dtype)


def _dropout(op: Operator) -> Value:
    if (training := op.optional(2)) is not None and data_of(training, "training modes").any():
        raise UnsupportedOperatorError("in training")
    op.ignore(1, "ratio", "seed")  # Only training uses them.
    return op.x


def _cast(op: Operator, dtype: np.dtype[Any]) -> Value:
    op.ignore("saturate", "round_mode")  # They apply to 8-bit floats.
    return common.cast(op.graph, op.x, dtype)


def _negate(op: Operator) -> Value:
    return _folded(np.negative, op) if op.x.data is not None else op.graph.multiply(op.x, -1)


_ARITHMETIC = {
    "Add": "add",
    "Sum": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Max": "maximum",
    "Min": "minimum",
}
_ACTIVATIONS = {
    "Relu": "relu",
    "Sigmoid": "logistic",
    "Tanh": "tanh",
    "HardSwish": "hard_swish",
    "Softplus": "soft_relu",
    "Abs": "abs",
    "Sqrt": "sqrt",
}
_REDUCTIONS = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "max", "ReduceProd": "product"}

TRANSLATIONS: dict[str, Callable[[Operator], Value | list[Value]]] = {
    "Conv": onnx_images.convolution,
    "ConvTranspose": onnx_images.transposed_convolution,
    "Gemm": _gemm,
    "MatMul": lambda op: op.graph.fully_connected(op.x, _transposed(op.input(1)), **op.ending),
    "MaxPool": partial(onnx_images.pool, "max"),
    "AveragePool": partial(onnx_images.pool, "avg"),
    "GlobalMaxPool": partial(onnx_images.global_pool, "max"),
    "GlobalAveragePool": partial(onnx_images.global_pool, "avg"),
    "BatchNormalization": onnx_images.batch_norm,
    "LRN": onnx_images.response_norm,
    "Resize": onnx_resize.resize,
    "Upsample": onnx_resize.resize,
    "DepthToSpace": onnx_images.depth_to_space,
    "SpaceToDepth": onnx_images.space_to_depth,
    **{kind: partial(_arithmetic, name) for kind, name in _ARITHMETIC.items()},
    **{kind: partial(_activation, name) for kind, name in _ACTIVATIONS.items()},
    **{kind: partial(_reduce, name) for kind, name in _REDUCTIONS.items()},
    "LeakyRelu": partial(_activation, "leaky_relu", alpha=0.01),
    "Elu": partial(_activation, "elu", alpha=1.0),
    "Swish": partial(_activation, "swish", alpha=1.0),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "Clip": _clip,
    "PRelu": lambda op: op.graph.prelu(op.x, op.input(1)),
    "Exp": lambda op: op.graph.exp(op.x),
    "Log": lambda op: op.graph.log(op.x),
    "Neg": _negate,
    "Reciprocal": lambda op: op.graph.divide(1.0, op.x),
    "Pow": lambda op: common.power(op.graph, op.x, op.input(1)),
    "Softmax": _softmax,
    "LogSoftmax": partial(_softmax, in_logs=True),
    "ArgMax": _argmax,
    "Cast": lambda op: _cast(op, dtype_of(op.required("to"))),
    "CastLike": lambda op: _cast(op, op.input(1).dtype),
    "Identity": lambda op: op.x,
    "Dropout": _dropout,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": lambda op: op.graph.squeeze(op.x, op.numbers("axes", 1)),
    "Unsqueeze": lambda op: common.expand_dims(op.graph, op.x, op.numbers("axes", 1)),
    "Transpose": lambda op: op.graph.transpose(op.x, op.get("perm") or list(range(len(op.x.shape)))[::-1]),
    "Slice": _slice,
    "Split": _split,
    "Gather": lambda op: gathering.gather(op.graph, op.x, op.input(1), op.get("axis", 0)),
    "Pad": _pad,
    "Concat": _concatenate,
    "Constant": _constant,
    "Shape": lambda op: Value.of("shape", np.array(op.x.shape[op.get("start") : op.get("end")], np.int64)),
    "Size": lambda op: Value.of("size", np.int64(math.prod(op.x.shape))),
    "ConstantOfShape": lambda op: common.filled(op.graph, op.x, op.get("value", np.zeros(1, np.float32))),
    "Range": lambda op: common.arange(op.graph, op.x, op.input(1), op.input(2)),
    "Expand": _expand,
    "Tile": _tile,
    "Floor": partial(_folded, np.floor),
    "Ceil": partial(_folded, np.ceil),
    "Where": partial(_folded, np.where),
    "Equal": partial(_folded, np.equal, dtype=np.bool_),
    "Mod": lambda op: _folded(np.fmod if op.get("fmod") else np.mod, op),
}
