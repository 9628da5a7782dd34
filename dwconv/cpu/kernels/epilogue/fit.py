"""A float formula that gives the very bits of a fixed-point rounding rule, in half the instructions.

The rule is a staircase with at most 255 steps on each side of zero. So is

    trunc(|sum| * multiplier + offset), with the sign of the sum,

which a fused multiply-add that rounds toward zero computes exactly. The two are equal if each step
stands at the same sum. That leaves an interval for the offset, which is found here, step by step.
Where it is empty, as when a power of two makes ties fall differently by sign, nothing fits.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.epilogue import Requantization

_MAX_RIGHT = 15
"""Past it, steps stand at sums above 2**24, which float32 does not hold."""
_SLAB = 256


class Fit(NamedTuple):
    """Per channel. The multiplier is `high + low`."""

    high: NDArray[np.float32]
    low: NDArray[np.float32]
    offset: NDArray[np.float32]
    fits: NDArray[np.bool_]


def fit(numbers: Requantization, terms: int) -> Fit:
    scaled = numbers.mantissa << numbers.left
    usable = (numbers.right <= _MAX_RIGHT) & (scaled > 0)
    keys, channel = np.unique(np.where(usable, scaled * 16 + numbers.right, 2**34), return_inverse=True)
    slabs = [
        _fit_slab(numbers, *np.divmod(keys[at : at + _SLAB], 16), terms) for at in range(0, len(keys), _SLAB)
    ]
    high, low, offset, fits = (np.concatenate(column)[channel] for column in zip(*slabs, strict=True))
    return Fit(high, low, offset, fits & usable)


def _fit_slab(
    numbers: Requantization, scaled: NDArray[np.int64], right: NDArray[np.int64], terms: int
) -> Fit:
    # Both rules give floor((|sum| * scaled + nudge) / one), with a nudge that is 1 less for negative sums.
    one = 1 << 31 + right
    nudge = one // 2 + np.where((right > 0) & (numbers.rule == "double"), 2**30, 0)
    counts = (max(numbers.high - numbers.zero_point, 1), max(numbers.zero_point - numbers.low, 0))
    levels = np.concatenate([np.arange(count) + 1 for count in counts])[:, None]
    negative = np.repeat([0, 1], counts)[:, None]
    steps = -((nudge - negative - levels * one) // scaled)

    exact = scaled / one
    nearest = exact.astype(np.float32)
    if terms == 2:
        # sum * low + offset is rounded to a float32 below 1.
        highs, lows, margin = nearest[None], (exact - nearest).astype(np.float32), 2.0**-24
    else:
        neighbours = nearest.view(np.int32) + np.arange(-2, 3, dtype=np.int32)[:, None]
        highs, lows, margin = neighbours.view(np.float32), np.zeros_like(nearest), 0.0
    multipliers = highs.astype(np.float64) + lows
    shortfalls = levels - steps * multipliers[:, None]
    least = np.maximum(shortfalls.max(axis=1), 0) + margin
    beyond = np.minimum(shortfalls.min(axis=1) + multipliers, 1) - margin
    best = (beyond - least).argmax(axis=0), np.arange(len(scaled))
    offset = ((least[best] + beyond[best]) / 2).astype(np.float32)
    return Fit(highs[best], lows, offset, (least[best] <= offset) & (offset < beyond[best]))
