"""A service's memory does not grow with the sizes that it has seen, and comes back when its model goes."""

import gc
import tracemalloc

import numpy as np
import pyopencl as cl
import pytest

import dwconv
from dwconv.gpu.runtime import staging, stream
from tests.gpu.devices import plain, upload
from tests.graph.files import Onnx, random

WEIGHTS_BYTES = 2 << 20


@pytest.fixture
def device_bytes(monkeypatch):
    """Gives the bytes on the default device of the pool, and of the arenas and weights made from now on."""
    ours, buffers = stream.default_stream(), {}

    def watched(allocate):
        def call(*arguments):
            buffer = allocate(*arguments)
            if buffer.int_ptr not in buffers:
                buffers[buffer.int_ptr] = cl.Buffer.from_int_ptr(buffer.int_ptr)
            return buffer

        return call

    def count():
        # PoCL lets go of a command's buffers just after it has reported the command done.
        for _ in range(2):
            cl.enqueue_marker(ours.queue).wait()
        return ours.pool.managed_bytes + sum(b.size for b in buffers.values() if b.reference_count > 1)

    gc.collect()
    ours.trim()
    ours.device.prepared.clear()  # Function calls in earlier tests leave their plans here.
    monkeypatch.setattr(ours, "_allocate", watched(ours._allocate))
    monkeypatch.setattr(ours.device.packed, "_upload", watched(ours.device.packed._upload))
    before = count()
    return lambda: count() - before


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    add = Onnx((1, 4, "height", "width"))
    y = add("Conv", "x", random(8, 4, 1, 1))
    y = add("Mul", add("Conv", y, random(8, 1, 3, 3), group=8, pads=[1] * 4), y)
    mean = add("Flatten", add("GlobalAveragePool", y))
    scores = add("Gemm", mean, random(8, WEIGHTS_BYTES // 32))
    return add.save(tmp_path_factory.mktemp("model") / "any_size.onnx", y, scores)


@pytest.mark.parametrize("move", [np.asarray, dwconv.gpu.to_device], ids=["host", "device"])
@pytest.mark.parametrize("count", [5, pytest.param(274, marks=pytest.mark.slow)])
def test_smaller_images_take_no_more_than_the_first(device_bytes, path, move, count):
    model, reference = dwconv.load(path, "gpu"), dwconv.load(path, "reference")
    sizes = [(4 * (9 + index % 20), 4 * (9 + index // 20)) for index in range(count)]
    taken = []
    for size in [(128, 128), *sizes[::-1], sizes[3]]:
        x = random(1, 4, *size)
        results = [dwconv.gpu.to_host(y) for y in model(move(x))]
        for result, expected in zip(results, reference(x), strict=True):
            np.testing.assert_allclose(result, expected, atol=1e-4)
        taken.append(device_bytes())
    assert max(taken) == taken[0] > WEIGHTS_BYTES


def test_a_larger_image_replaces_the_arena(device_bytes, path):
    taken = []
    for sizes in ([128], [96, 112, 128]):
        model = dwconv.load(path, "gpu")
        for size in sizes:
            model(random(1, 4, size, size))
        taken.append(device_bytes())
        del model
    assert taken[1] < 1.01 * taken[0]


def test_a_model_gives_its_memory_back(device_bytes, path, monkeypatch):
    monkeypatch.setattr(staging, "MOST_PIECE_BYTES", 1 << 16)
    x = random(1, 4, 128, 128)
    dwconv.load(path, "gpu")(x)  # builds the kernels, which stay
    tracemalloc.start()
    try:
        model = dwconv.load(path, "gpu")
        model(x)
        assert min(device_bytes(), tracemalloc.get_traced_memory()[0]) > WEIGHTS_BYTES
        del model
        assert device_bytes() == 0
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < WEIGHTS_BYTES // 16
    finally:
        tracemalloc.stop()
    device = stream.default_stream().device
    assert not device.prepared
    assert not staging._idle_lanes(device)


def test_a_layer_gives_its_weights_back(device_bytes):
    layer, x, _ = plain()
    on_device = upload(stream.default_stream().queue, x)
    layer(on_device, out=upload(on_device.queue, x))
    assert device_bytes() > 0
    del layer
    assert device_bytes() == 0


def test_a_layers_results_of_many_sizes_do_not_pile_up(device_bytes, monkeypatch):
    monkeypatch.setattr(stream, "_SMALL_POOL_BYTES", 0)
    layer, taken = plain()[0], []
    for rows in range(200, 20, -3):
        layer(dwconv.gpu.to_device(random(1, rows, 7, 8))).finish()
        taken.append(device_bytes())
    assert max(taken) <= stream._POOL_SLACK * taken[0]
