"""Depthwise convolution as functions."""

from collections.abc import Sequence

from dwconv.core.activation import Activation
from dwconv.core.arguments import choice
from dwconv.core.depthwise import DepthwiseOptions, parse_options
from dwconv.core.quantization import QuantizationLike
from dwconv.core.tensor import Tensor, split
from dwconv.ops.backends import BACKENDS
from dwconv.ops.binding import constants_for, describe
from dwconv.ops.plan import Plan

PaddingLike = str | int | Sequence[int | Sequence[int]]


def depthwise_conv2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: PaddingLike = "valid",
    dilation: int | Sequence[int] = 1,
    depth_multiplier: int | None = None,
    ceil_mode: bool = False,
    padding_mode: str = "constant",
    layout: str = "NHWC",
    weights_layout: str | None = None,
    activation: str | Activation | None = None,
    out_quant: QuantizationLike | str | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Tensor:
    """Cross-correlate each channel of `x` with its own M filters. Output channel = c * M + m.

    The weights are packed on every call. `DepthwiseConv2D` packs them once.

    Args:
        x: (N, H, W, C) or (N, C, H, W), with or without the batch axis. float16, float32, float64
            or an 8-bit QTensor, on the host or a device.
        weights: (KH, KW, C*M) under NHWC, (C*M, KH, KW) under NCHW, or four axes (see `weights_layout`).
        bias: One value per output channel; plain int32 when `x` is quantized.
        stride: An int or (rows, columns).
        padding: "valid", "same", an int, (rows, columns) or ((top, bottom), (left, right)).
        dilation: An int or (rows, columns).
        depth_multiplier: M. It is read off the weights, and checked if given.
        ceil_mode: Round the output's size up, unless the last window would start past the input's end.
        padding_mode: np.pad's "constant", "reflect", "symmetric", "edge" or "wrap".
        layout: "NHWC" or "NCHW".
        weights_layout: "tf" (KH, KW, C, M), "tflite" (1, KH, KW, C*M), "torch" (C*M, 1, KH, KW) or "flax"
            (KH, KW, 1, C*M). Needed for "flax", and where the shape can be read in two ways.
        activation: A name such as "relu6", or an `Activation`.
        out_quant: The result's (scale, zero_point) when `x` is quantized, or "int32" for the accumulators.
        rounding: Whose 8-bit results to match: "tflite", "onnx", "acl", "acl-float" or "tflite-single".
        backend: "auto", "prefer-gpu", "gpu", "cpu" or "reference".
        out: Where to put the result. It may be strided, and may overlap an input.

    Returns:
        An array of `x`'s dtype, or a QTensor if `x` is one, in the same place as `x`.
    """
    options = parse_options(
        2, stride, padding, dilation, depth_multiplier, ceil_mode, padding_mode,
        layout, weights_layout, activation, out_quant, rounding,
    )  # fmt: skip
    return _convolve(x, weights, bias, options, backend, out)


def depthwise_conv1d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: PaddingLike = "valid",
    dilation: int | Sequence[int] = 1,
    depth_multiplier: int | None = None,
    ceil_mode: bool = False,
    padding_mode: str = "constant",
    layout: str = "NWC",
    weights_layout: str | None = None,
    activation: str | Activation | None = None,
    out_quant: QuantizationLike | str | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Tensor:
    """`depthwise_conv2d` along one axis. Only these arguments differ:

    Args:
        x: (N, W, C) or (N, C, W), with or without the batch axis.
        weights: (K, C*M) under NWC, (C*M, K) under NCW, or three axes under either.
        weights_layout: "torch" (C*M, 1, K), which is the default for three axes, or "flax" (K, 1, C*M).
        padding: "valid", "same", "causal", an int or (left, right).
        layout: "NWC" or "NCW".
    """
    options = parse_options(
        1, stride, padding, dilation, depth_multiplier, ceil_mode, padding_mode,
        layout, weights_layout, activation, out_quant, rounding,
    )  # fmt: skip
    return _convolve(x, weights, bias, options, backend, out)


def _convolve(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    options: DepthwiseOptions,
    backend: str,
    out: Tensor | None,
) -> Tensor:
    choice("backend", backend, BACKENDS)
    values, quant = split("x", x)
    weights_parts, bias_parts = split("weights", weights), None if bias is None else split("bias", bias)
    spec = describe((values, quant), weights_parts, bias_parts, options)
    return Plan(spec, constants_for(spec, weights_parts, bias_parts), backend, values)._run(values, out)
