"""A command on an OpenCL device: a built kernel with its geometry set, and its buffers.

Every kernel takes its buffers but the last, their `Offsets`, the epilogue's numbers as its last buffer, the
`Epilogue`, and then its own geometry.
"""

import struct
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from dwconv.gpu.runtime.device import Device, Source
from dwconv.gpu.runtime.opencl import cl, set_bytes, set_null
from dwconv.ir.buffers import Buffer
from dwconv.runtime.plan import Address

GROUP = 128
_MOST_OFFSETS = 6
_OFFSETS = struct.Struct(f"{_MOST_OFFSETS}q")


class Command:
    """`arguments` are those from the `Epilogue` on."""

    def __init__(
        self, name: str, device: Device, source: Source, buffers: Sequence[Buffer], arguments: Sequence[Any]
    ) -> None:
        self.name, self.buffers, self._device = name, tuple(buffers), device
        self._source, self._arguments = source, arguments
        self._kernel = self.new_kernel()
        with device.failing_to(f"prepare {name}"):
            self.group = device.group_limit(self._kernel, GROUP)
        self.sizes = (0,), (0,)
        """Of all work-items, and of a group."""
        # A kernel object holds its arguments, so threads take turns, and those that stay are not set again.
        self._turn = threading.Lock()
        self._binding: object = None
        self._offsets = b""
        # The reference is weak, since a device keeps its commands and they must not keep a layer's weights.
        self._constants: weakref.ref[Packed] | None = None

    def new_kernel(self) -> Any:
        """A kernel object that has every argument but the buffers and their offsets."""
        kernel = self._device.kernel(self._source)
        with self._device.failing_to(f"prepare {self.name}"):
            for index, argument in enumerate(self._arguments, len(self.buffers) + 1):
                kernel.set_arg(index, argument)
        return kernel

    def largest_group(self, wanted: int) -> int:
        with self._device.failing_to(f"prepare {self.name}"):
            return self._device.group_limit(self._kernel, wanted)

    def fits(self, group: int) -> bool:
        """Whether the device runs this kernel in groups of that size, with the local memory it declares."""
        with self._device.failing_to(f"prepare {self.name}"):
            return self.largest_group(group) == group and self._device.has_local_memory_for(self._kernel)

    def over_items(self, count: int) -> "Command":
        return self.over_groups(-(-count // self.group), self.group)

    def over_groups(self, count: int, group: int) -> "Command":
        self.group, self.sizes = group, ((count * group,), (group,))
        return self

    def on_other_buffers(self, others: Mapping[Buffer, Buffer]) -> "Command":
        """The same work, with each buffer that `others` has replaced by one like it."""
        buffers = [others.get(buffer, buffer) for buffer in self.buffers]
        command = Command(self.name, self._device, self._source, buffers, self._arguments)
        command.group, command.sizes = self.group, self.sizes
        return command

    def enqueue(
        self,
        queue: Any,
        binding: "Binding",
        constants: "Packed",
        memories: Sequence[Any],
        starts: Sequence[int] | None,
        wait_for: list[Any] | None,
    ) -> Any:
        """`memories` are a run's ends and arena, and `starts` their offsets, or None if all are 0."""
        kernel, offsets = self._kernel, binding.offsets if starts is None else binding.offsets_from(starts)
        try:
            with self._turn:
                if (
                    self._constants is None
                    or self._constants() is not constants
                    or self._binding is not binding
                ):
                    self._constants = None
                    for argument, index in binding.constants:
                        kernel.set_arg(argument, constants[index])
                    self._constants, self._binding = weakref.ref(constants), binding
                if offsets != self._offsets:
                    self._offsets = b""
                    set_bytes(kernel, binding.offsets_argument, offsets)
                    self._offsets = offsets
                for argument, index in binding.memories:
                    kernel.set_arg(argument, memories[index])
                event = cl.enqueue_nd_range_kernel(queue, kernel, *self.sizes, None, wait_for)
                if self._device.holds_arguments:
                    self._constants = None
                    for argument, _ in (*binding.constants, *binding.memories):
                        set_null(kernel, argument)
                return event
        except cl.Error as error:
            raise self._device.failure(f"launch {self.name}", error) from error


class Packed(list[Any]):
    """A plan's constants on a device. Unlike a plain list, it takes weak references."""


class Binding:
    """Which memory goes into each argument of a command's kernel."""

    def __init__(self, addresses: Sequence[Address]) -> None:
        self._addresses, self.offsets_argument = addresses[:-1], len(addresses) - 1
        arguments = [*range(len(addresses) - 1), len(addresses)]
        pairs = [(argument, address.memory) for argument, address in zip(arguments, addresses, strict=True)]
        self.memories = [pair for pair in pairs if pair[1] >= 0]
        self.constants = [(argument, ~memory) for argument, memory in pairs if memory < 0]
        self._padding = [0] * (_MOST_OFFSETS - len(self._addresses))
        self.offsets = _OFFSETS.pack(*(address.offset for address in self._addresses), *self._padding)

    def offsets_from(self, starts: Sequence[int]) -> bytes:
        offsets = [offset + starts[memory] if memory >= 0 else offset for memory, offset in self._addresses]
        return _OFFSETS.pack(*offsets, *self._padding)
