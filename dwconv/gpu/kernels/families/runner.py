"""An operator as a few launches of the shared kernels, for device arrays and host arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dwconv.core import stages
from dwconv.core.backend import NO_CONSTANTS, Constants
from dwconv.core.cache import BoundedCache
from dwconv.core.errors import ArgumentValueError
from dwconv.core.operators.concatenation import ConcatenateSpec
from dwconv.core.operators.convolution import ConvolutionSpec
from dwconv.core.operators.gather import GatherSpec
from dwconv.core.operators.rearrangement import RearrangeSpec
from dwconv.core.operators.spec import Spec
from dwconv.core.operators.winograd import InputTransformSpec
from dwconv.core.stages import Buffer
from dwconv.core.tensor import Array, placed
from dwconv.gpu import _fork
from dwconv.gpu.kernels import arrays, transfer
from dwconv.gpu.kernels.device import Device
from dwconv.gpu.kernels.families.gradients import grad_input_steps, grad_weights_steps
from dwconv.gpu.kernels.families.lines import argmax_steps, reduce_steps, softmax_steps
from dwconv.gpu.kernels.families.mapping import gather_steps, join_steps, map_steps, transpose_steps
from dwconv.gpu.kernels.families.methods import with_method
from dwconv.gpu.kernels.families.products import product_steps
from dwconv.gpu.kernels.families.step import Step
from dwconv.gpu.kernels.families.windowed import windowed_steps
from dwconv.gpu.kernels.families.winograd import planar_steps, transform_steps, winograd_steps
from dwconv.gpu.kernels.stream import Stream, c_strides, default_stream, stream_of

_FAMILIES: dict[type, Callable[[Any, Device], list[Step]]] = {
    stages.ArgMax: argmax_steps,
    stages.Gather: gather_steps,
    stages.Gemm: product_steps,
    stages.GradInput: grad_input_steps,
    stages.GradWeights: grad_weights_steps,
    stages.Map: map_steps,
    stages.Reduce: reduce_steps,
    stages.Softmax: softmax_steps,
    stages.TileTransform: transform_steps,
    stages.Transpose: transpose_steps,
    stages.Windowed: windowed_steps,
    stages.Winograd: winograd_steps,
}


_Places = dict[Buffer, tuple[Any, int]]
"""The memory of each buffer, and its offset there."""


class _Program(NamedTuple):
    steps: list[Step]
    temporaries: list[Buffer]
    tables: _Places
    """The constants that do not depend on the weights."""
    constants: tuple[Buffer, ...]
    works_in_place: bool


def _prepare(spec: Spec, device: Device) -> _Program:
    if not isinstance(spec, (ConcatenateSpec, GatherSpec, RearrangeSpec)):  # which only move bytes
        device.check_dtype(spec.input.dtype)
    chosen = with_method(spec) if isinstance(spec, ConvolutionSpec) else spec
    lowered = [] if 0 in spec.output.shape else list(chosen.lower(*spec.buffers))
    steps = _steps(spec, lowered, device)
    temporaries, constants = stages.own_buffers(
        (buffer for step in steps for buffer in step.buffers), spec.buffers
    )
    tables = _upload([buffer for buffer in constants if buffer.is_fixed], NO_CONSTANTS, device)
    weighted = tuple(buffer for buffer in constants if not buffer.is_fixed)
    return _Program(steps, temporaries, tables, weighted, [type(stage) for stage in lowered] == [stages.Map])


def _steps(spec: Spec, lowered: list[Any], device: Device) -> list[Step]:
    if isinstance(spec, ConcatenateSpec) and all(stage.function == "copy" for stage in lowered):
        return join_steps(lowered, device)
    if (
        isinstance(spec, InputTransformSpec)
        and len(lowered) == 2
        and (steps := planar_steps(lowered[0], lowered[1], device))
    ):
        return steps
    return [step for stage in lowered for step in _FAMILIES[type(stage)](stage, device)]


def _upload(buffers: Sequence[Buffer], constants: Constants, device: Device) -> _Places:
    return {buffer: (device.constant(buffer.filled(constants), constants.shared), 0) for buffer in buffers}


class Lowered:
    """The kernels take dense arrays in C order that start at a multiple of 16 bytes. Others are copied."""

    def __init__(self, spec: Spec, constants: Constants, example: Array | None) -> None:
        _fork.check()
        self._spec, self._constants = spec, constants
        on_host = example is None or isinstance(example, np.ndarray)
        device = (default_stream() if on_host else stream_of("x", example)).device
        self._programs: BoundedCache[Device, _Program] = BoundedCache(8)
        program = self._program(device)
        self._uploaded(program, device)
        self.kernel = "+".join(dict.fromkeys(step.name for step in program.steps))

    def run(self, x: Array, out: Array | None, *others: Array) -> Array:
        _fork.check()
        first = placed(x, *others)
        if type(first) is not np.ndarray:
            return self._run_on(stream_of("x", first), (x, *others), out)
        result = transfer.download("the result", self._run_on(default_stream(), (x, *others), None))
        if out is None:
            return result
        out[...] = result
        return out

    def _run_on(self, stream: Stream, inputs: tuple[Array, ...], out: Array | None) -> Array:
        spec, program = self._spec, self._program(stream.device)
        for array in (*inputs, out):
            if (
                array is not None
                and type(array) is not np.ndarray
                and array.queue is not stream.queue
                and array.context != stream.queue.context
            ):
                raise ArgumentValueError(
                    "the inputs and out must be in one OpenCL context, got one in another"
                )
        y = stream.empty(spec.output.shape, spec.output.dtype) if out is None else out
        if not y.size:
            return y
        inputs = tuple(as_dense(stream, array) for array in inputs)
        if out is not None and not (
            _is_dense("out", out) and all(_can_write(out, array, program) for array in inputs)
        ):
            y = stream.empty(out.shape, out.dtype)
        held = [y, *inputs, *(stream.empty((buffer.size,), buffer.dtype) for buffer in program.temporaries)]
        events = stream.events_of(*held)
        for launch in self.bind(stream, held):
            events = [launch(events)]
        for array in (y, *inputs):
            arrays.record(events[0], array, stream)
        if out is None or y is out:
            return y
        arrays.copy(stream, y, out)
        return out

    def scratch(self, device: Device) -> list[int]:
        return [buffer.size * buffer.dtype.itemsize for buffer in self._program(device).temporaries]

    def bind(self, stream: Stream, held: Sequence[Array]) -> list[Callable[[Any], Any]]:
        """For the result, the inputs and the temporaries. A launch takes the events to wait for."""
        program = self._program(stream.device)
        places = {
            buffer: (array.base_data, array.offset)
            for buffer, array in zip((*self._spec.buffers, *program.temporaries), held, strict=True)
        }
        places |= self._uploaded(program, stream.device)
        return [
            partial(step.enqueue, stream.queue, [places[buffer] for buffer in step.buffers])
            for step in program.steps
        ]

    def _program(self, device: Device) -> _Program:
        if (program := self._programs.get(device)) is None:
            spec = self._spec
            program = device.prepared.get(spec) or device.prepared.add(spec, _prepare(spec, device))
            self._programs.add(device, program)
        return program

    def _uploaded(self, program: _Program, device: Device) -> _Places:
        if not program.constants:
            return program.tables
        upload = partial(_upload, program.constants, self._constants, device)
        return program.tables | self._constants.packed((device, program.constants), upload)


def _is_dense(name: str, array: Array) -> bool:
    dense = c_strides(array.shape, array.dtype.itemsize)
    if array.offset or array.strides != dense:
        arrays.check_within_buffer(name, array)
    in_order = array.strides == dense or all(
        size == 1 or a == b for size, a, b in zip(array.shape, array.strides, dense, strict=True)
    )
    return in_order and arrays.locate(array)[2] == 0


def as_dense(stream: Stream, array: Array) -> Array:
    if type(array) is np.ndarray:
        return transfer.upload(stream, array)
    if not array.size or _is_dense("x", array):
        return array
    dense = stream.empty(array.shape, array.dtype)
    arrays.copy(stream, array, dense)
    return dense


def _can_write(out: Array, x: Array, program: _Program) -> bool:
    if not x.size or (out is x and program.works_in_place):
        return True
    (x_memory, x_address, _), (y_memory, y_address, _) = arrays.locate(x), arrays.locate(out)
    return x_memory != y_memory or not arrays.overlap(x, x_address, out, y_address)
