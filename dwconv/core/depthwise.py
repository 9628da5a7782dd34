"""The spec of a depthwise convolution. Every check on shapes, types and quantization is here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dwconv.core.activation import Activation
from dwconv.core.arguments import choice, flag, integer, per_axis
from dwconv.core.checks import (
    LAYOUTS,
    MAX_QUANTIZED_TAPS,
    Ending,
    check_bias,
    check_result_size,
    image_axes,
    parse_ending,
    product_epilogue,
    sum_dtype,
)
from dwconv.core.epilogue import Epilogue, Requantization, requantization
from dwconv.core.errors import ArgumentValueError
from dwconv.core.filters import WEIGHTS_LAYOUTS, Filters, read_filters
from dwconv.core.geometry import PADDING_MODES, POINT, Padding, Window, parse_padding, place_window
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import TensorInfo


class DepthwiseOptions(NamedTuple):
    """The keyword arguments, each checked alone and in one form."""

    stride: tuple[int, ...]
    padding: tuple[Padding, ...]
    dilation: tuple[int, ...]
    depth_multiplier: int | None
    ceil_mode: bool
    padding_mode: str
    layout: str
    weights_layout: str | None
    activation: Activation
    out_quant: Quantization | str | None
    rounding: str


def parse_options(
    rank: int,
    stride: Any,
    padding: Any,
    dilation: Any,
    depth_multiplier: Any,
    ceil_mode: Any,
    padding_mode: Any,
    layout: Any,
    weights_layout: Any,
    activation: Any,
    out_quant: Any,
    rounding: Any,
) -> DepthwiseOptions:
    if weights_layout is not None:
        choice("weights_layout", weights_layout, WEIGHTS_LAYOUTS[rank])
    ending = parse_ending(activation, out_quant, rounding, accumulates=True)
    return DepthwiseOptions(
        per_axis("stride", stride, rank),
        parse_padding(padding, rank),
        per_axis("dilation", dilation, rank),
        None if depth_multiplier is None else integer("depth_multiplier", depth_multiplier, 1),
        flag("ceil_mode", ceil_mode),
        choice("padding_mode", padding_mode, PADDING_MODES),
        choice("layout", layout, LAYOUTS if rank == 2 else ("NWC", "NCW")),
        weights_layout,
        *ending,
    )


@dataclass(frozen=True, eq=False)
class DepthwiseSpec:
    """One checked convolution, always in two dimensions and with a batch.

    Specs are cached where they are made, so they compare and hash by identity, which is quick.
    """

    input: TensorInfo
    output: TensorInfo
    axes: str
    """Of the input and the output as the caller holds them: "NHWC", "CHW", "NWC" and so on."""
    batch: int
    channels: int
    multiplier: int
    rows: Window
    columns: Window
    padding_mode: str
    filters: Filters
    weights_dtype: np.dtype[Any]
    weights_quant: Quantization | None
    """One scale and zero point, or one for each output channel."""
    epilogue: Epilogue

    @property
    def out_channels(self) -> int:
        return self.channels * self.multiplier

    @property
    def sum_dtype(self) -> np.dtype[Any]:
        """Of the sums and the bias, and of float weights."""
        return sum_dtype(self.input)

    @property
    def requantization(self) -> Requantization | None:
        """None for float results and raw accumulators."""
        if self.epilogue.quant is None:
            return None
        return requantization(self.epilogue, self.input.quant, self.weights_quant, self.out_channels)

    def in_nhwc_order(self, values: Sequence[int], missing: int) -> tuple[int, int, int, int]:
        """A shape or strides of the input or the output, as (batch, rows, columns, channels)."""
        n, h, w, c = (values[self.axes.index(axis)] if axis in self.axes else missing for axis in "NHWC")
        return n, h, w, c


def depthwise_spec(
    x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None, options: DepthwiseOptions
) -> DepthwiseSpec:
    axes = image_axes(x.shape, options.layout)
    sizes = dict(zip(axes, x.shape, strict=True))
    channels = sizes["C"]
    ending = Ending(options.activation, options.out_quant, options.rounding)
    epilogue = product_epilogue(x, weights, ending)
    filters = read_filters(
        weights.shape, channels, options.layout, options.weights_layout, options.depth_multiplier
    )
    height, width, out_channels = filters.shape
    if bias is not None:
        check_bias(bias, out_channels, quantized=x.quant is not None)

    def window(name: str, size: int, kernel: int, axis: int) -> Window:
        stride, dilation, padding = options.stride[axis], options.dilation[axis], options.padding[axis]
        return place_window(name, size, kernel, stride, dilation, padding, options.ceil_mode)

    rows = window("rows", sizes["H"], height, 0) if "H" in axes else POINT
    columns = window("columns", sizes["W"], width, -1)
    shape = tuple({**sizes, "H": rows.out, "W": columns.out, "C": out_channels}[axis] for axis in axes)
    check_result_size(shape, epilogue.dtype, f"x {x.shape} with this padding")

    weights_quant, out_quant = None, epilogue.quant
    if x.quant is not None:
        if height * width > MAX_QUANTIZED_TAPS:
            raise ArgumentValueError(
                f"8-bit weights must have at most {MAX_QUANTIZED_TAPS} taps, got {height}x{width}"
            )
        weights_quant = filters.quantization(weights)
        if out_quant is None:
            out_quant = Quantization.of_accumulators(x.quant.scale, weights_quant.scale, axes.index("C"))
    return DepthwiseSpec(
        input=x,
        output=TensorInfo(shape, epilogue.dtype, out_quant),
        axes=axes,
        batch=sizes.get("N", 1),
        channels=channels,
        multiplier=out_channels // channels,
        rows=rows,
        columns=columns,
        padding_mode=options.padding_mode,
        filters=filters,
        weights_dtype=weights.dtype,
        weights_quant=weights_quant,
        epilogue=epilogue,
    )
