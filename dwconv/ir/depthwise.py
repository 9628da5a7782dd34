"""The stage of a depthwise convolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dwconv.core.checks import sum_dtype
from dwconv.core.epilogue import Epilogue, Requantization, requantization
from dwconv.core.geometry import Window
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import TensorInfo, c_strides
from dwconv.ir.buffers import Buffer


@dataclass(frozen=True, eq=False)
class Depthwise:
    """A convolution with the constants' weights. It is always in two dimensions, and has a batch.

    Unlike the other stages, it reads and writes views of any strides in place.
    """

    source: Buffer
    target: Buffer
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
    weights_dtype: np.dtype[Any]
    """As the constants hold them."""
    weights_quant: Quantization | None
    """One scale and zero point, or one for each output channel."""
    epilogue: Epilogue
    kept_taps: tuple[range, range] | None = None
    """The rows and columns of the weights that the windows have, if not all."""

    @property
    def out_channels(self) -> int:
        return self.channels * self.multiplier

    @property
    def weights_shape(self) -> tuple[int, int, int]:
        return self.rows.kernel, self.columns.kernel, self.out_channels

    @property
    def x_strides(self) -> tuple[int, ...]:
        return self.source.strides or c_strides(self.input.shape, self.input.dtype.itemsize)

    @property
    def y_strides(self) -> tuple[int, ...]:
        return self.target.strides or c_strides(self.output.shape, self.output.dtype.itemsize)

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
