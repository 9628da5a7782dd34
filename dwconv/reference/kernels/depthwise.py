"""Depthwise convolution as one einsum, in float64 or exact integers."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dwconv.core.backend import Constants
from dwconv.core.depthwise import DepthwiseSpec
from dwconv.core.geometry import Window
from dwconv.reference.kernels.activations import activate
from dwconv.reference.kernels.requantization import requantize, saturate
from dwconv.reference.kernels.runner import centred, from_nhwc, to_nhwc


def convolve(spec: DepthwiseSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    windows = windows_of(
        to_nhwc(centred(x, spec.input), spec.axes), spec.rows, spec.columns, spec.padding_mode
    )
    filters = centred_weights(spec, constants).reshape(
        spec.rows.kernel, spec.columns.kernel, spec.channels, -1
    )
    sums = np.einsum("nhwcij,ijcm->nhwcm", windows, filters).reshape(*windows.shape[:3], -1)
    return from_nhwc(finish_sums(spec, sums + constants.bias), spec.axes)


def windows_of(
    x: NDArray[Any], rows: Window, columns: Window, mode: Any = "constant", **fill: Any
) -> NDArray[Any]:
    """From (N, H, W, C) to (N, rows, columns, C, KH, KW)."""
    padded = np.pad(
        x, ((0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)), mode, **fill
    )
    windows = sliding_window_view(padded, (rows.span, columns.span), axis=(1, 2))
    windows = windows[:, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]
    return np.asarray(windows[:, : rows.out, : columns.out])


def centred_weights(spec: Any, constants: Constants) -> NDArray[Any]:
    if spec.weights_quant is None:
        return constants.weights.astype(np.float64)
    return np.asarray(constants.weights.astype(np.int64) - spec.weights_quant.zero_point)


def finish_sums(spec: Any, sums: NDArray[Any]) -> NDArray[Any]:
    """They have their channels last, and the bias."""
    if spec.weights_quant is None:
        return activate(sums, spec.epilogue.activation)
    sums = saturate(sums, np.int32)
    if spec.epilogue.quant is None:
        return sums
    return requantize(sums, spec.input.quant.scale, spec.weights_quant.scale, spec.epilogue)
