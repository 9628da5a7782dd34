"""One operator on a caller's arrays, which lie on a device or on the host."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dwconv.core.cache import BoundedCache
from dwconv.core.errors import ArgumentValueError
from dwconv.core.tensor import Array, c_strides, placed
from dwconv.gpu import _fork, pipelining
from dwconv.gpu.kernels.lowering import commands_of, traits_of
from dwconv.gpu.runtime import arrays, transfer
from dwconv.gpu.runtime.device import Device
from dwconv.gpu.runtime.executor import Executor, Listing
from dwconv.gpu.runtime.opencl import cl_array, cl_tools
from dwconv.gpu.runtime.stream import Stream, default_stream, stream_for, stream_of
from dwconv.gpu.tuning import tuning_file
from dwconv.ir.buffers import Constants
from dwconv.ops.depthwise import DepthwiseSpec
from dwconv.ops.spec import Spec
from dwconv.runtime.plan import plan_of

_Views = tuple[tuple[tuple[int, ...], int], ...]
"""The strides and the misalignment of the result and of each input."""


class Runner:
    def __init__(self, spec: Spec, constants: Constants, example: Array | None) -> None:
        _fork.check()
        self._spec, self._constants, self._traits = spec, constants, traits_of(spec, constants)
        self._infos = (spec.output, *spec.inputs)
        self._dense = [c_strides(info.shape, info.dtype.itemsize) for info in self._infos]
        self._executors: BoundedCache[tuple[Any, ...], Executor] = BoundedCache(32)
        views = [(strides, 0) for strides in self._dense]
        if example is None or isinstance(example, np.ndarray):
            device = default_stream().device
            if isinstance(spec, DepthwiseSpec):
                spec, strides = pipelining.first_piece(spec, example, device)
                views[1] = strides, 0
        else:
            device = stream_of("x", example).device
            if spec.takes_views and example.size and self._takes(example):
                views[1] = example.strides, arrays.locate(example)[2]
        self._first = self._executor(spec, device, tuple(views))
        self.kernel = self._first.plan.kernels
        is_whole = spec is self._spec and views == [(self._dense[0], 0), (self._dense[1], 0)]
        self._usual = (device, self._dense, 0, 0) if is_whole else None
        """The device, strides and offsets with which two arrays from a pool need no further checks."""

    def try_run(self, *ends: Any) -> bool:
        """Spares device arrays on one queue the general checks, which take as long as the launch."""
        queue = getattr(ends[0], "queue", None)
        for array, info in zip(ends, self._infos, strict=True):
            is_ours = type(array) is cl_array.Array and array.queue is queue
            if not (is_ours and array.shape == info.shape and array.dtype == info.dtype and array.size):
                return False
        if queue is None or _fork.is_cut_off:
            return False
        stream, y, x = stream_for(queue), ends[0], ends[-1]
        is_usual = (
            type(y.base_data) is type(x.base_data) is cl_tools.PooledBuffer
            and y.base_data is not x.base_data
            and (stream.device, [y.strides, x.strides], y.offset, x.offset) == self._usual
        )
        if not is_usual:
            return self._launch(stream, ends)
        self._first.run(stream, y, x)
        return True

    def run(self, out: Array | None, *inputs: Array) -> Array:
        _fork.check()
        spec, first = self._spec, placed(*inputs)
        if type(first) is not np.ndarray:
            return self._run_on(stream_of("x", first), out, inputs)
        stream = default_stream()
        if isinstance(spec, DepthwiseSpec):
            return pipelining.convolve(spec, self._executor, stream.device, first, out)
        result = transfer.download("the result", self._run_on(stream, None, inputs))
        if out is None:
            return result
        out[...] = result
        return out

    def _run_on(self, stream: Stream, out: Array | None, inputs: tuple[Array, ...]) -> Array:
        output, ends = self._spec.output, []
        y = stream.empty(output.shape, output.dtype, self._dense[0]) if out is None else out
        for array in (y, *inputs):
            if type(array) is np.ndarray:
                array = transfer.upload(stream, array)
            elif array.queue is not stream.queue and array.context != stream.queue.context:
                raise ArgumentValueError(
                    "out and the inputs must be in one OpenCL context, got one in another"
                )
            ends.append(array)
        if not y.size or self._launch(stream, ends):
            return y
        ends[1:] = [x if not x.size or self._takes(x) else arrays.dense_copy(stream, x) for x in ends[1:]]
        if not self._launch(stream, ends):
            ends[0] = stream.empty(output.shape, output.dtype)
            self._launch(stream, ends)
            arrays.copy(stream, ends[0], y)
        return y

    def _launch(self, stream: Stream, ends: Sequence[Array]) -> bool:
        """Runs on these very arrays, unless the kernels cannot take one or the result overlaps an input."""
        y, views, is_apart = ends[0], [], True
        y_memory = y_address = 0
        for array, dense in zip(ends, self._dense, strict=True):
            if not array.size:
                views.append((dense, 0))
                continue
            memory, address, misalignment = arrays.locate(array)
            if array.offset or array.strides != dense:
                arrays.check_within_buffer("x" if views else "out", array)
            if not views:
                y_memory, y_address = memory, address
            elif memory == y_memory and arrays.overlap(array, address, y, y_address):
                is_apart = is_apart and array is y and self._spec.is_one_map
            views.append((array.strides, misalignment))
        executor = self._executors.get((self._spec, stream.device, tuple(views)))
        if not is_apart or (executor is None and not all(self._takes(array) for array in ends if array.size)):
            return False
        (executor or self._executor(self._spec, stream.device, tuple(views))).run(stream, *ends)
        return True

    def _takes(self, array: Array) -> bool:
        if not self._spec.takes_views:
            return arrays.is_dense(array)
        strides = (stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1)
        return bool(arrays.alignment(arrays.locate(array)[2], *strides) >= array.dtype.itemsize)

    def _executor(self, spec: Spec, device: Device, views: _Views) -> Executor:
        """`spec` is the runner's own, or that of a part of its batch."""
        if (executor := self._executors.get((spec, device, views))) is not None:
            return executor
        buffers, is_plain = spec.buffers, self._traits is None and not spec.takes_views
        key = spec if is_plain else (spec, views, self._traits, tuning_file.current(device))
        if (found := device.prepared.get(key)) is None:
            if spec.takes_views:
                pairs = zip(buffers, views, strict=True)
                buffers = tuple(
                    replace(buffer, strides=strides, skew=skew) for buffer, (strides, skew) in pairs
                )
            commands = commands_of(spec, buffers, self._traits, device)
            plan, constants = plan_of(commands, buffers, device.max_allocation)
            found = device.prepared.add(key, (Listing(plan), constants))
        packed = [device.packed.get(buffer, self._constants) for buffer in found[1]]
        return self._executors.add((spec, device, views), Executor(found[0], packed))
