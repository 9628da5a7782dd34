"""From int32 sums to 8-bit results, one step at a time as the runtimes do it."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.epilogue import Epilogue
from dwconv.core.tensor import TensorInfo
from dwconv.reference.kernels.activations import activate


def saturate(values: NDArray[Any], dtype: Any) -> NDArray[Any]:
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(np.asarray(values, np.float64), limits.min, limits.max), np.int64)


def requantize(sums: NDArray[Any], x_scale: Any, weights_scale: Any, epilogue: Epilogue) -> NDArray[Any]:
    """`sums` has its channels last."""
    precision = precision_of(epilogue.rounding)
    multipliers = precision(x_scale) * np.asarray(weights_scale, precision) / precision(epilogue.target.scale)
    return finish(rescale(sums, multipliers, epilogue.rounding), epilogue)


def precision_of(rounding: str) -> Any:
    return np.float64 if rounding.startswith("tflite") else np.float32


def rescale(sums: NDArray[Any], multipliers: Any, rounding: str) -> NDArray[Any]:
    # Past 2**30 nothing changes, since every sum but 0 saturates; an infinity would make 0 a NaN.
    return np.asarray(_RULES[rounding](sums, np.minimum(multipliers, 2**30)))


def to_integers(steps: NDArray[Any], rounding: str) -> NDArray[Any]:
    steps = np.clip(np.nan_to_num(steps), -(2**20), 2**20)
    return np.asarray(np.rint(steps) if rounding == "onnx" else away(steps))


def finish_sums(spec: Any, sums: NDArray[Any]) -> NDArray[Any]:
    """For sums of products that have their channels last, and the bias."""
    if spec.weights_quant is None:
        return activate(sums, spec.epilogue.activation)
    sums = saturate(sums, np.int32)
    if spec.epilogue.quant is None:
        return sums
    return requantize(sums, spec.input.quant.scale, spec.weights_quant.scale, spec.epilogue)


def finish_values(values: NDArray[Any], info: TensorInfo, epilogue: Epilogue) -> NDArray[Any]:
    """For `centred` values of a tensor."""
    if info.quant is None:
        return activate(values, epilogue.activation)
    return requantize(values, info.quant.scale, 1, epilogue)


def finish_reals(real: NDArray[Any], epilogue: Epilogue) -> NDArray[Any]:
    """The result, of any dtype, for real values in float64."""
    if epilogue.quant is None:
        return activate(real, epilogue.activation)
    return finish(to_integers(real / np.float64(epilogue.target.scale), epilogue.rounding), epilogue)


def finish(steps: NDArray[Any], epilogue: Epilogue) -> NDArray[Any]:
    """The result for whole steps of the epilogue's target."""
    activation, first, final = epilogue.activation, epilogue.target, epilogue.quant
    assert final is not None
    values = saturate(steps + first.zero_point, epilogue.dtype)

    def quantize(real: NDArray[Any]) -> NDArray[Any]:
        return saturate(to_integers(real / final.scale, epilogue.rounding) + final.zero_point, epilogue.dtype)

    if activation.quant is None:
        low, high = quantize(np.array(activation.bounds, np.float32))
        return np.asarray(np.clip(values, low, high))
    return quantize(activate(np.float64(first.scale) * (values - first.zero_point), activation))


def away(real: NDArray[Any]) -> NDArray[Any]:
    size = np.abs(real)
    return np.asarray(np.copysign(np.floor(size) + (size - np.floor(size) >= 0.5), real))


def _decompose(multiplier: float) -> tuple[int, int]:
    fraction, exponent = math.frexp(multiplier)
    mantissa = math.floor(Fraction(fraction) * 2**31 + Fraction(1, 2))
    if mantissa == 2**31:
        mantissa, exponent = mantissa // 2, exponent + 1
    return (mantissa, exponent) if exponent >= -31 else (0, 0)


decompose = np.vectorize(_decompose, otypes=[np.int64, np.int64])


def round_twice(sums: NDArray[Any], mantissa: Any, exponent: Any) -> Any:
    # The same as shifting the sum up first, without passing int64.
    first = 2 ** (31 - np.maximum(exponent, 0))
    high = (sums * mantissa + first // 2) // first
    divisor = 2 ** np.maximum(-exponent, 0)
    return np.sign(high) * ((np.abs(high) + divisor // 2) // divisor)


def round_once(sums: NDArray[Any], mantissa: Any, exponent: Any) -> Any:
    divisor = 2 ** (31 - exponent)
    return (sums * mantissa + divisor // 2) // divisor


FIXED_POINT_RULES = {
    "tflite": round_twice,
    "acl": round_twice,
    "tflite-single": round_once,
    "tflite-micro": round_twice,
}
_RULES: dict[str, Any] = {
    **{
        name: lambda sums, multipliers, rule=rule: rule(sums, *decompose(np.asarray(multipliers, np.float64)))
        for name, rule in FIXED_POINT_RULES.items()
    },
    "onnx": lambda sums, multipliers: np.rint(sums.astype(np.float32) * multipliers),
    "acl-float": lambda sums, multipliers: away(sums.astype(np.float32) * multipliers),
}
