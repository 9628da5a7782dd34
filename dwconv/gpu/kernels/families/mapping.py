"""The host's side of map.cl and transpose.cl."""

import math

import numpy as np

from dwconv.core.stages import Map, Transpose, View, fixed
from dwconv.gpu.kernels.arrays import UNITS
from dwconv.gpu.kernels.device import Device
from dwconv.gpu.kernels.families.step import Step, lanes_for, longs, radices

_TILE = 1024


def map_steps(stage: Map, device: Device) -> list[Step]:
    """One long row is whole packets and a rest, so that an odd length does not narrow them all."""
    rest = stage.shape[0] % 16
    if len(stage.shape) > 1 or not rest or stage.shape[0] < _TILE:
        return [_map_step(stage, device)]

    def moved(view: View) -> View:
        return view._replace(offset=view.offset + (stage.shape[0] - rest) * view.strides[0])

    tail = stage._replace(shape=(rest,), sources=tuple(map(moved, stage.sources)), target=moved(stage.target))
    return [_map_step(stage._replace(shape=(stage.shape[0] - rest,)), device), _map_step(tail, device)]


def _map_step(stage: Map, device: Device) -> Step:
    views, defines = (stage.target, *stage.sources), dict[str, object]()
    itemsize, unit = max(view.buffer.dtype.itemsize for view in views[:2]), 1
    if stage.function == "copy":  # in bytes, whatever the type
        itemsize, unit, defines = 1, itemsize, {"INPUT": "UINT8", "OUTPUT": "UINT8"}
    *outer, length = stage.shape
    places = [place for view in views if view.strides[-1] for place in (view.offset, *view.strides[:-1])]
    lanes = lanes_for(itemsize, *(place * unit for place in (length, *places)))
    sizes = [length * unit // lanes, *outer[::-1]]
    strides = [view.strides[-1] * lanes for view in views]
    strides += [view.strides[axis] * unit for axis in reversed(range(len(outer))) for view in views]
    numbers = b"" if stage.function == "table" else stage.numbers.tobytes()
    geometry = (
        longs(math.prod(sizes), *(view.offset * unit for view in views), *strides)
        + radices(*sizes)
        + numbers.ljust(64, b"\0")
    )

    sources = (*stage.sources, *[stage.sources[0]] * 3)[:4]
    for index, view in enumerate(sources):
        defines[f"TYPE_{index}"] = defines.get("INPUT", view.buffer.dtype.name.upper())
        defines[f"SPREAD_{index}"] = int(not view.strides[-1])
    defines |= {
        "FUNCTION": f"MAP_{stage.function.upper()}",
        "RANK": len(sizes),
        "SOURCES": len(stage.sources),
        "LANES": lanes,
    }
    if math.prod(sizes) >= 2**31:
        defines["WIDE"] = 1
    table = fixed(stage.numbers.view(np.uint8)) if stage.function == "table" else sources[0].buffer
    buffers = (stage.target.buffer, *(view.buffer for view in sources), table)
    return Step(device, ["map"], defines, buffers, geometry, stage.finish).over_items(math.prod(sizes))


def transpose_steps(stage: Transpose, device: Device) -> list[Step]:
    short = min(1 << (min(stage.rows, stage.columns) - 1).bit_length(), 32)
    rows, columns = (short, _TILE // short) if stage.rows < stage.columns else (_TILE // short, short)
    tiles = (-(-stage.rows // rows), -(-stage.columns // columns))
    defines = {
        "UNIT": UNITS[stage.source.dtype.itemsize],
        "TILE_ROWS": rows,
        "TILE_COLUMNS": columns,
        "INPUT": "UINT8",
        "OUTPUT": "UINT8",
    }
    step = Step(
        device,
        ["transpose"],
        defines,
        (stage.target, stage.source),
        longs(stage.rows, stage.columns) + radices(*tiles),
    )
    return [step.over_groups(stage.outer * math.prod(tiles), step.group)]
