"""An operator as a few steps of the shared kernels, bound and ready to run."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core import stages
from dwconv.core.backend import Constants, Launch
from dwconv.core.buffers import aligned_empty
from dwconv.core.operators.concatenation import ConcatenateSpec
from dwconv.core.operators.convolution import ConvolutionSpec
from dwconv.core.operators.spec import Spec
from dwconv.core.stages import Buffer
from dwconv.cpu.kernels.families import (
    argmax,
    gather,
    gemm,
    mapping,
    reduce,
    short_softmax,
    tile_transform,
    transpose,
    window,
    winograd,
)
from dwconv.cpu.kernels.families.bands import in_bands
from dwconv.cpu.kernels.families.gemm import planar
from dwconv.cpu.kernels.families.gradients import inputs as grad_input
from dwconv.cpu.kernels.families.gradients import weights as grad_weights
from dwconv.cpu.kernels.families.methods import with_method
from dwconv.cpu.kernels.steps import Step

_FAMILIES: dict[type, Callable[[Any], list[Step]]] = {
    stages.ArgMax: argmax.steps,
    stages.Gather: gather.steps,
    stages.Gemm: gemm.steps,
    stages.GradInput: grad_input.steps,
    stages.GradWeights: grad_weights.steps,
    stages.Map: mapping.steps,
    stages.Reduce: reduce.steps,
    stages.Softmax: short_softmax.steps,
    stages.TileTransform: tile_transform.steps,
    stages.Transpose: transpose.steps,
    stages.Windowed: window.steps,
    stages.Winograd: winograd.steps,
}


class _Program(NamedTuple):
    name: str
    steps: list[tuple[Step, list[int]]]
    """Each with its buffers' places among the result, the inputs, the constants and the temporaries."""
    constants: list[Buffer]
    temporaries: list[Buffer]
    works_in_place: bool


@lru_cache(maxsize=256)
def _program(spec: Spec) -> _Program:
    chosen = with_method(spec) if isinstance(spec, ConvolutionSpec) else spec
    lowered = [] if 0 in spec.output.shape else list(chosen.lower(*spec.buffers))
    product = next((stage for stage in lowered if isinstance(stage, stages.Gemm)), None)
    if isinstance(spec, ConvolutionSpec) and product is not None and planar.suits(spec, product):
        steps = planar.steps(product, *spec.buffers)
    else:
        steps = [step for stage in lowered for step in _FAMILIES[type(stage)](stage)]
    name = "+".join(dict.fromkeys(step.name for step in steps))
    if isinstance(spec, ConcatenateSpec):
        steps = in_bands(steps)
    temporaries, constants = stages.own_buffers(
        (buffer for step in steps for buffer in step.buffers), spec.buffers
    )
    places = {buffer: index for index, buffer in enumerate((*spec.buffers, *constants, *temporaries))}
    placed = [(step, [places[buffer] for buffer in step.buffers]) for step in steps]
    return _Program(name, placed, constants, temporaries, [type(stage) for stage in lowered] == [stages.Map])


class Lowered:
    """The kernels take dense arrays in C order. Any other goes through a copy."""

    def __init__(self, spec: Spec, constants: Constants, example: object) -> None:
        self._output, self._program = spec.output, _program(spec)
        self.kernel = self._program.name
        self._constants = [
            constants.packed(buffer, partial(buffer.filled, constants)) for buffer in self._program.constants
        ]

    def run(self, x: NDArray[Any], out: NDArray[Any] | None, *others: NDArray[Any]) -> NDArray[Any]:
        program = self._program
        inputs = [array if array.flags.c_contiguous else _dense(array) for array in (x, *others)]
        y = (
            out
            if out is not None and self._can_write(out, inputs)
            else aligned_empty(self._output.shape, self._output.dtype)
        )
        arrays = [y, *inputs, *self._constants]
        for buffer in program.temporaries:
            arrays.append(aligned_empty((buffer.size,), buffer.dtype))
        for step, places in program.steps:
            step.run(*[arrays[place] for place in places])
        if out is None or y is out:
            return y
        out[...] = y
        return out

    @property
    def scratch(self) -> list[int]:
        return [buffer.size * buffer.dtype.itemsize for buffer in self._program.temporaries]

    def bind(self, y: NDArray[Any], inputs: Sequence[Any], temporaries: Sequence[Any]) -> list[Launch]:
        arrays = [y, *inputs, *self._constants, *temporaries]
        launches = []
        for step, places in self._program.steps:
            launches.append(step.bind(*map(arrays.__getitem__, places)))
        return launches

    def _can_write(self, out: NDArray[Any], inputs: list[NDArray[Any]]) -> bool:
        for x in inputs:
            if not (out is x and self._program.works_in_place) and np.may_share_memory(out, x):
                return False
        return out.flags.c_contiguous


def _dense(array: NDArray[Any]) -> NDArray[Any]:
    dense = aligned_empty(array.shape, array.dtype)
    dense[...] = array
    return dense
