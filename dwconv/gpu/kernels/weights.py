"""Depthwise weights, converted once to the form that each kernel reads."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.backend import Constants
from dwconv.core.depthwise import DepthwiseSpec
from dwconv.gpu.kernels import epilogue
from dwconv.gpu.kernels.device import Device


@dataclass(frozen=True, eq=False)
class Packed:
    """Two buffers on a device."""

    weights: Any
    numbers: Any


class Traits(NamedTuple):
    """What the values of the weights and the bias mean for the choice of a kernel."""

    finite: bool
    quick: bool


def traits(spec: DepthwiseSpec, constants: Constants) -> Traits:
    def examine() -> Traits:
        if spec.weights_quant is None:
            return Traits(bool(np.isfinite(constants.weights).all()), True)
        requant = spec.requantization
        return Traits(
            True, not requant or bool(epilogue.quick_shifts(constants.bias, _reach(spec), requant).all())
        )

    return constants.packed((Traits, spec.input.quant, spec.epilogue), examine)


def _reach(spec: DepthwiseSpec) -> int:
    """The largest sum of products."""
    return 255 * 255 * spec.rows.kernel * spec.columns.kernel


def has_weights_zero(spec: DepthwiseSpec) -> bool:
    """Whether the weights, as signed bytes, may have a zero point. All uint8 weights count as such."""
    quant = spec.weights_quant
    return quant is not None and (spec.weights_dtype == np.uint8 or bool(np.any(quant.zero_point)))


def filter_pitch(spec: DepthwiseSpec) -> int:
    """The numbers in a row of the staged kernel's filter."""
    taps = spec.columns.kernel
    numbers = taps if spec.weights_quant is None else -(-taps // 4) + 1
    return -(-numbers // 4) * 4


def pack(spec: DepthwiseSpec, constants: Constants, family: str, device: Device) -> Packed:
    def upload() -> Packed:
        if spec.weights_quant is None:
            weights, numbers = constants.weights, constants.bias
        else:
            weights, numbers = _bytes(spec, constants, family)
        if family == "staged":
            planes = np.zeros((spec.out_channels, len(weights), filter_pitch(spec)), weights.dtype)
            planes[:, :, : weights.shape[1]] = weights.transpose(2, 0, 1)
            weights = planes
        return Packed(device.constant(weights, constants.shared), device.constant(numbers, constants.shared))

    return constants.packed((device, family, spec.input.quant, spec.epilogue), upload)


def _bytes(spec: DepthwiseSpec, constants: Constants, family: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """With x' and w' less their zero points, sum(x' w') = sum(x w) - w_zero sum(x) - x_zero sum(w')."""
    assert spec.input.quant is not None
    assert spec.weights_quant is not None
    zero = np.asarray(spec.weights_quant.zero_point, np.int32)
    steps = constants.weights.astype(np.int32) - zero
    row_terms = spec.input.quant.zero_point * steps.sum(axis=1, dtype=np.int64)
    offset = 0 if family == "staged" else -row_terms.sum(axis=0)
    numbers = epilogue.integer_numbers(constants.bias, offset, _reach(spec), spec.requantization)
    if family == "general":
        return steps, numbers

    rows, taps, channels = steps.shape
    signed_zero = zero - 128 if spec.weights_dtype == np.uint8 else zero
    quads = np.zeros((rows + has_weights_zero(spec), channels, -(-taps // 4) * 4), np.int8)
    quads[:rows, :, :taps] = (steps + signed_zero).transpose(0, 2, 1)
    quads[rows:, :, :taps] = signed_zero[..., None]
    words = quads.view(np.int32).transpose(0, 2, 1)
    if family == "staged":
        # It skips rows of padding, so each row carries its own share of the input's zero point.
        words = np.pad(words, ((0, 0), (0, 1), (0, 0)))
        words[:rows, -1] = row_terms
    return words, numbers
