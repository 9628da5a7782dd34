"""The 8-bit sum of two tensors.

LiteRT's rule takes five roundings. Away from a tie it gives the nearest integer to the real sum,
which two multiplications find. So the rule itself runs only for vectors with a sum close to a tie.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.cpu.codegen.code import Code
from dwconv.cpu.codegen.memory import load
from dwconv.cpu.codegen.values import I32, Value, any_of, at_most, lanes_of, pieces
from dwconv.cpu.kernels.epilogue.uniform import Uniform
from dwconv.ir.stages import Alignment, Map


class _Estimate(NamedTuple):
    """(a * a_factor + b * b_factor + offset) >> shift. It is close to a tie if it has no bit of `mask`."""

    a_factor: Any
    b_factor: Any
    offset: Any
    shift: Any
    mask: Any


def numbers(stage: Map) -> NDArray[np.int32]:
    """The stage's own, then the estimate."""
    assert stage.finish is not None
    assert stage.finish.numbers is not None
    multiplier = float(stage.finish.numbers.wide_multiplier[0])
    parts = [Alignment(*part) for part in stage.numbers.reshape(2, -1).tolist()]
    ratios = [part.sign * (part.high + part.low / 2**11) / 2**part.shift * multiplier for part in parts]
    shift = min(30 - math.frexp(256 * sum(map(abs, ratios)))[1], 22)
    if shift < 12:
        return np.append(stage.numbers, np.zeros(len(_Estimate._fields), np.int32))
    factors = [round(ratio * 2**shift) for ratio in ratios]
    # The factors' rounding, the rule's own roundings, and those of a profile that works in float32.
    error = 255 + 4 * multiplier * 2**shift + 2 ** (shift - 14) + 2
    margin = 1 << math.ceil(math.log2(error))
    offset = (
        2 ** (shift - 1)
        + margin
        - sum(factor * part.zero for factor, part in zip(factors, parts, strict=True))
    )
    estimate = _Estimate(factors[0], factors[1], offset, shift, 2**shift - 1 & -2 * margin)
    return np.append(stage.numbers, np.array(estimate).astype(np.int32))


def compute(code: Code, address: Value, finish: Uniform) -> Callable[[Value, Value], Value]:
    count = len(Alignment._fields)

    def words(first: int, end: int) -> list[Value]:
        return [load(address + 4 * index, I32) for index in range(first, end)]

    estimate = _Estimate(*words(2 * count, 2 * count + len(_Estimate._fields)))

    def by_the_rule(a: Value, b: Value) -> list[Value]:
        return [
            finish(
                _aligned(a, Alignment(*words(0, count))) + _aligned(b, Alignment(*words(count, 2 * count)))
            )
        ]

    def add(a: Value, b: Value) -> Value:
        a, b = a.astype(I32), b.astype(I32)
        total = a * estimate.a_factor + b * estimate.b_factor + estimate.offset
        distances = pieces(total & estimate.mask, lanes_of(I32))
        is_close = any_of(reduce(at_most, distances).equals(0))
        return code.choose(
            is_close, partial(by_the_rule, a, b), lambda: [finish.from_steps(total >> estimate.shift)]
        )[0]

    return add


def _aligned(values: Value, by: Alignment) -> Value:
    centred = values - by.zero
    high = centred * by.high + (centred * by.low + by.nudge >> 11)
    result: Value = (high + by.half + (high >> 31 & by.away) >> by.shift) * by.sign
    return result
