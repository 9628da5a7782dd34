"""The gradients of a depthwise convolution."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.activation import IDENTITY
from dwconv.core.backend import Constants
from dwconv.core.depthwise import DepthwiseOptions, DepthwiseSpec, depthwise_spec
from dwconv.core.epilogue import Epilogue
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.operators.spec import Spec, Stages
from dwconv.core.stages import Buffer, GradInput, GradWeights, Map, Sliding, Transpose, View, fixed
from dwconv.core.tensor import TensorInfo, is_float

_SLACK = 64
"""After the weights, so that a last vector of channels can be loaded whole."""


@dataclass(frozen=True, eq=False)
class _GradientSpec(Spec):
    forward: DepthwiseSpec

    @property
    def sliding(self) -> Sliding:
        spec = self.forward
        return Sliding(
            spec.batch, spec.channels, spec.multiplier, spec.rows, spec.columns, spec.axes[-1] == "C"
        )


@dataclass(frozen=True, eq=False)
class GradInputSpec(_GradientSpec):
    """Its constants are those of the convolution."""

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        size = math.prod(self.forward.filters.shape) + _SLACK
        yield GradInput(self.sliding, x, Buffer(self.forward.sum_dtype, size, self._weights), y)

    def _weights(self, constants: Constants) -> NDArray[Any]:
        by_copy = constants.weights.reshape(-1, self.forward.channels, self.forward.multiplier).swapaxes(1, 2)
        return np.concatenate([by_copy.ravel(), np.zeros(_SLACK, by_copy.dtype)])


@dataclass(frozen=True, eq=False)
class GradWeightsSpec(_GradientSpec):
    """The result is flat: the weights' gradient in their own order, then the bias's."""

    weights_shape: tuple[int, ...]

    @property
    def results(self) -> tuple[TensorInfo, TensorInfo]:
        dtype = self.output.dtype
        return TensorInfo(self.weights_shape, dtype), TensorInfo((self.forward.out_channels,), dtype)

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        spec, sliding = self.forward, self.sliding
        if not x.size:
            yield Map("copy", (y.size,), (View(fixed(np.zeros(y.size, y.dtype)), (1,)),), View(y, (1,)))
            return
        taps, channels_first = spec.rows.kernel * spec.columns.kernel, spec.filters.axes.startswith("O")
        by_tap = Buffer(y.dtype, y.size) if channels_first else y
        by_copy = Buffer(y.dtype, y.size) if spec.multiplier > 1 else by_tap
        yield GradWeights(sliding, x, others[0], by_copy)
        if by_copy is not by_tap:
            yield Transpose(taps + 1, spec.multiplier, spec.channels, by_copy, by_tap)
        if channels_first:
            yield Transpose(1, taps, spec.out_channels, by_tap, y)
            start = taps * spec.out_channels
            yield Map("copy", (spec.out_channels,), (View(by_tap, (1,), start),), View(y, (1,), start))


def _forward(
    x: TensorInfo, weights: TensorInfo, gradient: TensorInfo, options: DepthwiseOptions
) -> DepthwiseSpec:
    if not is_float(gradient.dtype):
        raise ArgumentTypeError(
            f"grad_output must be floats, got {'a QTensor' if gradient.quant else gradient.dtype}"
        )
    if x.dtype != gradient.dtype:
        raise ArgumentTypeError(f"x and grad_output must have one dtype, got {x.dtype} and {gradient.dtype}")
    forward = depthwise_spec(x, weights, None, options)
    if gradient.shape != forward.output.shape:
        raise ArgumentValueError(
            f"grad_output must have the shape {forward.output.shape} that x {x.shape} gives "
            f"with weights {weights.shape} and these options, got {gradient.shape}"
        )
    return forward


def grad_input_spec(
    gradient: TensorInfo, weights: TensorInfo, shape: tuple[int, ...], options: DepthwiseOptions
) -> GradInputSpec:
    x = TensorInfo(shape, gradient.dtype)
    return GradInputSpec((gradient,), x, Epilogue(x.dtype, IDENTITY), _forward(x, weights, gradient, options))


def grad_weights_spec(
    x: TensorInfo, gradient: TensorInfo, shape: tuple[int, ...], options: DepthwiseOptions
) -> GradWeightsSpec:
    forward = _forward(x, TensorInfo(shape, np.float32), gradient, options)
    result = TensorInfo((math.prod(shape) + forward.out_channels,), forward.sum_dtype)
    return GradWeightsSpec((x, gradient), result, Epilogue(result.dtype, IDENTITY), forward, shape)


def as_convolution(spec: GradInputSpec, options: DepthwiseOptions) -> DepthwiseSpec | None:
    """Without a stride or a multiplier, the input's gradient is a convolution with the weights reversed."""
    forward = spec.forward
    windows = (forward.rows, forward.columns)
    padding = tuple((axis.span - 1 - axis.before, axis.size + axis.before - axis.out) for axis in windows)
    if (
        forward.multiplier > 1
        or any(axis.stride > 1 for axis in windows)
        or not 0 <= np.min(padding) <= np.max(padding) <= 2**20
    ):
        return None
    reversed_options = options._replace(padding=padding, ceil_mode=False, weights_layout="tflite")
    return depthwise_spec(
        spec.input, TensorInfo((1, *forward.filters.shape), forward.sum_dtype), None, reversed_options
    )
