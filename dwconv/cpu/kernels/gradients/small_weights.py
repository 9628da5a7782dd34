"""The gradient of a few taps under NHWC, from the tensors themselves: staging would double its time."""

import functools
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.checks import real_dtype
from dwconv.core.geometry import Window
from dwconv.cpu.codegen import lookahead
from dwconv.cpu.codegen.code import Variable
from dwconv.cpu.codegen.instructions import flushing_subnormals
from dwconv.cpu.codegen.memory import load, load_record, store
from dwconv.cpu.codegen.runs import Span
from dwconv.cpu.codegen.target import TARGET
from dwconv.cpu.codegen.values import Value, at_most, lanes_of, multiply_add, where
from dwconv.cpu.kernels.gradients.parts import PIXELS_PER_TAP, in_parts
from dwconv.cpu.kernels.gradients.staging import VECTOR, clear
from dwconv.cpu.runtime.command import Command, Task, kernel
from dwconv.ir.stages import GradWeights

_LEAST_PIXELS = 28
"""Of a band, after which its sums go through memory."""
_MOST_PARTS = 128
_PIXELS = 7


class _Axis(NamedTuple):
    kernel: int
    stride: int
    dilation: int
    outputs: int
    """Of a step."""

    def readers(self) -> list[tuple[int, list[tuple[int, int]]]]:
        """Each input of a step, by its distance from the first, with the (output, tap) that read it."""
        found: dict[int, list[tuple[int, int]]] = {}
        for output, tap in np.ndindex(self.outputs, self.kernel):
            found.setdefault(output * self.stride + tap * self.dilation, []).append((output, tap))
        return sorted(found.items())


class _Form(NamedTuple):
    dtype: str
    rows: _Axis
    columns: _Axis


class _Job(NamedTuple):
    """A band is `height` rows of the gradient, or `width` columns of an image's only row."""

    height: Any
    width: Any
    bands: Any
    units: Any
    """The bands of all images."""
    chunk: Any
    """The units of a task."""
    channels: Any
    rows: Any
    columns: Any
    zeros: Any
    """Stands for a row of padding."""
    lookahead: Any
    """Its pieces are the gradient's vectors."""


def suits(stage: GradWeights) -> bool:
    sliding = stage.sliding
    return (
        sliding.channels_last
        and sliding.multiplier == 1
        and sliding.channels >= lanes_of(stage.target.dtype)
        and (sliding.rows.kernel + 1) * sliding.columns.kernel + 2 <= TARGET.registers
    )


def commands(stage: GradWeights) -> list[Command]:
    sliding, dtype = stage.sliding, stage.x.dtype
    rows, columns, pixel_bytes = sliding.rows, sliding.columns, sliding.channels * dtype.itemsize
    pixels = max(lookahead.BAND_BYTES // (pixel_bytes * rows.stride * columns.stride), _LEAST_PIXELS)
    height = min(max(pixels // columns.out // 2 * 2, 2), rows.out)
    width = columns.out if rows.out > 1 else min(pixels // _PIXELS * _PIXELS, columns.out)
    bands, taps = -(-rows.out // height) * -(-columns.out // width), rows.kernel * columns.kernel
    units, blocks = sliding.batch * bands, -(-sliding.channels // lanes_of(stage.target.dtype))
    chunk = max(-(-PIXELS_PER_TAP * taps // (height * width)), units // _MOST_PARTS)
    vectors = sliding.batch * rows.out * columns.out * blocks
    is_sequence = (rows.kernel, rows.size, rows.out, rows.before) == (1, 1, 1, 0)
    zeros = np.zeros((1 if is_sequence else max(columns.size, _PIXELS)) * pixel_bytes, np.uint8)
    job = _Job(
        height, width, bands, units, chunk, sliding.channels, np.array(rows), np.array(columns), zeros,
        _lookahead(stage, height, width, vectors),
    )  # fmt: skip
    has_room = rows.kernel > 1 and (rows.kernel + 2) * columns.kernel + 2 <= TARGET.registers
    form = _Form(
        dtype.name,
        _Axis(rows.kernel, rows.stride, rows.dilation, 1 + has_room),
        _Axis(columns.kernel, columns.stride, columns.dilation, _PIXELS),
    )
    parts = -(-units // chunk)
    partial, adding = in_parts(parts, stage.target)
    buffers, cycles = (partial, stage.x, stage.gradient), vectors * (taps / 2 + 4)
    scratch = blocks * (taps + 1) * VECTOR
    return [Command("grad_small_weights", _write, form, job, buffers, parts, cycles, scratch), *adding]


def _lookahead(stage: GradWeights, height: int, width: int, vectors: int) -> NDArray[np.int64]:
    rows, columns, itemsize = stage.sliding.rows, stage.sliding.columns, stage.x.dtype.itemsize
    if rows.stride > rows.kernel or columns.stride > columns.kernel:  # much of x is never read
        return lookahead.NONE
    outer, length, pitch = (rows, height, columns.size) if rows.out > 1 else (columns, width, 1)
    reach = ((length - 1) * outer.stride + outer.span - outer.before) * pitch
    sizes, pixel = (
        (stage.x.size * itemsize, stage.gradient.size * itemsize),
        stage.sliding.channels * itemsize,
    )
    return lookahead.table(vectors, sizes, (reach * pixel, height * width * pixel))


@kernel
def _write(task: Task, form: _Form) -> None:
    code, job, (y,) = task.code, task.job(_Job), task.buffers(1)
    work, count = real_dtype(np.dtype(form.dtype)), form.rows.kernel * form.columns.kernel + 1
    lanes = lanes_of(work)
    blocks = (job.channels + lanes - 1) // lanes

    def channel_of(block: Value) -> Value:
        """The last block overlaps the one before it."""
        return at_most(block * lanes, job.channels - lanes)

    with flushing_subnormals(code), code.loop(task.first, task.end) as part:
        clear(code, task.scratch, blocks * count * VECTOR)
        with code.loop(part * job.chunk, at_most((part + 1) * job.chunk, job.units)) as unit:
            band = _Band(task, form, unit, blocks)
            with code.loop(0, blocks) as block:
                for tap, total in enumerate(band.sums(block, channel_of(block))):
                    address = task.scratch + (block * count + tap) * VECTOR
                    store(address, load(address, work, lanes) + total)
        with code.loop(0, count) as index, code.loop(0, blocks) as block:
            total = load(task.scratch + (block * count + index) * VECTOR, work, lanes)
            store(y + ((part * count + index) * job.channels + channel_of(block)) * work.itemsize, total)


class _Band:
    def __init__(self, task: Task, form: _Form, unit: Value, blocks: Value) -> None:
        self._code, self._form, self._job = task.code, form, task.job(_Job)
        job, (_, self._x, self._gradient) = self._job, task.buffers(3)
        self._rows, self._columns = rows, columns = [
            load_record(at, Window) for at in (job.rows, job.columns)
        ]
        self._dtype = np.dtype(form.dtype)
        self._lanes, self._pixel = lanes_of(real_dtype(self._dtype)), job.channels * self._dtype.itemsize
        self._image, number = unit // job.bands, unit % job.bands
        across = (job.width + columns.out - 1) // job.width
        self._top, self._left = number // across * job.height, number % across * job.width
        self._height = at_most(job.height, rows.out - self._top)
        self._width = at_most(job.width, columns.out - self._left)
        self._first_piece = ((self._image * rows.out + self._top) * columns.out + self._left) * blocks

    def sums(self, block: Value, channel: Value) -> list[Value]:
        """Those of each tap, and of the bias. Going down, a step finds most of its inputs cached."""
        code, form, job = self._code, self._form, self._job
        zero = code.constant(0, real_dtype(self._dtype), self._lanes)
        totals = [code.variable(zero) for _ in range(form.rows.kernel * form.columns.kernel + 1)]
        piece = code.variable(self._first_piece + block * self._height * self._width)
        with code.loop(self._left, self._left + self._width, _PIXELS) as column:
            count = at_most(self._columns.out - column, _PIXELS)
            with code.loop(self._top, self._top + self._height, form.rows.outputs) as row:
                tensors = self._x, self._gradient
                lookahead.fetch(code, job.lookahead, tensors, piece.value, form.rows.outputs * _PIXELS)
                piece.value += form.rows.outputs * count
                self._add_step(totals, row, column, count, Span(channel, self._lanes))
        return [total.value for total in totals]

    def _add_step(self, totals: list[Variable], row: Value, column: Value, count: Value, span: Span) -> None:
        code, form, rows, columns, pixel = self._code, self._form, self._rows, self._columns, self._pixel
        lines = []
        for offset, uses in form.rows.readers():
            place = row * rows.stride - rows.before + offset
            line = self._x + (self._image * rows.size + place) * columns.size * pixel
            lines.append((where((place >= 0) & (place < rows.size), line, self._job.zeros), uses))
        first = self._gradient + ((self._image * rows.out + row) * columns.out + column) * pixel
        gradients = [
            where(row + below < rows.out, first + below * columns.out * pixel, self._job.zeros)
            for below in range(form.rows.outputs)
        ]
        factors: list[list[Value]] = []
        for offset, uses in form.columns.readers():
            for output in range(len(factors), uses[-1][0] + 1):
                addresses = [
                    where(count > output, line + output * pixel, self._job.zeros) for line in gradients
                ]
                factors.append([span.load(address, self._dtype) for address in addresses])
                totals[-1].value += functools.reduce(operator.add, factors[-1])
            place = column * columns.stride - columns.before + offset
            with code.when((place >= 0) & (place < columns.size), likely=True):
                for line, row_uses in lines:
                    value = span.load(line + place * pixel, self._dtype)
                    for (below, tap_row), (output, tap) in itertools.product(row_uses, uses):
                        total = totals[tap_row * form.columns.kernel + tap]
                        total.value = multiply_add(value, factors[output][below], total.value)
