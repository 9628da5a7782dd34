"""Writes how a block of pixels is made ready for the product, and where its rows then lie."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from dwconv.core.geometry import Window
from dwconv.cpu.kernels.families.gemm.form import Form, Job
from dwconv.cpu.kernels.families.map_functions import as_factor
from dwconv.cpu.kernels.steps import Task
from dwconv.cpu.kernels.vector.memory import load, load_record, store
from dwconv.cpu.kernels.vector.runs import Span, sweep
from dwconv.cpu.kernels.vector.values import U64, Value, lanes_of, where


class Block:
    """`count` pixels from `first` on, with the channels of one group."""

    def __init__(self, task: Task, form: Form, job: Job, first: Value, count: Value, group: Value) -> None:
        self._code, self._scratch, self._form, self._job = task.code, task.scratch, form, job
        self._first, self.count, self._dtype = first, count, np.dtype(form.source)
        x = task.buffers(2)[1]
        self._x_end = x + job.x_bytes
        self._pixel_bytes: Value = job.groups * job.channels * self._dtype.itemsize
        self._x: Value = x + group * job.channels * self._dtype.itemsize

    def prepare(self) -> None:
        reading, job = self._form.reading, self._job
        if reading == "copies":
            self._copy(self._x + self._first * self._pixel_bytes, self._scratch, self.count * job.channels)
        elif reading != "rows":
            with self._windows() as (target, rows, columns, corner):
                (self._list_taps if reading == "taps" else self._gather)(target, rows, columns, corner)

    def row(self, index: Value, tap: Value) -> Value:
        """The address of a pixel's factors."""
        if self._form.reading == "rows":
            return self._x + (self._first + index) * self._pixel_bytes
        address = self._scratch + index * self._job.row_pitch
        return load(address + 8 * tap) if self._form.reading == "taps" else address

    @contextmanager
    def _windows(self) -> Iterator[tuple[Value, Window, Window, tuple[Value, Value, Value]]]:
        """A loop over the pixels. The corner of a window is (image, row, column)."""
        code, job = self._code, self._job
        rows, columns = load_record(job.rows, Window), load_record(job.columns, Window)
        line = self._first // columns.out
        image, row, column = map(
            code.variable, (line // rows.out, line % rows.out, self._first % columns.out)
        )
        with code.loop(self._scratch, self._scratch + self.count * job.row_pitch, job.row_pitch) as target:
            top, left = row.value * rows.stride - rows.before, column.value * columns.stride - columns.before
            yield target, rows, columns, (image.value, top, left)
            code.count_up([(column, columns.out), (row, rows.out)], image)

    def _locator(
        self, rows: Window, columns: Window, corner: tuple[Value, ...], i: Value
    ) -> Callable[[Value | int], Value]:
        """What gives the address of each tap of a kernel row, or that of the padding."""
        image, top, left = corner
        row = top + i * rows.dilation
        start = self._x + (image * rows.size + row) * columns.size * self._pixel_bytes

        def locate(j: Value | int) -> Value:
            column = left + j * columns.dilation
            inside = _is_below(row, rows.size) & _is_below(column, columns.size)
            return where(inside, start + column * self._pixel_bytes, self._job.padding)

        return locate

    def _list_taps(self, target: Value, rows: Window, columns: Window, corner: tuple[Value, ...]) -> None:
        with self._code.loop(0, rows.kernel) as i:
            locate = self._locator(rows, columns, corner, i)
            with self._code.loop(0, columns.kernel) as j:
                store(target + 8 * (i * columns.kernel + j), locate(j))

    def _gather(self, target: Value, rows: Window, columns: Window, corner: tuple[Value, ...]) -> None:
        code, job, left = self._code, self._job, corner[2]
        # Where the taps of a kernel row lie side by side, they are one run.
        is_one_run = (
            (job.groups * columns.dilation).equals(1) & (left >= 0) & (left + columns.kernel <= columns.size)
        )
        taps = where(is_one_run, left.like(columns.kernel), 1)
        length, position = taps * job.channels, code.variable(target)
        with code.loop(0, rows.kernel) as i:
            locate = self._locator(rows, columns, corner, i)
            with code.loop(0, columns.kernel, taps) as j:
                self._copy(locate(j), position.value, length)
                position.value += length * self._form.factor.itemsize

    def _copy(self, source: Value, target: Value, length: Value) -> None:
        """It may write past the end, and reads past it while that is within the input."""
        code, lanes = self._code, lanes_of(self._form.factor)

        def copy(span: Span) -> None:
            span.whole.store(target, as_factor(span.load(source, self._dtype), self._job.zero))

        is_last = _is_below(self._x_end - source, (length + lanes) * self._dtype.itemsize)
        with code.when(is_last, likely=False):
            sweep(code, length, lanes, copy)
        with code.when(~is_last), code.loop(0, length, lanes) as index:
            copy(Span(index, lanes))


def _is_below(index: Value, end: Value | int) -> Value:
    """And not negative."""
    return index.view(U64) < index.like(end).view(U64)
