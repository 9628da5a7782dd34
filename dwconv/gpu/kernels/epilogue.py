"""The host's side of elements.cl and epilogue.cl: their build options, arguments and per-channel numbers."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.epilogue import Epilogue, Requantization

FILES = ("primitives", "elements", "epilogue")


def defines(
    input_dtype: np.dtype[Any], epilogue: Epilogue, requant: Requantization | None
) -> dict[str, object]:
    """Only kinds are built in. Bounds, scales and zero points are arguments."""
    activation = epilogue.activation
    kind = activation.name.upper()
    if activation.bounds is not None and kind != "IDENTITY":
        kind = "CLAMP"
    if requant is not None and requant.table is not None:
        kind = "TABLE"
    return {
        "INPUT": input_dtype.name.upper(),
        "OUTPUT": epilogue.dtype.name.upper(),
        "ACTIVATION": kind,
        "ROUNDING": requant.rule.upper().replace("-", "_") if requant else 0,
    }


def argument(epilogue: Epilogue, requant: Requantization | None, channels: int) -> bytes:
    """The `Epilogue` struct."""
    activation = epilogue.activation
    b, a = activation.bounds or (activation.b, activation.a)
    with np.errstate(over="ignore", under="ignore"):
        reals = np.array([a, b], np.float64 if epilogue.dtype == np.float64 else np.float32)
    integers = (requant.zero_point, requant.low, requant.high) if requant else (0, 0, 0)
    return reals.tobytes() + struct.pack("4i", *integers, channels)


def integer_numbers(
    bias: NDArray[Any], offset: NDArray[Any] | int, reach: NDArray[Any], requant: Requantization | None
) -> NDArray[np.uint8]:
    """The rows of `numbers`. Sums begin at bias + offset, and end at most `reach` from the bias."""
    bias = bias.astype(np.int64)
    rows = np.zeros((7, len(bias)), np.int64)
    start, multiplier, nudge, quick_shift, plain_bias, left, right = rows
    start[:], plain_bias[:] = bias + offset, bias
    largest = np.abs(bias) + reach
    if requant is not None and requant.rule.startswith("float"):
        multiplier[:] = requant.multiplier.view(np.int32)
        quick_shift[:] = largest < 2**31
    elif requant is not None:
        multiplier[:], left[:], right[:] = requant.mantissa, requant.left, requant.right
        shift = np.where(multiplier == 0, 1, right)
        nudge[:] = (1 << shift >> 1) + (requant.zero_point << shift)
        quick_shift[:] = np.where((largest < 2**30) & (np.abs(nudge) < 2**30), shift, 0)
    packed = rows.astype(np.uint32).view(np.uint8).ravel()
    if requant is None or requant.table is None:
        return packed
    return np.concatenate([packed, requant.table.view(np.uint8)])
