"""What OpenCL and PyOpenCL do not promise, although the drivers at hand let it pass."""

import re
from pathlib import Path
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import dwconv
from dwconv.cli import main
from dwconv.core.errors import DeviceError
from dwconv.gpu.runtime import command, discovery, stream
from dwconv.gpu.runtime.device import Device
from tests.gpu.devices import plain, upload
from tests.graph.files import random, small_onnx_network
from tests.oracle import assert_correct, assert_identical

# The reserved types and keywords of OpenCL C 1.2 and C99, and those that later versions added.
RESERVED = re.compile(
    r"\b(quad\d*|bool\d+|(float|double)\d+x\d+|(u?char|u?short|u?int|u?long|half|float|double)([15679]|1[0-5])"
    r"|long\s+(long|double)\d*|ulong\s+long\d*|complex|imaginary|_Complex|_Imaginary|auto|register|extern"
    r"|generic|uniform|pipe|read_write|read_only|write_only|image[123]d\w*_t|atomic_(u?int|u?long|float|double|flag)"
    r"|(sampler|event|queue|ndrange|clk_event|reserve_id)_t)\b"
)


def test_no_kernel_uses_a_reserved_word():
    sources = list(Path(dwconv.gpu.__file__).parent.rglob("*.cl"))
    assert sources
    code = {path.name: re.sub(r'//.*|/\*(?s:.*?)\*/|".*?"', "", path.read_text()) for path in sources}
    assert {(name, word[0]) for name, text in code.items() for word in RESERVED.finditer(text)} == set()


@pytest.mark.parametrize("user", ["layer", "out", "operator", "copy", "model", "to_host", "weights"])
def test_another_queue_is_flushed_before_its_event_is_waited_for(user, tmp_path):
    layer, x, arguments = plain()
    model = dwconv.load(small_onnx_network(tmp_path / "small.onnx"))
    values, use = {
        "layer": (x, layer),
        "out": (x, lambda array: layer(dwconv.gpu.to_device(x), out=array)),
        "operator": (x, lambda array: dwconv.add(array, array)),
        "copy": (x, lambda array: dwconv.add(x[..., 1:], array[..., 1:])),
        "model": (random(1, 3, 12, 12), model),
        "to_host": (x, dwconv.gpu.to_host),
        "weights": (arguments["weights"], lambda array: dwconv.gpu.depthwise_conv2d(x, array)),
    }[user]
    array = dwconv.gpu.to_device(values)
    other, gate, flushed = cl.CommandQueue(array.context), cl.UserEvent(array.context), []
    array.add_event(cl.enqueue_marker(other, wait_for=[gate]))
    flush = cl.CommandQueue.flush

    def record(queue):
        flush(queue)
        if queue == other and not flushed:
            flushed.append(queue)
            gate.set_status(cl.command_execution_status.COMPLETE)

    with mock.patch.object(cl.CommandQueue, "flush", record):
        if user in ("to_host", "weights"):  # These block, so they are stopped where they would wait.
            with mock.patch.object(cl.array.Array, "get", side_effect=EOFError), pytest.raises(EOFError):
                use(array)
        else:
            use(array)
    if not flushed:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert flushed


def test_it_works_without_pyopencls_private_names(queue, monkeypatch, tmp_path):
    monkeypatch.setattr(stream, "_HAS_FAST_CONSTRUCTOR", False)
    monkeypatch.setattr(command, "set_bytes", cl.Kernel.set_arg)
    layer, x, arguments = plain()
    assert_correct(layer(upload(queue, x)).get(), **arguments)
    assert_identical(dwconv.add(upload(queue, x), x).get(), 2 * x)
    path, image = small_onnx_network(tmp_path / "small.onnx"), random(1, 3, 12, 12)
    result = dwconv.load(path)(upload(queue, image))[0].get()
    np.testing.assert_allclose(result, dwconv.load(path, "reference")(image)[0], atol=1e-5)


def fake_gpu(**changes):
    device = mock.Mock(
        type=cl.device_type.GPU,
        version="OpenCL 3.0 vendor 1.0",
        opencl_c_version="OpenCL C 1.2 ",
        profile="FULL_PROFILE",
        extensions="",
        driver_version="1",
        global_mem_size=0,
    )
    device.configure_mock(**{"name": "Old card", "platform.name": "Old driver"} | changes)
    return device


@pytest.fixture
def install(monkeypatch):
    """Makes its arguments the only devices."""

    def forget():
        discovery._survey.cache_clear()
        discovery._choose.cache_clear()

    def install(*devices):
        platform = mock.Mock(get_devices=lambda: devices)
        platform.name = "Old driver"
        monkeypatch.setattr(cl, "get_platforms", lambda: [platform])
        monkeypatch.delenv("DWCONV_DEVICE", raising=False)
        forget()

    yield install
    forget()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"opencl_c_version": "OpenCL C 1.1 Mesa 22.3"}, "need OpenCL C 1.2, and it has OpenCL C 1.1"),
        ({"version": "OpenCL 1.0 ", "opencl_c_version": None}, "and it has OpenCL C 1.0"),
        ({"profile": "EMBEDDED_PROFILE"}, "need 64-bit integers"),
        ({"compiler_available": False}, "has no compiler"),
        ({"endian_little": False}, "big-endian"),
    ],
)
@pytest.mark.parametrize("is_alone", [True, False])
def test_a_device_that_cannot_build_the_kernels_is_left_out(install, capsys, changes, reason, is_alone):
    others, old = [] if is_alone else dwconv.gpu.devices()[:1], fake_gpu(**changes)
    install(old, *others)
    assert dwconv.gpu.devices() == others
    assert discovery.has_gpu() == any(map(discovery.is_gpu, others))
    assert main(["info"]) == 0
    assert re.search(f"Old card is left out: .*{reason}", capsys.readouterr().out)
    with pytest.raises(DeviceError, match=f"Old card could not be used: .*{reason}"):
        Device(None, old)


def test_an_embedded_device_with_64_bit_integers_is_listed(install):
    device = fake_gpu(profile="EMBEDDED_PROFILE", extensions="cl_khr_fp16 cles_khr_int64")
    install(device)
    assert dwconv.gpu.devices() == [device]


@pytest.mark.parametrize("builds", [True, False])
def test_a_gpu_is_preferred_only_if_its_compiler_works(monkeypatch, capsys, request, builds):
    monkeypatch.setattr(discovery, "is_gpu", lambda device: True)
    if not builds:
        monkeypatch.setattr(discovery, "_SMALLEST_PROGRAM", "#error out_of_cheese")
    for cached in (discovery.build_failure, discovery._is_working_gpu):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    assert discovery.has_gpu() == builds
    assert main(["info"]) == 0
    assert bool(re.search("builds nothing.*out_of_cheese", capsys.readouterr().out)) != builds
