"""Quantizing real values on the host."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from dwconv.core.arguments import choice, flag, integer, numpy_dtype
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.quantization import INTEGER_RANGES, Quantization, whole_quantization
from dwconv.core.rounding import PROFILES
from dwconv.core.tensor import QTensor, Tensor, as_array, join


def quantize(
    x: Tensor,
    scale: ArrayLike | Quantization | None = None,
    zero_point: ArrayLike | None = None,
    *,
    dtype: DTypeLike = "uint8",
    axis: int | None = None,
    symmetric: bool = False,
    rounding: str = "tflite",
) -> QTensor:
    """Turn real values into integers: `clamp(round(x / scale) + zero_point)`, dividing in float32.

    Args:
        x: Real numbers of any shape, on the host.
        scale: One number, or one for each index along `axis`. A `Quantization`, such as that of a model's
            input, also sets `zero_point` and `axis`. With None, the range of `x`, widened to hold 0, sets the
            scale and the zero point.
        zero_point: The integer that stands for 0, or one for each index along `axis`. It needs a `scale`, and
            is 0 by default.
        dtype: uint8, int8, int16 or int32.
        axis: The axis of the channels, if each is to have its own scale.
        symmetric: Puts the zero point in the middle of the type's range: 0 if it is signed, and 128 for
            uint8.
        rounding: Ties go to even under "onnx", and away from zero under the other names.

    Returns:
        A `QTensor` of the shape of `x`.

    Raises:
        TypeError: `x` is on a device or holds no real numbers, or `dtype` is none of the four.
        ValueError: `x` holds NaN, a scale is not above 0, or a zero point is outside the type's range.

    Example:
        >>> q = dwconv.quantize([-1.0, 0.0, 1.5], 0.5, 128)
        >>> q.values.tolist(), q.dequantize().tolist()
        ([126, 128, 131], [-1.0, 0.0, 1.5])
    """
    if isinstance(scale, Quantization):
        given = whole_quantization(scale, zero_point is None and axis is None)
        scale, zero_point, axis = given.scale, given.zero_point, given.axis
    profile = PROFILES[choice("rounding", rounding, PROFILES)]
    integers, symmetric = integer_dtype(dtype), flag("symmetric", symmetric)
    low, high = INTEGER_RANGES[integers]
    centre = (low + high + 1) // 2
    with np.errstate(over="ignore"):
        real = _host_only("x", as_array("x", x)).astype(np.float32, copy=False)
    if np.isnan(real).any():
        raise ArgumentValueError("x must hold no NaN, which has no quantized value")
    if symmetric and zero_point is not None and np.any(np.asarray(zero_point, object) != centre):
        raise ArgumentValueError(f"zero_point must be {centre} for symmetric {integers}, got {zero_point}")
    if symmetric:
        zero_point = centre
    if scale is None:
        if zero_point is not None and not symmetric:
            raise ArgumentValueError(f"zero_point needs a scale, got zero_point={zero_point} and scale=None")
        scale, zero_point = _fit(real, axis, low, high, centre if symmetric else None)
    quant = Quantization(scale, 0 if zero_point is None else zero_point, axis)
    quant.check_fits(real.shape, integers)
    if not np.all(quant.scale):
        raise ArgumentValueError(f"scale must be above 0 in float32, got {scale}")
    with np.errstate(over="ignore", under="ignore"):
        steps = profile.round(real / quant.along_axis(quant.scale, real.ndim))
    shifted = np.asarray(steps, np.float64) + quant.along_axis(quant.zero_point, real.ndim)
    result: QTensor = join(np.asarray(np.clip(shifted, low, high), integers), quant)
    return result


def _fit(
    real: NDArray[np.float32], axis: int | None, low: int, high: int, centre: int | None
) -> tuple[Any, Any]:
    """The scale and zero point whose range just holds `real` and 0."""
    others = None
    if axis is not None:
        kept = integer("axis", axis, -real.ndim, real.ndim - 1) % real.ndim
        others = tuple(other for other in range(real.ndim) if other != kept)
    least, most = (
        np.asarray(real.min(others, initial=0), np.float64),
        np.asarray(real.max(others, initial=0), np.float64),
    )
    if not np.isfinite(most - least).all():
        raise ArgumentValueError("x must be finite in float32 for a scale to be chosen, got an infinity")
    scale = (most - least) / (high - low) if centre is None else np.maximum(most, -least) / (high - centre)
    scale = np.where(scale > 0, np.maximum(scale, np.finfo(np.float32).tiny), 1).astype(np.float32)
    if centre is not None:
        return scale, centre
    return scale, np.clip(np.rint(low - least / scale), low, high).astype(np.int64)


def integer_dtype(dtype: Any) -> np.dtype[Any]:
    integers = numpy_dtype("dtype", dtype)
    if integers not in INTEGER_RANGES:
        raise ArgumentTypeError(f"dtype must be uint8, int8, int16 or int32, got {integers}")
    return integers


def _host_only(name: str, values: Any) -> NDArray[Any]:
    if not isinstance(values, np.ndarray):
        raise ArgumentTypeError(f"{name} must be on the host, got a device array: use dwconv.gpu.to_host")
    return values
