"""The short forms of requantization are held against the reference at every step of their staircase."""

import numpy as np
import pytest

from dwconv import QTensor
from tests.data import ROUNDINGS
from tests.oracle import check

LEVELS = np.arange(-256, 256)
ONE = np.ones((1, 1, 1), np.int8)


def check_steps(scales, levels, **options):
    """Channel by channel, the sums run across the step from `levels` to the next, under `scales`."""
    steps = np.clip(np.round((levels + 0.5) / scales), -(2**31), 2**31 - 1).astype(np.int32)
    x = np.arange(-2, 3, dtype=np.int8).reshape(1, -1, 1).repeat(len(steps), 2)
    weights = QTensor(ONE.repeat(len(steps), 2), scales, axis=-1 if np.ndim(scales) else None)
    check("cpu", QTensor(x, 0.37), weights, steps, **options)


def multipliers(count):
    """Random ones, and those whose steps fall on or very near whole sums."""
    random = 2 ** np.random.default_rng(0).uniform(-19, 1.5, count)
    simple = np.float32([1 / 2**16, 1 / 4096, 1 / 768, 1 / 64, 1 / 10, 1 / 3, 1 / 2, 3 / 4, 1, 3 / 2])
    return np.float32([*random, *simple, *np.nextafter(simple, 0), *np.nextafter(simple, 9)])


@pytest.mark.parametrize("activation", [None, pytest.param("relu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_one_multiplier_for_each_channel(rounding, activation):
    scales = multipliers(200)
    options = {"rounding": rounding, "activation": activation}
    for zero_point in (-128, 5, 127):
        grid = scales.repeat(len(LEVELS)), np.tile(LEVELS, len(scales))
        check_steps(*grid, out_quant=(0.37, zero_point), **options)


def test_the_callers_floats_still_round_to_nearest():
    """On AVX2 a kernel changes the thread's rounding mode while it runs."""
    check_steps(np.float32(0.01), LEVELS, out_quant=(0.37, 5))
    assert (np.float32(1) / np.float32(3)).view(np.uint32) == 0x3EAAAAAB


@pytest.mark.parametrize("rounding", ["tflite", "tflite-single"])
def test_one_multiplier_for_the_layer(rounding):
    for scale in multipliers(100):
        for zero_point in (-128, 5, 127):
            check_steps(scale, LEVELS, out_quant=(0.37, zero_point), rounding=rounding)
