"""The host's side of map.cl, exact.cl, join.cl, gather.cl and transpose.cl."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from dwconv.core.activation import IDENTITY
from dwconv.gpu.kernels.common import (
    AS_BYTES,
    busy_items,
    is_wide,
    lanes_for,
    longs,
    radices,
    shared_command,
    type_name,
)
from dwconv.gpu.runtime.arrays import UNITS
from dwconv.gpu.runtime.command import Command
from dwconv.gpu.runtime.device import Device
from dwconv.ir.buffers import Buffer, fixed
from dwconv.ir.stages import Gather, Map, Pick, Transpose, View

_TILE = 1024
_REPEATS = 4
_PARTS = 5
_EXACT = (
    *("equal", "not_equal", "less", "less_equal", "where", "spread", "convert", "least", "greatest"),
    *("floor", "ceil", "round", "truncating_divide", "floor_divide", "remainder", "fmod"),
)


def map_commands(stage: Map, device: Device) -> list[Command]:
    """One long row is whole packets and a rest, so that an odd length does not narrow them all."""
    rest = stage.shape[0] % 16
    if len(stage.shape) > 1 or not rest or stage.shape[0] < _TILE:
        return [_map_command(stage, device)]

    def moved(view: View) -> View:
        return view._replace(offset=view.offset + (stage.shape[0] - rest) * view.strides[0])

    tail = stage._replace(shape=(rest,), sources=tuple(map(moved, stage.sources)), target=moved(stage.target))
    return [_map_command(stage._replace(shape=(stage.shape[0] - rest,)), device), _map_command(tail, device)]


def _map_command(stage: Map, device: Device) -> Command:
    views, defines = (stage.target, *stage.sources), dict[str, object]()
    itemsize, unit = max(view.buffer.dtype.itemsize for view in views[:2]), 1
    if stage.function == "copy":  # in bytes, whatever the type
        itemsize, unit, defines, stage = 1, itemsize, {"INPUT": "UINT8"}, stage._replace(finish=AS_BYTES)
    elif stage.function in _EXACT or stage.target.buffer.dtype in (np.int64, np.uint16):
        defines, stage = _exact_defines(stage, device), stage._replace(finish=AS_BYTES)
        itemsize = max(view.buffer.dtype.itemsize for view in views)
    elif _activates_integers(stage):
        defines["SUMS"] = "FLOAT32"
    *outer, length = stage.shape
    places = [place for view in views if view.strides[-1] for place in (view.offset, *view.strides[:-1])]
    lanes = lanes_for(itemsize, *(place * unit for place in (length, *places)))
    sizes = [length * unit // lanes, *outer[::-1]]
    rows, repeats = (outer[-1], _repeats(stage, math.prod(sizes), device)) if outer else (1, 1)
    if outer:
        sizes[1] = -(-rows // repeats)
    strides = [view.strides[-1] * lanes for view in views]
    strides += [view.strides[axis] * unit for axis in reversed(range(len(outer))) for view in views]
    numbers = b"" if stage.function == "table" else stage.numbers.tobytes()
    geometry = (
        longs(math.prod(sizes), rows, *(view.offset * unit for view in views), *strides)
        + radices(*sizes)
        + numbers.ljust(64, b"\0")
    )

    sources = (*stage.sources, *[stage.sources[0]] * 3)[:4]
    is_exact = "EXACT" in defines
    for index, view in enumerate(sources):
        dtype = view.buffer.dtype
        defines[f"TYPE_{index}"] = dtype.itemsize if is_exact else defines.get("INPUT", dtype.name.upper())
        defines[f"SPREAD_{index}"] = int(not view.strides[-1])
        defines[f"KEPT_{index}"] = int(repeats > 1 and not view.strides[-2])
    defines |= {
        "FUNCTION": 0 if is_exact else f"MAP_{stage.function.upper()}",
        "RANK": len(sizes),
        "SOURCES": len(stage.sources),
        "LANES": lanes,
        "REPEATS": repeats,
    }
    if math.prod(sizes) * repeats >= 2**31:
        defines["WIDE"] = 1
    table = fixed(stage.numbers.view(np.uint8)) if stage.function == "table" else sources[0].buffer
    buffers = (stage.target.buffer, *(view.buffer for view in sources), table)
    files = ["exact", "map"] if is_exact else ["map"]
    return shared_command(device, files, defines, buffers, geometry, stage.finish).over_items(
        math.prod(sizes)
    )


def _activates_integers(stage: Map) -> bool:
    """Whether they become floats with an activation, which the epilogue of integers does not have."""
    is_widening = stage.sources[0].buffer.dtype.kind in "iu" and stage.target.buffer.dtype.kind == "f"
    return is_widening and stage.finish is not None and stage.finish.epilogue.activation != IDENTITY


def _exact_defines(stage: Map, device: Device) -> dict[str, object]:
    work, result = stage.sources[-1].buffer.dtype, stage.target.buffer.dtype
    if stage.function in ("where", "spread"):
        work = result = np.dtype(f"u{result.itemsize}")
    device.check_dtype(work)
    device.check_dtype(result)
    return {
        "INPUT": "UINT8",
        "EXACT": f"EXACT_{stage.function.upper()}",
        "WORK": type_name(work),
        "WORK_IS_REAL": int(work.kind == "f"),
        "TARGET": type_name(result),
        "TARGET_IS_REAL": int(result.kind == "f"),
        "TARGET_BYTES": result.itemsize,
    }


def _repeats(stage: Map, packets: int, device: Device) -> int:
    """Operands that are wider than the result cost more than it does, unless several rows share them."""
    shared = sum(
        view.buffer.dtype.itemsize for view in stage.sources if view.strides[-1] and not view.strides[-2]
    )
    is_worthwhile = shared > 4 * stage.target.buffer.dtype.itemsize and stage.shape[-2] >= 4 * _REPEATS
    return _REPEATS if is_worthwhile and packets >= _REPEATS * busy_items(device) else 1


def join_commands(copies: Sequence[Map], device: Device) -> list[Command]:
    """A concatenation. Written one at a time, narrow parts would fill memory's sectors by halves."""
    return [_join_command(copies[first : first + _PARTS], device) for first in range(0, len(copies), _PARTS)]


def _join_command(copies: Sequence[Map], device: Device) -> Command:
    rows, target = copies[0].shape[0], copies[0].target
    unit = target.buffer.dtype.itemsize
    edges = list(itertools.accumulate((copy.shape[1] * unit for copy in copies), initial=0))
    start, pitch = target.offset * unit, target.strides[0] * unit
    lanes = lanes_for(1, start, pitch, *edges)
    packets = edges[-1] // lanes
    geometry = longs(rows * packets, start, pitch, *(edge // lanes for edge in edges)) + radices(packets)
    defines = {"INPUT": "UINT8", "LANES": lanes, "SOURCES": len(copies), "WIDE": int(is_wide(rows * pitch))}
    sources = [copy.sources[0].buffer for copy in copies]
    buffers = (target.buffer, *(sources * _PARTS)[:_PARTS])
    return shared_command(device, ["join"], defines, buffers, geometry, AS_BYTES).over_items(rows * packets)


def gather_commands(stage: Gather | Pick, device: Device, parts: Sequence[Buffer] = ()) -> list[Command]:
    """Two to five `parts` stand for a source that is their concatenation along the gathered axis."""
    assert len(parts) <= _PARTS
    width, nbytes = stage.inner * stage.source.dtype.itemsize, stage.target.nbytes
    unit, wide = lanes_for(1, width), is_wide(stage.source.nbytes, nbytes)
    defines: dict[str, object] = {
        "INPUT": "UINT8",
        "UNIT": unit,
        "WIDE": int(wide),
        "SOURCES": len(parts) or 1,
    }
    if isinstance(stage, Gather):
        sizes = [part.size // (stage.outer * stage.inner) for part in parts] or [stage.size]
        sources = ([*parts] * _PARTS)[:_PARTS] if parts else [stage.source]
        indices = fixed(stage.indices.astype(np.int64 if wide else np.int32))
        geometry = longs(nbytes // unit, 0, *itertools.accumulate(sizes)) + radices(
            width // unit, indices.size
        )
    else:
        sources, indices = [stage.source, stage.indices], None
        defines |= {"AXES": len(stage.sizes), "INDEX": type_name(stage.indices.dtype)}
        geometry = longs(nbytes // unit, 0, math.prod(stage.sizes))
        geometry += radices(width // unit, stage.count, stage.outer)
        geometry += longs(stage.batches * stage.count, *stage.sizes)
    command = shared_command(
        device, ["gather"], defines, (stage.target, *sources), geometry, AS_BYTES, indices
    )
    return [command.over_items(-(-nbytes // 16))]


def transpose_commands(stage: Transpose, device: Device, area: int = _TILE) -> list[Command]:
    short = min(1 << (min(stage.rows, stage.columns) - 1).bit_length(), 32, area)
    rows, columns = (short, area // short) if stage.rows < stage.columns else (area // short, short)
    tiles = (-(-stage.rows // rows), -(-stage.columns // columns))
    defines = {
        "UNIT": UNITS[stage.source.dtype.itemsize],
        "TILE_ROWS": rows,
        "TILE_COLUMNS": columns,
        "INPUT": "UINT8",
    }
    command = shared_command(
        device,
        ["transpose"],
        defines,
        (stage.target, stage.source),
        longs(stage.rows, stage.columns) + radices(*tiles),
        AS_BYTES,
    )
    if area > 1 and not command.fits(command.group):
        return transpose_commands(stage, device, area // 4)
    return [command.over_groups(stage.outer * math.prod(tiles), command.group)]
