"""The input's gradient under a stride or a multiplier. A step takes whole strides, whose taps are known."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.checks import real_dtype
from dwconv.core.geometry import Window
from dwconv.cpu.codegen import lookahead
from dwconv.cpu.codegen.code import Variable
from dwconv.cpu.codegen.instructions import flushing_subnormals
from dwconv.cpu.codegen.memory import load, load_record, store
from dwconv.cpu.codegen.values import Value, at_least, lanes_of, multiply_add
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
from dwconv.ir.stages import GradInput, Sliding

_SUMS = 8
_MOST_TAPS = 32


class _Form(NamedTuple):
    gradient: Access
    result: Access
    pixels: int
    """Of a step."""
    taps: tuple[tuple[int, int], ...] | None
    """For each column of the kernel, the pixel of a stride that it adds to and the output that it reads.

    None for a stride or a kernel too large to unroll. A step is then one pixel.
    """
    stride: int


class _Band(NamedTuple):
    """Whole rows, or a part of an image's only row. Pixels count through an image."""

    first: Any
    count: Any
    top: Any
    rows: Any
    columns: Any
    """These five are of the result, and the others of the gradient."""
    source_first: Any
    source_count: Any
    source_top: Any
    source_left: Any
    """Where the pixels lie in a row of scratch memory."""


class _Job(NamedTuple):
    bands: Any
    band_table: Any
    channels: Any
    multiplier: Any
    rows: Any
    columns: Any
    lead: Any
    """The outputs before a band's first stride that a row of scratch memory starts with."""
    source_strides: Any
    source_places: Any
    source_pitch: Any
    copy_bytes: Any
    strides: Any
    places: Any
    pitch: Any
    taps_offset: Any
    """Scratch memory has the gradient for each copy, the result if it is in planes, and a row's taps."""
    lookahead: Any
    """For channels last. Its pieces are the result's vectors."""


def commands(stage: GradInput) -> list[Command]:
    sliding, dtype, form = stage.sliding, stage.target.dtype, _form(stage)
    rows, columns, lead = sliding.rows, sliding.columns, _lead(sliding.columns)
    bands = _bands(sliding, form, dtype.itemsize)
    most = _Band(*np.max(bands, axis=0).tolist())
    pitch = -(-most.columns // form.pixels) * form.pixels
    source_pitch = lead + (pitch + columns.before) // columns.stride + 2
    if not _is_sequence(sliding):
        source_pitch = max(source_pitch, lead + columns.out)
    source_places = places_of(most.source_count, columns.out, source_pitch)
    places = places_of(most.count, columns.size, pitch)
    copy_bytes = int(source_places[-1]) + (2 * source_pitch + 1) * VECTOR
    taps_offset = sliding.multiplier * copy_bytes + int(places[-1]) + (pitch + 1) * VECTOR
    job = _Job(
        len(bands), np.array(bands, np.int64), sliding.channels, sliding.multiplier,
        np.array(rows), np.array(columns), lead,
        strides_of(dtype, sliding, rows.out * columns.out, sliding.multiplier), source_places,
        source_pitch * VECTOR, copy_bytes,
        strides_of(dtype, sliding, rows.size * columns.size), places, pitch * VECTOR, taps_offset,
        _lookahead(stage, most),
    )  # fmt: skip
    lanes = lanes_of(real_dtype(dtype))
    tasks = sliding.batch * len(bands) * -(-sliding.channels // lanes)
    cycles = (stage.source.size * rows.kernel * columns.kernel / 2 + 4 * stage.target.size) / lanes
    scratch = taps_offset + 16 * rows.kernel * sliding.multiplier
    buffers = (stage.target, stage.source, stage.weights)
    return [Command("grad_input", _write, form, job, buffers, tasks, cycles, scratch)]


def _lookahead(stage: GradInput, band: _Band) -> NDArray[np.int64]:
    sliding, itemsize = stage.sliding, stage.target.dtype.itemsize
    blocks = -(-sliding.channels // lanes_of(real_dtype(stage.target.dtype)))
    sizes, pixel = (stage.target.size * itemsize, stage.source.size * itemsize), sliding.channels * itemsize
    leads = band.count * pixel, band.source_count * sliding.multiplier * pixel
    return lookahead.table(sizes[0] // pixel * blocks, sizes, leads)


def _lead(window: Window) -> int:
    return max(-((window.before - window.span + 1) // window.stride), 0)


def _is_sequence(sliding: Sliding) -> bool:
    return sliding.rows.size == sliding.rows.out == 1


def _form(stage: GradInput) -> _Form:
    sliding, dtype, window = stage.sliding, stage.target.dtype, stage.sliding.columns
    accesses = access_of(dtype, sliding, sliding.multiplier), access_of(dtype, sliding)
    if window.stride > _SUMS or window.kernel > _MOST_TAPS:
        return _Form(*accesses, 1, None, 0)
    reached = (divmod(tap * window.dilation - window.before, window.stride) for tap in range(window.kernel))
    taps = tuple((pixel, _lead(window) - strides) for strides, pixel in reached)
    return _Form(*accesses, _SUMS // window.stride * window.stride, taps, window.stride)


def _bands(sliding: Sliding, form: _Form, itemsize: int) -> list[_Band]:
    rows, columns, room = sliding.rows, sliding.columns, BAND_BYTES // VECTOR // sliding.multiplier
    height, width = max(room // columns.size, 2 * rows.span), columns.size
    if sliding.channels_last:
        fitting = lookahead.BAND_BYTES // (width * sliding.channels * itemsize)
        height = min(height, max(fitting, rows.span - 1, 1))
    if _is_sequence(sliding):
        unit = form.pixels if form.taps else columns.stride
        width = -(-max(room // 4, 4 * columns.span) // unit) * unit
    height = -(-rows.size // -(-rows.size // height))
    bands = []
    for top in range(0, rows.size, height):
        count = min(height, rows.size - top)
        source_top, source_rows = _readers(rows, top, count)
        for left in range(0, columns.size, width):
            length = min(width, columns.size - left)
            first, held = _readers(columns, left, length) if _is_sequence(sliding) else (0, columns.out)
            place = (first - left // columns.stride + _lead(columns)) * (held > 0)
            result = (top * columns.size + left, count * length, top, count, length)
            bands.append(
                _Band(*result, source_top * columns.out + first, source_rows * held, source_top, place)
            )
    return bands


def _readers(window: Window, first: int, count: int) -> tuple[int, int]:
    """The first and the number of the outputs whose windows reach some inputs."""
    bounds = (
        -((window.span - 1 - first - window.before) // window.stride),
        (first + count - 1 + window.before) // window.stride + 1,
    )
    start, end = np.clip(bounds, 0, window.out).tolist()
    return start, max(end - start, 0)


@kernel
def _write(task: Task, form: _Form) -> None:
    code, job, (y, gradient, weights) = task.code, task.job(_Job), task.buffers(3)
    source_strides, strides = (load_record(record, Strides) for record in (job.source_strides, job.strides))
    work = real_dtype(np.dtype(form.result.dtype))
    lanes, results = lanes_of(work), task.scratch + job.multiplier * job.copy_bytes
    pixels = strides.image // strides.pixel
    blocks, cleared_for = (job.channels + lanes - 1) // lanes, code.variable(-1)
    with flushing_subnormals(code), code.loop(task.first, task.end) as index:
        channel, unit = index % blocks * lanes, index // blocks
        image, number, left = unit // job.bands, unit % job.bands, job.channels - channel
        band = load_record(job.band_table + number * (8 * len(_Band._fields)), _Band)
        with code.when(~cleared_for.value.equals(number)):
            clear(code, task.scratch, job.multiplier * job.copy_bytes)
            cleared_for.value = number
        start = gradient + image * source_strides.image + band.source_first * source_strides.pixel
        with code.loop(0, job.multiplier) as copy:
            own = start + channel * source_strides.channel + copy * source_strides.copy
            held = task.scratch + copy * job.copy_bytes + band.source_left * VECTOR
            Band(code, form.gradient, source_strides, own, band.source_count, left).read(
                held, job.source_places
            )
        start = y + image * strides.image + band.first * strides.pixel + channel * strides.channel
        target = Band(code, form.result, strides, start, band.count, left)
        first_piece = (image * pixels + band.first) * blocks + index % blocks * band.count
        with code.loop(0, band.rows) as row:
            taps = _RowTaps(task, form, job, band, band.top + row, weights + channel * work.itemsize)
            with code.loop(0, band.columns, form.pixels) as column:
                sums, pixel = taps.sums(column), row * band.columns + column
                if form.result.order == "pixels":
                    for offset, total in enumerate(sums):
                        store(results + row * job.pitch + (column + offset) * VECTOR, total)
                else:
                    target.put(pixel, sums, band.columns - column)
                    lookahead.fetch(code, job.lookahead, (y, gradient), first_piece + pixel, form.pixels)
        if form.result.order == "pixels":
            target.write_planes(results, job.places)


class _RowTaps:
    """The taps that reach one row of the result."""

    def __init__(self, task: Task, form: _Form, job: _Job, band: _Band, row: Value, weights: Value) -> None:
        self._task, self._form, self._job = task, form, job
        code, work = task.code, real_dtype(np.dtype(form.result.dtype))
        rows, columns = load_record(job.rows, Window), load_record(job.columns, Window)
        self._zero, self._copy_pitch = code.constant(0, work, lanes_of(work)), job.channels * work.itemsize
        self._first = task.scratch + job.taps_offset
        end = code.variable(self._first)
        with code.loop(0, rows.kernel) as tap:
            reached = row + rows.before - tap * rows.dilation
            source = at_least(reached, 0) // rows.stride
            with (
                code.when(reached.equals(source * rows.stride) & (source < rows.out)),
                code.loop(0, job.multiplier) as copy,
            ):
                line = (source - band.source_top) * job.source_pitch + copy * job.copy_bytes
                store(end.value, task.scratch + line)
                store(
                    end.value + 8, weights + (tap * columns.kernel * job.multiplier + copy) * self._copy_pitch
                )
                end.value += 16
        self._end = end.value

    def sums(self, column: Value) -> list[Value]:
        """Of a step's pixels."""
        task, form, job = self._task, self._form, self._job
        sums = [task.code.variable(self._zero) for _ in range(form.pixels)]
        with task.code.loop(self._first, self._end, 16) as entry:
            pitch = job.multiplier * self._copy_pitch
            _add_taps(task, form, job, sums, load(entry), column, load(entry + 8), pitch)
        return [total.value for total in sums]


def _add_taps(
    task: Task,
    form: _Form,
    job: _Job,
    sums: list[Variable],
    line: Value,
    column: Value,
    weights: Value,
    pitch: Value,
) -> None:
    """Those of one row of the kernel."""
    code, work = task.code, real_dtype(np.dtype(form.result.dtype))

    def add(total: Variable, source: Value, weight: Value) -> None:
        total.value = multiply_add(
            load(source, work, lanes_of(work)), load(weight, work, lanes_of(work)), total.value
        )

    if form.taps is not None:
        first = line + column // form.stride * VECTOR
        for tap, (pixel, output) in enumerate(form.taps):
            for step, total in enumerate(sums[pixel :: form.stride]):
                add(total, first + (output + step) * VECTOR, weights + tap * pitch)
        return
    window = load_record(job.columns, Window)
    with code.loop(0, window.kernel) as index:
        reached = column + window.before - index * window.dilation + job.lead * window.stride
        with code.when((reached % window.stride).equals(0)):
            add(sums[0], line + reached // window.stride * VECTOR, weights + index * pitch)
