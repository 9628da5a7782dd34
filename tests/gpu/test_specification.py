"""What OpenCL and PyOpenCL do not promise, although the drivers at hand let it pass."""

import re
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import dwconv
from dwconv.core.cache import BoundedCache
from dwconv.gpu.runtime import command, stream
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
            with mock.patch.object(cl, "enqueue_copy", side_effect=EOFError), pytest.raises(EOFError):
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


def test_no_struct_that_may_be_an_argument_has_an_array_of_arrays():
    """Rusticl 22.3 gets its size wrong, and refuses the argument."""
    text = "".join(path.read_text() for path in Path(dwconv.gpu.__file__).parent.rglob("*.cl"))
    arguments = " ".join(re.findall(r"\bkernel\s[^{]*?\bvoid \w+\(([^{]*)\{", text))
    structs = re.findall(r"typedef struct \{([^}]*)\} (\w+);", text)
    nested = [name for fields, name in structs if "][" in fields]
    assert "Geometry" in arguments
    assert [name for name in nested if name in arguments or any(name in each for each, _ in structs)] == []


def test_a_context_is_held_for_as_long_as_its_queue(monkeypatch):
    """Intel's CPU runtime forgets one that only its queues hold."""
    made, adopt = [], stream._adopt

    class Context(cl.Context):
        def __init__(self, devices):
            super().__init__(devices)
            made.append(weakref.ref(self))

    def checked(queue):
        assert made[0]() is not None
        return adopt(queue)

    monkeypatch.setattr(cl, "Context", Context)
    monkeypatch.setattr(stream, "_adopt", checked)
    for name, empty in (("_defaults", {}), ("_streams", BoundedCache(1)), ("_devices", BoundedCache(1))):
        monkeypatch.setattr(stream, name, empty)
    assert dwconv.gpu.to_device(np.arange(3)).get().tolist() == [0, 1, 2]
    assert len(made) == 1
