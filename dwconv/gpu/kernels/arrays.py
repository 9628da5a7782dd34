"""Device arrays: where they lie, the events they wait for, and copies between them."""

import math
import struct
from typing import Any

from dwconv.core.errors import ArgumentValueError
from dwconv.core.tensor import Array, byte_range
from dwconv.gpu.kernels.device import Source
from dwconv.gpu.kernels.opencl import cl, cl_tools
from dwconv.gpu.kernels.stream import Stream

UNITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}
_COMPLETE = cl.command_execution_status.COMPLETE


def locate(array: Array) -> tuple[int, int]:
    """The allocation that an array lies in, and the address of its first element there.

    Memory that the host addresses counts as the one allocation 0, so every alias of it is seen.
    """
    data = array.base_data
    if type(data) is cl_tools.PooledBuffer:
        return data.int_ptr, array.offset
    if hasattr(data, "svm_ptr"):
        return 0, data.svm_ptr + array.offset
    if data.flags & cl.mem_flags.USE_HOST_PTR:
        return 0, data.get_host_array((1,), "u1").ctypes.data + array.offset
    parent = data.associated_memobject
    return (data.int_ptr, array.offset) if parent is None else (parent.int_ptr, data.offset + array.offset)


def overlap(a: Array, a_address: int, b: Array, b_address: int) -> bool:
    """Whether two arrays of one allocation may share a byte."""
    (a_start, a_end), (b_start, b_end) = byte_range(a), byte_range(b)
    return a_address + a_start < b_address + b_end and b_address + b_start < a_address + a_end


def check_within_buffer(name: str, array: Array) -> None:
    """PyOpenCL takes any offset and strides on trust."""
    start, end = byte_range(array)
    size = array.base_data.size
    if array.offset + start < 0 or (size is not None and array.offset + end > size):
        raise ArgumentValueError(
            f"{name} must lie within its buffer of {size} bytes, "
            f"but its offset and strides reach from {array.offset + start} to {array.offset + end}"
        )


def alignment(*offsets: int) -> int:
    """The largest power of two, up to 16, that divides them all."""
    return math.gcd(16, *offsets)


def record(event: Any, array: Array, stream: Stream) -> None:
    """Make later users of `array` wait for `event`, which has itself waited for the array's events."""
    events = array.events
    # `add_event` would block the host once the list is long. So would dropping an unfinished transfer.
    kept = [e for e in events if type(e) is cl.NannyEvent and e.command_execution_status > _COMPLETE]
    events[:] = (*kept, event)
    if array.allocator is not stream.pool:
        stream.hold_back_pool_of(array, event)


def copy(stream: Stream, source: Array, target: Array) -> None:
    """`target[...] = source`, for arrays that do not overlap."""
    itemsize = source.dtype.itemsize
    unit = alignment(itemsize, locate(source)[1], locate(target)[1], *source.strides, *target.strides)
    axes = [axis for axis, size in enumerate(source.shape) if size > 1]
    missing = max(4 - len(axes), 0)
    shape = (*[1] * missing, *(source.shape[axis] for axis in axes), itemsize // unit)
    strides = [
        stride
        for array in (source, target)
        for stride in (*[0] * missing, *(array.strides[axis] for axis in axes), unit)
    ]
    count = math.prod(shape)
    program, wait_for = (
        Source.of(("copy",), {"UNIT": UNITS[unit], "AXES": len(shape)}),
        source.events + target.events,
    )
    layout = struct.pack(f"{3 + 3 * len(shape)}q", count, source.offset, target.offset, *shape, *strides)
    event = stream.device.run(
        program, stream.queue, count, wait_for, source.base_data, target.base_data, layout
    )
    record(event, source, stream)
    record(event, target, stream)
