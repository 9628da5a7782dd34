"""One operator on a caller's arrays."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.aligned import aligned_empty
from dwconv.core.tensor import c_strides
from dwconv.cpu.kernels.depthwise.crowding import skew_bits
from dwconv.cpu.kernels.depthwise.lowering import Strides, for_views
from dwconv.cpu.kernels.depthwise.rules import choose_form
from dwconv.cpu.kernels.lowering import commands_of
from dwconv.cpu.runtime.executor import Executor, Layout, Listing
from dwconv.ir.buffers import Buffer, Constants
from dwconv.ops.depthwise import DepthwiseSpec
from dwconv.ops.spec import Spec
from dwconv.runtime.host import Host
from dwconv.runtime.plan import plan_of


class _Lowered(NamedTuple):
    """All that a spec and the strides and alignment of its arrays decide."""

    listing: Listing
    constants: list[Buffer]
    kernel: str


@lru_cache(maxsize=512)
def _lowered(spec: Spec, x_strides: Strides | None, y_strides: Strides | None, skew: int) -> _Lowered:
    buffers, bits = spec.buffers, (0,) * len(spec.buffers)
    if isinstance(spec, DepthwiseSpec):
        stage = for_views(spec.stage, x_strides, y_strides)
        bits = skew_bits(stage, choose_form(stage)[1])
        buffers = replace(stage.target, skew=skew & bits[0]), replace(stage.source, skew=skew & bits[1])
    plan, constants = plan_of(commands_of(spec, buffers), buffers)
    layouts = [
        Layout(
            info.shape, each.strides or c_strides(info.shape, info.dtype.itemsize), info.dtype, own, each.skew
        )
        for info, each, own in zip((spec.output, *spec.inputs), buffers, bits, strict=True)
    ]
    return _Lowered(Listing(plan, layouts, spec.is_one_map), constants, plan.kernels)


class Runner:
    def __init__(self, spec: Spec, constants: Constants, example: NDArray[Any] | None) -> None:
        self._spec, self._constants = spec, constants
        self._usual = usual = self._lowered_for(None, example)
        self._executor = Executor(usual.listing, self._packed(usual))
        self.kernel, self.try_run = usual.kernel, self._executor.try_run

    def run(self, out: NDArray[Any] | None, *inputs: NDArray[Any]) -> NDArray[Any]:
        y = _new_result(self._usual) if out is None else out
        if self.try_run(y, *inputs) or not y.size:
            return y
        if not self._spec.takes_views:
            inputs = tuple(x if x.flags.c_contiguous else _dense(x) for x in inputs)
        lowered = self._lowered_for(out, inputs[0])
        if not self._can_write(y, lowered, inputs):
            lowered = self._lowered_for(None, inputs[0])
            y = _new_result(lowered)
        self._executor_of(lowered).run(y, *inputs)
        if out is None or y is out:
            return y
        out[...] = y
        return out

    def _lowered_for(self, out: NDArray[Any] | None, x: NDArray[Any] | None) -> _Lowered:
        """An array that is None will be dense and aligned."""
        if not self._spec.takes_views:
            return _lowered(self._spec, None, None, 0)
        key = self._spec, None if x is None else x.strides, None if out is None else out.strides
        lowered = _lowered(*key, 0)
        for array, layout in zip((out, x), lowered.listing.layouts, strict=True):
            if layout.skew_bits and array is not None and (skew := array.ctypes.data & layout.skew_bits):
                return _lowered(*key, skew)
        return lowered

    def _can_write(self, y: NDArray[Any], lowered: _Lowered, inputs: tuple[NDArray[Any], ...]) -> bool:
        if any(np.may_share_memory(y, x) and not (y is x and self._spec.is_one_map) for x in inputs):
            return False
        return (
            y.strides == lowered.listing.layouts[0].strides
            if self._spec.takes_views
            else y.flags.c_contiguous
        )

    def _executor_of(self, lowered: _Lowered) -> Executor:
        layouts, usual = lowered.listing.layouts, self._usual.listing.layouts
        if layouts == usual:
            return self._executor
        packed = self._packed(lowered)
        if [layout.strides for layout in layouts] == [layout.strides for layout in usual]:
            self._executor.add(lowered.listing, packed)
        return Executor(lowered.listing, packed)

    def _packed(self, lowered: _Lowered) -> list[Any]:
        return [Host.packed.get(buffer, self._constants) for buffer in lowered.constants]


def _new_result(lowered: _Lowered) -> NDArray[Any]:
    layout = lowered.listing.layouts[0]
    return aligned_empty(layout.shape, layout.dtype, layout.strides)


def _dense(array: NDArray[Any]) -> NDArray[Any]:
    dense = aligned_empty(array.shape, array.dtype)
    dense[...] = array
    return dense
