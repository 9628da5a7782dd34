"""The kinds of work that operators share. An operator lowers to a few stages over buffers.

A backend has one kernel for each kind of stage. Sizes, strides and offsets count elements.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.epilogue import Epilogue, Requantization
from dwconv.core.geometry import POINT, Window
from dwconv.core.quantization import Quantization
from dwconv.ir.buffers import Buffer
from dwconv.ir.depthwise import Depthwise


class Finish(NamedTuple):
    """What a stage does to its values: floats get the activation, and 8-bit results the `numbers`.

    An int32 value is rescaled. A float one is already in steps of the result, and is only rounded.
    """

    epilogue: Epilogue
    numbers: Requantization | None = None


class View(NamedTuple):
    buffer: Buffer
    strides: tuple[int, ...]
    """The last is 1, or for a source 0."""
    offset: int = 0


class Map(NamedTuple):
    """target = finish(function(*sources)), element by element.

    | function | gives | `numbers` |
    |---|---|---|
    | copy | the bits of x | |
    | table | numbers[x] | 256 bytes |
    | value | x, as a float or an int32 | |
    | affine | (x - b) * c + d, in floats | |
    | add, subtract, multiply | floats, or integers that wrap | |
    | saturating_add, ... | integers | |
    | aligned_add | the sum of two aligned 8-bit values | an `Alignment` for each |
    | centred_multiply | (a - zero) * (b - zero) | two zero points |
    | root, divide, maximum, minimum | of floats | |
    | prelu | x, or x * b where it is negative | |
    | steps | x / b, rounded as IEEE has it, and 0 for NaN. c is 1 / b. | |
    | shifted_steps | x / b, rounded to an integer with ties to even, plus c | |
    | snap, snap_symmetric | the nearest of int8's steps over the range from -c to b, widened to hold 0 | |
    | pick | b where x reaches a number, else c | that number |
    | exact_mean | round(x / n) in integers, as a float | n, and what is added to x first |
    | rescale_<rule> | x less b, times mantissa c with exponent d | zero point, low, high |

    The rescale of a float rule has the bits of its multiplier as c, and no d.

    The exact functions have no `finish`, and take bool, int64 and uint16 too, as integer arithmetic does.

    | function | gives |
    |---|---|
    | equal, not_equal, less, less_equal | bool |
    | where | the bits of b where x is true, else those of c |
    | spread | the bits of x, which may be the same for a whole row |
    | convert | x in the target's type. Floats go to integers toward zero and saturate, with 0 for NaN. |
    | least, greatest | of integers |
    | floor, ceil, round | of floats, with ties to even |
    | truncating_divide, floor_divide, fmod, remainder | as in NumPy, with 0 for an integer over 0 |
    """

    function: str
    shape: tuple[int, ...]
    sources: tuple[View, ...]
    target: View
    finish: Finish | None = None
    """None where the function gives the values to store."""
    numbers: NDArray[Any] = np.zeros(1, np.int32)


class Alignment(NamedTuple):
    """An 8-bit value x in the fixed point of a sum. With X = x - zero:

    h = X * high + (X * low + nudge >> 11), then sign * (h + half + (h >> 31 & away) >> shift).
    """

    zero: Any
    high: Any
    low: Any
    nudge: Any
    half: Any
    away: Any
    shift: Any
    sign: Any


def broadcast_map(
    function: str,
    sources: Sequence[tuple[Buffer, tuple[int, ...]]],
    target: Buffer,
    finish: Finish | None = None,
    numbers: Any = (0,),
) -> Map:
    """A map over buffers of these shapes, broadcast as in NumPy, with as few axes as they allow."""
    rank = max(len(shape) for _, shape in sources)
    shapes = [(1,) * (rank - len(shape)) + shape for _, shape in sources]
    sizes: list[int] = []
    varying: list[tuple[bool, ...]] = []
    for lengths in zip(*shapes, strict=True):
        varies = tuple(length > 1 for length in lengths)
        if varying and varies == varying[-1]:
            sizes[-1] *= max(lengths)
        elif any(varies):
            sizes.append(max(lengths))
            varying.append(varies)
    if not sizes:
        sizes, varying = [1], [(True,) * len(sources)]

    def view(buffer: Buffer, varies: Sequence[bool]) -> View:
        own = [size if kept else 1 for size, kept in zip(sizes, varies, strict=True)]
        return View(buffer, tuple(math.prod(own[axis + 1 :]) * kept for axis, kept in enumerate(varies)))

    views = tuple(map(view, (buffer for buffer, _ in sources), zip(*varying, strict=True)))
    numbers = numbers if isinstance(numbers, np.ndarray) else np.array(numbers, np.int32)
    return Map(function, tuple(sizes), views, view(target, [True] * len(sizes)), finish, numbers)


def flat_map(
    function: str, source: Buffer, target: Buffer, finish: Finish | None = None, numbers: Any = (0,)
) -> Map:
    return broadcast_map(function, [(source, (source.size,))], target, finish, numbers)


class Transpose(NamedTuple):
    """From (outer, rows, columns) to (outer, columns, rows)."""

    outer: int
    rows: int
    columns: int
    source: Buffer
    target: Buffer


class Gather(NamedTuple):
    """From (outer, size, inner) to (outer, indices, inner). Every index is in range(size)."""

    outer: int
    size: int
    inner: int
    indices: NDArray[np.int64]
    source: Buffer
    target: Buffer


class Pick(NamedTuple):
    """From (batches, outer, *sizes, inner) to (batches, outer, count, inner), by indices that are computed.

    Those are (len(sizes), batches, count). Each is clamped from -size to size - 1, and counts from the end if
    it is negative. The product of the sizes fits int32.
    """

    batches: int
    outer: int
    sizes: tuple[int, ...]
    count: int  # type: ignore[assignment]
    inner: int
    indices: Buffer
    source: Buffer
    target: Buffer


WEIGHT_BITS = 10
"""The weights of "exact_weighted" have at most so many bits after the point."""


class Taps(NamedTuple):
    """One axis of a window. Output i reads `counts[i]` neighbours from `first[i]` on, inside the input."""

    size: int
    first: NDArray[np.int64]
    counts: NDArray[np.int64]
    weights: NDArray[np.float64]
    """(outputs, taps) for a weighted sum. For the means (outputs, 1): this axis's factor of the divisor n."""


class Windowed(NamedTuple):
    """From (outer, rows, columns, inner) to the same with each axis's outputs. With X = x - zero:

    | function | gives |
    |---|---|
    | max | the largest x, stored as it is if there is no `finish` |
    | weighted | scale * sum(X * weights) |
    | exact_weighted | zero + sum(X * weights), without error and with ties away from 0 |
    | bilinear | the sum of x * row's weight * column's weight, plus 0.5 and rounded down |
    | mean | scale * sum(X) / n |
    | exact_mean | round(sum(X) / n + offset), without error |
    | root_mean | scale * sqrt(sum(X**2) / n) |
    | normalize | scale * X * (offset + coefficient * sum(X**2)) ** -power, over a centred window |

    "exact_weighted" and "bilinear" store bytes with no `finish`, and each axis's weights add up to 1.
    "bilinear" always has two taps: the first input and the last, which may be the same. It rounds each
    product and sum to float32, and goes down the first column before the second.
    """

    function: str
    outer: int
    rows: Taps
    columns: Taps
    inner: int
    source: Buffer
    target: Buffer
    finish: Finish | None
    zero: int = 0
    scale: float = 1.0
    offset: float = 0.0
    coefficient: float = 0.0
    power: float = 0.0


class Reduce(NamedTuple):
    """From (outer, size, inner) to (outer, ceil(size / chunk), inner), as floats or int32.

    With X = x - zero, it gives the "max" of X, the "sum" of X or of its "squares", or for floats the
    "negated_max", which is the max of -X. Floats are then scaled.
    """

    function: str
    outer: int
    size: int
    inner: int
    chunk: int
    source: Buffer
    target: Buffer
    zero: int
    scale: float

    @property
    def chunks(self) -> int:
        return -(-self.size // self.chunk)


class ArgMax(NamedTuple):
    """Where the first largest value lies along the middle of (outer, size, inner). NaN counts as -inf."""

    outer: int
    size: int
    inner: int
    source: Buffer
    target: Buffer
    largest: bool
    """Otherwise the values are negated first."""


class Rank(NamedTuple):
    """From (lines, size) to (lines, count): the indices of the best values, in the order of `ArgMax`."""

    lines: int
    size: int
    count: int  # type: ignore[assignment]
    largest: bool
    source: Buffer
    target: Buffer


class Suppress(NamedTuple):
    """Non-maximum suppression, from (images, boxes, 4) and (images, classes, boxes) to (images, count)."""

    images: int
    classes: int
    boxes: int
    count: int  # type: ignore[assignment]
    per_class: int
    iou_threshold: float
    least_key: int
    """Of a score that may be kept. An integer is its own key. A float's is its sign times its other bits."""
    corners: Buffer
    scores: Buffer
    target: Buffer


class Softmax(NamedTuple):
    """Along the middle of (outer, size, inner): scale * exp(sharpness * (x - max)), normalized."""

    outer: int
    size: int
    inner: int
    source: Buffer
    target: Buffer
    finish: Finish | None
    """None with `powers`."""
    sharpness: float
    scale: float
    powers: Buffer | None
    """For LiteRT's integer method: exp(-sharpness * i) in Q31, for i in range(256)."""


class Normalize(NamedTuple):
    """finish(gain * (x - mean) / sqrt(variance + eps) + offset), over each of `outer` lines of `size`.

    The gain and the offset are one line each, in the dtype of the source. Unless `centred`, the mean is 0.
    """

    outer: int
    size: int
    source: Buffer
    gain: Buffer
    offset: Buffer
    target: Buffer
    finish: Finish
    eps: float
    centred: bool

    @property
    def inner(self) -> int:
        return 1


class MatMul(NamedTuple):
    """Products of (rows, depth) and (depth, width) matrices, which both have the dtype of the sums."""

    batch: int
    rows: int
    depth: int
    width: int
    left: Buffer
    """It may hold one matrix for all the products."""
    right: Buffer
    target: Buffer
    finish: Finish

    @property
    def left_pitch(self) -> int:
        """From one product's left matrix to the next one's."""
        return self.rows * self.depth * (self.left.size > self.rows * self.depth)

    @property
    def as_convolution(self) -> "Gemm":
        """One with the same work, to choose a tile by. Each product is a group."""
        sizes = (self.batch, self.depth, self.width)
        return Gemm(self.rows, POINT, POINT, *sizes, False, self.left, self.target, self.finish)


class Gemm(NamedTuple):
    """A convolution of NHWC buffers, with the constants' (KH, KW, depth, groups * width) weights."""

    batch: int
    rows: Window
    columns: Window
    groups: int
    depth: int
    width: int
    direct: bool
    """Windows are read where they lie, not gathered into rows first."""
    source: Buffer
    target: Buffer
    finish: Finish
    zero: int = 0
    weights_quant: Quantization | None = None
    weights_dtype: np.dtype[Any] | None = None
    """As the caller gave them. The constants hold floats in the dtype of the sums."""
    kept_taps: tuple[range, range] | None = None
    """The rows and columns of the weights that the windows have, if not all."""
    residual: Buffer | None = None
    """Floats for each pixel, which are added to its first channels before the activation."""
    pitch: int = 0
    """From one pixel of the target to the next, if that has room for more channels."""

    @property
    def pixels(self) -> int:
        return self.batch * self.rows.out * self.columns.out

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def largest_sum(self) -> int:
        """Of 8-bit products."""
        return 255 * 255 * self.taps * self.depth

    @property
    def signed_weights_zero(self) -> Any:
        """The zero point of 8-bit weights once they are signed bytes."""
        assert self.weights_quant is not None
        return self.weights_quant.zero_point - 128 * (self.weights_dtype == np.uint8)

    def centred(self, sums: NDArray[np.int32]) -> NDArray[np.int32]:
        """The sums of each output channel's 8-bit weights, with the zero point taken off each weight."""
        assert self.weights_quant is not None
        return sums - np.int32(self.taps * self.depth * self.weights_quant.zero_point)

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel reads the input pixel of its own index, and no other."""
        return all(
            (axis.kernel, axis.before, axis.out) == (1, 0, axis.size) and (axis.stride == 1 or axis.out == 1)
            for axis in (self.rows, self.columns)
        )


class TileGrid(NamedTuple):
    """Where the elements of a grid of tiles lie."""

    buffer: Buffer
    strides: tuple[int, int, int, int, int]
    """By image, row and column of tiles, and row and column within a tile."""
    offset: int = 0
    rows: tuple[int, int, int] = (0, 0, 8)
    columns: tuple[int, int, int] = (0, 0, 8)
    """(step, before, size): element i of tile t exists if 0 <= t * step + i - before < size."""


Matrix = tuple[tuple[float, ...], ...]


class TileTransform(NamedTuple):
    """target = finish(left @ source @ right.T + bias) for each tile and channel. Missing sources are 0."""

    left: Matrix
    right: Matrix
    grid: tuple[int, int, int]
    """Images, and rows and columns of tiles."""
    channels: int
    source: TileGrid
    target: TileGrid
    finish: Finish
    bias: Buffer | None = None


class Winograd(NamedTuple):
    """A convolution as a product between two transforms. The buffers between them go tile by tile."""

    inward: TileTransform
    product: Gemm
    outward: TileTransform
    filters: TileTransform
    """From the constants' weights to those of `product`."""


class Sliding(NamedTuple):
    """The sizes of a depthwise convolution whose tensors are dense."""

    batch: int
    channels: int
    multiplier: int
    rows: Window
    columns: Window
    channels_last: bool


class GradInput(NamedTuple):
    """From the gradient of its result to that of its input."""

    sliding: Sliding
    source: Buffer
    weights: Buffer
    """(KH, KW, M, C), in the dtype of the sums."""
    target: Buffer


class GradWeights(NamedTuple):
    """To (KH * KW + 1, M, C) in the dtype of the sums: the gradient of each tap, then of the bias."""

    sliding: Sliding
    x: Buffer
    gradient: Buffer
    target: Buffer


Stage = (
    Depthwise
    | Map
    | Transpose
    | Gather
    | Pick
    | Windowed
    | Reduce
    | ArgMax
    | Rank
    | Suppress
    | Softmax
    | Normalize
    | MatMul
    | Gemm
    | TileTransform
    | Winograd
    | GradInput
    | GradWeights
)


def without_dead_taps(stage: Any) -> Any:
    """A dilated window can be wider than its image, so that its outer taps only ever read zeros."""
    if not isinstance(stage, (Depthwise, Gemm)):
        return stage
    if isinstance(stage, Depthwise) and (
        stage.kept_taps is not None or stage.is_separable or "D" in stage.axes
    ):
        return stage
    (rows, kept_rows), (columns, kept_columns) = (
        axis.live() if axis.dilation > 1 else (axis, range(axis.kernel))
        for axis in (stage.rows, stage.columns)
    )
    if (rows.kernel, columns.kernel) == (stage.rows.kernel, stage.columns.kernel):
        return stage
    changes: dict[str, Any] = {"rows": rows, "columns": columns, "kept_taps": (kept_rows, kept_columns)}
    if isinstance(stage, Gemm):
        return stage._replace(**changes, direct=stage.direct and rows.kernel * columns.kernel > 1)
    return replace(stage, **changes) if stage.padding_mode == "constant" else stage
