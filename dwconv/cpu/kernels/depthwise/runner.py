"""A depthwise convolution, bound and ready to run."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.backend import Constants
from dwconv.core.cache import BoundedCache
from dwconv.core.depthwise import DepthwiseSpec
from dwconv.cpu.kernels.buffers import aligned_empty
from dwconv.cpu.kernels.depthwise.form import choose_form
from dwconv.cpu.kernels.depthwise.kernel import write_kernel
from dwconv.cpu.kernels.depthwise.lanes import arrange, dense_strides
from dwconv.cpu.kernels.depthwise.packing import Packer, packer
from dwconv.cpu.kernels.depthwise.schedule import schedule
from dwconv.cpu.kernels.depthwise.weight_order import weight_order
from dwconv.cpu.kernels.jit import native

Strides = tuple[int, ...]


class Program(NamedTuple):
    """All that a spec and its strides decide."""

    name: str
    kernel: Callable[..., int]
    jobs: list[tuple[NDArray[np.int64], int]]
    packer: Packer
    y_strides: Strides
    """Of the array that the kernel writes. They differ from those asked for if its vectors do not fit them."""


@lru_cache(maxsize=256)
def program(
    spec: DepthwiseSpec, weights_dtype: np.dtype[Any], x_strides: Strides, y_strides: Strides | None
) -> Program:
    info, result = spec.input, spec.output
    dense = dense_strides(info.shape, info.dtype.itemsize, spec.axes, spec.axes)
    # NumPy leaves the stride of an axis of length 1 open.
    if all(size < 2 or a == b for size, a, b in zip(info.shape, x_strides, dense, strict=True)):
        x_strides = dense
    arrangement = arrange(spec, x_strides)
    if y_strides is None or not arrangement.can_write(spec, y_strides):
        y_strides = dense_strides(result.shape, result.dtype.itemsize, spec.axes, arrangement.order)
    form = choose_form(spec, arrangement)
    jobs = schedule(spec, arrangement, form, x_strides, y_strides)
    order = weight_order(spec, arrangement, form)
    return Program(
        name=form.name,
        kernel=native(write_kernel, form).callable(4),
        jobs=[(job, int(job[0])) for job in jobs],
        packer=packer(order, spec.epilogue, info.quant, spec.weights_quant, weights_dtype),
        y_strides=y_strides,
    )


class Depthwise:
    def __init__(self, spec: DepthwiseSpec, constants: Constants, example: NDArray[Any] | None) -> None:
        self._spec, self._constants = spec, constants
        self._bound: BoundedCache[tuple[Strides, Strides | None], tuple[Program, NDArray[np.uint8]]] = (
            BoundedCache(16)
        )
        info = spec.input
        strides = (
            dense_strides(info.shape, info.dtype.itemsize, spec.axes, spec.axes)
            if example is None
            else example.strides
        )
        self.kernel = self._bind((strides, None))[0].name

    def run(self, x: NDArray[Any], out: NDArray[Any] | None) -> NDArray[Any]:
        key = (x.strides, None if out is None else out.strides)
        ready, packed = self._bound.get(key) or self._bind(key)
        y = out
        if y is None or ready.y_strides != key[1] or np.may_share_memory(x, y):
            if key[1] is not None:
                y[...] = self.run(x, None)
                return y
            y = aligned_empty(self._spec.output.shape, self._spec.output.dtype, ready.y_strides)
        for job, tasks in ready.jobs:
            ready.kernel(job, packed, x, y, 0, tasks)
        return y

    def _bind(self, key: tuple[Strides, Strides | None]) -> tuple[Program, NDArray[np.uint8]]:
        constants = self._constants
        ready = program(self._spec, constants.weights.dtype, *key)
        return self._bound.add(
            key, (ready, constants.packed(ready.packer, lambda: ready.packer.pack(constants)))
        )
