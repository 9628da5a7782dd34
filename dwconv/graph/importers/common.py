"""Translations that both formats need."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.activation import Activation
from dwconv.core.arguments import axis_of
from dwconv.core.errors import ModelError, UnsupportedOperatorError
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import join
from dwconv.graph.draft import Draft
from dwconv.graph.importers.reader import check_count, checked_info
from dwconv.graph.nodes import Value

_MOST_NUMBERS = 4096


def data_of(value: Value, what: str) -> NDArray[Any]:
    if value.data is None:
        raise UnsupportedOperatorError(f"with computed {what}")
    return value.data


def integers(value: Value, what: str) -> Any:
    """A list, or lists in a list. A single number gives a list of one."""
    data = data_of(value, what)
    if data.dtype.kind not in "iu":
        raise ModelError(f"{what} must be integers, got {data.dtype}")
    check_count(what, data.size, _MOST_NUMBERS)
    return np.atleast_1d(data).tolist()


def computed(graph: Draft, shape: Sequence[int], dtype: Any, compute: Callable[[], Any]) -> Value:
    """A new constant, if the file may have so much more."""
    graph._spend(Value("", checked_info(shape, dtype)).nbytes)
    with np.errstate(all="ignore"):
        return Value.of("constant", np.asarray(compute()).astype(dtype, copy=False))


def folded(graph: Draft, function: Callable[..., Any], *inputs: Value, dtype: Any = None) -> Value:
    """Arithmetic that is only done on constants, such as shapes."""
    arrays = [data_of(value, "inputs") for value in inputs]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return computed(graph, shape, dtype or arrays[-1].dtype, lambda: function(*arrays))


def _truncating_divide(a: Any, b: Any) -> Any:
    return np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b))


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _truncating_divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


def arithmetic(graph: Draft, operator: str, a: Value, b: Value, **ending: Any) -> Value:
    if a.dtype.kind != "f" and a.quant is None:
        if a.data is not None and b.data is not None:
            return folded(graph, _ON_INTEGERS[operator], a, b)
        if operator in ("add", "subtract", "multiply") and a.dtype.itemsize <= 4:
            return graph.apply(operator, a, b, overflow="wrap")
    if operator in ("maximum", "minimum"):
        for x, bound in ((a, b), (b, a)):
            if bound.data is not None and bound.data.size == 1 and len(bound.shape) <= len(x.shape):
                limit = float(real_values(bound).item())
                return clamp(graph, x, *((limit, math.inf) if operator == "maximum" else (-math.inf, limit)))
    if a.dtype.kind != "f" and (a.quant is None or operator not in ("add", "subtract", "multiply")):
        raise UnsupportedOperatorError(f"on {a.dtype}")
    return graph.apply(operator, a, b, **ending)


def real_values(value: Value, what: str = "inputs") -> NDArray[Any]:
    data = data_of(value, what)
    return data if value.quant is None else np.asarray(join(data, value.quant).dequantize())


def transposed_weights(weights: Value, order: Sequence[int]) -> Value:
    data, quant = data_of(weights, "weights").transpose(order), weights.quant
    if quant is not None and quant.axis is not None:
        quant = Quantization(quant.scale, quant.zero_point, order.index(quant.axis % data.ndim))
    return Value.of(weights.name, join(data, quant))


def clamping(low: float, high: float) -> Activation:
    if low == 0:
        return Activation("relu") if high == math.inf else Activation("bounded_relu", a=high)
    return Activation("lu_bounded_relu", a=high, b=low)


def clamp(graph: Draft, x: Value, low: float, high: float, **ending: Any) -> Value:
    return graph.activation(x, clamping(min(low, high), high), **ending)


def power(graph: Draft, x: Value, exponent: Value) -> Value:
    if x.data is not None:
        return folded(graph, np.power, x, exponent, dtype=x.dtype)
    number = data_of(exponent, "exponents").item() if math.prod(exponent.shape) == 1 else None
    if number not in (0.5, 1, 2):
        raise UnsupportedOperatorError("with an exponent other than 0.5, 1 or 2")
    if len(exponent.shape) > len(x.shape):
        x = graph.reshape(x, np.broadcast_shapes(x.shape, exponent.shape))
    return graph.activation(x, {0.5: "sqrt", 1: "identity", 2: "square"}[number])


def cast(graph: Draft, x: Value, dtype: np.dtype[Any]) -> Value:
    if x.dtype == dtype:
        return x
    if x.data is not None:
        return folded(graph, np.asarray, x, dtype=dtype)
    maker = next((node for node in reversed(graph._nodes) if node.output is x), None)
    if maker is not None and maker.operator == "argmax" and dtype in (np.int32, np.int64):
        return graph.argmax(maker.inputs["x"], **maker.options | {"dtype": dtype})
    if dtype not in (np.float32, np.float16) or x.dtype.itemsize > 4 or x.dtype.kind == "b":
        raise UnsupportedOperatorError(f"from {x.dtype} to {dtype}")
    if x.quant is not None:
        x = graph.reshape(x, x.shape, out_quant=(1.0, 0))
    return graph.cast(x if x.dtype.kind == "f" else graph.cast(x, "float32"), dtype)


def reshape(graph: Draft, x: Value, shape: list[int], batch: int) -> Value:
    """A file that was made for one image often has that 1 in its reshapes."""
    count, rest = math.prod(x.shape), math.prod(size for size in shape[1:] if size > 0)
    if shape[:1] == [1] and x.shape and x.shape[0] % batch == 0 and x.data is None:
        is_per_image = count % (batch * rest) == 0 if -1 in shape else count == batch * rest
        shape = [batch if is_per_image else 1, *shape[1:]]
    return graph.reshape(x, shape)


def expand_dims(graph: Draft, x: Value, axes: Sequence[int]) -> Value:
    return graph.reshape(x, np.expand_dims(np.broadcast_to(0, x.shape), tuple(axes)).shape)


def along(graph: Draft, x: Value, axis: int, part: slice) -> Value:
    return graph.slice(x, [*[slice(None)] * axis_of("axis", axis, x.shape), part])


def shuffle(
    graph: Draft, x: Value, split: Sequence[int], order: Sequence[int], merge: Sequence[int]
) -> Value:
    return graph.reshape(graph.transpose(graph.reshape(x, split), order), merge)


def reduce(graph: Draft, kind: str, x: Value, axes: Sequence[int], keepdims: bool, **ending: Any) -> Value:
    """The "mean", "sum", "max" or "product"."""
    listed = sorted({axis_of("axes", axis, x.shape) for axis in axes})
    shape = [
        1 if axis in listed else size for axis, size in enumerate(x.shape) if keepdims or axis not in listed
    ]
    count = math.prod(x.shape[axis] for axis in listed)
    if kind == "product" or (x.data is not None and x.quant is None):
        data = data_of(x, "inputs")
        function: Any = {"mean": np.mean, "sum": np.sum, "max": np.max, "product": np.prod}[kind]
        graph._spend(data.nbytes)
        return computed(graph, shape, x.dtype, lambda: function(data, tuple(listed), keepdims=keepdims))
    if kind == "max":
        for axis in listed:
            lines = graph.reshape(x, (math.prod(x.shape[:axis]), 1, x.shape[axis], -1))
            x = graph.reshape(graph.pool2d(lines, "max"), (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        return graph.reshape(x, shape)
    if kind == "sum" and x.dtype.kind != "f":
        raise UnsupportedOperatorError(f"on {x.dtype}")
    mean = graph.mean(x, listed, keepdims=keepdims, **ending)
    return mean if kind == "mean" else graph.multiply(mean, float(count))


def filled(graph: Draft, shape: Value, value: NDArray[Any]) -> Value:
    sizes = integers(shape, "shapes")
    return computed(graph, sizes, value.dtype, lambda: np.full(sizes, value.item(), value.dtype))


def arange(graph: Draft, start: Value, stop: Value, step: Value) -> Value:
    first, end, stride = (data_of(value, "bounds").item() for value in (start, stop, step))
    count = max(math.ceil((end - first) / stride), 0)
    return computed(graph, (count,), start.dtype, lambda: first + stride * np.arange(count))
