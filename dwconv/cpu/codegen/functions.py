"""Elementary functions of float32 and float64 vectors, to a few units in the last place."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.polynomial.chebyshev import cheb2poly

from dwconv.cpu.codegen.instructions import inverse_root_estimate
from dwconv.cpu.codegen.target import TARGET
from dwconv.cpu.codegen.values import (
    F32,
    I32,
    Value,
    at_least,
    clamp,
    elementwise,
    multiply_add,
    where,
)

# ln 2 in two parts. The first has so few bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058e-4
_ERFC_END = 6.0
"""Past here erfc is below float64's resolution."""
_SHORT_EXP = [1.0, 0.999999707, 0.499991495, 0.166676362, 0.0418979293, 0.00829031463]
"""The minimax fit of exp(r) for |r| <= log(2) / 2 that is exact at 0."""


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


def one_plus_exp(x: Value) -> Value:
    """For the logistic function. In float32 it takes a shorter polynomial than `exp` does."""
    if x.dtype != F32:
        return 1 + exp(x)
    power, whole, x = _split_power(x)
    rest = multiply_add(whole, -math.log(2), x)
    return multiply_add(power, polynomial(rest, _SHORT_EXP), 1)


def expm1(x: Value) -> Value:
    """exp(x) - 1, for x <= 0."""
    power, rest, series = _split_exp(x)
    return multiply_add(power, rest * series, power - 1)


def _split_exp(x: Value) -> tuple[Value, Value, Value]:
    """(2**n, r, s) with exp(x) = 2**n * (1 + r * s)."""
    power, whole, x = _split_power(x)
    rest = multiply_add(whole, -_LN2_LOW, multiply_add(whole, -_LN2_HIGH, x))
    terms = 7 if x.dtype == F32 else 13
    return power, rest, polynomial(rest, [1 / math.factorial(k + 1) for k in range(terms)])


def _split_power(x: Value) -> tuple[Value, Value, Value]:
    """(2**n, n, x within range) for the n nearest to x / log(2). At the ends, 2**n is 0 or infinity."""
    limits = np.finfo(x.dtype)
    bias = limits.maxexp - 1
    x = clamp(x, -bias * math.log(2), (bias + 1) * math.log(2))
    # Adding this leaves the nearest integer, plus the exponent's bias, in the lowest bits.
    magic = 1.5 * 2.0**limits.nmant + bias
    shifted = multiply_add(x, 1 / math.log(2), magic)
    return (shifted.view(np.dtype(f"i{x.dtype.itemsize}")) << limits.nmant).view(x.dtype), shifted - magic, x


def log(x: Value) -> Value:
    """For x >= 0. From x = 2**n * m with m near 1, and log(m) = 2 * atanh((m - 1) / (m + 1))."""
    limits, integers = np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    is_subnormal = x < float(limits.tiny)
    bits = where(is_subnormal, x * 2.0**64, x).view(integers)
    whole = bits - int(x.dtype.type(math.sqrt(0.5)).view(integers)) >> limits.nmant
    near_one = (bits - (whole << limits.nmant)).view(x.dtype)
    power = whole.astype(I32).astype(x.dtype) - where(is_subnormal, x.like(64), 0)
    result = multiply_add(power, math.log(2), _twice_atanh((near_one - 1) / (near_one + 1), 5, 11))
    return where(x.equals(0), -math.inf, where(x < math.inf, result, x))


def _twice_atanh(x: Value, terms32: int, terms64: int) -> Value:
    terms = terms32 if x.dtype == F32 else terms64
    return x * polynomial(x * x, [2 / (2 * k + 1) for k in range(terms)])


def inverse_power(x: Value, quarters: int) -> Value:
    """x ** (-quarters / 4) for 2 or 3 quarters. x must not be 0 or subnormal."""
    if TARGET.vector_bits < 512 or x.dtype != F32:
        root = elementwise("sqrt", x)
        return 1 / (root if quarters == 2 else root * elementwise("sqrt", root))
    # An estimate of 14 bits, and one step of Newton's method.
    estimate = inverse_root_estimate(x)
    if quarters == 3:
        fourth = estimate * inverse_root_estimate(estimate)
        estimate = fourth * fourth
    error = multiply_add(-(x * estimate), estimate, 1)
    power = estimate * fourth if quarters == 3 else estimate
    return where(x.equals(math.inf), 0, multiply_add(power * (quarters / 4), error, power))


def tanh(x: Value) -> Value:
    below_one = expm1(absolute(x) * -2)
    return elementwise("copysign", below_one / (below_one + 2), x)


def softplus(x: Value) -> Value:
    small = exp(-absolute(x))
    ratio = small / (small + 2)  # log(1 + small) = 2 * atanh(ratio)
    return _twice_atanh(ratio, 7, 17) + at_least(x, 0)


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
