import functools
import weakref
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import dwconv
from dwconv.gpu.runtime.stream import default_stream
from dwconv.graph.builder import Graph
from tests.gpu.devices import upload
from tests.graph.files import random, small_onnx_network

X = random(1, 3, 12, 12)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return small_onnx_network(tmp_path_factory.mktemp("model") / "small.onnx")


def test_only_inputs_and_outputs_cross_the_bus_and_nothing_else_is_allocated(path):
    model = dwconv.load(path, "gpu")
    model(X)
    pool = default_stream().pool
    held = pool.managed_bytes
    with mock.patch.object(cl, "enqueue_copy", wraps=cl.enqueue_copy) as copy:
        model(X)
    assert (copy.call_count, pool.managed_bytes) == (3, held)


@pytest.mark.parametrize("properties", [0, cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE])
def test_device_inputs_give_device_outputs_on_their_queue(path, properties):
    queue, model = cl.CommandQueue(default_stream().queue.context, properties=properties), dwconv.load(path)
    results = [model(upload(queue, x))[0] for x in (X, -X)]
    for x, result in zip((X, -X), results, strict=True):
        assert result.queue == queue
        np.testing.assert_allclose(result.get(), dwconv.load(path, "reference")(x)[0], atol=1e-5)


def test_an_arena_larger_than_one_allocation_comes_in_pieces(monkeypatch):
    graph, x = Graph(), random(64, 64)
    start = graph.input("x", dwconv.TensorInfo(x.shape, x.dtype))
    branches = [graph.subtract(start, float(index)) for index in range(5)]
    total = functools.reduce(graph.add, reversed(branches))
    monkeypatch.setattr(default_stream().device, "max_allocation", 2 * x.nbytes)
    model = graph.compile(total, "gpu")
    np.testing.assert_allclose(model(x), 5 * x - 10, 1e-6)
    (compiled,) = model._compiled.values()
    assert len(compiled.plan.arena) == 3


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_scaled_accumulators_get_the_activation_of_floats(queue, activation):
    """As in a file that quantizes its activations at each run."""
    graph, x = Graph(), np.arange(-3000, 3000, 250, dtype=np.int32)
    sums = graph.input("x", dwconv.TensorInfo(x.shape, "int32"))
    y = graph.affine(sums, np.float32(1e-3), np.float32(0.1), activation=activation)
    expected = graph.compile(y, "reference")(x)
    np.testing.assert_allclose(graph.compile(y)(upload(queue, x)).get(), expected, atol=1e-6, strict=True)


def test_a_run_with_nothing_to_compute_lets_go_of_its_input():
    graph, x = Graph(), random(8)
    nothing = graph.slice(graph.input("x", dwconv.TensorInfo(x.shape, x.dtype)), (slice(0, 0),))
    model, alive = graph.compile(nothing, "gpu"), weakref.ref(x)
    assert model(x).shape == (0,)
    del x
    assert alive() is None
