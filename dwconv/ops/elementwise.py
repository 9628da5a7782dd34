"""Operators on single elements, and concatenation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dwconv.core.activation import Activation
from dwconv.core.arguments import axis_of, choice, number
from dwconv.core.checks import Ending, parse_ending, refuse_bfloat16
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.operators.concatenation import concatenate_spec
from dwconv.core.operators.elementwise import activation_spec, arithmetic_spec
from dwconv.core.quantization import QuantizationLike
from dwconv.core.tensor import Tensor
from dwconv.ops.call import Call, Operand, cached, operand, operator


@operator
def activation(
    x: Tensor,
    function: str | Activation,
    *,
    out_quant: QuantizationLike | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """An activation function on its own. An 8-bit result keeps `x`'s quantization by default."""
    values, ending = operand("x", x), parse_ending(function, out_quant, rounding)
    return Call(cached(activation_spec, values.info, ending), [values], backend, out)


@operator
def add(
    a: Tensor,
    b: Tensor,
    *,
    overflow: str = "saturate",
    activation: str | Activation | None = None,
    out_quant: QuantizationLike | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """a + b, broadcast as in NumPy. Both have one dtype, which a Python number takes from the other.

    They are floats, 8-bit QTensors, or plain integers whose `overflow` is to "saturate" or "wrap".
    """
    return _arithmetic("add", a, b, overflow, parse_ending(activation, out_quant, rounding), backend, out)


@operator
def subtract(
    a: Tensor,
    b: Tensor,
    *,
    overflow: str = "saturate",
    activation: str | Activation | None = None,
    out_quant: QuantizationLike | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """a - b, with the arguments of `add`."""
    return _arithmetic(
        "subtract", a, b, overflow, parse_ending(activation, out_quant, rounding), backend, out
    )


@operator
def multiply(
    a: Tensor,
    b: Tensor,
    *,
    overflow: str = "saturate",
    activation: str | Activation | None = None,
    out_quant: QuantizationLike | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """a * b, with the arguments of `add`."""
    return _arithmetic(
        "multiply", a, b, overflow, parse_ending(activation, out_quant, rounding), backend, out
    )


def _arithmetic(
    operation: str, a: Any, b: Any, overflow: str, ending: Ending, backend: str, out: Any
) -> Call:
    saturates = choice("overflow", overflow, ("saturate", "wrap")) == "saturate"
    if type(a) in (int, float) and type(b) not in (int, float):
        right = operand("b", b)
        left = number_like("a", a, right)
    else:
        left = operand("a", a)
        right = number_like("b", b, left) if type(b) in (int, float) else operand("b", b)
    spec = cached(arithmetic_spec, operation, left.info, right.info, saturates, ending)
    return Call(spec, [left, right], backend, out)


def number_like(name: str, value: float, other: Operand) -> Operand:
    dtype = other.info.dtype
    if dtype.kind in "iu" and other.info.quant is None:
        limits = np.iinfo(dtype)
        if type(value) is not int or not limits.min <= value <= limits.max:
            raise ArgumentValueError(
                f"{name} must be an integer that fits {dtype} like {other.name}, got {value}"
            )
    elif dtype.kind != "f":
        return operand(name, value)
    elif type(value) is int:
        value = number(name, value)
    with np.errstate(over="ignore"):
        return operand(name, np.asarray(value, dtype))


@operator
def concatenate(
    tensors: Sequence[Tensor],
    axis: int,
    *,
    out_quant: QuantizationLike | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """Tensors of one dtype, joined along `axis`. QTensors that differ in quantization need `out_quant`."""
    if not isinstance(tensors, (list, tuple)):
        raise ArgumentTypeError(f"tensors must be a list or a tuple, got {type(tensors).__name__}")
    if not tensors:
        raise ArgumentValueError("tensors must hold at least one tensor, got none")
    parts = [operand(f"tensors[{index}]", tensor) for index, tensor in enumerate(tensors)]
    for part in parts:
        refuse_bfloat16(part.name, part.info)
    options = (axis_of("axis", axis, parts[0].info.shape), parse_ending(None, out_quant, rounding))
    return Call(cached(concatenate_spec, tuple(part.info for part in parts), *options), parts, backend, out)
