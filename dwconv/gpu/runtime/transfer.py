"""Whole tensors to a device and back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.errors import ArgumentTypeError
from dwconv.core.tensor import Array, Tensor, join, on_host, split
from dwconv.gpu import _fork
from dwconv.gpu.runtime import staging
from dwconv.gpu.runtime.opencl import cl
from dwconv.gpu.runtime.stream import Stream, default_stream, stream_for, stream_of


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
        values = download("x", values)
    return join(upload(default_stream() if queue is None else stream_for(queue), values), quant)


def to_host(y: Tensor) -> Tensor:
    values, quant = split("y", y)
    return join(values if isinstance(values, np.ndarray) else download("y", values), quant)


def upload(stream: Stream, values: NDArray[Any], is_lent: bool = False) -> Array:
    """Lent values may be read until the array's event completes. An array that is dropped waits for that."""
    array = stream.empty(values.shape, values.dtype)
    if not array.size:
        return array
    source = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    size = staging.piece_bytes(array.nbytes, stream.device)

    def piece(start: int) -> staging.Piece:
        def submit(lane: staging.Lane, pinned: NDArray[Any], _: NDArray[Any]) -> list[Any]:
            return [cl.enqueue_copy(lane.queue, array.base_data, pinned, dst_offset=start, is_blocking=False)]

        return staging.Piece(submit, source=source[start : start + size])

    with stream.device.failing_to(f"receive {array.nbytes} bytes"):
        if array.nbytes <= size and is_lent:
            array.add_event(cl.enqueue_copy(stream.queue, array.base_data, source, is_blocking=False))
        elif array.nbytes <= size:
            cl.enqueue_copy(stream.queue, array.base_data, source)
        else:
            stream.queue.finish()  # work on the block's last owner may still be queued
            staging.pipeline(stream.device, [piece(start) for start in range(0, array.nbytes, size)])
    return array


def download(name: str, array: Array) -> NDArray[Any]:
    _fork.check()
    stream = stream_of(name, array)
    size = staging.piece_bytes(array.nbytes, stream.device)
    with stream.device.failing_to(f"return {array.nbytes} bytes"):
        if not array.size or not array.flags.c_contiguous or hasattr(array.base_data, "svm_ptr"):
            with stream.reading:
                return np.asarray(on_host(array), order="C")
        result = np.empty(array.shape, array.dtype)
        target = result.reshape(-1).view(np.uint8)
        if array.nbytes <= size:
            with stream.reading:
                events = stream.events_of(array)
                cl.enqueue_copy(
                    stream.queue, target, array.base_data, src_offset=array.offset, wait_for=events
                )
            return result

        def piece(start: int) -> staging.Piece:
            def submit(lane: staging.Lane, _: NDArray[Any], pinned: NDArray[Any]) -> list[Any]:
                offset = array.offset + start
                return [
                    cl.enqueue_copy(lane.queue, pinned, array.base_data, src_offset=offset, is_blocking=False)
                ]

            return staging.Piece(submit, target=target[start : start + size])

        array.finish()
        stream.queue.finish()
        staging.pipeline(stream.device, [piece(start) for start in range(0, array.nbytes, size)])
        return result
