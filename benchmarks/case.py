"""One convolution with its data, in a form that dwconv and every peer can be given."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dwconv
from dwconv import QTensor


def values(tensor: Any) -> NDArray[Any]:
    """The array of a tensor, quantized or not."""
    array: NDArray[Any] = tensor.values if isinstance(tensor, QTensor) else tensor
    return array


def with_values(tensor: Any, array: NDArray[Any], axis: int | None = None) -> Any:
    """`array` under the quantization of `tensor`, if it has one, with any per-channel scales along `axis`."""
    return QTensor(array, tensor.scale, tensor.zero_point, axis) if isinstance(tensor, QTensor) else array


@dataclass(frozen=True)
class Case:
    """`stride`, `dilation` and `padding` have one item for each spatial axis of `layout`."""

    x: Any
    weights: Any
    """(KH, KW, C*M) where the channels come last, else (C*M, KH, KW). A sequence has no KH."""
    bias: NDArray[Any]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    layout: str = "NHWC"
    activation: str | None = None
    out_quant: tuple[float, int] | None = None
    rounding: str = "tflite"

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("x", "weights", "bias")}

    @property
    def function(self) -> Any:
        return dwconv.depthwise_conv2d if "H" in self.layout else dwconv.depthwise_conv1d

    @property
    def output(self) -> dwconv.TensorInfo:
        return dwconv.validate(self.function, self.x, self.weights, self.bias, **self.options)

    @property
    def channels_last(self) -> bool:
        return self.layout.endswith("C")

    @property
    def channels(self) -> int:
        return int(self.x.shape[self.layout.index("C")])

    @property
    def groups(self) -> int:
        return self.channels

    @property
    def bytes_moved(self) -> int:
        """Of the output, and of the input pixels that some window covers."""
        pixels = math.prod(len(np.unique(reads)) for reads in self._reads())
        elements = self.x.shape[0] * pixels * self.channels + math.prod(self.output.shape)
        return int(elements * self.x.dtype.itemsize)

    @property
    def multiply_adds(self) -> int:
        """Less those on padding, which a kernel may skip."""
        return int(self.x.shape[0] * math.prod(map(len, self._reads())) * len(self.bias))

    def _reads(self) -> Iterator[NDArray[np.int64]]:
        """For each spatial axis, the position of every tap of every window that falls inside the input."""
        spatial = slice(1, -1) if self.channels_last else slice(2, None)
        sizes = self.x.shape[spatial], self.output.shape[spatial], self.filters().shape[2:]
        for size, out, kernel, stride, dilation, (before, _) in zip(
            *sizes, self.stride, self.dilation, self.padding, strict=True
        ):
            positions = np.add.outer(np.arange(out) * stride - before, np.arange(kernel) * dilation)
            yield positions[(positions >= 0) & (positions < size)]

    def layer(self, backend: str) -> Any:
        kind = dwconv.DepthwiseConv2D if "H" in self.layout else dwconv.DepthwiseConv1D
        return kind(self.weights, self.bias, backend=backend, **self.options)

    def prepared(self, backend: str) -> tuple[str, Callable[[], Any]]:
        """The kernel's name, and a call with the weights packed."""
        layer, out = self.layer(backend), np.empty(self.output.shape, self.output.dtype)
        return layer.prepare(self.x).kernel, partial(layer, self.x, out=out)

    def call(self, backend: str) -> Any:
        return self.function(self.x, self.weights, self.bias, backend=backend, **self.options)

    def run(self, backend: str) -> NDArray[Any]:
        return values(self.call(backend))

    def filters(self) -> NDArray[Any]:
        """The weights' values as (C*M, 1, KH, KW), the order of PyTorch and ONNX."""
        weights = values(self.weights)
        return np.ascontiguousarray(np.moveaxis(weights, -1, 0) if self.channels_last else weights)[:, None]

    def as_2d(self) -> "Case":
        """A sequence as an image of one row."""
        if "H" in self.layout:
            return self
        row = self.layout.index("W")
        weights = np.expand_dims(values(self.weights), row - 1)
        return replace(
            self,
            x=with_values(self.x, np.expand_dims(values(self.x), row)),
            weights=with_values(self.weights, weights, -1 if self.channels_last else 0),
            stride=(1, *self.stride),
            dilation=(1, *self.dilation),
            padding=((0, 0), *self.padding),
            layout=self.layout.replace("W", "HW"),
        )


def same_padding(size: int, kernel: int, stride: int, dilation: int) -> tuple[int, int]:
    """TensorFlow's rule."""
    total = max((size - 1) // stride * stride + (kernel - 1) * dilation + 1 - size, 0)
    return total // 2, total - total // 2


def agrees(result: NDArray[Any], expected: NDArray[Any], steps: int = 0) -> bool:
    """Whether a result is fit to be timed: integers within `steps`, floats within rounding error."""
    if result.shape != expected.shape:
        return False
    error = np.abs(result.astype(np.float32) - expected).max()
    if expected.dtype.kind != "f":
        return bool(error <= steps)
    return bool(error <= max(1e-5, 2 * np.finfo(expected.dtype).eps) * np.abs(expected).max())
