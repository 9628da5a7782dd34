"""The layers that are timed beside the depthwise ones: full convolutions, and LRN."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dwconv
from benchmarks.case import Case, values
from benchmarks.layers import Layer
from dwconv.graph import Graph

RESPONSE = (5, 1e-4, 0.75, 2.0)
"""AlexNet's size, alpha, beta and kappa."""


def as_model(write: Callable[..., Any], inputs: Sequence[Any], backend: str) -> tuple[str, Callable[[], Any]]:
    """The kernels' names, and a run of the model of `write(graph, *inputs)`, which gives a new array."""
    graph, named = Graph(), {f"x{index}": x for index, x in enumerate(inputs)}
    infos = {
        name: dwconv.TensorInfo(x.shape, x.dtype, getattr(x, "quant", None)) for name, x in named.items()
    }
    model = graph.compile(write(graph, *map(graph.input, infos, infos.values())), backend)
    return "+".join(node.kernel for node in model.profile(named, runs=1)), partial(model, *inputs)


class DenseCase(Case):
    """A convolution of one group, with `conv2d`'s weights."""

    @property
    def function(self) -> Any:
        return dwconv.conv2d

    @property
    def groups(self) -> int:
        return 1

    @property
    def multiply_adds(self) -> int:
        return super().multiply_adds * self.channels

    def prepared(self, backend: str) -> tuple[str, Callable[[], Any]]:
        return as_model(
            lambda graph, x: graph.conv2d(x, self.weights, self.bias, **self.options), [self.x], backend
        )

    def filters(self) -> NDArray[Any]:
        weights = values(self.weights)
        return np.ascontiguousarray(weights.transpose(3, 2, 0, 1) if self.channels_last else weights)


class ResponseCase(Case):
    """The normalization of `x`. The weights only give it the shape of a layer."""

    @property
    def options(self) -> dict[str, Any]:
        return dict(zip(("size", "alpha", "beta", "kappa"), RESPONSE, strict=True)) | {"layout": self.layout}

    @property
    def output(self) -> dwconv.TensorInfo:
        return dwconv.TensorInfo(self.x.shape, self.x.dtype)

    def prepared(self, backend: str) -> tuple[str, Callable[[], Any]]:
        return as_model(lambda graph, x: graph.local_response_norm(x, **self.options), [self.x], backend)

    def call(self, backend: str) -> Any:
        return dwconv.local_response_norm(self.x, backend=backend, **self.options)


@dataclass(frozen=True)
class Dense(Layer):
    outputs: int = 1

    @property
    def name(self) -> str:
        return f"{super().name} to {self.outputs}"

    @property
    def filters(self) -> int:
        return self.outputs

    @property
    def depth(self) -> tuple[int, ...]:
        return (self.channels,)

    def case(self, *args: Any, **options: Any) -> Case:
        return DenseCase(**vars(super().case(*args, **options)))


@dataclass(frozen=True)
class Response(Layer):
    @property
    def name(self) -> str:
        return f"{self.size}x{self.channels}"

    def case(self, *args: Any, **options: Any) -> Case:
        case = super().case(*args, **options)
        # Large enough for the sums to matter beside kappa.
        return ResponseCase(**vars(case) | {"x": case.x * case.x.dtype.type(2 / math.sqrt(RESPONSE[1]))})


_MOBILENET_V2 = {
    112: ((32, 16), (16, 96)),
    56: ((96, 24), (24, 144), (144, 24)),
    28: ((144, 32), (32, 192), (192, 32)),
    14: ((192, 64), (64, 384), (384, 64), (384, 96), (96, 576), (576, 96)),
    7: ((576, 160), (160, 960), (960, 160), (960, 320), (320, 1280)),
}
OTHER_SUITES: dict[str, tuple[Layer, ...]] = {
    "pointwise": tuple(
        Dense(size, depth, 1, outputs=width)
        for size, pairs in _MOBILENET_V2.items()
        for depth, width in pairs
    ),
    "dense": (Dense(56, 64, 3, outputs=64), Dense(14, 256, 3, outputs=256)),
    "stem": (Dense(224, 3, 3, stride=2, outputs=32), Dense(224, 3, 7, stride=2, outputs=64)),
    "lrn": (Response(55, 96, 1), Response(27, 256, 1)),
}
