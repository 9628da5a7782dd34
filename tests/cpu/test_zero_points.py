"""Weights less their zero point need nine bits, which dot products of bytes reach by several tricks."""

import numpy as np
import pytest

from dwconv import QTensor
from tests.data import operands
from tests.oracle import check

CASES = [
    ("uint8", "uint8", 3, 1),
    ("uint8", "uint8", 3, 2),
    ("uint8", "uint8", 5, 1),
    ("int8", "uint8", 3, 1),
    ("uint8", "int8", 3, 1),
]


@pytest.mark.parametrize(("dtype", "weights_dtype", "kernel", "stride"), CASES)
def test_extreme_weights_under_every_zero_point(dtype, weights_dtype, kernel, stride):
    arguments = operands(
        (1, 11, 21, 256), (kernel, kernel), dtype, weights_dtype=weights_dtype, stride=stride, padding="same"
    )
    limits, weights = np.iinfo(weights_dtype), arguments["weights"].values.copy()
    weights[0, 0], weights[-1, -1] = limits.min, limits.max
    every = np.arange(limits.min, limits.max + 1)
    for zero_points in (every, np.maximum(every, limits.min + 1), every * 0 + limits.min):
        arguments["weights"] = QTensor(weights, np.full(256, 0.01), zero_points, axis=-1)
        check("cpu", **arguments | {"out_quant": "int32"})
