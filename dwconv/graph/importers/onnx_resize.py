"""ONNX's Resize and Upsample."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dwconv.core.errors import ModelError, UnsupportedOperatorError
from dwconv.core.operators.resize import SAMPLINGS, nearest_taps
from dwconv.graph.importers import gathering
from dwconv.graph.importers.common import data_of, integers
from dwconv.graph.importers.onnx_images import _as_images
from dwconv.graph.importers.onnx_values import Operator
from dwconv.graph.nodes import Value

_BILINEAR = {
    "half_pixel": "center",
    "pytorch_half_pixel": "center",
    "half_pixel_symmetric": "center",
    "asymmetric": "top_left",
    "align_corners": "align_corners",
}
_POSITIONS: dict[str, Callable[[Any, int, int, Any], Any]] = {
    "asymmetric": lambda index, size, out, scale: index / scale,
    "half_pixel": lambda index, size, out, scale: (index + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda index, size, out, scale: ((index + 0.5) / scale - 0.5) * (out > 1),
    "tf_half_pixel_for_nn": lambda index, size, out, scale: (index + 0.5) / scale,
    "align_corners": lambda index, size, out, scale: index * (size - 1) / max(out - 1, 1),
}
_NEAREST: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(op: Operator) -> Value:
    """Also Upsample, which is the Resize of opset 10."""
    op.insist("antialias", 0)
    # These belong to modes that are refused below, or are read below where they apply.
    op.ignore(1, 2, "cubic_coeff_a", "exclude_outside", "extrapolation_value", "nearest_mode")
    op.insist("keep_aspect_ratio_policy", "stretch")
    is_old, is_nearest = op.opset < 11, op.insist("mode", "nearest", "linear", "bilinear") == "nearest"
    mode = "asymmetric" if is_old else op.get("coordinate_transformation_mode", "half_pixel")
    if mode not in (_POSITIONS if is_nearest else _BILINEAR):
        raise UnsupportedOperatorError(f"with coordinate_transformation_mode={mode!r:.60}")
    sizes, scales = _target(op, is_old)
    if list(op.x.shape[:2]) != sizes[:2]:
        raise UnsupportedOperatorError("along the batch or the channels")
    size, ratios = ([1, *part[2:]][-2:] for part in (sizes, scales))

    def apply(x: Value) -> Value:
        axes = list(zip(x.shape[2:], size, ratios, strict=True))
        if is_nearest:
            ways = [op.insist("nearest_mode", *_NEAREST)] * 2
            if is_old:
                ways = ["ceil" if scale < 1 else "floor" for scale in ratios]
            picks = [_picks(mode, _NEAREST[way], *axis) for way, axis in zip(ways, axes, strict=True)]
            return _picked(op, x, picks)
        if mode != "align_corners" and not all(
            math.isclose(old * scale, new, rel_tol=1e-6) for old, new, scale in axes
        ):
            raise UnsupportedOperatorError("with scales that give no whole size")
        sampling = "top_left" if mode == "pytorch_half_pixel" and size == [1, 1] else _BILINEAR[mode]
        if (
            mode == "pytorch_half_pixel"
            and sampling == "center"
            and any(new == 1 < old for old, new, _ in axes)
        ):
            raise UnsupportedOperatorError("to a single row or column")
        return op.graph.resize(x, size, sampling=sampling, layout="NCHW", **op.ending)

    return _as_images(op, apply)


def _target(op: Operator, is_old: bool) -> tuple[list[int], list[float]]:
    shape, given = op.x.shape, op.optional(3)
    axes, sizes, scales = op.get("axes", range(len(shape))), list(shape), [1.0] * len(shape)
    if given is not None and given.nbytes:
        for axis, size in zip(axes, integers(given, "sizes"), strict=True):
            sizes[axis], scales[axis] = size, size / shape[axis]
    else:
        factors = op.get("scales") or data_of(op.input(1 if is_old else 2), "scales")[:64].tolist()
        for axis, scale in zip(axes, factors, strict=True):
            sizes[axis], scales[axis] = math.floor(np.float32(shape[axis]) * np.float32(scale)), scale
    if not all(0 < size <= 2**20 for size in sizes[2:]):
        raise ModelError(f"sizes must be from 1 to 2**20, got {sizes}")
    return sizes, scales


def _picks(mode: str, nearest: Callable[[Any], Any], size: int, out: int, scale: float) -> Any:
    positions = _POSITIONS[mode](np.arange(out, dtype=np.float32), size, out, np.float32(scale))
    return np.clip(nearest(positions), 0, size - 1).astype(np.int64)


def _picked(op: Operator, x: Value, picks: list[Any]) -> Value:
    """ONNX has twenty ways to pick the nearest. Most sizes make them one of ours."""
    size = [len(own) for own in picks]
    op.graph._spend(8 * sum(size))
    for sampling in SAMPLINGS:
        ours = (
            nearest_taps(length, len(own), sampling).first
            for length, own in zip(x.shape[2:], picks, strict=True)
        )
        if all(map(np.array_equal, ours, picks)):
            return op.graph.resize(x, size, method="nearest", sampling=sampling, layout="NCHW", **op.ending)
    for axis, own in enumerate(picks, 2):
        x = gathering.gather(op.graph, x, Value.of("indices", own), axis)
    quant = op.ending.get("out_quant", x.quant)
    return x if quant == x.quant else op.graph.requantize(x, quant)
