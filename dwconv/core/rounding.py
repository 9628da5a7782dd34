"""Rounding profiles: how each runtime turns a real multiplier and an int32 sum into an integer."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Rule = Literal["double", "single", "float-even", "float-away", "float64-away"]
INTEGER_RULES = ("double", "single")
"""The rules that take an integer multiplier and a shift."""


class Profile(NamedTuple):
    precision: type[np.floating[Any]]
    """In which the multiplier sx * sw / sy is formed."""
    rule: Rule
    ties_to_even: bool
    """When a real value is quantized. Otherwise ties go away from zero."""

    def round(self, real: Any) -> Any:
        if self.ties_to_even:
            return np.rint(real)
        fraction, whole = np.modf(real)
        return whole + np.sign(real) * (np.abs(fraction) >= 0.5)

    def multiplier(self, exact_scale: Any, out_scale: Any, limit: float) -> NDArray[np.float64]:
        """exact_scale / out_scale, capped at a `limit` that saturates every sum but 0."""
        with np.errstate(over="ignore", under="ignore"):
            ratio = np.asarray(exact_scale, self.precision) / self.precision(out_scale)
        return np.minimum(np.asarray(ratio, np.float64), limit)


PROFILES = {
    "tflite": Profile(np.float64, "double", ties_to_even=False),
    "onnx": Profile(np.float32, "float-even", ties_to_even=True),
    "acl": Profile(np.float32, "double", ties_to_even=False),
    "acl-float": Profile(np.float32, "float-away", ties_to_even=False),
    "tflite-single": Profile(np.float64, "single", ties_to_even=False),
    "tflite-micro": Profile(np.float64, "double", ties_to_even=False),
}


def fixed_point(multiplier: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """(q, e) with multiplier = q * 2**(e - 31) and q in [2**30, 2**31), or (0, 0) where e < -31."""
    fraction, exponent = np.frexp(multiplier)
    mantissa = np.floor(np.ldexp(fraction, 31) + 0.5).astype(np.int64)
    carry = mantissa >> 31
    mantissa, exponent = mantissa >> carry, exponent + carry
    flushed = exponent < -31
    return np.where(flushed, 0, mantissa), np.where(flushed, 0, exponent)


def rescale(sums: NDArray[np.int64], multiplier: NDArray[np.float64], profile: Profile) -> NDArray[np.int64]:
    """sums * multiplier, rounded by the profile's rule. Sums fit int32; multipliers are at most 2**30."""
    if profile.rule in ("float-even", "float-away"):
        return np.asarray(profile.round(sums.astype(np.float32) * multiplier.astype(np.float32)), np.int64)
    mantissa, exponent = fixed_point(multiplier)
    product = sums * mantissa
    if profile.rule == "single":
        return _shift_half_up(product, 31 - exponent)
    high, right = _shift_half_up(product, 31 - np.maximum(exponent, 0)), np.maximum(-exponent, 0)
    return np.asarray(np.sign(high) * _shift_half_up(np.abs(high), right))


def _shift_half_up(value: NDArray[np.int64], bits: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.asarray((value + ((1 << bits) >> 1)) >> bits)
