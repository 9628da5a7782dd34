"""Depthwise convolution as one einsum, in float64 or exact integers."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dwconv.core.backend import Constants
from dwconv.core.depthwise import DepthwiseSpec
from dwconv.core.errors import OutOfMemoryError
from dwconv.reference.kernels.activations import activate
from dwconv.reference.kernels.requantization import requantize, saturate


class Depthwise:
    kernel = "einsum"

    def __init__(self, spec: DepthwiseSpec, constants: Constants, example: object) -> None:
        self._spec = spec
        self._constants = constants

    def run(self, x: NDArray[Any], out: NDArray[Any] | None) -> NDArray[Any]:
        spec = self._spec
        absent = "".join(axis for axis in "NH" if axis not in spec.axes)
        order = [(absent + spec.axes).index(axis) for axis in "NHWC"]
        try:
            with np.errstate(all="ignore"):
                result = self._convolve(x[(None,) * len(absent)].transpose(order))
                result = result.transpose(np.argsort(order)).astype(spec.output.dtype, "C")
        except MemoryError as error:
            raise OutOfMemoryError(f"the reference's arrays do not fit in memory: {error}") from error
        result = result[(0,) * len(absent)]
        if out is None:
            return np.asarray(result)
        out[...] = result
        return out

    def _convolve(self, x: NDArray[Any]) -> NDArray[Any]:
        spec, weights, bias = self._spec, self._constants.weights, self._constants.bias
        x_quant, weights_quant = spec.input.quant, spec.weights_quant
        if x_quant is None or weights_quant is None:
            sums = _correlate(x.astype(np.float64), weights.astype(np.float64), spec) + bias
            return activate(sums, spec.epilogue.activation)
        x, weights = (
            x.astype(np.int64) - x_quant.zero_point,
            weights.astype(np.int64) - weights_quant.zero_point,
        )
        sums = saturate(_correlate(x, weights, spec) + bias, np.int32)
        if spec.epilogue.quant is None:
            return sums
        return requantize(sums, x_quant.scale, weights_quant.scale, spec.epilogue)


def _correlate(x: NDArray[Any], weights: NDArray[Any], spec: DepthwiseSpec) -> NDArray[Any]:
    rows, columns = spec.rows, spec.columns
    mode: Any = spec.padding_mode
    padded = np.pad(x, ((0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)), mode)
    windows = sliding_window_view(padded, (rows.span, columns.span), axis=(1, 2))
    windows = windows[:, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]
    filters = weights.reshape(rows.kernel, columns.kernel, spec.channels, spec.multiplier)
    sums: NDArray[Any] = np.einsum("nhwcij,ijcm->nhwcm", windows[:, : rows.out, : columns.out], filters)
    return sums.reshape(spec.batch, rows.out, columns.out, spec.out_channels)
