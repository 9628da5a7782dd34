"""A built depthwise kernel with its geometry set, ready to be enqueued."""

import struct
import threading
import weakref
from typing import Any

from dwconv.gpu.kernels import epilogue
from dwconv.gpu.kernels.device import Device
from dwconv.gpu.kernels.layout import Layout, lay_out
from dwconv.gpu.kernels.opencl import cl, set_bytes
from dwconv.gpu.kernels.problem import Problem
from dwconv.gpu.kernels.tile import Tile
from dwconv.gpu.kernels.weights import Packed

_X, _Y, _X_OFFSET, _Y_OFFSET, _WEIGHTS, _NUMBERS, _EPILOGUE, _GEOMETRY = range(8)


class Launch:
    def __init__(self, problem: Problem, tile: Tile, layout: Layout, kernel: Any, device: Device) -> None:
        self.name, self.tile = layout.name, tile
        self._kernel, self._device = kernel, device
        self._grid, self._group = (layout.groups * layout.group,), (layout.group,)
        spec = problem.spec
        kernel.set_arg(_EPILOGUE, epilogue.argument(spec.epilogue, spec.requantization, spec.out_channels))
        local = [cl.LocalMemory(layout.local_bytes)] if layout.local_bytes else []
        for index, argument in enumerate([*layout.geometry, *local], _GEOMETRY):
            kernel.set_arg(index, argument)
        # A kernel object holds its arguments, so threads take turns, and those that stay are not set again.
        self._turn = threading.Lock()
        # The device keeps its launches, and they must not keep a layer's weights.
        self._packed: weakref.ref[Packed] | None = None
        self._offsets: tuple[int, int] | None = None

    def enqueue(
        self, queue: Any, packed: Packed, x: Any, y: Any, offsets: tuple[int, int], wait_for: list[Any] | None
    ) -> Any:
        """`x` and `y` are buffers."""
        kernel = self._kernel
        try:
            with self._turn:
                if self._packed is None or packed is not self._packed():
                    self._packed = None
                    kernel.set_arg(_WEIGHTS, packed.weights)
                    kernel.set_arg(_NUMBERS, packed.numbers)
                    self._packed = weakref.ref(packed)
                if offsets != self._offsets:
                    self._offsets = None
                    set_bytes(kernel, _X_OFFSET, struct.pack("q", offsets[0]))
                    set_bytes(kernel, _Y_OFFSET, struct.pack("q", offsets[1]))
                    self._offsets = offsets
                kernel.set_arg(_X, x)
                kernel.set_arg(_Y, y)
                return cl.enqueue_nd_range_kernel(queue, kernel, self._grid, self._group, None, wait_for)
        except cl.Error as error:
            raise self._device.failure(f"launch {self.name}", error) from error


def build(problem: Problem, tile: Tile, device: Device) -> Launch | None:
    """None if the tile does not suit the problem or the device."""
    layout = lay_out(problem, tile, device)
    if layout is None:
        return None
    kernel = device.kernel(layout.source)
    with device.failing_to(f"prepare {layout.name}"):
        limit = device.group_limit(kernel, tile.group)
        if limit < tile.group:
            return build(problem, tile._replace(group=limit), device)
        return Launch(problem, tile, layout, kernel, device)
