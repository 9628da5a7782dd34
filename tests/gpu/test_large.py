"""Tensors with more than 2**31 elements or bytes."""

import numpy as np
import pyopencl as cl
import pytest

from benchmarks.case import values, with_values
from dwconv.gpu.kernels.depthwise.tile import Tile
from tests.data import operands
from tests.gpu.devices import forcing, layer_for, posing_as_gpu
from tests.oracle import assert_correct


@pytest.fixture(autouse=True)
def room(device):
    if device.max_allocation < 2**31 + 2**24:
        pytest.skip("the device cannot allocate more than 2 GiB in one piece")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "layout"), [("sliding", "NHWC"), ("planar", "NCHW"), ("staged", "NHWC"), ("general", "NCHW")]
)
def test_more_than_2_to_the_31_elements(queue, family, layout):
    """Only the images at either end are filled and checked."""
    arguments = operands((4, 63, 63, 64), dtype="uint8", layout=layout, padding="same")
    ends = values(arguments["x"])
    x = cl.array.empty(queue, (2**31 // ends[0].size + 3, *ends.shape[1:]), np.uint8)
    x[:2], x[-2:] = ends[:2], ends[2:]
    tile = Tile(family, 4 if layout == "NHWC" else 1, columns=4, rows=8, lead=2)
    with posing_as_gpu(queue), forcing(tile):
        plan = layer_for(arguments).prepare(with_values(arguments["x"], x))
        y = plan(with_values(arguments["x"], x))
    assert plan.kernel.startswith(family)
    result = np.concatenate([values(y)[:2].get(), values(y)[-2:].get()])
    assert_correct(with_values(y, result), **arguments)
