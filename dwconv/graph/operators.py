"""The operators of a graph by name: the public ones, and those that only a graph has.

Each is a function that checks its arguments and gives a `Call`.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dwconv.core.activation import Activation
from dwconv.core.arguments import axis_of, choice, flag, integer, numpy_dtype
from dwconv.core.checks import Ending, parse_ending
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.operators.conversion import quantize_spec, snap_spec, to_float_spec
from dwconv.core.operators.functions import argmax_spec, function_spec, lookup_spec, prelu_spec
from dwconv.core.quantization import QuantizationLike, as_target
from dwconv.core.rounding import PROFILES
from dwconv.core.tensor import Tensor, split
from dwconv.graph import rearranging
from dwconv.ops import conversion, convolution, elementwise, normalization, spatial  # noqa: F401
from dwconv.ops.binding import constants_for, describe
from dwconv.ops.call import DESCRIBERS, Call, Operand, cached, operand
from dwconv.ops.options import RANKS, read_options


def _call(make_spec: Callable[..., Any], inputs: Sequence[Operand], *options: Any) -> Call:
    return Call(cached(make_spec, *(item.info for item in inputs), *options), inputs, "auto", None)


def quantize(
    x: Tensor, out_quant: QuantizationLike, *, dtype: DTypeLike = "uint8", rounding: str = "tflite"
) -> Call:
    options = as_target("out_quant", out_quant), numpy_dtype("dtype", dtype)
    return _call(quantize_spec, [operand("x", x)], *options, choice("rounding", rounding, PROFILES))


def dequantize(x: Tensor) -> Call:
    values = operand("x", x)
    if values.info.quant is None:
        raise ArgumentTypeError(f"x must be quantized, got plain {values.info.dtype}")
    return cast(x, "float32")


def cast(x: Tensor, dtype: DTypeLike) -> Call:
    return _call(to_float_spec, [operand("x", x)], numpy_dtype("dtype", dtype))


def snap(x: Tensor, axes: int, *, symmetric: bool = False) -> Call:
    """Rounds floats to int8's steps, with one range for each block of the last `axes`."""
    return _call(snap_spec, [operand("x", x)], integer("axes", axes, 0), flag("symmetric", symmetric))


def lookup(x: Tensor, table: ArrayLike, *, out_quant: QuantizationLike) -> Call:
    """`table` has the result for each of the 256 bytes of an 8-bit `x`."""
    values, results = operand("x", x), np.asarray(table)
    if (results.shape, results.dtype) != ((256,), values.info.dtype):
        raise ArgumentValueError(
            f"table must be 256 values of {values.info.dtype}, got {results.dtype} of shape {results.shape}"
        )
    return _call(lookup_spec, [values], results.tobytes(), as_target("out_quant", out_quant))


def prelu(
    x: Tensor, slope: Tensor, *, out_quant: QuantizationLike | None = None, rounding: str = "tflite"
) -> Call:
    return _call(
        prelu_spec, [operand("x", x), operand("slope", slope)], parse_ending(None, out_quant, rounding)
    )


def argmax(x: Tensor, axis: int, *, keepdims: bool = False, dtype: DTypeLike = "int64") -> Call:
    values = operand("x", x)
    options = (
        axis_of("axis", axis, values.info.shape),
        flag("keepdims", keepdims),
        numpy_dtype("dtype", dtype),
    )
    return _call(argmax_spec, [values], *options)


def _of_one_float(function: str) -> Callable[..., Call]:
    def describe_call(x: Tensor) -> Call:
        values = operand("x", x)
        return Call(cached(function_spec, function, (values.info,), Ending()), [values], "auto", None)

    return describe_call


def _of_two_floats(function: str) -> Callable[..., Call]:
    def describe_call(a: Tensor, b: Tensor, *, activation: str | Activation | None = None) -> Call:
        inputs, ending = [operand("a", a), operand("b", b)], parse_ending(activation, None, "tflite")
        infos = tuple(item.info for item in inputs)
        return Call(cached(function_spec, function, infos, ending), inputs, "auto", None)

    return describe_call


def _depthwise(function: Callable[..., Any]) -> Callable[..., Call]:
    @functools.wraps(function)
    def describe_call(x: Tensor, weights: Tensor, bias: Tensor | None = None, **options: Any) -> Call:
        image, filters = operand("x", x), split("weights", weights)
        offsets = None if bias is None else split("bias", bias)
        spec = describe((image.info, image.info.quant), filters, offsets, read_options(function, options)[0])
        return Call(spec, [image], "auto", None, functools.partial(constants_for, spec, filters, offsets))

    return describe_call


def fully_connected(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    flatten: bool = False,
    activation: str | Activation | None = None,
    out_quant: QuantizationLike | str | None = None,
    rounding: str = "tflite",
) -> Call:
    """With `flatten`, x is read as rows as long as the weights', whatever its shape."""
    if flag("flatten", flatten):
        x = rearranging.reshape(x, (-1, *operand("weights", weights).info.shape[1:2])).spec.output
    describe_call = DESCRIBERS[convolution.fully_connected]
    return describe_call(x, weights, bias, activation=activation, out_quant=out_quant, rounding=rounding)


_OWN = (
    *(fully_connected, quantize, dequantize, cast, snap, lookup, prelu, argmax),
    *(rearranging.reshape, rearranging.squeeze, rearranging.transpose, rearranging.pad),
    *(rearranging.space_to_batch, rearranging.batch_to_space, rearranging.gather),
)
# DESCRIBERS is filled by importing the modules of `ops`.
OPERATORS: dict[str, Callable[..., Call]] = {
    **{function.__name__: _depthwise(function) for function in RANKS},
    **{
        function.__name__: inspect.unwrap(function)
        for function in DESCRIBERS
        if "_grad_" not in function.__name__
    },
    **{function.__name__: function for function in _OWN},
    **{name: _of_one_float(name) for name in ("exp", "log")},
    **{name: _of_two_floats(name) for name in ("divide", "maximum", "minimum")},
    "slice": rearranging.sliced,
}

ELEMENTWISE = frozenset(
    {"activation", "add", "subtract", "multiply", "divide", "maximum", "minimum", "exp", "prelu", "lookup"}
    | {"log", "quantize", "dequantize", "requantize", "cast"}
)
"""Each result depends on the inputs at its own index alone."""
CONVOLUTIONS = ("conv2d", "depthwise_conv2d")
PRODUCTS = (*CONVOLUTIONS, "depthwise_conv1d", "fully_connected")
