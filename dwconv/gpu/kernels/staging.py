"""Host arrays on their way through a device: in pieces, through pinned memory, several pieces at a time.

A piece is copied to pinned memory, uploaded, computed, downloaded and copied out, all by one thread on a
queue of its own. So one piece's transfers overlap another's kernel, and a third's copies on the host.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dwconv.gpu.kernels.device import Device
from dwconv.gpu.kernels.opencl import cl

PIECE_BYTES = 4 << 20
"""Large enough to hide the cost of a transfer's start, small enough to stay in the host's cache."""
MAX_THREADS = 8

Piece = TypeVar("Piece")


class Port:
    """One direction of a lane: pinned host memory, and a device buffer. Both grow on demand."""

    def __init__(self, device: Device, queue: Any) -> None:
        self._device, self._queue = device, queue
        self._pinned: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._buffer: Any = None

    def pinned(self, nbytes: int) -> NDArray[np.uint8]:
        if nbytes > len(self._pinned):
            size, flags = self._rounded(nbytes), cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
            memory = cl.Buffer(self._device.context, flags, size)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            self._pinned, _ = cl.enqueue_map_buffer(self._queue, memory, access, 0, (size,), np.uint8)
        return self._pinned[:nbytes]

    def buffer(self, nbytes: int) -> Any:
        if self._buffer is None or nbytes > self._buffer.size:
            self._buffer = cl.Buffer(self._device.context, cl.mem_flags.READ_WRITE, self._rounded(nbytes))
        return self._buffer

    def trim(self) -> None:
        """Pinned memory is scarce, so what one huge image took is not kept."""
        if len(self._pinned) > 16 * PIECE_BYTES:
            self._pinned, self._buffer = np.empty(0, np.uint8), None

    def _rounded(self, nbytes: int) -> int:
        self._device.check_allocation(nbytes)
        return min(1 << (nbytes - 1).bit_length(), nbytes + PIECE_BYTES, self._device.max_allocation)


class Lane:
    def __init__(self, device: Device) -> None:
        self.queue = cl.CommandQueue(device.context, device.cl_device)
        self.inward, self.outward = Port(device, self.queue), Port(device, self.queue)


def in_lanes(device: Device, pieces: Sequence[Piece], work: Callable[[Lane, Piece], None]) -> None:
    """Do `work` on every piece. It must leave its lane's queue finished."""
    waiting, stop = iter(pieces), threading.Event()

    def drain() -> None:
        try:
            with device.failing_to("move a host array"), _borrow(device) as lane:
                for piece in waiting:
                    work(lane, piece)
                    if stop.is_set():
                        return
        except BaseException:
            stop.set()
            raise

    helpers = min(len(pieces), MAX_THREADS, max(os.cpu_count() or 1, 2)) - 1
    if helpers < 1:
        return drain()
    with ThreadPoolExecutor(helpers, "dwconv-staging") as threads:
        futures = [threads.submit(drain) for _ in range(helpers)]
        drain()
    for future in futures:
        future.result()


@contextmanager
def _borrow(device: Device) -> Iterator[Lane]:
    """A lane on which something failed is not used again."""
    idle = _idle_lanes(device)
    try:
        lane = idle.pop()
    except IndexError:
        lane = Lane(device)
    yield lane
    lane.inward.trim()
    lane.outward.trim()
    if len(idle) < MAX_THREADS:
        idle.append(lane)


@lru_cache(maxsize=4)
def _idle_lanes(device: Device) -> list[Lane]:
    return []
