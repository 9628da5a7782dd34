"""The gradients of a depthwise convolution, by their definitions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.ir.buffers import Constants
from dwconv.ir.depthwise import Depthwise
from dwconv.ops.gradients import GradInputSpec, GradWeightsSpec
from dwconv.reference.kernels.operands import from_nhwc, to_nhwc, windows_of


def _by_copy(stage: Depthwise, gradient: NDArray[Any]) -> NDArray[np.float64]:
    """(N, H, W, C, M)."""
    values = to_nhwc(gradient.astype(np.float64), stage.axes)
    return values.reshape(*values.shape[:3], stage.channels, stage.multiplier)


def grad_input(spec: GradInputSpec, constants: Constants, gradient: NDArray[Any]) -> NDArray[Any]:
    """Each tap sends its share back to where it read."""
    forward, (rows, columns) = spec.forward, (spec.forward.rows, spec.forward.columns)
    values, weights = _by_copy(forward, gradient), constants.weights.astype(np.float64)
    sizes = (axis.before + axis.size + axis.after for axis in (rows, columns))
    padded = np.zeros((forward.batch, *sizes, forward.channels))
    for i, j in np.ndindex(rows.kernel, columns.kernel):
        read = padded[:, i * rows.dilation :: rows.stride, j * columns.dilation :: columns.stride]
        read[:, : rows.out, : columns.out] += np.einsum(
            "nhwcm,cm->nhwc", values, weights[i, j].reshape(values.shape[3:])
        )
    inside = padded[:, rows.before : rows.before + rows.size, columns.before : columns.before + columns.size]
    return from_nhwc(inside, forward.axes)


def grad_weights(
    spec: GradWeightsSpec, constants: Constants, x: NDArray[Any], gradient: NDArray[Any]
) -> NDArray[Any]:
    forward, values = spec.forward, _by_copy(spec.forward, gradient)
    windows = windows_of(to_nhwc(x.astype(np.float64), forward.axes), forward.rows, forward.columns)
    order = "cmij" if spec.filters.axes.startswith("O") else "ijcm"
    weights = np.einsum(f"nhwcij,nhwcm->{order}", windows, values)
    return np.concatenate([weights.ravel(), values.sum(axis=(0, 1, 2)).ravel()])
