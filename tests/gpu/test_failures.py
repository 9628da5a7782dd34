"""What goes wrong on a device is named, with the device, and nothing is computed elsewhere."""

import re

import numpy as np
import pytest

import dwconv
from dwconv.core.errors import DeviceError
from dwconv.gpu.kernels.depthwise.tile import Tile
from dwconv.gpu.runtime import device as device_module
from dwconv.gpu.runtime import discovery
from dwconv.gpu.runtime.stream import stream_for
from tests.gpu.devices import checked_kernel, forcing, plain, upload
from tests.oracle import assert_correct


def test_a_failed_build_gives_the_compilers_words_and_can_be_tried_again(queue, device, monkeypatch):
    layer, x, arguments = plain()
    with monkeypatch.context() as patch:
        patch.setattr(device_module, "_read", lambda name: "#error out_of_cheese\n")
        with pytest.raises(DeviceError, match=f"(?s){re.escape(device.name)} could not build.*cheese"):
            layer(upload(queue, x))
    assert_correct(layer(upload(queue, x)).get(), **arguments)


def test_a_compiler_that_refuses_ptx_gets_the_portable_code(queue, device, monkeypatch):
    read = device_module._read
    monkeypatch.setattr(device_module, "_read", lambda name: "#if PTX\n#error no\n#endif\n" + read(name))
    device.ptx = 90
    with pytest.warns(UserWarning, match="refuses inline PTX"):
        checked_kernel(queue, plain(dtype="uint8")[2])
    assert device.ptx == 0


def test_a_result_over_the_allocation_limit(queue, device):
    layer, x, _ = plain()
    device.max_allocation = 100
    with pytest.raises(DeviceError, match=f"{re.escape(device.name)} could not allocate {x.nbytes} bytes"):
        layer(upload(queue, x))


def test_an_allocation_that_the_driver_refuses(queue, device):
    device.max_allocation = 2**62
    with pytest.raises(DeviceError, match=f"{re.escape(device.name)} could not allocate .* bytes: .*[A-Z]_"):
        stream_for(queue).empty((2**50,), np.dtype(np.uint8))


def test_a_launch_that_the_driver_refuses(queue, device):
    layer, x, _ = plain()
    device.max_group, device.group_limit = 2**20, lambda kernel, wanted: wanted
    with (
        forcing(Tile("general", group=2**20)),
        pytest.raises(
            DeviceError, match=f"{re.escape(device.name)} could not launch general: .*INVALID_WORK"
        ),
    ):
        layer(upload(queue, x))


def test_float64_on_a_device_without_it(queue, device):
    layer, x, _ = plain(dtype="float64")
    device.has_float64 = False
    with pytest.raises(DeviceError, match="it has no float64"):
        layer(upload(queue, x))


def test_the_environment_picks_a_device(monkeypatch):
    last = dwconv.gpu.devices()[-1]
    monkeypatch.setenv("DWCONV_DEVICE", str(len(dwconv.gpu.devices()) - 1))
    assert discovery.default_device() == last
    monkeypatch.setenv("DWCONV_DEVICE", last.name.upper())
    assert discovery.default_device().name == last.name


@pytest.mark.parametrize("wanted", ["99", "no such card"])
def test_an_unknown_device_is_refused_with_the_known_ones(monkeypatch, wanted):
    monkeypatch.setenv("DWCONV_DEVICE", wanted)
    with pytest.raises(dwconv.BackendUnavailableError, match=rf"DWCONV_DEVICE .*\(0: .*got '{wanted}'"):
        dwconv.gpu.to_device(np.zeros(1))


def test_without_a_device_the_gpu_backend_says_what_to_install(monkeypatch):
    monkeypatch.setattr(discovery, "_find_devices", lambda: ())
    monkeypatch.setenv("DWCONV_DEVICE", "a name that is not cached")
    layer, x, _ = plain()
    with pytest.raises(dwconv.BackendUnavailableError, match="Zen 5: there, use pocl-opencl-icd"):
        layer(x)
    assert not discovery.has_gpu()
