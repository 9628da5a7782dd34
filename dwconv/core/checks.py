"""Checks of tensors and of the options for a result, which many operators share."""

import math
from typing import Any, NamedTuple

import numpy as np

from dwconv.core.activation import IDENTITY, Activation, as_activation
from dwconv.core.arguments import choice
from dwconv.core.epilogue import Epilogue, quantized_epilogue
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.quantization import Quantization, as_target
from dwconv.core.rounding import PROFILES
from dwconv.core.tensor import TensorInfo, is_bfloat16, is_float

MAX_RESULT_BYTES = 2**40
MAX_QUANTIZED_TAPS = 2**15
"""Up to here a sum of 8-bit products fits int32; only adding the bias can saturate."""

FLOATS = (np.dtype(np.float32), np.dtype(np.float16), np.dtype(np.float64))
BYTES = (np.dtype(np.uint8), np.dtype(np.int8))
LAYOUTS = ("NHWC", "NCHW")


class Ending(NamedTuple):
    """The arguments that say what becomes of a result, each checked alone."""

    activation: Activation = IDENTITY
    out_quant: Quantization | str | None = None
    rounding: str = "tflite"


def parse_ending(activation: Any, out_quant: Any, rounding: Any, accumulates: bool = False) -> Ending:
    if accumulates and isinstance(out_quant, str):
        choice("out_quant", out_quant, ("int32",))
    elif out_quant is not None:
        out_quant = as_target("out_quant", out_quant)
    return Ending(as_activation(activation), out_quant, choice("rounding", rounding, PROFILES))


def image_axes(shape: tuple[int, ...], layout: str) -> str:
    """The layout, less the batch axis if `x` has none."""
    if len(shape) not in (len(layout), len(layout) - 1):
        raise ArgumentValueError(
            f"x must have axes ({', '.join(layout)}) or ({', '.join(layout[1:])}), got shape {shape}"
        )
    if 0 in shape[1 - len(layout) :]:
        raise ArgumentValueError(f"x must have no empty axis but the batch, got shape {shape}")
    return layout[-len(shape) :]


def check_result_size(shape: tuple[int, ...], dtype: np.dtype[Any], cause: str) -> None:
    if math.prod(shape) * dtype.itemsize > MAX_RESULT_BYTES:
        raise ArgumentValueError(f"the result must be at most 2**40 bytes, but {cause} gives shape {shape}")


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The floats that values of this dtype are worked on in."""
    return dtype if dtype == np.float64 else FLOATS[0]


def sum_dtype(x: TensorInfo) -> np.dtype[Any]:
    return real_dtype(x.dtype) if x.quant is None else np.dtype(np.int32)


def refuse_bfloat16(name: str, info: TensorInfo | None) -> None:
    if info is not None and is_bfloat16(info.dtype):
        raise ArgumentTypeError(
            f"{name} must not be bfloat16, which only depthwise convolution and its gradients take: "
            "convert with .astype('float32')"
        )


def check_operand(name: str, x: TensorInfo) -> None:
    """It must be one of NumPy's own floats, or 8-bit values with one scale."""
    refuse_bfloat16(name, x)
    if x.quant is None:
        if x.dtype not in FLOATS:
            advice = "wrap quantized values as QTensor(values, scale, zero_point), or " * (x.dtype in BYTES)
            advice += "convert with .astype('float32')"
            raise ArgumentTypeError(
                f"{name} must be float16, float32, float64 or 8-bit quantized, got plain {x.dtype}"
                + f": {advice}" * (x.dtype.kind in "biuf")
            )
    elif x.dtype not in BYTES:
        raise ArgumentTypeError(f"quantized {name} must be uint8 or int8, got {x.dtype}")
    elif x.quant.axis is not None:
        raise ArgumentValueError(f"{name} must have one scale and zero point, got {x.quant}")


def epilogue_of(
    x: TensorInfo, ending: Ending, default: Quantization | None = None, name: str = "x"
) -> Epilogue:
    """The epilogue of a result of `x`'s dtype. `default` stands in for a missing `out_quant`."""
    check_operand(name, x)
    if x.quant is None:
        return _float_epilogue(name, x, ending)
    if ending.out_quant is None and default is None:
        raise ArgumentValueError(f"out_quant must be (scale, zero_point) when {name} is quantized, got None")
    out_quant = ending.out_quant or as_target(f"without out_quant, {name}", default)
    return quantized_epilogue(x.dtype, ending.activation, out_quant, ending.rounding)


def _float_epilogue(name: str, x: TensorInfo, ending: Ending) -> Epilogue:
    if ending.out_quant is not None:
        raise ArgumentValueError(f"out_quant must be None when {name} is {x.dtype}, got {ending.out_quant!r}")
    return Epilogue(x.dtype, ending.activation)


def product_epilogue(x: TensorInfo, weights: TensorInfo, ending: Ending) -> Epilogue:
    """The epilogue of sums of products with weights, which must suit `x`. Either may be bfloat16."""
    if x.quant is None:
        if not is_bfloat16(x.dtype):
            check_operand("x", x)
        if weights.quant is not None:
            raise ArgumentTypeError(
                f"weights must be floats when x is {x.dtype}, got a QTensor: .dequantize() it"
            )
        if weights.dtype.kind not in "biu" and not is_float(weights.dtype):
            raise ArgumentTypeError(f"weights must hold real numbers, got {weights.dtype}")
        return _float_epilogue("x", x, ending)
    check_operand("x", x)
    if weights.quant is None:
        raise ArgumentTypeError(
            f"weights must be a QTensor of uint8 or int8 when x is one, got plain {weights.dtype}"
        )
    if weights.dtype not in BYTES:
        raise ArgumentTypeError(f"quantized weights must be uint8 or int8, got {weights.dtype}")
    return quantized_epilogue(x.dtype, *ending)


def check_bias(bias: TensorInfo, out_channels: int, quantized: bool) -> None:
    fits = bias.dtype.kind in "iu" or (is_float(bias.dtype) and not quantized)
    if bias.quant is not None or not fits:
        expected = "plain int32 when x is quantized" if quantized else "floats"
        raise ArgumentTypeError(f"bias must be {expected}, got {'a QTensor' if bias.quant else bias.dtype}")
    if bias.shape != (out_channels,):
        raise ArgumentValueError(
            f"bias must have shape ({out_channels},), one per output channel, got {bias.shape}"
        )
