"""From a problem and a tile to a program, its geometry argument and its grid."""

import math
import struct
from typing import NamedTuple

from dwconv.core.geometry import PADDING_MODES
from dwconv.gpu.kernels import epilogue
from dwconv.gpu.kernels.device import Device, Source
from dwconv.gpu.kernels.problem import Axis, Problem
from dwconv.gpu.kernels.weights import filter_pitch, has_weights_zero

FAMILIES = ("sliding", "staged", "general")
MAX_STEP = 4
MAX_REGISTERS = 250
MAX_STAGED_COLUMNS = 64


class Tile(NamedTuple):
    """A kernel, and how it shares out the work."""

    family: str
    lanes: int = 1
    """Channels: of a work-item when sliding, and at least of a work-group when staged."""
    columns: int = 1
    rows: int = 1
    ahead: int = 1
    """The steps by which the sliding kernel's loads lead."""
    group: int = 128
    unrolled: int = 0
    """1 builds the rows into the sliding kernel."""
    lead: int = 0
    """The MiB by which the sliding kernel prefetches its input."""


class Layout(NamedTuple):
    name: str
    source: Source
    geometry: bytes
    groups: int
    local_bytes: int = 0


def lay_out(problem: Problem, tile: Tile, device: Device) -> Layout | None:
    """None if the tile does not suit the problem or the device."""
    if not 1 <= tile.group <= device.max_group:
        return None
    if tile.family == "general":
        return _general(problem, tile)
    in_range = (
        1 <= tile.columns <= 32 and 1 <= tile.rows <= 1024 and 1 <= tile.ahead <= 32 and tile.lanes >= 1
    )
    if not (in_range and problem.can_tile and max(problem.rows.step, problem.columns.step) <= MAX_STEP):
        return None
    return _sliding(problem, tile, device) if tile.family == "sliding" else _staged(problem, tile, device)


def sliding_registers(problem: Problem, tile: Tile) -> int:
    """Roughly what a work-item holds: the filter, the open sums, and the input in use and in flight."""
    rows, columns = problem.rows, problem.columns
    per_number, words = (4, 1) if problem.quantized else (1, problem.spec.sum_dtype.itemsize // 4)
    extra = has_weights_zero(problem.spec)
    span = (tile.columns - 1) * columns.step + columns.window.kernel
    fresh = min(rows.step, rows.window.kernel)
    taps = (rows.window.kernel + extra) * _ceil(columns.window.kernel, per_number)
    sums = (_ceil(rows.window.kernel, rows.step) + extra) * tile.columns
    held = tile.lanes * (taps + sums + fresh * _ceil(span, per_number) + 4 * problem.quantized) * words
    run = _load_run(problem, tile)
    packet = _ceil(run * _ceil(tile.lanes, problem.spec.multiplier) * problem.x.itemsize, 4)
    return held + tile.ahead * fresh * _ceil(span, run) * packet


def _general(problem: Problem, tile: Tile) -> Layout:
    spec = problem.spec
    windows = [
        value
        for w in (spec.rows, spec.columns)
        for value in (w.size, w.kernel, w.stride, w.dilation, w.before, w.out)
    ]
    geometry = struct.pack(
        "22q4i", *problem.x.strides, *problem.y.strides, *windows, problem.outputs, spec.multiplier,
        problem.channels_last, PADDING_MODES.index(spec.padding_mode), _input_zero(problem), 0,
    )  # fmt: skip
    defines = _common_defines(problem) | {"LANES": 1, "COLUMNS": 1, "STORE_RUN": 1, "ALL_QUICK": 0}
    source = Source.of((*epilogue.FILES, "window", "general"), defines)
    return Layout("general", source, geometry, min(_ceil(problem.outputs, tile.group), 2**20))


def _sliding(problem: Problem, tile: Tile, device: Device) -> Layout | None:
    spec = problem.spec
    if problem.max_lanes % tile.lanes or sliding_registers(problem, tile) > MAX_REGISTERS:
        return None
    blocks = spec.out_channels // tile.lanes
    count = problem.batch * blocks * problem.rows.tiles(tile.rows) * problem.columns.tiles(tile.columns)
    if count >= 2**31:
        return None
    run = _load_run(problem, tile)
    defines = _tile_defines(problem, tile, tile.lanes) | {
        "LOAD_LANES": _ceil(tile.lanes, spec.multiplier),
        "LOAD_RUN": run,
        "SKIP": -spec.columns.before % run,
        "AHEAD": tile.ahead,
    }
    if device.is_gpu:  # where builds are quick, and every instruction counts
        defines |= (
            {
                "CHANNELS": spec.out_channels,
                "DEPTH_MULTIPLIER": spec.multiplier,
                "X_COLUMN": problem.x.column,
                "Y_COLUMN": problem.y.column,
                "DILATION": problem.columns.dilation,
                "SPACING": problem.columns.spacing,
            }
            if problem.has_fixed_pitch
            else {}
        )
    if tile.unrolled:
        defines["UNROLLED_ROWS"] = tile.rows
    source = Source.of((*epilogue.FILES, "window", "taps", "sliding"), defines)
    groups = _ceil(count, tile.group)
    geometry = _tiling(problem, tile.rows, tile.columns, blocks, count, _prefetching(problem, tile, groups))
    return Layout(_name(problem, tile), source, geometry, groups)


def _prefetching(problem: Problem, tile: Tile, groups: int) -> tuple[int, ...]:
    """Groups work through a dense input from its start to its end, so each takes an equal share of it."""
    share = problem.dense_bytes // groups // 16 * 16
    if tile.lead <= 0 or not 0 < share <= 2**20:
        return 0, 0, 0
    lead = min((tile.lead << 20) // share, groups)
    return share, lead, groups - lead


def _staged(problem: Problem, tile: Tile, device: Device) -> Layout | None:
    spec, rows, columns = problem.spec, problem.rows, problem.columns
    per_number = 4 if problem.quantized else 1
    if tile.columns % 4 or tile.rows * tile.columns > 128 or spec.columns.kernel > MAX_STAGED_COLUMNS:
        return None
    filter_numbers = (spec.rows.kernel + has_weights_zero(spec)) * filter_pitch(spec)
    # Drivers keep a little local memory for themselves, and several groups should fit a compute unit.
    room = (min(device.local_bytes, 48 * 1024) - 1024) // spec.sum_dtype.itemsize
    need_across, need_down = _ceil(columns.length, tile.columns), _ceil(rows.length, tile.rows)
    least_planes = min(tile.lanes, spec.out_channels, tile.group)

    items = tile.group // least_planes
    while items:
        across = _balanced(need_across, max(math.isqrt(items // 2), items // need_down, 1))
        down = _balanced(need_down, items // across)
        span = (across * tile.columns - 1) * columns.step + spec.columns.kernel
        staged_columns = _ceil(span, per_number)
        staged_rows = (down * tile.rows - 1) * rows.step + spec.rows.kernel
        if spec.padding_mode == "constant":
            staged_rows = min(staged_rows, _ceil(spec.rows.size, rows.dilation))
        row_pitch = _odd_quads(staged_columns)
        plane_pitch = _odd_quads(filter_numbers + staged_rows * row_pitch)
        if least_planes * plane_pitch <= room:
            break
        items //= 2
    else:
        return None
    planes = min(tile.group // (across * down), room // plane_pitch, spec.out_channels)
    if planes < spec.out_channels:
        planes -= planes % least_planes

    blocks = _ceil(spec.out_channels, planes)
    count = problem.batch * blocks * rows.tiles(down * tile.rows) * columns.tiles(across * tile.columns)
    if count * tile.group >= 2**32:
        return None
    defines = _tile_defines(problem, tile, 1) | {
        "ROWS": tile.rows,
        "SKIP": 0,
        "FILTER_PITCH": filter_pitch(spec),
    }
    source = Source.of((*epilogue.FILES, "window", "taps", "staged"), defines)
    staging = (
        0,
        0,
        0,
        *_divisor(planes),
        *_divisor(across),
        *_divisor(staged_columns),
        row_pitch,
        plane_pitch,
    )
    geometry = _tiling(problem, down * tile.rows, across * tile.columns, blocks, count, staging)
    return Layout(
        _name(problem, tile), source, geometry, count, planes * plane_pitch * spec.sum_dtype.itemsize
    )


def _name(problem: Problem, tile: Tile) -> str:
    order, size = "nhwc" if problem.channels_last else "nchw", problem.spec.filters.shape
    return f"{tile.family}_{order}_{size[0]}x{size[1]}_c{tile.lanes}w{tile.columns}h{tile.rows}"


def _common_defines(problem: Problem) -> dict[str, object]:
    spec = problem.spec
    return epilogue.defines(spec.input.dtype, spec.epilogue, spec.requantization)


def _tile_defines(problem: Problem, tile: Tile, lanes: int) -> dict[str, object]:
    spec = problem.spec
    return _common_defines(problem) | {
        "KERNEL_ROWS": spec.rows.kernel,
        "KERNEL_COLUMNS": spec.columns.kernel,
        "ROW_STEP": problem.rows.step,
        "COLUMN_STEP": problem.columns.step,
        "PADDING": spec.padding_mode.upper(),
        "ALL_QUICK": int(problem.is_quick),
        "HAS_WEIGHTS_ZERO": int(has_weights_zero(spec)),
        "CHANNELS_LAST": int(problem.channels_last),
        "LANES": lanes,
        "COLUMNS": tile.columns,
        "STORE_RUN": math.gcd(problem.max_store_run, tile.columns) if lanes == 1 else 1,
    }


def _load_run(problem: Problem, tile: Tile) -> int:
    return math.gcd(problem.max_load_run, tile.columns * problem.columns.step) if tile.lanes == 1 else 1


def _tiling(
    problem: Problem, rows: int, columns: int, blocks: int, count: int, rest: tuple[int, ...]
) -> bytes:
    """The `Tiling` struct. Fields after `rest` are 0."""
    fields = [*_axis(problem.rows, rows), *_axis(problem.columns, columns)]
    fields += [*_divisor(blocks), *_divisor(problem.spec.multiplier), count]
    fields += [(_input_zero(problem) & 255) * 0x01010101, *rest]
    return struct.pack("8q54I", *problem.x.strides, *problem.y.strides, *fields, *[0] * (54 - len(fields)))


def _axis(axis: Axis, tile: int) -> tuple[int, ...]:
    window = axis.window
    divisors = (*_divisor(axis.phases), *_divisor(_ceil(axis.length, tile)), *_divisor(axis.spacing))
    return window.size, window.out, window.before, window.stride, axis.dilation, axis.spacing, tile, *divisors


def _divisor(value: int) -> tuple[int, int, int]:
    """Granlund and Montgomery's multiplier, less its 33rd bit."""
    shift = (value - 1).bit_length()
    return value, ((2**shift - value) << 32) // value + 1, shift


def _input_zero(problem: Problem) -> int:
    quant = problem.spec.input.quant
    return 0 if quant is None else int(quant.zero_point)


def _odd_quads(numbers: int) -> int:
    """A pitch that keeps 16-byte reads aligned, and puts neighbours in different banks."""
    return (_ceil(numbers, 4) | 1) * 4


def _balanced(total: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most`."""
    return _ceil(total, _ceil(total, most))


def _ceil(a: int, b: int) -> int:
    return -(-a // b)
