"""Convolution across channels, the fully connected layer, and the Winograd transforms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.activation import Activation, as_activation
from dwconv.core.arguments import choice, integer, per_axis
from dwconv.core.backend import Constants
from dwconv.core.checks import LAYOUTS, Ending, parse_ending, refuse_bfloat16, sum_dtype
from dwconv.core.depthwise import DepthwiseOptions, DepthwiseSpec, depthwise_spec
from dwconv.core.geometry import parse_padding
from dwconv.core.operators import winograd
from dwconv.core.operators.convolution import (
    CONVOLUTION_METHODS,
    ConvolutionSpec,
    Convolving,
    convolution_spec,
    fully_connected_spec,
)
from dwconv.core.quantization import Quantization, QuantizationLike
from dwconv.core.tensor import Tensor, TensorInfo, on_host
from dwconv.ops.binding import cast_constants
from dwconv.ops.call import Call, Operand, cached, operand, operator, optional
from dwconv.ops.depthwise import PaddingLike


@operator
def conv2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: PaddingLike = "valid",
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    method: str = "auto",
    layout: str = "NHWC",
    activation: str | Activation | None = None,
    out_quant: QuantizationLike | str | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """Cross-correlate `x` with filters that each span one group of its channels.

    Args:
        weights: (KH, KW, Cin / groups, Cout) under NHWC, and (Cout, Cin / groups, KH, KW) under NCHW.
        method: "direct", "gemm", "winograd", or "auto" for the fastest. Winograd takes floats, one
            group and a kernel of 3, 5 or 7, with no stride or dilation.

    The other arguments are those of `depthwise_conv2d`.
    """
    options = Convolving(
        per_axis("stride", stride, 2),
        parse_padding(padding, 2),
        per_axis("dilation", dilation, 2),
        integer("groups", groups, 1),
        choice("method", method, CONVOLUTION_METHODS),
    )
    ending = parse_ending(activation, out_quant, rounding, accumulates=True)
    image, filters, offsets = operand("x", x), operand("weights", weights), optional("bias", bias)
    infos = (image.info, filters.info, offsets and offsets.info)
    spec: Any = cached(convolution_spec, *infos, options, choice("layout", layout, LAYOUTS), ending)
    order = (0, 1, 2, 3) if layout == "NHWC" else (2, 3, 1, 0)
    if method == "auto" and 1 < groups == spec.image.channels:
        spec = cached(_as_depthwise, spec, options, layout, ending)
        constants = _constants(image, filters, offsets, lambda values: values.transpose(order)[:, :, 0])
    else:
        constants = _constants(image, filters, offsets, lambda values: values.transpose(order))
    return Call(spec, [image], backend, out, constants)


def _as_depthwise(spec: ConvolutionSpec, options: Convolving, layout: str, ending: Ending) -> DepthwiseSpec:
    kernel, channels, quant = [axis.kernel for axis in spec.windows], spec.result.channels, spec.weights_quant
    shape = (*kernel, channels) if layout == "NHWC" else (channels, *kernel)
    if quant is not None and quant.axis is not None and layout == "NCHW":
        quant = Quantization(quant.scale, quant.zero_point, 0)
    settings = DepthwiseOptions(*options[:3], None, False, "constant", layout, None, *ending)
    return depthwise_spec(spec.input, TensorInfo(shape, spec.weights_dtype, quant), None, settings)


@operator
def fully_connected(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | Activation | None = None,
    out_quant: QuantizationLike | str | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """x @ weights.T + bias, for weights of shape (out, in) and an `x` whose last axis is `in`."""
    ending = parse_ending(activation, out_quant, rounding, accumulates=True)
    rows, filters, offsets = operand("x", x), operand("weights", weights), optional("bias", bias)
    spec = cached(fully_connected_spec, rows.info, filters.info, offsets and offsets.info, ending)
    return Call(
        spec, [rows], backend, out, _constants(rows, filters, offsets, lambda values: values.T[None, None])
    )


def _constants(
    x: Operand, weights: Operand, bias: Operand | None, arrange: Callable[[NDArray[Any]], NDArray[Any]]
) -> Callable[[], Constants]:
    return lambda: cast_constants(arrange(on_host(weights.array())), bias and bias.array(), sum_dtype(x.info))


@operator
def winograd_input_transform(
    x: Tensor,
    *,
    tile: int | Sequence[int],
    kernel: int | Sequence[int],
    padding: PaddingLike = "valid",
    layout: str = "NHWC",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """Bᵀ d B for each patch d of `x`, as (N, th * tw, tiles, C) in both layouts.

    Args:
        tile: The outputs of one tile, as an int or (rows, columns).
        kernel: The size of the filters, likewise. A patch is th x tw, with t = tile + kernel - 1.
    """
    tiling, image = winograd.Tiling(per_axis("tile", tile, 2), per_axis("kernel", kernel, 2)), operand("x", x)
    sides, layout = parse_padding(padding, 2), choice("layout", layout, LAYOUTS)
    return Call(
        cached(winograd.input_transform_spec, image.info, tiling, sides, layout), [image], backend, out
    )


@operator
def winograd_filter_transform(
    weights: Tensor,
    *,
    tile: int | Sequence[int],
    kernel: int | Sequence[int] | None = None,
    layout: str = "NHWC",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """G g Gᵀ for each filter g of `conv2d`'s weights, as (th * tw, Cin, Cout). `kernel` is only checked."""
    filters, sizes = operand("weights", weights), None if kernel is None else per_axis("kernel", kernel, 2)
    options = (per_axis("tile", tile, 2), sizes, choice("layout", layout, LAYOUTS))
    return Call(cached(winograd.filter_transform_spec, filters.info, *options), [filters], backend, out)


@operator
def winograd_output_transform(
    x: Tensor,
    bias: Tensor | None = None,
    *,
    tile: int | Sequence[int],
    kernel: int | Sequence[int],
    size: int | Sequence[int],
    layout: str = "NHWC",
    activation: str | Activation | None = None,
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """Aᵀ m A + bias for each tile m, joined into images of `size` (rows, columns).

    `x` is (N, th * tw, tiles, Cout): the transformed input `@` the transformed filters.
    """
    tiling = winograd.Tiling(
        per_axis("tile", tile, 2), per_axis("kernel", kernel, 2), per_axis("size", size, 2)
    )
    products, offsets = operand("x", x), optional("bias", bias)
    refuse_bfloat16("bias", offsets and offsets.info)
    options = (tiling, choice("layout", layout, LAYOUTS), as_activation(activation))
    spec = cached(winograd.output_transform_spec, products.info, offsets and offsets.info, *options)

    def constants() -> Constants:
        no_weights = np.empty((0, spec.image.channels))
        return cast_constants(no_weights, offsets and offsets.array(), sum_dtype(products.info))

    return Call(spec, [products], backend, out, constants)
