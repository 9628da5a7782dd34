"""Depthwise convolution as one einsum, in float64 or exact integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.ir.buffers import Constants
from dwconv.ops.depthwise import DepthwiseSpec
from dwconv.reference.kernels.operands import centred, centred_weights, from_nhwc, to_nhwc, windows_of
from dwconv.reference.kernels.requantization import finish_sums


def convolve(spec: DepthwiseSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    windows = windows_of(
        to_nhwc(centred(x, spec.input), spec.stage.axes),
        spec.stage.rows,
        spec.stage.columns,
        spec.stage.padding_mode,
    )
    filters = centred_weights(spec, constants).reshape(
        spec.stage.rows.kernel, spec.stage.columns.kernel, spec.stage.channels, -1
    )
    sums = np.einsum("nhwcij,ijcm->nhwcm", windows, filters).reshape(*windows.shape[:3], -1)
    return from_nhwc(finish_sums(spec, sums + constants.bias), spec.stage.axes)
