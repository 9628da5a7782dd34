"""An operator as a few steps of the shared kernels, bound and ready to run."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core import stages
from dwconv.core.backend import Constants
from dwconv.core.operators.convolution import ConvolutionSpec
from dwconv.core.operators.spec import Spec
from dwconv.core.stages import Buffer
from dwconv.cpu.kernels.buffers import aligned_empty
from dwconv.cpu.kernels.families import (
    gemm,
    mapping,
    reduce,
    softmax,
    tile_transform,
    transpose,
    window,
    winograd,
)
from dwconv.cpu.kernels.families.methods import with_method
from dwconv.cpu.kernels.steps import Step

_FAMILIES: dict[type, Callable[[Any], list[Step]]] = {
    stages.Gemm: gemm.steps,
    stages.Map: mapping.steps,
    stages.Reduce: reduce.steps,
    stages.Softmax: softmax.steps,
    stages.TileTransform: tile_transform.steps,
    stages.Transpose: transpose.steps,
    stages.Windowed: window.steps,
    stages.Winograd: winograd.steps,
}


@lru_cache(maxsize=256)
def _steps(spec: Spec) -> list[Step]:
    if 0 in spec.output.shape:
        return []
    chosen = with_method(spec) if isinstance(spec, ConvolutionSpec) else spec
    return [step for stage in chosen.lower(*spec.buffers) for step in _FAMILIES[type(stage)](stage)]


class Lowered:
    """The kernels take dense arrays in C order. Any other goes through a copy."""

    def __init__(self, spec: Spec, constants: Constants, example: object) -> None:
        self._spec, self._steps = spec, _steps(spec)
        self.kernel = "+".join(dict.fromkeys(step.name for step in self._steps))
        others = dict.fromkeys(
            buffer for step in self._steps for buffer in step.buffers if buffer not in spec.buffers
        )
        self._constants = {
            buffer: constants.packed(buffer, partial(_filled, buffer.fill, constants))
            for buffer in others
            if buffer.fill
        }
        self._temporaries = [buffer for buffer in others if not buffer.fill]
        self._works_in_place = len(self._steps) == 1 and self.kernel.startswith("map_")

    def run(self, x: NDArray[Any], out: NDArray[Any] | None, *others: NDArray[Any]) -> NDArray[Any]:
        output = self._spec.output
        inputs = [array if array.flags.c_contiguous else _dense(array) for array in (x, *others)]
        if (
            out is not None
            and out.flags.c_contiguous
            and not any(self._clobbers(out, array) for array in inputs)
        ):
            y = out
        else:
            y = aligned_empty(output.shape, output.dtype)
        arrays: dict[Buffer, NDArray[Any]] = dict(zip(self._spec.buffers, (y, *inputs), strict=True))
        arrays.update(self._constants)
        for buffer in self._temporaries:
            arrays[buffer] = aligned_empty((buffer.size,), buffer.dtype)
        for step in self._steps:
            step.run(*[arrays[buffer] for buffer in step.buffers])
        if out is None or y is out:
            return y
        out[...] = y
        return out

    def _clobbers(self, out: NDArray[Any], x: NDArray[Any]) -> bool:
        return not (out is x and self._works_in_place) and np.may_share_memory(out, x)


def _filled(fill: Callable[[Constants], NDArray[Any]], constants: Constants) -> NDArray[Any]:
    return np.ascontiguousarray(fill(constants))


def _dense(array: NDArray[Any]) -> NDArray[Any]:
    dense = aligned_empty(array.shape, array.dtype)
    dense[...] = array
    return dense
