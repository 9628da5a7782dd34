"""Depthwise convolution on an OpenCL device, for device arrays and host arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.backend import Constants
from dwconv.core.cache import BoundedCache
from dwconv.core.depthwise import DepthwiseSpec
from dwconv.core.errors import ArgumentValueError, OutOfMemoryError
from dwconv.core.tensor import Array
from dwconv.gpu import _fork
from dwconv.gpu.kernels import arrays, staging
from dwconv.gpu.kernels.device import Device
from dwconv.gpu.kernels.launch import Launch
from dwconv.gpu.kernels.opencl import cl, cl_array
from dwconv.gpu.kernels.selection import Arrangement, select
from dwconv.gpu.kernels.stream import Stream, c_strides, default_stream, stream_for, stream_of
from dwconv.gpu.kernels.weights import Packed, pack, traits

_Bound = tuple[Launch, Packed]


class Depthwise:
    def __init__(self, spec: DepthwiseSpec, constants: Constants, example: Array | None) -> None:
        _fork.check()
        self._spec, self._constants = spec, constants
        self._traits = traits(spec, constants)
        self._x_strides = c_strides(spec.input.shape, spec.input.dtype.itemsize)
        self._y_strides = c_strides(spec.output.shape, spec.output.dtype.itemsize)
        self._bound: BoundedCache[tuple[Device, Arrangement], _Bound] = BoundedCache(32)
        if example is None or isinstance(example, np.ndarray):
            self._device = default_stream().device
            strides = self._x_strides if example is None else self._staged_strides(example)
            bound = self._bind(self._device, (self._images_per_piece(), strides, self._y_strides, 0, 0))
        else:
            self._device = stream_of("x", example).device
            address = arrays.locate(example)[2] if spec.batch else 0
            bound = self._bind(self._device, (spec.batch or 1, example.strides, self._y_strides, address, 0))
        self.kernel = (bound or self._bind_dense(self._device, spec.batch, self._x_strides))[0].name

    def run(self, x: Array, out: Array | None) -> Array:
        _fork.check()
        if type(x) is np.ndarray:
            return self._run_from_host(x, out)
        stream, output = stream_of("x", x), self._spec.output
        if out is None:
            out = stream.empty(output.shape, output.dtype, self._y_strides)
        elif out.queue is not x.queue and out.context != x.context:
            raise ArgumentValueError("out must be in the same OpenCL context as x, got one in another")
        if self._spec.batch:
            self._run_on_device(stream, x, out)
        return out

    def try_run(self, x: Any, out: Any) -> bool:
        """Spares device arrays on one queue the general checks, which take as long as the launch."""
        takes, gives = self._spec.input, self._spec.output
        if not (
            type(x) is type(out) is cl_array.Array
            and (x.shape, out.shape) == (takes.shape, gives.shape)
            and (x.dtype, out.dtype) == (takes.dtype, gives.dtype)
            and x.queue is out.queue is not None
            and x.size
            and not _fork.is_cut_off
        ):
            return False
        self._run_on_device(stream_for(x.queue), x, out)
        return True

    def scratch(self, device: Device) -> list[int]:
        return []

    def bind(self, stream: Stream, held: Sequence[Array]) -> list[Callable[[Any], Any]]:
        """For a dense result and input that lie apart. The launch takes the events to wait for."""
        (y, x), (launch, packed) = held, self._bind_dense(stream.device, self._spec.batch, self._x_strides)
        return [partial(launch.enqueue, stream.queue, packed, x.base_data, y.base_data, (x.offset, y.offset))]

    def _run_on_device(self, stream: Stream, x: Array, out: Array) -> None:
        x_memory, x_address, x_misalignment = arrays.locate(x)
        y_memory, y_address, y_misalignment = arrays.locate(out)
        if x.offset or x.strides != self._x_strides:
            arrays.check_within_buffer("x", x)
        if out.offset or out.strides != self._y_strides:
            arrays.check_within_buffer("out", out)
        arrangement = (self._spec.batch, x.strides, out.strides, x_misalignment, y_misalignment)
        bound = self._bound.get((stream.device, arrangement)) or self._bind(stream.device, arrangement)
        if bound is None or (x_memory == y_memory and arrays.overlap(x, x_address, out, y_address)):
            return self._run_through_copies(stream, x, out, copy_x=bound is None)
        launch, packed = bound
        offsets, wait_for = (x.offset, out.offset), stream.events_of(x, out)
        event = launch.enqueue(stream.queue, packed, x.base_data, out.base_data, offsets, wait_for)
        arrays.record(event, x, stream)
        arrays.record(event, out, stream)

    def _run_through_copies(self, stream: Stream, x: Array, out: Array, copy_x: bool) -> None:
        """For an `out` that overlaps `x`, and for elements that are not aligned."""
        if copy_x:
            dense = stream.empty(x.shape, x.dtype)
            arrays.copy(stream, x, dense)
            x = dense
        result = stream.empty(out.shape, out.dtype)
        self._run_on_device(stream, x, result)
        arrays.copy(stream, result, out)

    def _run_from_host(self, x: NDArray[Any], out: NDArray[Any] | None) -> NDArray[Any]:
        spec, device = self._spec, self._device
        if out is None:
            try:
                out = np.empty(spec.output.shape, spec.output.dtype)
            except MemoryError as error:
                raise OutOfMemoryError(f"the result does not fit in the host's memory: {error}") from error
        images = self._images_per_piece()
        starts = range(0, spec.batch, images)
        if len(starts) > 1 and np.may_share_memory(x, out):
            x = x.copy("K")
        strides, result = self._staged_strides(x), out

        def piece(start: int) -> staging.Piece:
            part = slice(start, start + images) if len(starts) > 1 else slice(None)
            source, target = x[part], result[part]
            launch, packed = self._bind_dense(device, min(images, spec.batch - start), strides)

            def submit(lane: staging.Lane, x_pinned: NDArray[Any], y_pinned: NDArray[Any]) -> list[Any]:
                x_buffer, y_buffer = lane.inward.buffer(source.nbytes), lane.outward.buffer(target.nbytes)
                return [
                    cl.enqueue_copy(lane.queue, x_buffer, x_pinned, is_blocking=False),
                    launch.enqueue(lane.queue, packed, x_buffer, y_buffer, (0, 0), None),
                    cl.enqueue_copy(lane.queue, y_pinned, y_buffer, is_blocking=False),
                ]

            return staging.Piece(submit, source, target, strides)

        staging.pipeline(device, [piece(start) for start in starts])
        return out

    def _images_per_piece(self) -> int:
        spec = self._spec
        if spec.batch < 2:
            return 1
        image_bytes = max(self._x_strides[0], self._y_strides[0])
        most = max(staging.piece_bytes(spec.batch * image_bytes, self._device) // image_bytes, 1)
        return -(-spec.batch // -(-spec.batch // most))

    def _staged_strides(self, x: NDArray[Any]) -> tuple[int, ...]:
        """Dense, with an image's axes in the order of `x`'s memory, so that staging transposes nothing."""
        if x.flags.c_contiguous:
            return self._x_strides
        batched = "N" in self._spec.axes
        order = sorted(range(x.ndim), key=lambda axis: (axis >= batched, -abs(x.strides[axis] or 2**62)))
        strides = c_strides(tuple(x.shape[axis] for axis in order), x.itemsize)
        return tuple(strides[order.index(axis)] for axis in range(x.ndim))

    def _bind_dense(self, device: Device, batch: int, x_strides: tuple[int, ...]) -> _Bound:
        arrangement = (batch, x_strides, self._y_strides, 0, 0)
        bound = self._bound.get((device, arrangement)) or self._bind(device, arrangement)
        assert bound is not None
        return bound

    def _bind(self, device: Device, arrangement: Arrangement) -> _Bound | None:
        spec = self._spec
        device.check_dtype(spec.input.dtype)
        launch = select(spec, arrangement, device, self._traits)
        if launch is None:
            return None
        packed = pack(spec, self._constants, launch.tile.family, device)
        return self._bound.add((device, arrangement), (launch, packed))
