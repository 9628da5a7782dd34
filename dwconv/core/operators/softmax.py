"""Softmax."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dwconv.core.checks import BYTES, Ending, epilogue_of
from dwconv.core.operators.spec import Spec, Stages, around
from dwconv.core.quantization import INTEGER_RANGES, Quantization
from dwconv.core.rounding import PROFILES, fixed_point, rescale
from dwconv.core.stages import Buffer, Softmax, fixed
from dwconv.core.tensor import TensorInfo

_PROBABILITIES = {dtype: Quantization(1 / 256, INTEGER_RANGES[dtype][0]) for dtype in BYTES}


@dataclass(frozen=True, eq=False)
class SoftmaxSpec(Spec):
    axis: int
    beta: float

    @property
    def in_integers(self) -> bool:
        """Whether LiteRT's integer method applies."""
        quant = self.output.quant
        return (
            quant is not None
            and quant == _PROBABILITIES[self.output.dtype]
            and self.epilogue.rounding.startswith("tflite")
        )

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        sizes, sharpness = around(self.input.shape, self.axis), self.beta * float(self.x_quant.scale)
        if self.in_integers:
            yield Softmax(*sizes, x, y, None, 0.0, 1.0, fixed(_powers(sharpness)))
        else:
            # Past 128 every 8-bit value but the largest gives 0, and an infinity would make that one a NaN.
            sharpness = sharpness if self.input.quant is None else min(sharpness, 128)
            yield Softmax(*sizes, x, y, self.finish_reals, sharpness, self.steps_per_unit, None)


def _powers(sharpness: float) -> NDArray[np.int32]:
    """gemmlowp's exp of numbers with 26 fractional bits: a polynomial, then a factor for each bit."""

    def times(a: NDArray[np.int64], b: NDArray[np.int64] | int) -> NDArray[np.int64]:
        return (a * b + 2**30) >> 31

    def halved(a: NDArray[np.int64], bits: int) -> NDArray[np.int64]:
        return (a + (1 << bits - 1) - (a < 0)) >> bits

    def q31(real: float) -> int:
        return round(real * 2**31)

    multiplier, distance = np.asarray(min(sharpness * 2**26, 2**31 - 1)), np.arange(256)
    exponent = max(int(fixed_point(multiplier)[1]), 0)
    in_range = distance <= (31 << 26) >> exponent
    argument = rescale(-distance * in_range, multiplier, PROFILES["tflite"])
    rest = argument % 2**24 - 2**24
    t = 32 * rest + 2**28
    square, centre = times(t, t), q31(math.exp(-1 / 8))
    higher = halved(times(halved(times(square, square), 2) + times(square, t), q31(1 / 3)) + square, 1)
    powers = centre + times(t + higher, centre)
    for bit in range(7):
        powers = np.where(
            (rest - argument) >> 24 + bit & 1, times(powers, q31(math.exp(-(2.0 ** (bit - 2))))), powers
        )
    return (np.where(argument == 0, 2**31 - 1, powers) * in_range).astype(np.int32)


def softmax_spec(x: TensorInfo, axis: int, beta: float, ending: Ending) -> SoftmaxSpec:
    epilogue = epilogue_of(x, ending, _PROBABILITIES.get(x.dtype))
    return SoftmaxSpec((x,), TensorInfo(x.shape, x.dtype, epilogue.quant), epilogue, axis, beta)
