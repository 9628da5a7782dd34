"""Elementary functions of float32 and float64 vectors, to a few units in the last place."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.polynomial.chebyshev import cheb2poly

from dwconv.cpu.kernels.vector.values import F32, Value, at_least, clamp, elementwise, multiply_add, where

# ln 2 in two parts. The first has so few bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058e-4
_ERFC_END = 6.0
"""Past here erfc is below float64's resolution."""


def absolute(x: Value) -> Value:
    return elementwise("fabs", x)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def exp(x: Value) -> Value:
    power, rest, series = _split_exp(x)
    return power * multiply_add(rest, series, 1)


def expm1(x: Value) -> Value:
    """exp(x) - 1, for x <= 0."""
    power, rest, series = _split_exp(x)
    return multiply_add(power, rest * series, power - 1)


def _split_exp(x: Value) -> tuple[Value, Value, Value]:
    """(2**n, r, s) with exp(x) = 2**n * (1 + r * s). At the ends of the range, 2**n becomes 0 or infinity."""
    limits = np.finfo(x.dtype)
    bias = limits.maxexp - 1
    x = clamp(x, -bias * math.log(2), (bias + 1) * math.log(2))
    # Adding this leaves the nearest integer, plus the exponent's bias, in the lowest bits.
    magic = 1.5 * 2.0**limits.nmant + bias
    shifted = multiply_add(x, 1 / math.log(2), magic)
    whole = shifted - magic
    rest = multiply_add(whole, -_LN2_LOW, multiply_add(whole, -_LN2_HIGH, x))
    power = (shifted.view(np.dtype(f"i{x.dtype.itemsize}")) << limits.nmant).view(x.dtype)
    terms = 7 if x.dtype == F32 else 13
    return power, rest, polynomial(rest, [1 / math.factorial(k + 1) for k in range(terms)])


def tanh(x: Value) -> Value:
    below_one = expm1(absolute(x) * -2)
    return elementwise("copysign", below_one / (below_one + 2), x)


def softplus(x: Value) -> Value:
    small = exp(-absolute(x))
    ratio = small / (small + 2)  # log(1 + small) = 2 * atanh(ratio)
    terms = 7 if x.dtype == F32 else 17
    return multiply_add(
        ratio, polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(terms)]), at_least(x, 0)
    )


def normal_cdf(x: Value) -> Value:
    """From erfc(z) = exp(-z*z) * P(t), where t = 2 / (2 + z) makes P smooth enough to interpolate."""
    least = 2 / (2 + _ERFC_END)
    scaled_erfc = np.vectorize(lambda t: math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2))
    fitted = Chebyshev.interpolate(scaled_erfc, 9 if x.dtype == F32 else 20, domain=[least, 1])
    offset, scale = fitted.mapparms()
    t = at_least(2 / multiply_add(absolute(x), math.sqrt(0.5), 2), least)
    coefficients = (cheb2poly(fitted.coef) * 0.5).tolist()
    tail = exp(x * x * -0.5) * polynomial(multiply_add(t, float(scale), float(offset)), coefficients)
    return where(x < 0, tail, 1 - tail)
