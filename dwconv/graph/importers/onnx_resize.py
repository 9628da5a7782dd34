"""ONNX's Resize and Upsample.

In every mode, output i of an axis lies at start + i * step in the input. Both are kept as fractions, since
in floats a position on a tie falls to either side.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dwconv.core.arguments import axis_of
from dwconv.core.errors import ModelError, UnsupportedOperatorError
from dwconv.graph.importers.common import along, data_of, integers
from dwconv.graph.importers.onnx_values import Operator
from dwconv.graph.nodes import Value
from dwconv.ops.resize import Grid, nearest_indices

_HALF, _MAX_SIDE = Fraction(1, 2), 2**20
_UNCHANGED = Grid(Fraction(0), Fraction(1))
_MODES = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("asymmetric", "align_corners", "tf_crop_and_resize"),
)
_NEAREST: dict[str, Callable[[Fraction], Fraction]] = {
    "round_prefer_floor": lambda least: _HALF - least,
    "round_prefer_ceil": lambda least: _HALF,
    "floor": lambda least: Fraction(0),
    "ceil": lambda least: 1 - least,
}
"""What to add to a position before rounding it down, where all are multiples of `least`, as is a half."""


class _Axis(NamedTuple):
    size: int
    """Of the result."""
    grid: Grid


def resize(op: Operator) -> Value:
    """Also Upsample, which is the Resize of opset 10."""
    x, is_old = op.x, op.opset < 11
    is_nearest = op.insist("mode", "nearest", "linear", "bilinear") == "nearest"
    mode = "asymmetric" if is_old else op.insist("coordinate_transformation_mode", *_MODES)
    axes = [axis_of("axes", axis, x.shape) for axis in op.get("axes") or range(len(x.shape))]
    if len(set(axes)) < len(axes):
        raise ModelError(f"axes must name each axis once, got {op.get('axes')}")
    sizes, scales = _target(op, axes)
    # Each of these has no effect outside the modes that read it below. Without antialiasing, a linear
    # filter gives the same whether it excludes what lies outside or repeats the edge.
    op.ignore(1, "antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value", "nearest_mode")
    if is_nearest or min(scales, default=1) < 1:
        op.insist("antialias", 0)
    if is_nearest:
        op.insist("exclude_outside", 0)
    is_crop = mode == "tf_crop_and_resize"
    whole = [Fraction(end) for end in (0, 1) for _ in axes]
    roi = _fractions(op.input(1), "roi", len(whole)) if is_crop else whole

    changed, flipped, padding = {}, [], [(0, 0)] * len(x.shape)
    for axis, size, scale, *ends in zip(axes, sizes, scales, roi, roi[len(axes) :], strict=False):
        length = x.shape[axis]
        if scale == 1 and ends == [0, 1]:
            continue
        if not 0 <= size <= _MAX_SIDE:
            raise ModelError(f"sizes must be from 0 to 2**20, got {sizes}")
        start, step = _grid(mode, length, size, scale, *ends)
        before, after = _outside(Grid(start, step), length, size) if is_crop else (0, 0)
        padding[axis], size, start = (before, after), size - before - after, start + before * step
        if step < 0:
            start, step = start + (size - 1) * step, -step
            flipped.append(axis)
        if is_nearest:
            way = ("ceil" if scale < 1 else "floor") if is_old else op.insist("nearest_mode", *_NEAREST)
            start += _NEAREST[way](Fraction(1, math.lcm(2, start.denominator, step.denominator)))
        changed[axis] = _Axis(size, Grid(start, step))

    x = _resampled(op, changed, is_nearest)
    for axis in flipped:
        x = along(op.graph, x, axis, slice(None, None, -1))
    if not np.any(padding):
        return x
    value = op.get("extrapolation_value", 0.0)
    if x.quant is not None and not op.ending:  # plain integers to ONNX
        value = (value - x.quant.zero_point) * float(x.quant.scale)
    return op.graph.pad(x, padding, value=value)


def _fractions(value: Value, what: str, count: int) -> list[Fraction]:
    data = data_of(value, what)
    if data.shape != (count,) or not np.isfinite(data).all():
        raise ModelError(f"{what} must be {count} finite numbers, got {data.ravel()[:16].tolist()}")
    return [Fraction(number) for number in data.tolist()]


def _target(op: Operator, axes: Sequence[int]) -> tuple[list[int], list[Fraction]]:
    """The size of the result and the scale, for each of these axes."""
    lengths = [op.x.shape[axis] for axis in axes]
    policy = op.insist("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    given = [op.optional(1), None] if op.opset < 11 else [op.optional(2), op.optional(3)]
    if op.opset < 9:
        given[0] = Value.of("scales", np.float32(op.required("scales")))
    factors, targets = (value if value is not None and value.nbytes else None for value in given)
    if factors is not None and targets is None:
        scales = _fractions(factors, "scales", len(axes))
        if min(scales) <= 0:
            raise ModelError(f"scales must be positive, got {list(map(float, scales))}")
        return [math.floor(length * scale) for length, scale in zip(lengths, scales, strict=True)], scales
    if targets is None or factors is not None:
        raise ModelError("one of scales and sizes must be given, and not both")
    if targets.shape != (len(axes),):
        raise ModelError(f"sizes must be {len(axes)} integers, got shape {targets.shape}")
    sizes = integers(targets, "sizes")
    if any(size < 0 or (size and not length) for length, size in zip(lengths, sizes, strict=True)):
        raise ModelError(f"sizes must not be negative, nor fill an empty axis of {op.x.shape}, got {sizes}")
    scales = [
        Fraction(size if length else 1, length or 1) for length, size in zip(lengths, sizes, strict=True)
    ]
    if policy == "stretch":
        return sizes, scales
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [math.floor(length * scale + _HALF) for length in lengths], [scale] * len(axes)


def _grid(mode: str, length: int, size: int, scale: Fraction, low: Fraction, high: Fraction) -> Grid:
    """`low` and `high` bound the region of interest, as fractions of the input."""
    if not size or (size == 1 and mode in ("pytorch_half_pixel", "align_corners")):
        return Grid(Fraction(0), Fraction(0))
    if mode in ("align_corners", "tf_crop_and_resize"):
        first, span = low * (length - 1), (high - low) * (length - 1)
        return Grid(first, span / (size - 1)) if size > 1 else Grid(first + span / 2, Fraction(0))
    starts = {
        "asymmetric": Fraction(0),
        "tf_half_pixel_for_nn": _HALF / scale,
        "half_pixel_symmetric": (length - 1 - (size - 1) / scale) / 2,
    }
    return Grid(starts.get(mode, _HALF / scale - _HALF), 1 / scale)


def _outside(grid: Grid, length: int, size: int) -> tuple[int, int]:
    """How many of the first outputs lie outside the input, and how many of the last."""
    numerators, denominator = grid.positions(size)
    inside = np.flatnonzero((numerators >= 0) & (numerators <= (length - 1) * denominator))
    return (int(inside[0]), size - 1 - int(inside[-1])) if len(inside) else (size, 0)


def _resampled(op: Operator, changed: dict[int, _Axis], is_nearest: bool) -> Value:
    """One node resizes two neighbouring axes, as the rows and columns of images."""
    graph, x = op.graph, op.x
    graph._spend(8 * sum(size for size, _ in changed.values()))
    shape = [changed[axis].size if axis in changed else length for axis, length in enumerate(x.shape)]
    is_plain = x.quant is None and x.dtype.kind != "f"
    if is_plain and changed and not is_nearest:
        raise UnsupportedOperatorError(f"with mode='linear' on {x.dtype}")
    if 0 in shape:
        return graph.reshape(along(graph, x, shape.index(0), slice(0)), shape, **op.ending)
    if is_plain or not changed:
        for axis, (size, grid) in changed.items():
            x = graph.gather(x, Value.of("indices", nearest_indices(x.shape[axis], size, grid)), axis)
        quant = op.ending.get("out_quant", x.quant)
        return x if quant == x.quant else graph.requantize(x, quant)
    if x.quant is not None and not is_nearest and max(changed) - min(changed) > 1:
        raise UnsupportedOperatorError(f"with mode='linear' on {x.dtype} along axes {sorted(changed)}")
    while changed:
        first, own = min(*changed, len(x.shape) - 2), x.shape
        rows, columns = (1, *own)[first + 1 : first + 3]  # A vector is an image of one row.
        pair = changed.pop(first, _Axis(rows, _UNCHANGED)), changed.pop(first + 1, _Axis(columns, _UNCHANGED))
        is_image = len(own) == 4 and first > 0
        if not is_image:
            x = graph.reshape(x, (-1, rows, columns, math.prod(own[first + 2 :])))
        layout = "NCHW" if is_image and first == 2 else "NHWC"
        (sizes, grids), method = zip(*pair, strict=True), "nearest" if is_nearest else "bilinear"
        x = graph.resize(x, sizes, method=method, sampling=grids, layout=layout, **op.ending)
        if not is_image:
            x = graph.reshape(x, (*shape[: first + 2], *own[first + 2 :]))
    return x
