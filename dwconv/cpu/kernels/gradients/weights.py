"""The weights' gradient: a tile of taps stays in registers while a band of pixels goes by."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.checks import real_dtype
from dwconv.core.geometry import Window
from dwconv.cpu.codegen import lookahead
from dwconv.cpu.codegen.instructions import flushing_subnormals
from dwconv.cpu.codegen.memory import first_lanes, load, load_record, store
from dwconv.cpu.codegen.runs import Span
from dwconv.cpu.codegen.target import TARGET
from dwconv.cpu.codegen.values import Value, at_least, at_most, lanes_of, multiply_add, where
from dwconv.cpu.kernels.gradients import small_weights
from dwconv.cpu.kernels.gradients.parts import PIXELS_PER_TAP, in_parts
from dwconv.cpu.kernels.gradients.staging import (
    BAND_BYTES,
    VECTOR,
    Access,
    Band,
    Strides,
    access_of,
    clear,
    places_of,
    strides_of,
)
from dwconv.cpu.runtime.command import Command, Task, kernel
from dwconv.ir.stages import GradWeights, Sliding


class _Form(NamedTuple):
    x: Access
    gradient: Access
    rows: int
    columns: int
    """Of a tile of taps."""
    pixels: int
    """Neighbours that one step takes, so that their taps share loads."""
    stride: int
    dilation: int


class _Band(NamedTuple):
    """Whole rows, or a part of an image's only row. Pixels count through an image."""

    first: Any
    count: Any
    rows: Any
    columns: Any
    """These four are of the gradient."""
    x_first: Any
    x_count: Any
    x_rows: Any
    x_top: Any
    """The row of the first tap, counted from the first that is held."""
    x_left: Any
    x_columns: Any
    """Where the pixels lie in a row of scratch memory, whose first is the first tap's."""


class _Job(NamedTuple):
    bands: Any
    band_table: Any
    units: Any
    """The bands of all images."""
    chunk: Any
    """The units of a task."""
    channels: Any
    multiplier: Any
    rows: Any
    columns: Any
    x_strides: Any
    x_places: Any
    x_pitch: Any
    gradient_strides: Any
    gradient_places: Any
    gradient_pitch: Any
    gradient_offset: Any
    sums_offset: Any
    """Scratch memory has a row of zeros, x, the gradient, and the sums."""
    lookahead: Any
    """Its pieces are the gradient's vectors, once for each tile of taps."""


def commands(stage: GradWeights) -> list[Command]:
    if small_weights.suits(stage):
        return small_weights.commands(stage)
    sliding, dtype, work = stage.sliding, stage.x.dtype, stage.target.dtype
    rows, columns, form = sliding.rows, sliding.columns, _form(stage)
    bands = _bands(sliding, form)
    most = _Band(*np.max(bands, axis=0).tolist())
    pitch, taps_across = (
        -(-most.columns // form.pixels) * form.pixels,
        -(-columns.kernel // form.columns) * form.columns,
    )
    x_pitch = max(
        (pitch - 1) * columns.stride + (taps_across - 1) * columns.dilation + 1, most.x_left + most.x_columns
    )
    x_places = places_of(most.x_count, columns.size, x_pitch)
    places = places_of(most.count, columns.out, pitch)
    gradient_offset = (3 * x_pitch + most.x_left) * VECTOR + int(x_places[-1])
    sums_offset = gradient_offset + int(places[-1]) + (pitch + 4) * VECTOR
    taps, units = rows.kernel * columns.kernel, sliding.batch * len(bands)
    chunk = -(-PIXELS_PER_TAP * taps // most.count)
    parts = -(-units // chunk)
    job = _Job(
        len(bands), np.array(bands, np.int64), units, chunk, sliding.channels, sliding.multiplier,
        np.array(rows), np.array(columns),
        strides_of(dtype, sliding, rows.size * columns.size), x_places, x_pitch * VECTOR,
        strides_of(dtype, sliding, rows.out * columns.out, sliding.multiplier), places, pitch * VECTOR,
        gradient_offset, sums_offset, _lookahead(stage, form, most),
    )  # fmt: skip
    partial, adding = in_parts(parts, stage.target)
    tasks = parts * sliding.multiplier * -(-sliding.channels // lanes_of(work))
    cycles = stage.gradient.size / lanes_of(work) * (taps / 2 + 4)
    scratch = sums_offset + (rows.kernel * taps_across + 1) * VECTOR
    buffers = (partial, stage.x, stage.gradient)
    name = f"grad_weights_{form.rows}x{form.columns}"
    return [Command(name, _write, form, job, buffers, tasks, cycles, scratch), *adding]


def _lookahead(stage: GradWeights, form: _Form, band: _Band) -> NDArray[np.int64]:
    sliding, itemsize = stage.sliding, stage.x.dtype.itemsize
    if form.gradient.order != "channels":
        return lookahead.NONE
    tiles = sliding.rows.kernel // form.rows * -(-sliding.columns.kernel // form.columns)
    blocks, pixel = -(-sliding.channels // lanes_of(stage.target.dtype)), sliding.channels * itemsize
    sizes = stage.x.size * itemsize, stage.gradient.size * itemsize
    return lookahead.table(
        sizes[1] // pixel * blocks * tiles, sizes, (band.x_count * pixel, band.count * pixel)
    )


def _form(stage: GradWeights) -> _Form:
    sliding, dtype = stage.sliding, stage.x.dtype
    kernel_rows, window, pixels = sliding.rows.kernel, sliding.columns, 4 if TARGET.registers < 32 else 7
    room = TARGET.registers - pixels - 2
    columns = -(-window.kernel // -(-window.kernel // room))
    rows = max(count for count in range(1, room // columns + 1) if kernel_rows % count == 0)
    accesses = access_of(dtype, sliding), access_of(dtype, sliding, sliding.multiplier)
    return _Form(*accesses, rows, columns, pixels, window.stride, window.dilation)


def _bands(sliding: Sliding, form: _Form) -> list[_Band]:
    rows, columns, room = sliding.rows, sliding.columns, BAND_BYTES // VECTOR
    height, width = max(room // (columns.size * rows.stride), 2 * rows.span // rows.stride, 1), columns.out
    if rows.size == rows.out == 1:
        width = -(-max(room // 4 // columns.stride, 4 * columns.span) // form.pixels) * form.pixels
    height = -(-rows.out // -(-rows.out // height))
    bands = []
    for top in range(0, rows.out, height):
        count = min(height, rows.out - top)
        corner, x_top, x_rows = _read(rows, top, count)
        for left in range(0, columns.out, width):
            length = min(width, columns.out - left)
            edge, x_left, x_columns = _read(columns, left, length)
            if rows.size > 1 or rows.out > 1:
                x_left, x_columns = 0, columns.size
            x_first, x_count = x_top * columns.size + x_left, x_rows * x_columns
            gradient = (top * columns.out + left, count * length, count, length)
            bands.append(
                _Band(*gradient, x_first, x_count, x_rows, corner - x_top, max(x_left - edge, 0), x_columns)
            )
    return bands


def _read(window: Window, first: int, count: int) -> tuple[int, int, int]:
    """Where some outputs' first tap lies, and the first and the number of the inputs that they read."""
    corner = first * window.stride - window.before
    start, end = np.clip(
        [corner, corner + (count - 1) * window.stride + window.span], 0, window.size
    ).tolist()
    return corner, start, end - start


@kernel
def _write(task: Task, form: _Form) -> None:
    code, job, (y, x, gradient) = task.code, task.job(_Job), task.buffers(3)
    rows, columns = load_record(job.rows, Window), load_record(job.columns, Window)
    x_strides, strides = (load_record(record, Strides) for record in (job.x_strides, job.gradient_strides))
    work = real_dtype(np.dtype(form.x.dtype))
    lanes, sums = lanes_of(work), task.scratch + job.sums_offset
    blocks, across = (
        (job.channels + lanes - 1) // lanes,
        (columns.kernel + form.columns - 1) // form.columns * form.columns,
    )
    cleared_for = code.variable(-1)
    with flushing_subnormals(code), code.loop(task.first, task.end) as index:
        copy, rest = index % job.multiplier, index // job.multiplier
        channel, part = rest % blocks * lanes, rest // blocks
        left = job.channels - channel
        clear(code, sums, (rows.kernel * across + 1) * VECTOR)
        with code.loop(part * job.chunk, at_most((part + 1) * job.chunk, job.units)) as unit:
            image, number = unit // job.bands, unit % job.bands
            band = load_record(job.band_table + number * (8 * len(_Band._fields)), _Band)
            with code.when(~cleared_for.value.equals(number)):
                clear(code, task.scratch, job.sums_offset)
                cleared_for.value = number
            start = x + image * x_strides.image + band.x_first * x_strides.pixel + channel * x_strides.channel
            held = task.scratch + job.x_pitch + band.x_left * VECTOR
            Band(code, form.x, x_strides, start, band.x_count, left).read(held, job.x_places)
            start = gradient + image * strides.image + band.first * strides.pixel + channel * strides.channel
            Band(code, form.gradient, strides, start + copy * strides.copy, band.count, left).read(
                task.scratch + job.gradient_offset, job.gradient_places
            )
            before = (image * rows.out * columns.out + band.first) * blocks + channel // lanes * band.count
            piece = code.variable(before * (rows.kernel // form.rows * (across // form.columns)))
            with code.loop(0, rows.kernel, form.rows) as i, code.loop(0, across, form.columns) as j:
                own = sums + (i * across + j) * VECTOR
                _add_tile(task, form, band, (i, j), own, across * VECTOR, piece.value)
                piece.value += band.count
            _add_bias(task, job, band, sums + rows.kernel * across * VECTOR, work)

        span, pitch = (
            Span(channel, lanes, first_lanes(left, lanes)),
            job.multiplier * job.channels * work.itemsize,
        )
        target = code.variable(
            y + part * (rows.kernel * columns.kernel + 1) * pitch + copy * job.channels * work.itemsize
        )
        with code.loop(0, rows.kernel + 1) as i, code.loop(0, where(i < rows.kernel, columns.kernel, 1)) as j:
            span.store(target.value, load(sums + (i * across + j) * VECTOR, work, lanes))
            target.value += pitch


def _add_tile(
    task: Task, form: _Form, band: _Band, tap: tuple[Value, Value], sums: Value, pitch: Any, piece: Value
) -> None:
    job, (_, x, gradient) = task.job(_Job), task.buffers(3)
    rows = load_record(job.rows, Window)
    code, work, (i, j) = task.code, real_dtype(np.dtype(form.x.dtype)), tap
    lanes, zero = lanes_of(work), code.constant(0, work, lanes_of(work))
    totals = [[code.variable(zero) for _ in range(form.columns)] for _ in range(form.rows)]
    readers: dict[int, list[tuple[int, int]]] = {}
    for pixel, column in np.ndindex(form.pixels, form.columns):
        readers.setdefault(pixel * form.stride + column * form.dilation, []).append((pixel, column))
    # Large kernels on small images have many rows and columns whose taps all fall on padding.
    top, shift = band.x_top + i * rows.dilation, j * form.dilation
    first_row, end_row = _reaching(top, (form.rows - 1) * rows.dilation, rows.stride, band.x_rows, band.rows)
    reach = (form.columns - 1) * form.dilation
    first, end = _reaching(shift - band.x_left, reach, form.stride, band.x_columns, band.columns)
    first = first // form.pixels * form.pixels
    with code.loop(first_row, end_row) as row:
        places = [top + row * rows.stride + tap_row * rows.dilation for tap_row in range(form.rows)]
        lines = [
            task.scratch
            + where((place >= 0) & (place < band.x_rows), place + 1, 0) * job.x_pitch
            + shift * VECTOR
            for place in places
        ]
        gradients = task.scratch + job.gradient_offset + row * job.gradient_pitch
        with code.loop(first * VECTOR, end * VECTOR, form.pixels * VECTOR) as at:
            if form.gradient.order == "channels":
                own_piece = piece + row * band.columns + at // VECTOR
                lookahead.fetch(code, job.lookahead, (x, gradient), own_piece, form.pixels)
            factors = [load(gradients + at + pixel * VECTOR, work, lanes) for pixel in range(form.pixels)]
            for offset, uses in sorted(readers.items()):
                for line, own in zip(lines, totals, strict=True):
                    value = load(line + at * form.stride + offset * VECTOR, work, lanes)
                    for pixel, column in uses:
                        own[column].value = multiply_add(value, factors[pixel], own[column].value)
    for tap_row, own in enumerate(totals):
        for column, total in enumerate(own):
            address = sums + tap_row * pitch + column * VECTOR
            store(address, load(address, work, lanes) + total.value)


def _reaching(corner: Value, reach: Any, stride: Any, size: Value, count: Value) -> tuple[Value, Value]:
    """Which of `count` outputs have a tap inside `size`. The first has them from `corner` on, for `reach`."""
    first = (at_least(-corner - reach, 0) + stride - 1) // stride
    return first, at_most((at_least(size - corner, 0) + stride - 1) // stride, count)


def _add_bias(task: Task, job: _Job, band: _Band, total: Value, work: np.dtype[Any]) -> None:
    code, lanes, start = task.code, lanes_of(work), task.scratch + job.gradient_offset
    sums = [code.variable(code.constant(0, work, lanes)) for _ in range(4)]
    # Zeros follow the last row.
    with code.loop(start, start + band.rows * job.gradient_pitch, len(sums) * VECTOR) as at:
        for index, own in enumerate(sums):
            own.value += load(at + index * VECTOR, work, lanes)
    a, b, c, d = (own.value for own in sums)
    store(total, load(total, work, lanes) + ((a + b) + (c + d)))
