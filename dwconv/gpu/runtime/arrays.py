"""Device arrays: where they lie, the events they wait for, and copies between them."""

import math
import struct
from typing import Any

from dwconv.core.errors import ArgumentValueError
from dwconv.core.tensor import Array, byte_range, c_strides
from dwconv.gpu.runtime.device import Source
from dwconv.gpu.runtime.opencl import cl, cl_tools
from dwconv.gpu.runtime.stream import Stream

UNITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}
_COMPLETE = cl.command_execution_status.COMPLETE


def locate(array: Array) -> tuple[int, int, int]:
    """The allocation that an array lies in, the address of its first element there, and its misalignment.

    Memory that the host addresses counts as the one allocation 0, so every alias of it is seen.
    The misalignment is a remainder modulo 16 that is no better aligned than the address on the device.
    """
    data, offset = array.base_data, array.offset
    if type(data) is cl_tools.PooledBuffer:
        return data.int_ptr, offset, offset % 16
    if hasattr(data, "svm_ptr"):
        return 0, data.svm_ptr + offset, (data.svm_ptr + offset) % 16
    if data.flags & cl.mem_flags.USE_HOST_PTR:
        # The device may use the host's memory or an aligned copy of it, and an access must suit both.
        start = data.get_host_array((1,), "u1").ctypes.data
        return 0, start + offset, alignment(start, offset) % 16
    parent = data.associated_memobject
    memory, start = (data, 0) if parent is None else (parent, data.offset)
    return memory.int_ptr, start + offset, offset % 16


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
    stream.latest = event
    if array.allocator is not stream.pool:
        stream.hold_back_pool_of(array, event)


def copy(stream: Stream, source: Array, target: Array) -> None:
    """`target[...] = source`, for arrays that do not overlap."""
    itemsize = source.dtype.itemsize
    unit = alignment(itemsize, locate(source)[2], locate(target)[2], *source.strides, *target.strides)
    axes = [axis for axis, size in enumerate(source.shape) if size > 1]
    missing = max(4 - len(axes), 0)
    shape = (*[1] * missing, *(source.shape[axis] for axis in axes), itemsize // unit)
    strides = [
        stride
        for array in (source, target)
        for stride in (*[0] * missing, *(array.strides[axis] for axis in axes), unit)
    ]
    count = math.prod(shape)
    program = Source.of(("runtime/copy",), {"UNIT": UNITS[unit], "AXES": len(shape)})
    wait_for = stream.events_of(source, target)
    layout = struct.pack(f"{3 + 3 * len(shape)}q", count, source.offset, target.offset, *shape, *strides)
    event = stream.device.run(
        program, stream.queue, count, wait_for, source.base_data, target.base_data, layout
    )
    record(event, source, stream)
    record(event, target, stream)


def is_dense(array: Array) -> bool:
    """Whether it is in C order and starts at a multiple of 16 bytes, as most kernels need."""
    dense = c_strides(array.shape, array.dtype.itemsize)
    in_order = array.strides == dense or all(
        size == 1 or a == b for size, a, b in zip(array.shape, array.strides, dense, strict=True)
    )
    return in_order and locate(array)[2] == 0


def dense_copy(stream: Stream, array: Array) -> Array:
    dense = stream.empty(array.shape, array.dtype)
    copy(stream, array, dense)
    return dense
