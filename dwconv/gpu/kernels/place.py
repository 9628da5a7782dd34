"""One queue of a device as the place of a graph's tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from dwconv.core.backend import Place
from dwconv.core.errors import ArgumentValueError
from dwconv.core.tensor import Array, TensorInfo
from dwconv.gpu import _fork
from dwconv.gpu.kernels import arrays, staging, transfer
from dwconv.gpu.kernels.families.runner import as_dense
from dwconv.gpu.kernels.opencl import cl, cl_array
from dwconv.gpu.kernels.stream import Stream, c_strides, default_stream, stream_of


@dataclass(frozen=True)
class _Queue:
    stream: Stream
    small_bytes = 0

    def example(self, info: TensorInfo) -> Array:
        return self.view(self.stream.empty((1,), info.dtype), 0, info)

    def empty(self, info: TensorInfo, lasting: bool = False) -> Array:
        return self.stream.empty(info.shape, info.dtype, lasting=lasting)

    def view(self, memory: Array, offset: int, info: TensorInfo) -> Array:
        strides, start = c_strides(info.shape, info.dtype.itemsize), memory.offset + offset
        return self.stream.array(
            info.shape, info.dtype, strides, memory.allocator, memory.base_data, start, memory.events
        )

    def receive(self, array: Array, lasting: bool = False) -> Array:
        if not isinstance(array, cl_array.Array):
            return transfer.upload(self.stream, array, lasting)
        if array.context != self.stream.queue.context:
            raise ArgumentValueError("the inputs must be in one OpenCL context, got one in another")
        return as_dense(self.stream, array)

    def to_host(self, array: Array) -> NDArray[Any]:
        return transfer.download("the result", array)

    def scratch(self, runner: Any) -> Sequence[int]:
        return list(runner.scratch(self.stream.device))

    def bind(self, runner: Any, y: Array, inputs: Sequence[Array], temporaries: Sequence[Array]) -> list[Any]:
        return list(runner.bind(self.stream, [y, *inputs, *temporaries]))

    def run(self, launches: Sequence[Any], seen: Sequence[Array]) -> None:
        in_order, event = self.stream.pool is not None, None
        events: list[Any] | None = self.stream.events_of(*seen)
        for launch in launches:
            event = launch(events)
            events = None if in_order else [event]
        for array in seen if event is not None else ():
            arrays.record(event, array, self.stream)

    def finish(self) -> None:
        try:
            self.stream.queue.finish()
        except cl.Error as error:
            raise self.stream.device.failure("finish its work", error) from error

    def trim(self, everything: bool = False) -> None:
        if not _fork.is_cut_off:
            self.stream.trim()
            self.stream.device.forget_launches()
            if everything:
                staging.release()


def place_for(example: Array | None) -> Place:
    _fork.check()
    return _Queue(default_stream() if example is None else stream_of("an input", example))
