"""The ways around Rusticl's faults, which these tests switch on for any device."""

from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import dwconv
from dwconv.core.errors import DeviceError
from dwconv.gpu.runtime import device as device_module
from dwconv.gpu.runtime import opencl
from dwconv.gpu.tuning import candidates, tuner
from dwconv.graph import Graph
from tests.gpu.devices import bound, check_operator, checked_kernel, plain, upload
from tests.operators.cases import TOUR
from tests.oracle import assert_correct


def test_sums_call_no_fma_on_a_device_without_it(queue, device, monkeypatch):
    device.has_fma, read = False, device_module._read
    ban = "#undef fma\n#define fma no_such_function\n"
    ahead_of_sums = ("kernels/common", "kernels/depthwise/window")
    monkeypatch.setattr(device_module, "_read", lambda name: read(name) + ban * (name in ahead_of_sums))
    checked_kernel(queue, plain()[2])
    for name in ("rows", "winograd"):
        check_operator(queue, TOUR[name])


def test_a_kernel_that_would_keep_its_buffers_alive_is_left_with_none(queue, device, monkeypatch):
    device.holds_arguments, held, set_arg = True, {}, cl.Kernel.set_arg

    def watched(kernel, index, value):
        set_arg(kernel, index, value)
        held[kernel.int_ptr, index] = isinstance(value, cl.MemoryObjectHolder)

    def cleared(kernel, index):
        opencl.set_null(kernel, index)
        held[kernel.int_ptr, index] = False

    monkeypatch.setattr(cl.Kernel, "set_arg", watched)
    for module in ("command", "device"):
        monkeypatch.setattr(f"dwconv.gpu.runtime.{module}.set_null", cleared)
    layer, x, arguments = plain()
    on_device = upload(queue, x)
    layer(on_device)
    assert_correct(layer(on_device, out=on_device).get(), **arguments)
    assert held
    assert not any(held.values())


def test_the_tuner_uses_the_hosts_clock_if_the_device_has_none(device, monkeypatch):
    device.has_clock = False
    monkeypatch.setattr(cl.Event, "profile", mock.Mock(start=2, end=3))
    monkeypatch.setattr(candidates, "variations", lambda *_: [])
    assert tuner.tune(*bound(plain()[2]), device, "rapid").microseconds > 1


def ones(*shape):
    return np.ones(shape, np.float32)


def argmax(x):
    graph = Graph()
    return graph.compile(graph.argmax(graph.input("x", dwconv.TensorInfo(x.shape, x.dtype)), 0))(x)


# Each is (x, the operator, its result), for loops that turn about n times.
LONG_LOOPS = {
    "argmax": lambda n: (np.arange(n, dtype=np.float32), argmax, n - 1),
    "direct": lambda n: (ones(1, 4 * n), lambda x: dwconv.fully_connected(x, ones(16, 4 * n)), 4 * n),
    "general": lambda n: (
        ones(1, n // 2, 1),
        lambda x: dwconv.depthwise_conv1d(x, ones(n // 2, 1)),
        n // 2,
    ),
    "windowed": lambda n: (
        np.arange(n // 3 + 1, dtype=np.float32).reshape(1, 1, -1, 1).clip(max=n // 3 - 1),
        lambda x: dwconv.pool2d(x, "max", (1, n // 3), stride=1),
        n // 3 - 1,
    ),
}


@pytest.mark.parametrize("kernel", LONG_LOOPS)
def test_a_loop_is_run_whole_or_refused(queue, device, kernel, monkeypatch):
    monkeypatch.setattr("dwconv.ops.argmax._LONG_LINE", 2**31)  # One long line would go to a team.
    device.most_turns = most = device_module._LLVMPIPE_TURNS
    x, operator, expected = LONG_LOOPS[kernel](most - 100)
    assert set(dwconv.gpu.to_host(operator(upload(queue, x))).ravel()) == {expected}
    x, operator, _ = LONG_LOOPS[kernel](most + 100)
    with pytest.raises(DeviceError, match=f"could not run the {kernel} kernel: it cuts long loops short"):
        operator(upload(queue, x))
