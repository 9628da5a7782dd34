"""A model's kernels are launched with their arguments set once, and without events."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import dwconv
from dwconv.core.errors import DeviceError
from dwconv.gpu.runtime import replay
from dwconv.gpu.runtime.stream import stream_for
from dwconv.graph import Graph
from tests.gpu.devices import upload

X = np.arange(64, dtype=np.float32).reshape(8, 8)


@pytest.fixture(params=[False, True], ids=["launches", "command buffers"])
def replaying(request, queue, device):
    if not replay.can_replay(stream_for(queue)):
        pytest.skip("this driver's kernels may not keep their arguments")
    device.has_command_buffers &= request.param


def polynomial(backend="auto"):
    """The input is read in the middle of the plan too, and nodes that are alike share a command."""
    graph = Graph()
    y = x = graph.input("x", dwconv.TensorInfo(X.shape, X.dtype))
    for other in (x, None, None, x, None, None, None):
        y = graph.add(y, y if other is None else other)
    return graph.compile(y, backend)


@pytest.mark.usefixtures("replaying")
def test_runs_that_overlap_each_get_their_own_arrays_and_two_events(queue, device):
    model, inputs = polynomial(), [upload(queue, X + index) for index in range(5)]
    with mock.patch.object(cl, "enqueue_nd_range_kernel", wraps=cl.enqueue_nd_range_kernel) as with_event:
        results = list(map(model, inputs))
    assert with_event.call_count == 2 * len(inputs)
    for index, result in enumerate(results):
        np.testing.assert_array_equal(result.get(), 72 * (X + index))
    (compiled,) = model._compiled.values()
    recorded = [bool(run._recorded) for run in compiled._executor.executor._replay._runs]
    assert recorded == ([True, False, True] if device.has_command_buffers else [False])


@pytest.mark.usefixtures("replaying")
def test_threads_share_a_model_whose_arenas_come_and_go(queue):
    model = polynomial()

    def run(index):
        if index % 7 == 0:
            for arenas in list(model._arenas.values()):
                arenas.clear()
        return dwconv.gpu.to_host(model(upload(queue, X + index)))

    run(1)
    with ThreadPoolExecutor(4) as pool:
        for index, result in enumerate(pool.map(run, range(40))):
            np.testing.assert_array_equal(result, 72 * (X + index))


@pytest.mark.usefixtures("replaying")
def test_a_launch_that_fails_is_reported_and_the_next_run_is_right(queue, device):
    device.has_command_buffers = False
    model, x = polynomial(), upload(queue, X)
    failing = mock.Mock(clEnqueueNDRangeKernel=lambda *_: cl.status_code.OUT_OF_RESOURCES)
    with (
        mock.patch.object(replay, "_library", return_value=failing),
        pytest.raises(DeviceError, match="could not launch one of map: OUT_OF_RESOURCES"),
    ):
        model(x)
    np.testing.assert_array_equal(model(x).get(), 72 * X)


def test_without_the_library_pyopencl_launches_each_kernel(queue):
    with mock.patch.object(replay, "_has_library", return_value=False):
        np.testing.assert_array_equal(polynomial()(upload(queue, X)).get(), 72 * X)


def test_a_host_input_is_free_again_when_its_run_returns():
    model, x = polynomial("gpu"), X.copy()
    for index in range(20):
        result = model(x)
        x += 1
        np.testing.assert_array_equal(result, 72 * (X + index))
