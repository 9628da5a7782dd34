"""Large layers take their tiles in another order, and prefetch."""

import numpy as np
import pytest

from dwconv.cpu import runner
from dwconv.cpu.codegen import lookahead
from tests.cpu.kernels import KERNELS, arguments_for, prepared
from tests.data import operands
from tests.oracle import assert_correct


def looks_ahead(plan):
    job = plan._runner._usual.listing.plan.commands[0].job
    return job.lookahead.any()


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(
    "kernel", [name for name in KERNELS if name.startswith("channels") and "long" not in name]
)
def test_each_kernel_of_channels_looks_ahead(kernel, dtype, monkeypatch):
    monkeypatch.setattr(lookahead, "_LEAST_BYTES", 0)
    monkeypatch.setattr(runner, "_lowered", runner._lowered.__wrapped__)
    arguments = arguments_for(kernel, dtype)
    plan = prepared(**arguments)
    assert looks_ahead(plan)
    assert_correct(plan(arguments["x"]), **arguments)


@pytest.mark.parametrize(
    ("shape", "kernel", "layout"), [((30, 40, 72), (3, 3), "NHWC"), ((1200, 72), (4,), "NWC")]
)
def test_a_large_batch_has_the_bits_of_its_images(shape, kernel, layout):
    arguments = operands((8, *shape), kernel, layout=layout, padding="same")
    x = arguments["x"]
    whole, single = prepared(**arguments), prepared(**arguments | {"x": x[:1]})
    assert looks_ahead(whole)
    assert not looks_ahead(single)
    np.testing.assert_array_equal(whole(x), np.concatenate([single(image[None]) for image in x]))
