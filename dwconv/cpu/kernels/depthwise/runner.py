"""A depthwise convolution, bound and ready to run."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.backend import Constants
from dwconv.core.buffers import aligned_empty
from dwconv.core.depthwise import DepthwiseSpec
from dwconv.cpu.kernels.depthwise.crowding import skew_bits
from dwconv.cpu.kernels.depthwise.kernel import write_kernel
from dwconv.cpu.kernels.depthwise.lanes import dense_strides
from dwconv.cpu.kernels.depthwise.packing import Packer, packer
from dwconv.cpu.kernels.depthwise.rules import choose_form
from dwconv.cpu.kernels.depthwise.schedule import schedule, useful_threads
from dwconv.cpu.kernels.depthwise.weight_order import weight_order
from dwconv.cpu.kernels.jit import native
from dwconv.cpu.kernels.launch import Launch, Layout, Shortcut

Strides = tuple[int, ...]


class Program(NamedTuple):
    """All that a spec and the strides and alignment of its arrays decide."""

    name: str
    launch: Launch
    packer: Packer
    x: Layout
    y: Layout
    """What the kernel writes. Its strides differ from those asked for if its vectors do not fit them."""


@lru_cache(maxsize=256)
def _program(
    spec: DepthwiseSpec,
    weights_dtype: np.dtype[Any],
    x_strides: Strides | None,
    y_strides: Strides | None,
    skew: int,
) -> Program:
    info, result = spec.input, spec.output
    dense = dense_strides(info.shape, info.dtype.itemsize, spec.axes, spec.axes)
    # NumPy leaves the stride of an axis of length 1 open.
    if x_strides is None or all(
        n < 2 or a == b for n, a, b in zip(info.shape, x_strides, dense, strict=True)
    ):
        x_strides = dense
    arrangement, form = choose_form(spec, weights_dtype, x_strides)
    if y_strides is None or not arrangement.can_write(spec, y_strides):
        y_strides = dense_strides(result.shape, result.dtype.itemsize, spec.axes, arrangement.order)
    x, y = Layout(info.shape, x_strides, info.dtype), Layout(result.shape, y_strides, result.dtype)
    jobs = schedule(spec, arrangement, form, x, y, skew // info.dtype.itemsize)
    order = weight_order(spec, arrangement, form, skew // info.dtype.itemsize)
    kernel, bits = native(write_kernel, form), skew_bits(spec, form, x, y)
    return Program(
        name=form.name,
        launch=Launch(kernel, jobs, x, y, useful_threads(spec, form), bits, skew),
        packer=packer(order, spec.epilogue, info.quant, spec.weights_quant),
        x=x,
        y=y,
    )


def convolve_once(spec: DepthwiseSpec, constants: Constants, x: NDArray[Any], y: NDArray[Any]) -> None:
    """For weights that change at every call, and a new, aligned `y`. No runner is built unless y needs it."""
    program = _program(spec, constants.weights.dtype, x.strides, y.strides, 0)
    if program.y.strides == y.strides and y.size:
        packed = program.packer.pack(constants)
        if not Shortcut(program.launch, packed).attempt(x, y):
            program.launch.run(packed, x, y)
    else:
        Depthwise(spec, constants, x).run(x, y)


class Depthwise:
    def __init__(self, spec: DepthwiseSpec, constants: Constants, example: NDArray[Any] | None) -> None:
        self._spec, self._constants = spec, constants
        self._usual, packed = self._bind(example, None)
        self.kernel = self._usual.name
        self._shortcut = Shortcut(self._usual.launch, packed)
        self.try_run = self._shortcut.attempt

    def run(self, x: NDArray[Any], out: NDArray[Any] | None) -> NDArray[Any]:
        usual = self._usual.y
        y = aligned_empty(usual.shape, usual.dtype, usual.strides) if out is None else out
        if self.try_run(x, y) or y.size == 0:
            return y
        program, packed = self._bind(x, out)
        if (program.x, program.y) == (self._usual.x, usual):
            self._shortcut.add(program.launch, packed)
        target = y
        if program.y.strides != y.strides or np.may_share_memory(x, y):
            if out is not None:
                program, packed = self._bind(x, None)
            target = aligned_empty(usual.shape, usual.dtype, program.y.strides)
        program.launch.run(packed, x, target)
        if out is None or target is out:
            return target
        out[...] = target
        return out

    def _bind(self, x: NDArray[Any] | None, out: NDArray[Any] | None) -> tuple[Program, NDArray[np.uint8]]:
        constants = self._constants
        x_strides, y_strides = (None if array is None else array.strides for array in (x, out))
        key = (self._spec, constants.weights.dtype, x_strides, y_strides)
        program = _program(*key, 0)
        if skew := program.launch.skew_bits.skew(x, out):
            program = _program(*key, skew)
        return program, constants.packed(program.packer, lambda: program.packer.pack(constants))
