"""Seeded random operands."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from dwconv.core.tensor import QTensor

FLOATS = ("float32", "float16", "float64")
BYTES = ("uint8", "int8")
VALUES = ("small", "random", "extreme")
"""Small values are whole numbers under scales that are powers of two: they read well, and often round a tie.
Extreme ones are large floats, or the ends of the 8-bit range, where narrow sums overflow."""


def operands(
    shape: tuple[int, ...],
    kernel: tuple[int, ...] = (3, 3),
    dtype: str = "float32",
    *,
    multiplier: int = 1,
    layout: str | None = None,
    weights_dtype: str | None = None,
    per_channel: bool | None = None,
    zero_points: bool = True,
    weights_zero_points: bool | None = None,
    values: str = "random",
    seed: int = 0,
    **options: Any,
) -> dict[str, Any]:
    """The keyword arguments of a convolution: x, weights, bias, layout, `options`, and any out_quant.

    `shape` is (N, H, W, C), or (N, W, C) for a sequence, whatever the `layout`. By default int8 weights have
    a scale for each channel, and uint8 weights one scale and a zero point.
    """
    rng = np.random.default_rng(seed)
    layout = layout or ("NHWC" if len(kernel) == 2 else "NWC")
    filters = shape[-1] * multiplier
    x_shape, weights_shape, axis = shape, (*kernel, filters), -1
    if not layout.endswith("C"):
        x_shape, weights_shape, axis = (shape[0], shape[-1], *shape[1:-1]), (filters, *kernel), 0
    if dtype in FLOATS:
        floats = [_floats(rng, size, dtype, values) for size in (x_shape, weights_shape, (filters,))]
        return dict(zip(("x", "weights", "bias"), floats, strict=True)) | {"layout": layout, **options}

    weights_dtype = weights_dtype or dtype
    if per_channel is None:
        per_channel = weights_dtype == "int8"
    if weights_zero_points is None:
        weights_zero_points = weights_dtype == "uint8"
    x = _quantized(rng, x_shape, dtype, values, zero_points, (0.01, 0.03), None)
    scales, along = ((0.002, 0.02), axis) if per_channel else ((0.005, 0.015), None)
    weights = _quantized(rng, weights_shape, weights_dtype, values, weights_zero_points, scales, along)
    largest = 10 if values == "small" else 5000
    bias = rng.integers(-largest, largest, filters, np.int32)
    out_scale = _out_scale(rng, x, weights, math.prod(kernel), values)
    out_quant = (out_scale, _zero_point(rng, dtype) if zero_points else 0)
    return {"x": x, "weights": weights, "bias": bias, "layout": layout, "out_quant": out_quant, **options}


def random_bytes(rng: Generator, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


def _floats(rng: Generator, shape: tuple[int, ...], dtype: str, values: str) -> NDArray[Any]:
    if values == "small":
        return rng.integers(-4, 5, shape).astype(dtype)
    largest = 8 if values == "extreme" else 2
    return rng.uniform(-largest, largest, shape).astype(dtype)


def _quantized(
    rng: Generator,
    shape: tuple[int, ...],
    dtype: str,
    values: str,
    has_zero_point: bool,
    scales: tuple[float, float],
    axis: int | None,
) -> QTensor:
    count, ends = None if axis is None else shape[axis], (np.iinfo(dtype).min, np.iinfo(dtype).max)
    array = random_bytes(rng, shape, dtype)
    scale: Any = rng.uniform(*scales, count)
    zero_point = _zero_point(rng, dtype) if has_zero_point else 0
    if values == "small":
        array = np.clip(zero_point + rng.integers(-4, 5, shape), *ends).astype(dtype)
        scale = 2.0 ** rng.integers(-3, 0, count)
    elif values == "extreme":
        array = rng.choice(ends, shape).astype(dtype)
        zero_point = int(rng.choice([*ends, zero_point])) if has_zero_point else 0
    return QTensor(array, scale, zero_point, axis)


def _out_scale(rng: Generator, x: QTensor, weights: QTensor, taps: int, values: str) -> float:
    """Such that most results fall inside the 8-bit range, and some saturate."""
    if values == "small":
        return float(x.scale * np.max(weights.scale) * 2.0 ** rng.integers(-1, 4))
    spread = 1.2 * math.sqrt(taps) * (3 if values == "extreme" else 1)
    # Where both zero points lie far from the middle, the products share a sign and add up.
    offsets = [abs(np.iinfo(each.dtype).min + 128 - each.zero_point) for each in (x, weights)]
    if min(offsets) > 64:
        spread += taps * math.prod(offsets) * float(np.max(weights.scale)) / 128
    return float(x.scale) * spread


def _zero_point(rng: Generator, dtype: str) -> int:
    return int(np.iinfo(dtype).min + rng.integers(80, 176))
