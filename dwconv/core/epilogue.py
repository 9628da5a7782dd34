"""What happens to a sum before it is stored: an activation, and for 8-bit results a requantization."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.activation import IDENTITY, Activation
from dwconv.core.errors import ArgumentValueError
from dwconv.core.quantization import INTEGER_RANGES, Quantization
from dwconv.core.rounding import PROFILES, Rule, fixed_point

MAX_MULTIPLIER = 512.0
"""From here up, every sum but 0 saturates an 8-bit result."""


class Epilogue(NamedTuple):
    dtype: np.dtype[Any]
    """Of the result: a float, uint8, int8, or int32 for raw accumulators."""
    activation: Activation
    quant: Quantization | None = None
    """Of an 8-bit result."""
    rounding: str = "tflite"

    @property
    def target(self) -> Quantization:
        """What sums are rounded to: the value before a table, or else the result."""
        assert self.quant is not None
        return self.activation.quant or self.quant


def quantized_epilogue(
    dtype: np.dtype[Any], activation: Activation, out_quant: Quantization | str | None, rounding: str
) -> Epilogue:
    """The checked epilogue of an operator whose input is 8-bit, of `dtype`."""
    if out_quant is None:
        raise ArgumentValueError(
            "out_quant must be (scale, zero_point) or 'int32' when x is quantized, got None"
        )
    if isinstance(out_quant, str):
        if activation != IDENTITY:
            raise ArgumentValueError(
                f"activation must be None with out_quant='int32', got {activation.name!r}"
            )
        return Epilogue(np.dtype(np.int32), IDENTITY)
    out_quant.check_fits((), dtype, "out_quant's zero point")
    if activation.quant is not None:
        activation.quant.check_fits((), dtype, "activation's zero point")
    elif activation.bounds is None:
        raise ArgumentValueError(
            f"activation {activation.name!r} on 8-bit values needs the quantization of the value before it: "
            f"Activation({activation.name!r}, quant=(scale, zero_point))"
        )
    return Epilogue(dtype, activation, out_quant, rounding)


@dataclass(frozen=True, eq=False)
class Requantization:
    """The numbers of y = table[clamp(rescale(sum) + zero_point, low, high)]. Arrays are per channel."""

    rule: Rule
    multiplier: NDArray[np.float32]
    """For the float rules. At most MAX_MULTIPLIER."""
    mantissa: NDArray[np.int64]
    """For the fixed-point rules: multiplier = mantissa * 2**(left - right - 31)."""
    left: NDArray[np.int64]
    right: NDArray[np.int64]
    zero_point: int
    low: int
    high: int
    table: NDArray[Any] | None
    """256 results, indexed by the clamped value's byte (`value & 255`). None for a clamp."""
    wide_multiplier: NDArray[np.float64]
    """For the float64 rule."""

    def finish(self, steps: NDArray[Any]) -> NDArray[Any]:
        """The results of a few rescaled values, for lookup tables."""
        clamped: NDArray[np.int64] = np.clip(steps + self.zero_point, self.low, self.high).astype(np.int64)
        return clamped if self.table is None else self.table[clamped & 255]


@lru_cache(maxsize=256)
def requantization(
    epilogue: Epilogue, x: Quantization, weights: Quantization, channels: int
) -> Requantization:
    """The requantization of an 8-bit result, from the scales of the two factors."""
    scales = np.broadcast_to(x.exact_scale * weights.exact_scale, channels)
    profile = PROFILES[epilogue.rounding]
    return scaled_by(epilogue, profile.multiplier(scales, epilogue.target.scale, MAX_MULTIPLIER))


def scaled_by(epilogue: Epilogue, multiplier: Any, rule: Rule | None = None) -> Requantization:
    """The requantization with one multiplier or one for each channel, by `rule` or else the profile's."""
    activation, target = epilogue.activation, epilogue.target
    multiplier = np.minimum(np.atleast_1d(np.asarray(multiplier, np.float64)), MAX_MULTIPLIER)
    mantissa, exponent = fixed_point(multiplier)
    low, high = INTEGER_RANGES[epilogue.dtype]
    table = None
    with np.errstate(over="ignore", under="ignore"):
        if activation.quant is None:
            low, high = _quantize(np.array(activation.bounds, np.float32), epilogue).tolist()
        else:
            steps = np.arange(256, dtype=np.uint8).view(epilogue.dtype).astype(np.float64) - target.zero_point
            table = _quantize(activation.tabulate(steps * target.exact_scale), epilogue)
        single = multiplier.astype(np.float32)
    left, right = np.maximum(exponent, 0), np.maximum(-exponent, 0)
    rule = rule or PROFILES[epilogue.rounding].rule
    return Requantization(
        rule, single, mantissa, left, right, target.zero_point, low, high, table, multiplier
    )


def rounding_only(epilogue: Epilogue) -> Requantization:
    """For values that are computed in floats, in steps of the target."""
    ties_to_even = PROFILES[epilogue.rounding].ties_to_even
    return scaled_by(epilogue, 1, "float-even" if ties_to_even else "float-away")


def _quantize(real: NDArray[Any], epilogue: Epilogue) -> NDArray[Any]:
    """In the precision of `real`. NaN becomes the zero point."""
    assert epilogue.quant is not None
    steps = PROFILES[epilogue.rounding].round(np.nan_to_num(real / epilogue.quant.scale))
    values: NDArray[Any] = np.clip(steps + epilogue.quant.zero_point, *INTEGER_RANGES[epilogue.dtype])
    return values.astype(epilogue.dtype)
