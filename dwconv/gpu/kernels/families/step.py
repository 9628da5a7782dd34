"""One launch of a shared kernel, and the host's side of common.cl."""

import math
import struct
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dwconv.core.activation import IDENTITY
from dwconv.core.checks import real_dtype
from dwconv.core.epilogue import Epilogue
from dwconv.core.stages import Buffer, Finish, fixed
from dwconv.gpu.kernels import epilogue
from dwconv.gpu.kernels.device import Device, Source
from dwconv.gpu.kernels.opencl import cl, set_bytes
from dwconv.gpu.kernels.tiling import divisor

GROUP = 128
NARROW_LIMIT = 2**30
"""Below it, 32 bits hold every index of an element, and the sum of two."""
_OFFSETS = struct.Struct("6q")


def lanes_for(itemsize: int, *lengths: int) -> int:
    """The most elements in a packet that divide all these."""
    return math.gcd(16 // itemsize, *lengths)


def busy_items(device: Device) -> int:
    """About how many work-items keep the device busy."""
    return 1024 * device.compute_units


def longs(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def radices(*values: int) -> bytes:
    return b"".join(
        struct.pack("QII", value, *(divisor(value)[1:] if value < 2**31 else (0, 0))) for value in values
    )


def reals(dtype: np.dtype[Any], *values: float) -> bytes:
    with np.errstate(over="ignore"):
        return np.array(values, real_dtype(dtype)).tobytes()


def is_wide(*sizes: int) -> bool:
    return max(sizes) >= NARROW_LIMIT


class Step:
    """Its first two buffers are the target and the source whose type is INPUT.

    Without `numbers`, every element has the one multiplier of `finish`. Without that, none is changed.
    """

    def __init__(
        self,
        device: Device,
        files: Sequence[str],
        defines: Mapping[str, object],
        buffers: Sequence[Buffer],
        geometry: bytes,
        finish: Finish | None = None,
        numbers: Buffer | None = None,
        channels: int = 1,
        prelude: str = "",
    ) -> None:
        ending, requant = finish or Finish(Epilogue(buffers[0].dtype, IDENTITY))
        shared: dict[str, object] = {"LANES": 1, "COLUMNS": 1, "STORE_RUN": 1, "ALL_QUICK": 0}
        shared |= epilogue.defines(buffers[1].dtype, ending, requant)
        shared["WIDE"] = int(is_wide(*(buffer.size for buffer in buffers)))
        if numbers is None:
            shared["UNIFORM"] = 1
            reach = 2**31 - 1 if buffers[1].dtype == np.int32 else 2**29
            numbers = fixed(epilogue.integer_numbers(np.zeros(1), 0, reach, requant))
        paths = (*epilogue.FILES, *(f"families/{name}" for name in ("common", *files)))
        self.name, self.buffers, self._device = files[-1], (*buffers, numbers), device
        self._kernel = device.kernel(Source.of(paths, shared | dict(defines), prelude))
        with device.failing_to(f"prepare {self.name}"):
            self.group = device.group_limit(self._kernel, GROUP)
            self._kernel.set_arg(len(buffers) + 2, epilogue.argument(ending, requant, channels))
            self._kernel.set_arg(len(buffers) + 3, geometry)
        self._grid = 0
        # A kernel object holds its arguments, so threads take turns.
        self._turn = threading.Lock()

    def fits(self, group: int) -> bool:
        return self._device.group_limit(self._kernel, group) == group

    def over_items(self, count: int) -> "Step":
        return self.over_groups(-(-count // self.group), self.group)

    def over_groups(self, count: int, group: int) -> "Step":
        self.group, self._grid = group, count * group
        return self

    def enqueue(self, queue: Any, places: Sequence[tuple[Any, int]], wait_for: list[Any]) -> Any:
        """Each of `buffers` has its memory and its offset there."""
        kernel, (*arrays, (numbers, _)) = self._kernel, places
        offsets = _OFFSETS.pack(*(offset for _, offset in arrays), *[0] * (6 - len(arrays)))
        try:
            with self._turn:
                for index, (memory, _) in enumerate(arrays):
                    kernel.set_arg(index, memory)
                set_bytes(kernel, len(arrays), offsets)
                kernel.set_arg(len(arrays) + 1, numbers)
                return cl.enqueue_nd_range_kernel(queue, kernel, (self._grid,), (self.group,), None, wait_for)
        except cl.Error as error:
            raise self._device.failure(f"launch {self.name}", error) from error
