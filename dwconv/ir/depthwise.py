"""The stage of a depthwise convolution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.epilogue import Epilogue, Requantization, requantization
from dwconv.core.geometry import POINT, Window
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import TensorInfo, c_strides
from dwconv.ir.buffers import Buffer


@dataclass(frozen=True, eq=False)
class Depthwise:
    """A convolution with the constants' weights. It always has a batch, layers, rows and columns.

    Unlike the other stages, it reads and writes views of any strides in place.
    """

    source: Buffer
    target: Buffer
    input: TensorInfo
    output: TensorInfo
    axes: str
    """Of the input and the output as the caller holds them: "NHWC", "CHW", "NWC", "NDHWC" and so on."""
    batch: int
    channels: int
    multiplier: int
    rows: Window
    columns: Window
    padding_mode: str
    weights_dtype: np.dtype[Any]
    """As the constants hold them. Float weights go with any plain input and result, also of integers."""
    weights_quant: Quantization | None
    """One scale and zero point, or one for each output channel."""
    epilogue: Epilogue
    kept_taps: tuple[range, ...] | None = None
    """For each spatial axis of the weights, the taps that the windows have, if not all of them in order."""
    layers: Window = POINT
    """Of a volume. The kernels take its taps as further rows, or further columns, of a flat window."""
    is_separable: bool = False
    """The float weights are the outer product of two kernels, which all channels share and each start with
    an extra 1. So their first column is the kernel that runs down, and their first row the other one.
    """

    @property
    def taps(self) -> int:
        return self.layers.kernel * self.rows.kernel * self.columns.kernel

    @property
    def out_channels(self) -> int:
        return self.channels * self.multiplier

    @property
    def weights_shape(self) -> tuple[int, int, int]:
        """With the layers of each row as rows."""
        return self.rows.kernel * self.layers.kernel, self.columns.kernel, self.out_channels

    def for_batch(self, images: int) -> "Depthwise":
        """With the same buffers, of which it takes the first so many images."""
        if images == self.batch:
            return self
        x, y = (
            TensorInfo((images, *info.shape[1:]), info.dtype, info.quant)
            for info in (self.input, self.output)
        )
        return replace(self, input=x, output=y, batch=images)

    def kept_weights(self, weights: NDArray[Any]) -> NDArray[Any]:
        """Those of the constants that the stage has, in its `weights_shape`."""
        kept = weights if self.kept_taps is None else weights[np.ix_(*self.kept_taps)]
        return kept[..., : self.out_channels].reshape(self.weights_shape)

    @property
    def x_strides(self) -> tuple[int, ...]:
        return self.source.strides or c_strides(self.input.shape, self.input.dtype.itemsize)

    @property
    def y_strides(self) -> tuple[int, ...]:
        return self.target.strides or c_strides(self.output.shape, self.output.dtype.itemsize)

    @property
    def sum_dtype(self) -> np.dtype[Any]:
        """Of the sums and the bias, and of float weights."""
        return self.weights_dtype if self.weights_quant is None else np.dtype(np.int32)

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

    def along_layers(self, values: Sequence[int], missing: int) -> int:
        """What `in_nhwc_order` leaves out."""
        return values[self.axes.index("D")] if "D" in self.axes else missing
