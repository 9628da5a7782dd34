"""Whole tensors to a device and back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.errors import ArgumentTypeError
from dwconv.core.tensor import Array, Tensor, join, on_host, split
from dwconv.gpu import _fork
from dwconv.gpu.kernels import staging
from dwconv.gpu.kernels.opencl import cl
from dwconv.gpu.kernels.stream import Stream, default_stream, stream_for, stream_of


def to_device(x: Tensor, queue: Any) -> Tensor:
    _fork.check()
    if queue is not None and not isinstance(queue, cl.CommandQueue):
        raise ArgumentTypeError(f"queue must be a pyopencl.CommandQueue or None, got {type(queue).__name__}")
    values, quant = split("x", x)
    if not isinstance(values, np.ndarray):
        if queue is None:
            return x
        if values.context == queue.context:
            return join(values.with_queue(queue), quant)
        values = _download("x", values)
    return join(_upload(default_stream() if queue is None else stream_for(queue), values), quant)


def to_host(y: Tensor) -> Tensor:
    values, quant = split("y", y)
    return join(values if isinstance(values, np.ndarray) else _download("y", values), quant)


def _upload(stream: Stream, values: NDArray[Any]) -> Array:
    array = stream.empty(values.shape, values.dtype)
    if not array.size:
        return array
    source = np.ascontiguousarray(values).reshape(-1).view(np.uint8)

    def send(lane: staging.Lane, start: int) -> None:
        piece = source[start : start + staging.PIECE_BYTES]
        pinned = lane.inward.pinned(len(piece))
        pinned[:] = piece
        cl.enqueue_copy(lane.queue, array.base_data, pinned, dst_offset=start)

    with stream.device.failing_to(f"receive {array.nbytes} bytes"):
        if array.nbytes <= staging.PIECE_BYTES:
            cl.enqueue_copy(stream.queue, array.base_data, source)
        else:
            stream.queue.finish()  # work on the block's last owner may still be queued
            staging.in_lanes(stream.device, range(0, array.nbytes, staging.PIECE_BYTES), send)
    return array


def _download(name: str, array: Array) -> NDArray[Any]:
    _fork.check()
    stream = stream_of(name, array)
    with stream.device.failing_to(f"return {array.nbytes} bytes"):
        if (
            array.nbytes <= staging.PIECE_BYTES
            or not array.flags.c_contiguous
            or hasattr(array.base_data, "svm_ptr")
        ):
            return np.asarray(on_host(array), order="C")
        result = np.empty(array.shape, array.dtype)
        target = result.reshape(-1).view(np.uint8)

        def receive(lane: staging.Lane, start: int) -> None:
            piece = target[start : start + staging.PIECE_BYTES]
            pinned = lane.outward.pinned(len(piece))
            cl.enqueue_copy(lane.queue, pinned, array.base_data, src_offset=array.offset + start)
            piece[:] = pinned

        array.finish()
        stream.queue.finish()
        staging.in_lanes(stream.device, range(0, array.nbytes, staging.PIECE_BYTES), receive)
        return result
