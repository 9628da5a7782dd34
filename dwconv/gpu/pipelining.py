"""A depthwise convolution of host arrays, in pieces of its batch, so that the transfers overlap."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.errors import OutOfMemoryError
from dwconv.core.tensor import c_strides
from dwconv.gpu.runtime import staging
from dwconv.gpu.runtime.device import Device
from dwconv.gpu.runtime.executor import Executor
from dwconv.gpu.runtime.opencl import cl
from dwconv.ops.depthwise import DepthwiseSpec


def first_piece(
    spec: DepthwiseSpec, x: NDArray[Any] | None, device: Device
) -> tuple[DepthwiseSpec, tuple[int, ...]]:
    """Its spec, and the strides that x has on the device."""
    stage, images = spec.stage, spec.stage.batch
    if images > 1:
        image_bytes = max(spec.input._nbytes, spec.output._nbytes) // images
        most = max(staging.piece_bytes(images * image_bytes, device) // image_bytes, 1)
        images = -(-images // -(-images // most))
    if x is None or x.flags.c_contiguous:
        return _for_batch(spec, images), stage.x_strides
    # An image's axes keep the order that they have in x's memory, so that staging transposes nothing.
    batched = "N" in stage.axes
    order = sorted(range(x.ndim), key=lambda axis: (axis >= batched, -abs(x.strides[axis] or 2**62)))
    strides = c_strides(tuple(x.shape[axis] for axis in order), x.itemsize)
    return _for_batch(spec, images), tuple(strides[order.index(axis)] for axis in range(x.ndim))


def convolve(
    spec: DepthwiseSpec,
    executor_for: Callable[[DepthwiseSpec, Device, Any], Executor],
    device: Device,
    x: NDArray[Any],
    out: NDArray[Any] | None,
) -> NDArray[Any]:
    try:
        result = np.empty(spec.output.shape, spec.output.dtype) if out is None else out
    except MemoryError as error:
        raise OutOfMemoryError(f"the result does not fit in the host's memory: {error}") from error
    batch, (first, strides) = spec.stage.batch, first_piece(spec, x, device)
    images, views = first.stage.batch or 1, ((spec.stage.y_strides, 0), (strides, 0))
    if images < batch and np.may_share_memory(x, result):
        x = x.copy("K")

    def piece(start: int) -> staging.Piece:
        part = slice(start, start + images) if images < batch else slice(None)
        source, target = x[part], result[part]
        executor = executor_for(_for_batch(spec, min(images, batch - start)), device, views)

        def submit(lane: staging.Lane, x_pinned: NDArray[Any], y_pinned: NDArray[Any]) -> list[Any]:
            x_buffer, y_buffer = lane.inward.buffer(source.nbytes), lane.outward.buffer(target.nbytes)
            return [
                cl.enqueue_copy(lane.queue, x_buffer, x_pinned, is_blocking=False),
                executor.enqueue(lane.queue, [y_buffer, x_buffer]),
                cl.enqueue_copy(lane.queue, y_pinned, y_buffer, is_blocking=False),
            ]

        return staging.Piece(submit, source, target, strides)

    staging.pipeline(device, [piece(start) for start in range(0, batch, images)])
    return result


@lru_cache(maxsize=256)
def _for_batch(spec: DepthwiseSpec, images: int) -> DepthwiseSpec:
    if images == spec.stage.batch:
        return spec
    stage = spec.stage.for_batch(images)
    return replace(spec, inputs=(stage.input,), output=stage.output, stage=stage)
