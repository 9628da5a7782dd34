"""The layers that are timed: a sample of what users run. No kernel is chosen by these sizes."""

import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.case import Case, same_padding
from dwconv import QTensor


@dataclass(frozen=True)
class Layer:
    """A square map, or a sequence where `rank` is 1, with a bias and "same" or causal padding."""

    size: int
    channels: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    multiplier: int = 1
    rank: int = 2
    causal: bool = False

    @property
    def name(self) -> str:
        extras = {"s": self.stride, "d": self.dilation, "m": self.multiplier}
        words = [f"{self.size}x{self.channels}", f"k{self.kernel}"]
        words += [f"{letter}{value}" for letter, value in extras.items() if value > 1]
        return " ".join(words + ["1-D"] * (self.rank == 1) + ["causal"] * self.causal)

    @property
    def filters(self) -> int:
        return self.channels * self.multiplier

    @property
    def depth(self) -> tuple[int, ...]:
        """The weights' axis of input channels, if they have one."""
        return ()

    def case(
        self, dtype: str = "float32", layout: str = "NHWC", batch: int = 1, rounding: str = "tflite"
    ) -> Case:
        """Random data, the same on every call. `layout` is "NHWC" or "NCHW", for sequences too."""
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        space, window = (self.size,) * self.rank, (self.kernel,) * self.rank
        filters, taps = self.filters, math.prod(window) * math.prod(self.depth)
        if layout == "NHWC":
            x_shape, weights_shape, axis = (batch, *space, self.channels), (*window, *self.depth, filters), -1
        else:
            x_shape, weights_shape, axis = (batch, self.channels, *space), (filters, *self.depth, *window), 0

        x: Any
        weights: Any
        out_quant = None
        if dtype.startswith("float"):
            x = (rng.random(x_shape, np.float32) - 0.5).astype(dtype, copy=False)
            weights = (rng.standard_normal(weights_shape) / math.sqrt(taps)).astype(dtype)
            bias = rng.uniform(-0.5, 0.5, filters).astype(dtype)
        else:
            low = int(np.iinfo(dtype).min)
            x = QTensor(rng.integers(low, low + 256, x_shape, np.dtype(dtype)), 0.05, low + 121)
            steps = rng.integers(low + 1, low + 256, weights_shape, np.dtype(dtype))
            # As in real models: uint8 weights have a zero point, int8 weights a scale per channel.
            scales = rng.uniform(0.005, 0.015, filters)
            weights = QTensor(steps, 0.01, 119) if dtype == "uint8" else QTensor(steps, scales, 0, axis)
            bias = rng.integers(-4000, 4000, filters, np.int32)
            # Spreads the results over the 8-bit range, with few of them clamped.
            out_quant = (0.0713 * math.sqrt(taps), low + 133)

        padding = same_padding(self.size, self.kernel, self.stride, self.dilation)
        return Case(
            x,
            weights,
            bias,
            stride=(self.stride,) * self.rank,
            dilation=(self.dilation,) * self.rank,
            padding=((sum(padding), 0) if self.causal else padding,) * self.rank,
            layout=layout if self.rank == 2 else layout.replace("H", ""),
            out_quant=out_quant,
            rounding=rounding,
        )


SUITES = {
    "mobilenet": (
        Layer(112, 32, 3),
        Layer(112, 96, 3, stride=2),
        Layer(56, 144, 3),
        Layer(56, 144, 3, stride=2),
        Layer(28, 192, 3),
        Layer(28, 192, 3, stride=2),
        Layer(14, 384, 3),
        Layer(14, 576, 3),
        Layer(14, 576, 3, stride=2),
        Layer(7, 960, 3),
    ),
    "efficientnet": (
        Layer(56, 144, 5, stride=2),
        Layer(28, 240, 5),
        Layer(14, 672, 5),
        Layer(7, 1152, 5),
        Layer(56, 72, 3),
        Layer(28, 88, 3),
    ),
    "large": (Layer(56, 96, 7), Layer(14, 384, 7), Layer(28, 256, 13), Layer(14, 512, 31)),
    "dilated": (
        Layer(33, 960, 3, dilation=2),
        Layer(33, 576, 3, dilation=4),
        Layer(65, 256, 3, dilation=12),
        Layer(65, 144, 3, stride=2, dilation=2),
    ),
    "multiplier": (
        Layer(56, 32, 3, multiplier=2),
        Layer(96, 1, 3, stride=2, multiplier=8),
        Layer(112, 3, 7, stride=2, multiplier=8),
        Layer(28, 64, 3, multiplier=4),
    ),
    "image": (Layer(1024, 3, 3), Layer(1024, 1, 5), Layer(512, 3, 11)),
    "sequence": (Layer(2048, 1536, 4, rank=1, causal=True), Layer(512, 512, 31, rank=1)),
}
