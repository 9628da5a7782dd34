"""A stage that is cut into ranges of rows computes what the whole stage does, from the rows that it names."""

import inspect
import itertools

import numpy as np
import pytest

import dwconv
from benchmarks.case import values
from dwconv.cpu.kernels.lowering import commands_for
from dwconv.cpu.runtime.executor import Executor, Listing
from dwconv.ir.rows import for_rows, input_rows, output_rows
from dwconv.runtime.host import Host
from dwconv.runtime.plan import plan_of
from tests.graph.files import random

X = random(2, 11, 6, 8)
CALLS = {
    "depthwise": ("depthwise_conv2d", X, [random(3, 3, 8)], {"padding": "same", "stride": 2}),
    "dilated": ("depthwise_conv2d", X, [random(3, 3, 8)], {"padding": 5, "dilation": 2}),
    "channels first": ("depthwise_conv2d", X, [random(11, 3, 3)], {"padding": 1, "layout": "NCHW"}),
    "dense": ("conv2d", X, [random(3, 2, 8, 5)], {"padding": "same", "stride": 2}),
    "pool": ("pool2d", X, ["avg", 3], {"stride": 2, "padding": "same"}),
    "resize": ("resize", X, [(17, 9)], {}),
    "map": ("activation", X, ["tanh"], {}),
    "softmax": ("softmax", X, [], {}),
    "mean": ("mean", X, [2], {}),
}


def run(call, stages, x):
    y = np.full(call.spec.output.shape, np.nan, np.float32)
    plan, constants = plan_of([each for stage in stages for each in commands_for(stage)], call.spec.buffers)
    Executor(Listing(plan), [Host.packed.get(buffer, call.constants()) for buffer in constants]).run(y, x)
    return y


def call_and_stage(name):
    operator, x, arguments, options = CALLS[name]
    call = inspect.unwrap(getattr(dwconv, operator))(x, *arguments, **options, backend="cpu")
    (stage,) = call.spec.stages()
    return call, stage


@pytest.mark.parametrize("name", CALLS)
def test_the_parts_make_the_whole(name):
    call, stage = call_and_stage(name)
    count = output_rows(stage)
    assert count > 2
    bands = list(itertools.starmap(range, itertools.pairwise([0, 1, count // 2 + 1, count])))
    images = range(1 if name in ("map", "softmax", "mean") else len(X))
    parts = [for_rows(stage, rows, image) for image in images for rows in bands]
    np.testing.assert_allclose(run(call, parts, X), values(call.run()), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["depthwise", "dilated", "dense", "pool", "resize"])
def test_a_part_reads_only_the_rows_that_it_names(name):
    call, stage = call_and_stage(name)
    rows, x = range(2, 4), np.full_like(X, np.nan)
    needed = input_rows(stage, rows)
    assert len(needed) < X.shape[1]
    x[1, needed] = X[1, needed]
    y = run(call, [for_rows(stage, rows, 1)], x)
    np.testing.assert_allclose(y[1, rows], call.run()[1, rows], rtol=1e-6, atol=1e-6)
    assert np.count_nonzero(~np.isnan(y)) == y[1, rows].size
