"""A model is one plan, which runs without Python's help."""

import gc
import signal
import sys
import threading

import numpy as np
import pytest

import dwconv
from dwconv import TensorInfo
from dwconv.graph import Graph
from dwconv.runtime.arena import ALIGNMENT
from dwconv.runtime.host import Host
from tests.graph.files import random, small_onnx_network


def chain(length, shape=(1, 6, 6, 8), kernel=3):
    graph, weights = Graph(), random(kernel, kernel, shape[-1]) / kernel**2
    y = graph.input("x", TensorInfo(shape, "float32"))
    for _ in range(length):
        y = graph.depthwise_conv2d(y, weights, padding="same", activation="tanh")
    return graph.compile(y, "cpu"), random(*shape)


def lines_of_python(run):
    events = []

    def trace(frame, event, argument):
        events.append(event)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        run()
    finally:
        sys.settrace(previous)
    return events.count("line")


@pytest.mark.cpu
def test_a_longer_model_runs_no_more_python():
    (short, x), (long, _) = chain(3), chain(60)
    short(x), long(x)
    assert 0 < lines_of_python(lambda: long(x)) == lines_of_python(lambda: short(x))


@pytest.mark.cpu
def test_ctrl_c_ends_a_run_before_its_last_command():
    model, x = chain(100, (1, 128, 128, 32), 21)
    expected = model(x)
    (compiled,) = model._compiled.values()
    out = np.full_like(x, np.nan)
    # The timer's thread also shows that the run has released the GIL.
    timer = threading.Timer(0.02, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        timer.start()
        compiled._executor.run(out, x)
    assert np.isnan(out).all()
    np.testing.assert_array_equal(model(x), expected)


def packed_bytes():
    gc.collect()
    return sum(array.nbytes for array in Host.packed._by_digest.values())


@pytest.mark.cpu
def test_nodes_and_models_with_one_constant_pack_it_once():
    before, (short, x), (long, _) = packed_bytes(), chain(1, kernel=4), chain(9, kernel=4)
    short(x)
    once = packed_bytes()
    long(x)
    assert before < once == packed_bytes()
    del short, long
    assert packed_bytes() == before


@pytest.mark.cpu
def test_a_models_sizes_share_their_packed_weights(tmp_path):
    """Only very few pixels would take another tile, whose weights lie in another order."""
    path = small_onnx_network(tmp_path / "model.onnx", ("batch", 3, 12, 12))
    model = dwconv.load(path, "cpu")
    model(random(200, 3, 12, 12))
    once = packed_bytes()
    model(random(301, 3, 12, 12))
    assert packed_bytes() == once


def test_thousands_of_branches_into_one_concatenation():
    graph, x = Graph(), random(1, 5)
    start = graph.input("x", TensorInfo(x.shape, x.dtype))
    branches = [graph.add(start, float(index)) for index in range(4000)]
    model = graph.compile(graph.concatenate(branches, 0), "cpu")
    np.testing.assert_array_equal(model(x), x + np.arange(4000, dtype="f4")[:, None])
    (compiled,) = model._compiled.values()
    assert sum(compiled.plan.arena) <= 4000 * ALIGNMENT
