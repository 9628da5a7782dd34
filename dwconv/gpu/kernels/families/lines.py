"""The host's side of reduce.cl and softmax.cl."""

from collections.abc import Sequence

from dwconv.core.stages import Buffer, Finish, Reduce, Softmax
from dwconv.gpu.kernels.device import Device
from dwconv.gpu.kernels.families.step import GROUP, Step, lanes_for, longs, radices, reals

_PACKETS_PER_MEMBER = 4
_ITEMS_PER_UNIT = 1024
"""About what keeps a compute unit busy."""


def reduce_steps(stage: Reduce, device: Device) -> list[Step]:
    defines, numbers = {"FUNCTION": f"REDUCE_{stage.function.upper()}"}, (stage.zero, stage.scale, 0)
    return [_step("reduce", stage, stage.chunk, defines, (stage.target, stage.source), numbers, None, device)]


def softmax_steps(stage: Softmax, device: Device) -> list[Step]:
    defines, numbers = {"IN_INTEGERS": int(stage.powers is not None)}, (0, stage.scale, stage.sharpness)
    buffers = (stage.target, stage.source, stage.powers or stage.source)
    return [_step("softmax", stage, stage.size, defines, buffers, numbers, stage.finish, device)]


def _step(
    name: str,
    stage: Reduce | Softmax,
    chunk: int,
    defines: dict[str, str] | dict[str, int],
    buffers: Sequence[Buffer],
    numbers: tuple[float, ...],
    finish: Finish | None,
    device: Device,
    group: int = GROUP,
) -> Step:
    along, dtype = stage.inner == 1, stage.source.dtype
    lanes = min(
        lanes_for(dtype.itemsize, *((stage.size, chunk) if along else (stage.inner,))), 16 if along else 8
    )
    packets, chunks = 1 if along else stage.inner // lanes, -(-stage.size // chunk)
    count = stage.outer * chunks * packets
    wanted = chunk // (lanes if along else 1) // _PACKETS_PER_MEMBER
    if not along:
        wanted = min(wanted, device.compute_units * _ITEMS_PER_UNIT // count, max(group // packets, 8))
    team = min(1 << max(wanted, 1).bit_length() - 1, group)
    geometry = (
        longs(count, stage.size, stage.inner, chunk) + radices(packets, chunks) + reals(dtype, *numbers, 0)
    )
    shape = {"LANES": lanes, "ALONG": int(along), "GROUP": group, "TEAM": team}
    step = Step(device, ["lines", name], {**defines, **shape}, buffers, geometry, finish)
    if step.group < group:
        return _step(name, stage, chunk, defines, buffers, numbers, finish, device, group // 2)
    return step.over_groups(-(-count * team // group), group)
