"""The host's side of reduce.cl, softmax.cl, layer_norm.cl and argmax.cl."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dwconv.core.activation import IDENTITY
from dwconv.core.epilogue import Epilogue
from dwconv.gpu.kernels.common import busy_items, lanes_for, longs, radices, reals, shared_command
from dwconv.gpu.runtime.arrays import UNITS
from dwconv.gpu.runtime.command import GROUP, Command
from dwconv.gpu.runtime.device import Device
from dwconv.ir.buffers import Buffer
from dwconv.ir.stages import ArgMax, Finish, Map, Normalize, Reduce, Softmax, Stage

_PACKETS_PER_MEMBER = 4
_MOST_HELD = 64
"""The values of a line that a work-item keeps in registers."""
_WIDE_GROUP = 256
"""For lines across the last axis, where a group needs both several lines and several members for each."""
_LEAST_LINES = 16
_WAVES = 8
"""With fewer rounds of work-groups, the last leaves much of the device idle."""
_LONGEST_STAGED = 32


class _Teams(NamedTuple):
    lanes: int
    members: int
    group: int
    is_staged: bool = False
    """The group's lines pass through local memory, in whole packets."""


def reduce_commands(stage: Reduce, device: Device, after: Map | None = None) -> list[Command]:
    """`after` is a map that `ends_in_finish` accepts."""
    defines = {"FUNCTION": f"REDUCE_{stage.function.upper()}", "FINISHED": int(after is not None)}
    buffers = (after.target.buffer if after else stage.target, stage.source)
    numbers, finish = (stage.zero, stage.scale, 0, 0), after.finish if after else None
    return [_command("reduce", stage, stage.chunk, defines, buffers, numbers, finish, device)]


def ends_in_finish(stages: Sequence[Stage]) -> bool:
    """Whether a last map only activates a reduction's totals, and stores floats no wider than the terms."""
    stage, after = [None, None, *stages][-2:]
    if not (isinstance(stage, Reduce) and isinstance(after, Map)):
        return False
    dtype, (totals, *_) = stage.source.dtype, after.sources
    is_plain = (
        after.function == "value" and totals.buffer is stage.target and after.shape == (stage.target.size,)
    )
    allowed = (dtype, np.float16) if dtype == np.float32 else (dtype,)
    return is_plain and dtype.kind == "f" and after.target.buffer.dtype in allowed


def softmax_commands(stage: Softmax, device: Device) -> list[Command]:
    defines, numbers = {"IN_INTEGERS": int(stage.powers is not None)}, (0, stage.scale, stage.sharpness, 0)
    buffers = (stage.target, stage.source, stage.powers or stage.source)
    return [_command("softmax", stage, stage.size, defines, buffers, numbers, stage.finish, device)]


def normalize_commands(stage: Normalize, device: Device) -> list[Command]:
    defines, numbers = {"CENTRED": int(stage.centred)}, (0, 1 / stage.size, 0, stage.eps)
    buffers = (stage.target, stage.source, stage.gain, stage.offset)
    return [_command("layer_norm", stage, stage.size, defines, buffers, numbers, stage.finish, device)]


def argmax_commands(stage: ArgMax, device: Device) -> list[Command]:
    buffers, count = (stage.target, stage.source), stage.target.size
    device.check_turns("argmax", stage.size)
    # The epilogue is not used, but the types in its arguments follow those of the input.
    defines = {"INDEX": UNITS[stage.target.dtype.itemsize], "SIGN": 1 if stage.largest else -1}
    finish = Finish(Epilogue(stage.source.dtype, IDENTITY))
    geometry = longs(count, stage.size) + radices(stage.inner)
    return [shared_command(device, ["argmax"], defines, buffers, geometry, finish).over_items(count)]


def _teams(stage: Reduce | Softmax | Normalize, chunk: int, device: Device, limit: int) -> _Teams:
    itemsize = stage.source.dtype.itemsize
    if stage.inner == 1:
        lanes, group = lanes_for(itemsize, stage.size, chunk), min(GROUP, limit)
        if isinstance(stage, Softmax) and chunk <= _LONGEST_STAGED and lanes * itemsize < 16 <= group:
            return _Teams(lanes, 1, group, chunk * itemsize * group <= device.local_bytes // 2)
        return _Teams(lanes, min(_power_within(chunk // lanes // _PACKETS_PER_MEMBER), group), group)
    lanes, group = min(lanes_for(itemsize, stage.inner), 8), min(_WIDE_GROUP, limit)
    packets = stage.inner // lanes
    lines = stage.outer * -(-stage.size // chunk) * packets
    if isinstance(stage, Softmax):
        members = max(busy_items(device) // lines, 2 * (chunk * lanes - 1) // _MOST_HELD)
    else:
        members = _WAVES * busy_items(device) // lines
    members = min(members, chunk // _PACKETS_PER_MEMBER, group // min(packets, _LEAST_LINES))
    return _Teams(lanes, _power_within(members), group)


def _power_within(count: int) -> int:
    return 1 << max(count, 1).bit_length() - 1


def _command(
    name: str,
    stage: Reduce | Softmax | Normalize,
    chunk: int,
    defines: Mapping[str, object],
    buffers: Sequence[Buffer],
    numbers: tuple[float, ...],
    finish: Finish | None,
    device: Device,
    limit: int = 1024,
) -> Command:
    limit = min(limit, _power_within(device.max_group))
    along, (lanes, members, group, is_staged) = stage.inner == 1, _teams(stage, chunk, device, limit)
    packets, chunks = 1 if along else stage.inner // lanes, -(-stage.size // chunk)
    count = stage.outer * chunks * packets
    geometry = longs(count, stage.size, stage.inner, chunk) + radices(packets, chunks)
    geometry += reals(stage.source.dtype, *numbers)
    shape = {"LANES": lanes, "ALONG": int(along), "GROUP": group, "TEAM": members}
    if not isinstance(stage, Reduce):
        held = -(-chunk // (members * (lanes if along else 1)))
        device.check_turns(name, 3 * held)
        shape["HELD"] = held if held * lanes <= _MOST_HELD else 0
    if is_staged:
        shape["IN_LOCAL_MEMORY"] = 1
    command = shared_command(device, ["lines", name], {**defines, **shape}, buffers, geometry, finish)
    if group > 1 and not command.fits(group):
        return _command(name, stage, chunk, defines, buffers, numbers, finish, device, group // 2)
    return command.over_groups(-(-count * members // group), group)
