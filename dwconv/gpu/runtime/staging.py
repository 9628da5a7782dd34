"""Host arrays on their way through a device: in pieces, through pinned memory.

While the device uploads, computes and downloads one piece, the host's threads copy later ones into
pinned memory and earlier ones out of it. Those copies are the slowest stage: one core is several times
slower than the bus.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.gpu.runtime.device import Device
from dwconv.gpu.runtime.opencl import cl
from dwconv.runtime.system import allowed_cpus

LEAST_PIECE_BYTES = 2 << 20
MOST_PIECE_BYTES = 8 << 20
PIECES = 16
THREADS = min(len(allowed_cpus()), 16)
_BYTES_PER_THREAD = 1 << 20
"""Waking a thread for less costs more than it gains."""
_BYTES_AHEAD = 128 << 20
"""Bounds the pinned memory where single images are large."""
_MOST_KEPT_BYTES = 64 << 20
_NOTHING = np.empty(0, np.uint8)

_Copy = tuple[NDArray[Any], NDArray[Any]]
"""A target and its source."""


class Port:
    """One direction of a lane: pinned host memory, and a device buffer. Both grow on demand."""

    def __init__(self, device: Device, queue: Any) -> None:
        self._device, self._queue = device, queue
        self._pinned: NDArray[np.uint8] = _NOTHING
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
        if len(self._pinned) > _MOST_KEPT_BYTES:
            self._pinned, self._buffer = _NOTHING, None

    def _rounded(self, nbytes: int) -> int:
        self._device.check_allocation(nbytes)
        return min(1 << (nbytes - 1).bit_length(), nbytes + MOST_PIECE_BYTES, self._device.max_allocation)


class Lane:
    def __init__(self, device: Device) -> None:
        self.queue = cl.CommandQueue(device.context, device.cl_device)
        self.inward, self.outward = Port(device, self.queue), Port(device, self.queue)


class Piece(NamedTuple):
    submit: Callable[[Lane, NDArray[Any], NDArray[Any]], list[Any]]
    """Enqueues the work from the pinned source to the pinned target, and returns its events."""
    source: NDArray[Any] = _NOTHING
    target: NDArray[Any] = _NOTHING
    strides: tuple[int, ...] | None = None
    """Of the source in pinned memory, if not C order."""


def piece_bytes(total: int, device: Device) -> int:
    """Enough pieces to overlap, and few enough that the driver's cost for each does not show."""
    return min(max(total // PIECES, LEAST_PIECE_BYTES), MOST_PIECE_BYTES, device.max_allocation)


def pipeline(device: Device, pieces: Sequence[Piece]) -> None:
    """Each thread has a piece to copy in ahead of the device. Only this thread calls the driver."""
    if not pieces:
        return
    largest = max(pieces[0].source.nbytes, pieces[0].target.nbytes, 1)
    ahead = min(max(_BYTES_AHEAD // largest, 1), THREADS, len(pieces))
    behind = ahead + (2 if ahead > 2 else 1)
    lane_count = min(behind + 1, len(pieces))
    filling: dict[int, tuple[NDArray[Any], list[Future[None]]]] = {}
    computing: dict[int, tuple[NDArray[Any], list[Any]]] = {}
    draining: dict[int, list[Future[None]]] = {}

    def start_copy(target: NDArray[Any], source: NDArray[Any]) -> list[Future[None]]:
        parts = min(THREADS // ahead, target.nbytes // _BYTES_PER_THREAD)
        copies = []
        if parts >= (2 if len(pieces) == 1 else 1):
            with suppress(RuntimeError):  # the pool takes no work once the main thread has ended
                for part in _split(target, source, parts):
                    copies.append(_threads().submit(np.copyto, *part))
                return copies
        target[...] = source
        return copies

    def fill(index: int, lane: Lane) -> None:
        source = pieces[index].source
        pinned = lane.inward.pinned(source.nbytes)
        staged = np.ndarray(source.shape, source.dtype, pinned, 0, pieces[index].strides)
        filling[index] = pinned, start_copy(staged, source)

    def compute(index: int, lane: Lane) -> None:
        inward, copies = filling[index]
        _finish([*copies, *draining.get(index - lane_count, ())])
        outward = lane.outward.pinned(pieces[index].target.nbytes)
        computing[index] = outward, pieces[index].submit(lane, inward, outward)
        lane.queue.flush()

    def drain(index: int, lane: Lane) -> None:
        (pinned, events), target = computing.pop(index), pieces[index].target
        cl.wait_for_events(events)
        draining[index] = start_copy(target, np.ndarray(target.shape, target.dtype, pinned))

    with device.failing_to("move a host array"), _borrow(device, lane_count) as lanes:
        try:
            for step in range(len(pieces) + behind):
                for index, stage in ((step, fill), (step - ahead, compute), (step - behind, drain)):
                    if 0 <= index < len(pieces):
                        stage(index, lanes[index % lane_count])
        finally:  # nothing may write to the caller's array after the call
            _finish([copy for copies in draining.values() for copy in copies])


def _finish(copies: list[Future[None]]) -> None:
    if copies:
        wait(copies)
        for copy in copies:
            copy.result()


def _split(target: NDArray[Any], source: NDArray[Any], count: int) -> list[_Copy]:
    if target.flags.c_contiguous and source.flags.c_contiguous:
        target, source = target.reshape(-1), source.reshape(-1)
    axis = max(range(target.ndim), key=lambda axis: (target.shape[axis] >= count, abs(target.strides[axis])))
    size = target.shape[axis]
    cuts = [(*[slice(None)] * axis, slice(size * i // count, size * (i + 1) // count)) for i in range(count)]
    return [(target[cut], source[cut]) for cut in cuts]


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, "dwconv-staging")


@contextmanager
def _borrow(device: Device, count: int) -> Iterator[list[Lane]]:
    """Lanes on which something failed are not used again."""
    idle = _idle_lanes(device)
    try:
        lanes = idle.pop()
    except IndexError:
        lanes = []
    lanes += [Lane(device) for _ in range(count - len(lanes))]
    yield lanes
    for lane in lanes[:count]:
        lane.inward.trim()
        lane.outward.trim()
    if len(idle) < 4:
        idle.append(lanes)


def release() -> None:
    """Free the pinned and device buffers that no call is using."""
    _idle_lanes.cache_clear()


@lru_cache(maxsize=4)
def _idle_lanes(device: Device) -> list[list[Lane]]:
    return []
