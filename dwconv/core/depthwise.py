"""The spec of a depthwise convolution. Every check on shapes, types and quantization is here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dwconv.core.activation import Activation, as_activation
from dwconv.core.arguments import choice, flag, integer, per_axis
from dwconv.core.epilogue import Epilogue, Requantization, quantized_epilogue, requantization
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.filters import WEIGHTS_LAYOUTS, Filters, read_filters
from dwconv.core.geometry import PADDING_MODES, POINT, Padding, Window, parse_padding, place_window
from dwconv.core.quantization import Quantization, as_target
from dwconv.core.rounding import PROFILES
from dwconv.core.tensor import TensorInfo

MAX_RESULT_BYTES = 2**40
MAX_QUANTIZED_TAPS = 2**15
"""Up to here a sum of 8-bit products fits int32; only adding the bias can saturate."""

_FLOATS = (np.dtype(np.float32), np.dtype(np.float16), np.dtype(np.float64))
_BYTES = (np.dtype(np.uint8), np.dtype(np.int8))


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
        choice("weights_layout", weights_layout, WEIGHTS_LAYOUTS if rank == 2 else ("torch",))
    if isinstance(out_quant, str):
        choice("out_quant", out_quant, ("int32",))
    elif out_quant is not None:
        out_quant = as_target("out_quant", out_quant)
    return DepthwiseOptions(
        per_axis("stride", stride, rank),
        parse_padding(padding, rank),
        per_axis("dilation", dilation, rank),
        None if depth_multiplier is None else integer("depth_multiplier", depth_multiplier, 1),
        flag("ceil_mode", ceil_mode),
        choice("padding_mode", padding_mode, PADDING_MODES),
        choice("layout", layout, ("NHWC", "NCHW") if rank == 2 else ("NWC", "NCW")),
        weights_layout,
        as_activation(activation),
        out_quant,
        choice("rounding", rounding, PROFILES),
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
        if self.input.quant is not None:
            return np.dtype(np.int32)
        return _FLOATS[0] if self.input.dtype.itemsize < 8 else self.input.dtype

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
    axes = _axes(x.shape, options.layout)
    sizes = dict(zip(axes, x.shape, strict=True))
    channels = sizes["C"]
    epilogue = (
        _float_epilogue(x, weights, options) if x.quant is None else _byte_epilogue(x, weights, options)
    )
    filters = read_filters(
        weights.shape, channels, options.layout, options.weights_layout, options.depth_multiplier
    )
    height, width, out_channels = filters.shape
    if bias is not None:
        _check_bias(bias, out_channels, quantized=x.quant is not None)

    def window(name: str, size: int, kernel: int, axis: int) -> Window:
        stride, dilation, padding = options.stride[axis], options.dilation[axis], options.padding[axis]
        return place_window(name, size, kernel, stride, dilation, padding, options.ceil_mode)

    rows = window("rows", sizes["H"], height, 0) if "H" in axes else POINT
    columns = window("columns", sizes["W"], width, -1)
    shape = tuple({**sizes, "H": rows.out, "W": columns.out, "C": out_channels}[axis] for axis in axes)
    if math.prod(shape) * epilogue.dtype.itemsize > MAX_RESULT_BYTES:
        raise ArgumentValueError(
            f"the result must be at most 2**40 bytes, but x {x.shape} with this padding gives shape {shape}"
        )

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


def _axes(shape: tuple[int, ...], layout: str) -> str:
    if len(shape) not in (len(layout), len(layout) - 1):
        raise ArgumentValueError(
            f"x must have axes ({', '.join(layout)}) or ({', '.join(layout[1:])}), got shape {shape}"
        )
    if 0 in shape[1 - len(layout) :]:
        raise ArgumentValueError(f"x must have no empty axis but the batch, got shape {shape}")
    return layout[-len(shape) :]


def _float_epilogue(x: TensorInfo, weights: TensorInfo, options: DepthwiseOptions) -> Epilogue:
    if x.dtype not in _FLOATS:
        raise ArgumentTypeError(
            f"x must be float16, float32, float64 or a QTensor, got {x.dtype}: "
            "wrap quantized values as QTensor(values, scale, zero_point), or convert with .astype('float32')"
        )
    if weights.quant is not None:
        raise ArgumentTypeError(
            f"weights must be floats when x is {x.dtype}, got a QTensor: .dequantize() it"
        )
    if weights.dtype.kind not in "biuf":
        raise ArgumentTypeError(f"weights must hold real numbers, got {weights.dtype}")
    if options.out_quant is not None:
        raise ArgumentValueError(f"out_quant must be None when x is {x.dtype}, got {options.out_quant!r}")
    return Epilogue(x.dtype, options.activation)


def _byte_epilogue(x: TensorInfo, weights: TensorInfo, options: DepthwiseOptions) -> Epilogue:
    if weights.quant is None:
        raise ArgumentTypeError(f"weights must be a QTensor when x is one, got plain {weights.dtype}")
    for name, tensor in (("x", x), ("weights", weights)):
        if tensor.dtype not in _BYTES:
            raise ArgumentTypeError(f"quantized {name} must be uint8 or int8, got {tensor.dtype}")
    if x.quant is not None and x.quant.axis is not None:
        raise ArgumentValueError(f"x must have one scale and zero point, got {x.quant}")
    return quantized_epilogue(x.dtype, options.activation, options.out_quant, options.rounding)


def _check_bias(bias: TensorInfo, out_channels: int, quantized: bool) -> None:
    if bias.quant is not None or bias.dtype.kind not in ("iu" if quantized else "iuf"):
        expected = "plain int32 when x is quantized" if quantized else "floats"
        raise ArgumentTypeError(f"bias must be {expected}, got {'a QTensor' if bias.quant else bias.dtype}")
    if bias.shape != (out_channels,):
        raise ArgumentValueError(
            f"bias must have shape ({out_channels},), one per output channel, got {bias.shape}"
        )
