"""From int32 sums to 8-bit results, one step at a time as the runtimes do it."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.epilogue import Epilogue
from dwconv.reference.kernels.activations import activate


def saturate(values: NDArray[Any], dtype: Any) -> NDArray[Any]:
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(values, limits.min, limits.max), np.int64)


def requantize(sums: NDArray[Any], x_scale: Any, weights_scale: Any, epilogue: Epilogue) -> NDArray[Any]:
    """`sums` has its channels last."""
    activation, rounding, final = epilogue.activation, epilogue.rounding, epilogue.quant
    assert final is not None
    first = activation.quant or final
    precision = np.float64 if rounding.startswith("tflite") else np.float32
    multipliers = precision(x_scale) * precision(weights_scale) / precision(first.scale)
    # Past 2**30 nothing changes, since every sum but 0 saturates; an infinity would make 0 a NaN.
    multipliers = np.minimum(multipliers, precision(2**30))
    values = saturate(_RULES[rounding](sums, multipliers) + first.zero_point, epilogue.dtype)

    def quantize(real: NDArray[Any]) -> NDArray[Any]:
        steps = np.clip(np.nan_to_num(real / final.scale), -1000, 1000)
        rounded = np.rint(steps) if rounding == "onnx" else _away(steps)
        return saturate(rounded + final.zero_point, epilogue.dtype)

    if activation.quant is None:
        low, high = quantize(np.array(activation.bounds, np.float32))
        return np.asarray(np.clip(values, low, high))
    return quantize(activate(np.float64(first.scale) * (values - first.zero_point), activation))


def _away(real: NDArray[Any]) -> NDArray[Any]:
    size = np.abs(real)
    return np.asarray(np.copysign(np.floor(size) + (size - np.floor(size) >= 0.5), real))


def _decompose(multiplier: float) -> tuple[int, int]:
    fraction, exponent = math.frexp(multiplier)
    mantissa = math.floor(Fraction(fraction) * 2**31 + Fraction(1, 2))
    if mantissa == 2**31:
        mantissa, exponent = mantissa // 2, exponent + 1
    return (mantissa, exponent) if exponent >= -31 else (0, 0)


_decompose_each = np.vectorize(_decompose, otypes=[np.int64, np.int64])


def _round_twice(sums: NDArray[Any], multipliers: Any) -> Any:
    mantissa, exponent = _decompose_each(np.float64(multipliers))
    shifted = saturate(sums * 2 ** np.maximum(exponent, 0), np.int32)
    high = (shifted * mantissa + 2**30) // 2**31
    divisor = 2 ** np.maximum(-exponent, 0)
    return np.sign(high) * ((np.abs(high) + divisor // 2) // divisor)


def _round_once(sums: NDArray[Any], multipliers: Any) -> Any:
    mantissa, exponent = _decompose_each(np.float64(multipliers))
    divisor = 2 ** (31 - exponent)
    return (sums * mantissa + divisor // 2) // divisor


_RULES: dict[str, Any] = {
    "tflite": _round_twice,
    "acl": _round_twice,
    "tflite-single": _round_once,
    "onnx": lambda sums, multipliers: np.rint(sums.astype(np.float32) * multipliers),
    "acl-float": lambda sums, multipliers: _away(sums.astype(np.float32) * multipliers),
}
