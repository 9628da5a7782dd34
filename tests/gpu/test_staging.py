"""Host arrays, in pieces through pinned memory."""

import numpy as np
import pytest

import dwconv
from dwconv.core.errors import DeviceError
from dwconv.gpu.runtime import staging
from dwconv.gpu.runtime.command import Command
from dwconv.gpu.runtime.stream import default_stream
from tests.data import VIEWS
from tests.gpu.devices import plain
from tests.oracle import assert_correct, assert_identical

SHAPE = (11, 6, 7, 8)
IMAGE_BYTES = 6 * 7 * 8 * 4


@pytest.fixture
def launches(monkeypatch):
    """The queue of each launch."""
    queues, enqueue = [], Command.enqueue

    def record(command, queue, *arguments):
        queues.append(queue)
        return enqueue(command, queue, *arguments)

    monkeypatch.setattr(Command, "enqueue", record)
    return queues


@pytest.fixture
def small_pieces(monkeypatch):
    """Two images, copied by several threads."""
    monkeypatch.setattr(staging, "MOST_PIECE_BYTES", 2 * IMAGE_BYTES)
    monkeypatch.setattr(staging, "_BYTES_PER_THREAD", 500)
    monkeypatch.setattr(staging, "THREADS", 3)


@pytest.mark.parametrize("view", ["contiguous", "sliced", "reversed", "every other", "unaligned"])
def test_a_batch_goes_in_pieces_on_several_queues(small_pieces, launches, view):
    layer, x, arguments = plain(SHAPE)
    out = VIEWS[view](np.zeros_like(x))
    assert_correct(layer(VIEWS[view](x), out=out), **arguments)
    assert len(launches) == 6
    assert len(set(launches)) == 6


@pytest.mark.parametrize("bytes_ahead", [1, 2 * IMAGE_BYTES, 2**30])
def test_lanes_are_used_again_and_pinned_memory_is_bounded(small_pieces, launches, monkeypatch, bytes_ahead):
    monkeypatch.setattr(staging, "MOST_PIECE_BYTES", IMAGE_BYTES)
    monkeypatch.setattr(staging, "_BYTES_AHEAD", bytes_ahead)
    layer, x, arguments = plain(SHAPE)
    assert_correct(layer(x), **arguments)
    assert len(launches) == 11
    assert len(set(launches)) == {1: 3, 2 * IMAGE_BYTES: 4, 2**30: 6}[bytes_ahead]


def test_pieces_do_not_overwrite_later_input(small_pieces):
    layer, x, arguments = plain(SHAPE)
    memory = np.concatenate([x, x[:7]])
    assert_correct(layer(memory[:11], out=memory[7:]), **arguments)


def test_a_batch_over_the_allocation_limit_is_split(monkeypatch, launches):
    monkeypatch.setattr(default_stream().device, "max_allocation", 4 * IMAGE_BYTES + 100)
    staging._idle_lanes.cache_clear()
    layer, x, arguments = plain(SHAPE)
    assert_correct(layer(x), **arguments)
    assert len(launches) == 3


def test_an_image_over_the_allocation_limit_is_refused(monkeypatch):
    device = default_stream().device
    monkeypatch.setattr(device, "max_allocation", IMAGE_BYTES - 1)
    staging._idle_lanes.cache_clear()
    layer, x, _ = plain(SHAPE)
    out = np.zeros_like(x)
    with pytest.raises(DeviceError, match=f"could not allocate {IMAGE_BYTES} bytes: its limit") as error:
        layer(x, out=out)
    assert device.name in str(error.value)
    assert not out.any()


def test_large_tensors_move_in_pieces(small_pieces):
    _, x, _ = plain(SHAPE)
    on_device = dwconv.gpu.to_device(x)
    assert_identical(on_device.get(), x)
    assert_identical(dwconv.gpu.to_host(on_device[1:]), x[1:])


def test_pinned_memory_is_kept_for_the_next_call():
    layer, x, _ = plain(SHAPE)
    addresses = []
    for _ in range(2):
        layer(x)
        lanes = staging._idle_lanes(default_stream().device)[-1]
        addresses.append(lanes[0].inward.pinned(x.nbytes).ctypes.data)
    assert addresses[0] == addresses[1]
