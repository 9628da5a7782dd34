"""Resizing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dwconv.core.checks import Ending, check_result_size, epilogue_of
from dwconv.core.errors import ArgumentValueError
from dwconv.core.operators.spec import Image, Spec, Stages
from dwconv.core.operators.windows import over_pixels, selection
from dwconv.core.stages import Buffer, Taps
from dwconv.core.tensor import TensorInfo

METHODS = ("bilinear", "nearest", "area")
SAMPLINGS = ("center", "top_left", "align_corners")
BORDERS = ("edge", "constant")
MAX_SIDE = 2**24
"""Up to here float32 holds every index."""


class Resizing(NamedTuple):
    """The arguments, each checked alone."""

    size: tuple[int, ...]
    method: str
    sampling: str
    border: str


@dataclass(frozen=True, eq=False)
class ResizeSpec(Spec):
    image: Image
    resizing: Resizing

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        image, resizing = self.image, self.resizing
        taps = {"nearest": _nearest, "bilinear": _bilinear, "area": _area}[resizing.method]
        rows, columns = (
            taps(*sizes, resizing) for sizes in zip((image.rows, image.columns), resizing.size, strict=True)
        )
        stage = over_pixels(self, "weighted", image, rows, columns, y, x)
        if resizing.method == "nearest":
            yield from selection(self, stage._replace(function="max"))
        else:
            yield stage


def _nearest(size: int, out: int, resizing: Resizing) -> Taps:
    return nearest_taps(size, out, resizing.sampling)


def nearest_taps(size: int, out: int, sampling: str) -> Taps:
    """In float32, as LiteRT and PyTorch have it."""
    corners = sampling == "align_corners" and out > 1
    ratio = np.float32(size - corners) / np.float32(out - corners)
    positions = (np.arange(out, dtype=np.float32) + np.float32(0.5 * (sampling == "center"))) * ratio
    first = np.floor(positions.astype(np.float64) + 0.5 * corners).astype(np.int64)
    return Taps(size, np.minimum(first, size - 1), np.ones(out, np.int64), np.ones((out, 1)))


def _bilinear(size: int, out: int, resizing: Resizing) -> Taps:
    """Positions are exact fractions, so a tap of weight 0 is never read."""
    index = np.arange(out)
    numerators, denominator = {
        "center": ((2 * index + 1) * size - out, 2 * out),
        "top_left": (index * size, out),
        "align_corners": (index * (size - 1), max(out - 1, 1)),
    }[resizing.sampling]
    if resizing.border == "edge":
        numerators = np.clip(numerators, 0, (size - 1) * denominator)
    first, rest = np.divmod(numerators, denominator)
    weights = np.stack([denominator - rest, rest], axis=1) / denominator
    count = np.where((rest > 0) & (first >= 0) & (first + 1 < size), 2, 1)
    weights[first < 0, 0] = weights[first < 0, 1]
    return Taps(size, np.maximum(first, 0), count, weights)


def _area(size: int, out: int, resizing: Resizing) -> Taps:
    """In units of 1 / out of an input pixel, output i covers [i * size, (i + 1) * size)."""
    starts = np.arange(out) * size
    first = starts // out
    count = -(-(starts + size) // out) - first
    edges = (first[:, None] + np.arange(count.max() + 1)) * out
    return Taps(
        size,
        first,
        count,
        np.diff(np.clip(edges, starts[:, None], starts[:, None] + size)).astype(np.float64) / size,
    )


def resize_spec(x: TensorInfo, resizing: Resizing, layout: str, ending: Ending) -> ResizeSpec:
    epilogue, image = epilogue_of(x, ending, x.quant), Image.of(x, layout)
    if resizing.method == "area" and resizing.sampling != "center":
        raise ArgumentValueError(f"sampling must be 'center' for method 'area', got {resizing.sampling!r}")
    if max(resizing.size) > MAX_SIDE:
        raise ArgumentValueError(f"size must be at most 2**24 a side, got {resizing.size}")
    shape = image._replace(rows=resizing.size[0], columns=resizing.size[1]).shape
    check_result_size(shape, x.dtype, f"size {resizing.size}")
    return ResizeSpec((x,), TensorInfo(shape, x.dtype, epilogue.quant), epilogue, image, resizing)
