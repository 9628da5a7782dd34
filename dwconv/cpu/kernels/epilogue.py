"""From sums to stored values: the activation, or the requantization, that every kernel ends with.

`EpilogueForm` is what gets compiled. Scales, zero points and bounds are data: `settings` for the
layer, and `channel_words` for each channel.
"""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.epilogue import Epilogue, Requantization
from dwconv.cpu.kernels.activations import FUNCTIONS
from dwconv.cpu.kernels.vector.code import Code
from dwconv.cpu.kernels.vector.instructions import (
    look_up, multiply_high, narrow_to_bytes, narrow_to_float16, round_to_even,
)  # fmt: skip
from dwconv.cpu.kernels.vector.memory import load
from dwconv.cpu.kernels.vector.values import F16, F32, F64, I32, U32, Value, clamp, elementwise, where

SETTINGS_BYTES = 320
_FLOAT_SETTINGS = struct.Struct("=dd304x")  # a, b
_BYTE_SETTINGS = struct.Struct("=qqqq32x256s")  # careful, low, high, zero point, table
_SIGN = 2**31
_BIAS, _MULTIPLIER, _ADDEND, _RIGHT, _LEFT = range(5)


class EpilogueForm(NamedTuple):
    dtype: str
    function: str
    """A key of FUNCTIONS. For 8-bit results "clamp", "table", or "rectify" where no result is negative."""
    rule: str | None

    @property
    def is_fixed_point(self) -> bool:
        return self.rule in ("double", "single")

    @property
    def words(self) -> int:
        """How many 32-bit constants each channel has. With integer sums, the first is the bias."""
        return 5 if self.is_fixed_point else 2 if self.rule else int(self.dtype == "int32")


def epilogue_form(epilogue: Epilogue, requantization: Requantization | None) -> EpilogueForm:
    name, bounds = epilogue.activation.name, epilogue.activation.bounds
    if requantization is None:
        return EpilogueForm(epilogue.dtype.name, "clamp" if bounds and name != "identity" else name, None)
    if requantization.table is not None:
        function = "table"
    else:
        function = (
            "rectify" if name in ("relu", "bounded_relu") and requantization.rule == "double" else "clamp"
        )
    return EpilogueForm(epilogue.dtype.name, function, requantization.rule)


@lru_cache(maxsize=64)
def float_settings(epilogue: Epilogue) -> bytes:
    activation = epilogue.activation
    b, a = activation.bounds or (activation.b, activation.a)
    return _FLOAT_SETTINGS.pack(a, b)


class IntegerEpilogue:
    """The data of an epilogue on int32 sums, whose size before the bias is at most `largest_sum`.

    Most layers take a short path, with the bias already in the sums. It holds while nothing can
    overflow and every multiplier is a shift to the right. Others take the careful path.
    """

    def __init__(self, requantization: Requantization | None, channels: int, largest_sum: int) -> None:
        self._requantization = requantization
        self._offset = 0
        room: Any = np.full(channels, _SIGN - 1)
        words: list[Any] = [np.zeros(channels)]
        if requantization is not None and requantization.rule in ("double", "single"):
            mantissa = requantization.mantissa
            right = np.where(mantissa == 0, 1, requantization.right)
            half = (1 << right) >> 1
            words += [2 * mantissa, half - mantissa, right, requantization.left]
            unrounded = (_SIGN - 2 - half) * _SIGN // np.maximum(mantissa, 1)
            room = np.where(right > 0, np.minimum(room, unrounded), -1)
            # Sums are kept as unsigned, 2**31 too large, because twice the mantissa fits only a uint32.
            self._offset = _SIGN
        elif requantization is not None:
            words.append(requantization.multiplier.view(np.int32))
            room = np.where(requantization.multiplier < 1, room, -1)
        self._largest_bias = room - largest_sum
        self.words: NDArray[np.int32] = np.array(words, np.int64).astype(np.int32)
        """(word, channel). Row 0 is left for the bias."""

    def settle(self, bias: NDArray[np.int64]) -> tuple[bytes, Any]:
        """The layer's settings, and what the sums must start from."""
        careful = bool((np.abs(bias) > self._largest_bias).any())
        start = 0 if careful else bias + self._offset
        numbers = self._requantization
        if numbers is None:
            return _BYTE_SETTINGS.pack(careful, 0, 0, 0, b""), start
        zero, table = numbers.zero_point, b"" if numbers.table is None else numbers.table.tobytes()
        return _BYTE_SETTINGS.pack(careful, numbers.low - zero, numbers.high - zero, zero, table), start


Finish = Callable[[list[Value]], list[Value]]


class EpilogueCode:
    """Writes an epilogue. Make it once at the top of a kernel, where it reads the settings."""

    def __init__(self, code: Code, form: EpilogueForm, settings: Value) -> None:
        self._code, self._form = code, form
        if form.words == 0:
            self._a, self._b = load(settings, F64), load(settings + 8, F64)
        else:
            self._careful = load(settings) > 0
            self._bounds = [load(settings + offset).astype(I32) for offset in (8, 16, 24)]
            self._table = settings + 64

    def for_channels(self, word: Callable[[int], Value]) -> Finish:
        """What turns sums of these channels into stored values. `word(i)` loads their i-th constant."""
        if self._form.words == 0:
            return lambda sums: [self._activate(value) for value in sums]
        short = self._short_path(word)

        def finish(sums: list[Value]) -> list[Value]:
            scaled = self._code.choose(
                self._careful,
                lambda: [self._careful_path(value, word) for value in sums],
                lambda: [short(value) for value in sums],
            )
            if self._form.rule is None:
                return scaled
            results = narrow_to_bytes(scaled, *self._bounds)
            if self._form.function == "table":
                return [look_up(self._table, value) for value in results]
            return results

        return finish

    def _activate(self, value: Value) -> Value:
        a, b = (parameter.astype(value.dtype) for parameter in (self._a, self._b))
        result = FUNCTIONS[self._form.function](value, a, b)
        return narrow_to_float16(result) if self._form.dtype == F16.name else result

    def _short_path(self, word: Callable[[int], Value]) -> Callable[[Value], Value]:
        form = self._form
        if form.rule is None:
            return lambda total: total
        multiplier = word(_MULTIPLIER)
        if not form.is_fixed_point:
            return lambda total: self._round(total.astype(F32) * multiplier.view(F32))
        addend, right = word(_ADDEND), word(_RIGHT)
        nudge = addend.like(_SIGN if form.rule == "double" else 0)
        # The second rounding sends ties away from zero: one less for negative sums, which ReLU drops anyway.
        signed_ties = form.rule == "double" and form.function != "rectify"

        def rescale(total: Value) -> Value:
            high = multiply_high(total, multiplier, nudge, addend - int(signed_ties))
            return (high - (total >> 31) if signed_ties else high) >> right

        return rescale

    def _careful_path(self, total: Value, word: Callable[[int], Value]) -> Value:
        form = self._form
        total = elementwise("sadd.sat", total, word(_BIAS))
        if form.rule is None:
            return total
        multiplier = word(_MULTIPLIER)
        if not form.is_fixed_point:
            return self._round(clamp(total.astype(F32) * multiplier.view(F32), -512, 512))
        left, right = word(_LEFT), word(_RIGHT)
        total = where(left > 0, clamp(total, -512, 512), total) << left
        nudge = total.like(_SIGN) if form.rule == "double" else where(right > 0, 0, total.like(_SIGN))
        high = multiply_high(total ^ _SIGN, multiplier, nudge, -(multiplier.view(U32) >> 1).view(I32))
        below = (total.like(1) << right) - 1
        tie = (below >> 1) - (high >> 31) if form.rule == "double" else below >> 1
        return (high >> right) + ((high & below) > tie).astype(I32)

    def _round(self, real: Value) -> Value:
        if self._form.rule == "float-even":
            return round_to_even(real)
        # Just under a half, since a half would carry 0.49999997 up to 1.
        return (real + elementwise("copysign", real.like(0.5 - 2**-25), real)).astype(I32)
