"""Batches that repeat a few images. They are made and checked on the device, which takes far less time."""

from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

_SOURCE = """
kernel void repeat(global const uchar *images, global uchar *batch, uint period) {
    batch[get_global_id(0)] = images[(uint)get_global_id(0) % period];
}
kernel void compare(global const uchar *batch, global int *differs, uint period) {
    if (batch[get_global_id(0)] != batch[(uint)get_global_id(0) % period]) *differs = 1;
}
"""


class Batches:
    def __init__(self, queue: Any) -> None:
        self._queue = queue
        program = cl.Program(queue.context, _SOURCE).build()
        self._repeat, self._compare = program.repeat, program.compare

    def repeat(self, images: Any, count: int) -> Any:
        source = cl.array.to_device(self._queue, np.ascontiguousarray(images))
        batch = cl.array.empty(self._queue, (count, *images.shape[1:]), images.dtype)
        self._repeat(self._queue, (batch.nbytes,), None, source.data, batch.data, np.uint32(source.nbytes))
        return batch

    def repeats(self, batch: Any, images: int) -> bool:
        """Whether the rest of the batch has the bits of its first images."""
        differs = cl.array.to_device(self._queue, np.zeros(1, np.int32))
        period = np.uint32(batch.nbytes // len(batch) * images)
        self._compare(self._queue, (batch.nbytes,), None, batch.data, differs.data, period)
        return not differs.get()[0]
