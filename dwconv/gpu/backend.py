"""The OpenCL backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from dwconv.core.errors import ArgumentValueError
from dwconv.core.tensor import Array, TensorInfo
from dwconv.gpu import _fork
from dwconv.gpu.kernels.chaining import Fusing, fuses
from dwconv.gpu.kernels.lowering import commands_of, traits_of
from dwconv.gpu.runner import Runner
from dwconv.gpu.runtime import arrays, staging, transfer
from dwconv.gpu.runtime.command import Command
from dwconv.gpu.runtime.discovery import has_gpu, list_devices
from dwconv.gpu.runtime.executor import Executor, Listing
from dwconv.gpu.runtime.opencl import cl_array
from dwconv.gpu.runtime.stream import Stream, default_stream, stream_of
from dwconv.gpu.runtime.transfer import to_device, to_host
from dwconv.ir.buffers import Constants
from dwconv.ops.spec import Spec
from dwconv.runtime.arena import Arenas
from dwconv.runtime.backend import Place
from dwconv.runtime.packing import PackedWeights
from dwconv.runtime.plan import Plan

__all__ = ["Runner", "copier", "fuses", "has_gpu", "list_devices", "place_for", "to_device", "to_host"]


class _OnQueue(NamedTuple):
    executor: Executor
    stream: Stream

    def run(self, *ends: Array) -> None:
        self.executor.run(self.stream, *ends)


@dataclass(frozen=True)
class _Queue:
    """One queue of a device as the place of a model."""

    stream: Stream

    @property
    def chaining(self) -> Fusing:
        return Fusing(self.stream.device)

    @property
    def largest_allocation(self) -> int:
        return self.stream.device.max_allocation

    @property
    def packed(self) -> PackedWeights:
        return self.stream.device.packed

    def commands(self, spec: Spec, constants: Constants) -> list[Command]:
        return commands_of(spec, spec.buffers, traits_of(spec, constants), self.stream.device)

    def executor(self, plan: Plan, constants: Sequence[Any], arenas: Arenas) -> _OnQueue:
        return _OnQueue(Executor(Listing(plan), constants, arenas), self.stream)

    def empty(self, info: TensorInfo) -> Array:
        return self.stream.empty(info.shape, info.dtype)

    def receive(self, array: Array, is_lent: bool = False) -> Array:
        if not isinstance(array, cl_array.Array):
            return transfer.upload(self.stream, array, is_lent)
        if array.context != self.stream.queue.context:
            raise ArgumentValueError("the inputs must be in one OpenCL context, got one in another")
        if not array.size:
            return array
        if array.offset or not array.flags.c_contiguous:
            arrays.check_within_buffer("x", array)
        return array if arrays.is_dense(array) else arrays.dense_copy(self.stream, array)

    def to_host(self, array: Array) -> NDArray[Any]:
        return transfer.download("the result", array)

    def finish(self) -> None:
        with self.stream.device.failing_to("finish its work"):
            self.stream.queue.finish()

    def trim(self, everything: bool = False) -> None:
        if not _fork.is_cut_off:
            self.stream.trim()
            if everything:
                staging.release()


def place_for(example: Array | None) -> Place:
    _fork.check()
    return _Queue(default_stream() if example is None else stream_of("an input", example))


def copier(target: Array, source: Array) -> Callable[[Array, Array], None]:
    """It copies between device arrays of one context, on the source's queue. Any strides will do."""
    return _copy


def _copy(target: Array, source: Array) -> None:
    _fork.check()
    arrays.check_within_buffer("x", source)
    arrays.copy(stream_of("x", source), source, target)
