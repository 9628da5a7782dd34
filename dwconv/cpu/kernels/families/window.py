"""The window kernel: pooling, resizing and local response normalization.

It works on a few output rows at a time. It first folds their input rows into scratch memory, with
vectors along the whole row, and then folds the columns there in one of three ways:

- "channels": vectors hold the channels of one pixel.
- "lanes": each lane has its own pixel and picks its inputs, for few channels or none.
- "shifts": every output has the same window, so its inputs lie at fixed distances.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.checks import real_dtype
from dwconv.core.stages import Taps, Windowed
from dwconv.cpu.kernels.epilogue.form import EpilogueForm
from dwconv.cpu.kernels.epilogue.uniform import Uniform, uniform_data, uniform_form
from dwconv.cpu.kernels.steps import Step, Task, kernel, real
from dwconv.cpu.kernels.target import TARGET
from dwconv.cpu.kernels.vector.functions import exp, inverse_power, log
from dwconv.cpu.kernels.vector.instructions import gather, gather_near
from dwconv.cpu.kernels.vector.memory import load, store
from dwconv.cpu.kernels.vector.runs import Span, sweep
from dwconv.cpu.kernels.vector.values import (
    I32,
    DType,
    Value,
    at_most,
    elementwise,
    lanes_of,
    larger,
    multiply_add,
    where,
)

_BAND_BYTES = 12 << 10
"""Of the folded rows of one task."""
_MOST_LINES = 256
_UNROLL = 4


class _Form(NamedTuple):
    function: str
    dtype: str
    columns: str
    lanes: int
    detail: int
    """For "lanes", 1 if two vectors hold the inputs of one. For "shifts", a power in quarters, or 0."""
    epilogue: EpilogueForm | None

    @property
    def work(self) -> DType:
        dtype = np.dtype(self.dtype)
        return dtype if self.epilogue is None and self.columns == "channels" else real_dtype(dtype)


class _Job(NamedTuple):
    """Lengths count elements."""

    lines: Any
    """The output rows of all images."""
    band: Any
    height: Any
    out_height: Any
    inner: Any
    length: Any
    out_length: Any
    pitch: Any
    margin: Any
    """Before each row in the scratch memory."""
    column_taps: Any
    rows: Any
    row_bytes: Any
    columns: Any
    column_bytes: Any
    """Tables with an entry for each output, or for each vector of them. See `_table` and `_lane_table`."""
    zero: Any
    scale: Any
    offset: Any
    coefficient: Any
    power: Any
    epilogue: Any


def steps(stage: Windowed) -> list[Step]:
    rows, columns, inner = stage.rows, stage.columns, stage.inner
    form, taps, margin = _form(stage), int(columns.counts.max()), 0
    work, length = form.work, columns.size * inner
    column_table = _table(columns, stage.function, work, inner)
    if form.columns == "lanes":
        column_table, is_near = _lane_table(stage, form)
        form = form._replace(detail=is_near)
    elif form.columns == "shifts":
        centres = np.arange(columns.size)
        before, after = (
            int((centres - columns.first).max()),
            int((columns.first + columns.counts - 1 - centres).max()),
        )
        taps, margin = before + 1 + after, before * inner
    # Reads past the end of a row stay within the scratch memory, and for "shifts" find zeros.
    pitch = -(-(length + (taps - 1) * inner * (form.columns == "shifts")) // form.lanes) * form.lanes
    lines, row_table = stage.outer * len(rows.first), _table(rows, stage.function, work, 1)
    band = max(1, min(_BAND_BYTES // (pitch * work.itemsize), lines, _MOST_LINES))
    job = _Job(
        lines,
        band,
        rows.size,
        len(rows.first),
        inner,
        length,
        len(columns.first) * inner,
        pitch,
        margin,
        taps,
        row_table,
        row_table.strides[0],
        column_table,
        column_table.strides[0],
        stage.zero,
        float(stage.scale),
        float(stage.offset),
        float(stage.coefficient),
        float(stage.power),
        uniform_data(stage.finish),
    )
    scratch = (band * pitch + 2 * taps * inner + 3 * form.lanes) * work.itemsize
    cycles = lines * (length * int(rows.counts.max()) + job.out_length * (taps + 4)) / form.lanes
    name, buffers = f"window_{stage.function}_{form.columns}", (stage.target, stage.source)
    return [Step(name, _write, form, job, buffers, -(-lines // band), cycles, scratch)]


def _form(stage: Windowed) -> _Form:
    dtype = stage.source.dtype
    lanes = lanes_of(real_dtype(dtype))
    form = _Form(stage.function, dtype.name, "lanes", lanes, 0, uniform_form(stage.finish))
    if stage.function == "normalize":
        has_shortcut = stage.power in (0.5, 0.75) and stage.offset >= 2.0**-100
        return form._replace(columns="shifts", detail=int(4 * stage.power) * has_shortcut)
    if stage.inner < (lanes // 2 if TARGET.masks else lanes):
        return form
    if stage.finish is None:
        lanes = lanes_of(dtype) if TARGET.masks else min(lanes_of(dtype), 1 << stage.inner.bit_length() - 1)
    return form._replace(columns="channels", lanes=lanes)


def _weights(taps: Taps, function: str, work: DType) -> NDArray[Any]:
    """Divisors become factors, unless the mean must be exact."""
    weights = 1 / taps.weights if function in ("mean", "root_mean") else taps.weights
    return weights.astype(real_dtype(work))


def _table(taps: Taps, function: str, work: DType, step: int) -> NDArray[np.uint8]:
    """For each output: its first input times `step` and its count as int64, then its weights."""
    head = np.stack([taps.first * step, taps.counts], axis=1).astype(np.int64)
    return np.hstack([head.view(np.uint8), _weights(taps, function, work).view(np.uint8)])


def _lane_table(stage: Windowed, form: _Form) -> tuple[NDArray[np.uint8], bool]:
    """For each vector: int64 `base`, then by lane the int32 index from it, the count, and each weight."""
    taps, inner, lanes = stage.columns, stage.inner, form.lanes
    length = len(taps.first) * inner
    pixel, channel = np.divmod(
        np.minimum(np.arange(-(-length // lanes) * lanes), length - 1).reshape(-1, lanes), inner
    )
    first = taps.first[pixel] * inner + channel
    base = first.min(axis=1, keepdims=True)
    weights = _weights(taps, stage.function, form.work)[pixel].transpose(0, 2, 1).reshape(len(pixel), -1)
    parts = (
        base.astype(np.int64),
        (first - base).astype(np.int32),
        taps.counts[pixel].astype(np.int32),
        weights,
    )
    return np.hstack([np.ascontiguousarray(part).view(np.uint8) for part in parts]), bool(
        (first - base).max() < 2 * lanes
    )


@kernel
def _write(task: Task, form: _Form) -> None:
    _Writer(task, form).write()


class _Writer:
    def __init__(self, task: Task, form: _Form) -> None:
        self.task, self.code, self.form, self.job = task, task.code, form, task.job(_Job)
        self.dtype, self.work, self.lanes = np.dtype(form.dtype), form.work, form.lanes
        self.y, self.x = task.buffers(2)
        self._pitch_bytes: Value = self.job.pitch * self.work.itemsize
        self._line_bytes: Value = self.job.out_length * self.dtype.itemsize
        self.finish = Uniform(task.code, form.epilogue, self.job.epilogue)

    def write(self) -> None:
        task, code, job = self.task, self.code, self.job
        if self.form.columns == "shifts":
            with code.loop(0, job.margin + job.band * job.pitch + self.lanes, self.lanes) as index:
                Span(index, self.lanes).store(task.scratch, code.constant(0, self.work, self.lanes))
        first_line = task.first * job.band
        image, row = code.variable(first_line // job.out_height), code.variable(first_line % job.out_height)
        factors = code.stack(8 * _MOST_LINES)  # each row's share of a mean's divisor
        with code.loop(first_line, at_most(task.end * job.band, job.lines), job.band) as line:
            count = at_most(job.lines - line, job.band)
            with code.loop(0, count) as index:
                entry = job.rows + row.value * job.row_bytes
                source = self.x + (image.value * job.height + load(entry)) * job.length * self.dtype.itemsize
                self._fold_rows(source, entry, self._folded(index) + job.margin * self.work.itemsize)
                store(factors + index * 8, load(entry + 16, real_dtype(self.work)))
                code.count_up([(row, job.out_height)], image)
            getattr(self, "_fold_" + self.form.columns)(line, count, factors)

    def _folded(self, index: Value) -> Value:
        return self.task.scratch + index * self._pitch_bytes

    def _line_of(self, base: Value, line: Value) -> Value:
        return base + line * self._line_bytes

    def _add(
        self, total: Value | None, values: Value, weight_at: Value, weight_lanes: int | None = None
    ) -> Value:
        if self.form.function == "weighted":
            weight = load(weight_at, self.work, weight_lanes)
            return values * weight if total is None else multiply_add(values, weight, total)
        if total is None:
            return values
        return larger(total, values) if self.form.function == "max" else total + values

    def _fold_rows(self, source: Value, entry: Value, target: Value) -> None:
        code, job, work, count = self.code, self.job, self.work, load(entry + 8)

        def term(span: Span, row: Value | int) -> Value:
            values = span.load_centred(
                source + job.length * self.dtype.itemsize * row, self.dtype, job.zero, work
            )
            return values * values if self.form.function in ("root_mean", "normalize") else values

        def fold(span: Span) -> None:
            total = code.variable(self._add(None, term(span, 0), entry + 16))
            with code.loop(1, count) as row:
                total.value = self._add(total.value, term(span, row), entry + 16 + row * work.itemsize)
            span.whole.store(target, span.present(total.value, 0))

        sweep(code, job.length, self.lanes, fold, _UNROLL, may_repeat=True)

    def _result(self, total: Value, row_factor: Value, column_factor: Value) -> Value:
        function, job, work = self.form.function, self.job, self.work
        if self.form.epilogue is None:
            return total if total.dtype == self.dtype else total.astype(I32).astype(self.dtype)
        factor = column_factor * load(row_factor, work)
        if function == "exact_mean":
            return self.finish((total + factor * real(job.offset, work)) / factor)
        if function in ("mean", "root_mean"):
            total *= factor
        if function == "root_mean":
            total = elementwise("sqrt", total)
        return self.finish(total if self.dtype.kind == "f" else total * real(job.scale, work))

    def _fold_channels(self, line: Value, count: Value, factors: Value) -> None:
        code, job, work = self.code, self.job, self.work
        with code.loop(0, count) as index:
            entry, targets = code.variable(job.columns), self._line_of(self.y, line + index)
            with code.loop(
                targets, self._line_of(self.y, line + index + 1), job.inner * self.dtype.itemsize
            ) as target:
                at = entry.value
                source, taps = self._folded(index) + load(at) * work.itemsize, load(at + 8)
                column_factor = load(at + 16, real_dtype(work))

                def fold(span: Span) -> None:
                    total = code.variable(self._add(None, span.whole.load(source, work), at + 16))
                    with code.loop(1, taps) as tap:
                        values = span.whole.load(source + tap * job.inner * work.itemsize, work)
                        total.value = self._add(total.value, values, at + 16 + tap * work.itemsize)
                    span.store(
                        target, self._result(span.present(total.value, 0), factors + index * 8, column_factor)
                    )

                sweep(code, job.inner, self.lanes, fold, _UNROLL, may_repeat=True)
                entry.value += job.column_bytes

    def _fold_lanes(self, line: Value, count: Value, factors: Value) -> None:
        code, job, work, lanes = self.code, self.job, self.work, self.lanes
        pick, neutral = (
            gather_near if self.form.detail else gather,
            -math.inf if self.form.function == "max" else 0,
        )

        def fold(span: Span) -> None:
            entry = job.columns + span.start // lanes * job.column_bytes
            base, picks, counts = (
                load(entry) * work.itemsize,
                load(entry + 8, I32, lanes),
                load(entry + 8 + 4 * lanes, I32, lanes),
            )
            weights = entry + 8 + 8 * lanes
            column_factor = load(weights, work, lanes)
            with code.loop(0, count) as index:
                source = self._folded(index) + base
                total = code.variable(self._add(None, pick(source, work, picks), weights, lanes))
                with code.loop(1, job.column_taps) as tap:
                    values = pick(source + tap * job.inner * work.itemsize, work, picks)
                    values = where(counts > tap.astype(I32), values, neutral)
                    total.value = self._add(total.value, values, weights + tap * lanes * work.itemsize, lanes)
                span.store(
                    self._line_of(self.y, line + index),
                    self._result(total.value, factors + index * 8, column_factor),
                )

        sweep(code, job.out_length, lanes, fold)

    def _fold_shifts(self, line: Value, count: Value, factors: Value) -> None:
        code, job, work = self.code, self.job, self.work
        scale, offset, coefficient, power = (
            real(word, work) for word in (job.scale, job.offset, job.coefficient, job.power)
        )
        with code.loop(0, count) as index:
            source, step = self._folded(index), job.inner * work.itemsize

            def fold(span: Span) -> None:
                total = code.variable(span.whole.load(source, work))
                with code.loop(source + step, source + job.column_taps * step, step) as shifted:
                    total.value += span.whole.load(shifted, work)
                base = multiply_add(total.value, coefficient, offset)
                if self.form.detail:
                    factor = inverse_power(base, self.form.detail)
                else:
                    factor = exp(where(power.equals(0), 0, log(base) * -power))
                values = (
                    span.load_centred(self._line_of(self.x, line + index), self.dtype, job.zero, work)
                    * factor
                )
                span.store(
                    self._line_of(self.y, line + index),
                    self.finish(values if self.dtype.kind == "f" else values * scale),
                )

            sweep(code, job.length, self.lanes, fold, 2, may_repeat=True)
