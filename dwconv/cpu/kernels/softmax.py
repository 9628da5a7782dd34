"""The softmax kernel. Vectors lie along its axis if that is the last, and across it otherwise."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dwconv.core.checks import real_dtype
from dwconv.cpu.codegen.functions import exp
from dwconv.cpu.codegen.instructions import gather, multiply_high
from dwconv.cpu.codegen.memory import first_lanes
from dwconv.cpu.codegen.runs import Span, sweep
from dwconv.cpu.codegen.target import TARGET
from dwconv.cpu.codegen.values import (
    F64,
    I32,
    I64,
    DType,
    Value,
    across,
    at_least,
    at_most,
    lanes_of,
)
from dwconv.cpu.kernels.epilogue.form import EpilogueForm
from dwconv.cpu.kernels.epilogue.uniform import Uniform, uniform_data, uniform_form
from dwconv.cpu.runtime.command import Command, Task, kernel, real
from dwconv.ir.stages import Softmax

_LONG = 1024
"""Past it, float32 terms are summed in float64."""


class _Form(NamedTuple):
    dtype: str
    along_vectors: bool
    lanes: int
    is_long: bool
    epilogue: EpilogueForm | None
    """None for the integer method."""


class _Job(NamedTuple):
    size: Any
    inner: Any
    blocks: Any
    sharpness: Any
    scale: Any
    epilogue: Any


def commands(stage: Softmax) -> list[Command]:
    work, along = real_dtype(stage.source.dtype), stage.inner == 1
    lanes = lanes_of(work)
    if (stage.size if along else stage.inner) >= 16 * lanes:
        lanes *= 4 if TARGET.masks else 1
    form = _Form(stage.source.dtype.name, along, lanes, stage.size > _LONG, uniform_form(stage.finish))
    blocks = -(-stage.inner // lanes)
    job = _Job(
        stage.size,
        stage.inner,
        blocks,
        float(stage.sharpness),
        float(stage.scale),
        uniform_data(stage.finish),
    )
    buffers = (stage.target, stage.source, stage.powers or stage.source)
    scratch = (stage.size + lanes if along else stage.size * lanes) * work.itemsize
    return [Command("softmax", _write, form, job, buffers, stage.outer * blocks, stage.source.size, scratch)]


class _Place(NamedTuple):
    """One vector of a line: a span, and the addresses that it counts from."""

    span: Span
    x: Value
    y: Value
    kept: Span
    """In the scratch memory."""


class _Line:
    """One line along the vectors, or a vector of lines across them."""

    def __init__(self, task: Task, form: _Form, job: _Job, index: Value, lanes: int) -> None:
        self._code, self._job, self._along, self._lanes = task.code, job, form.along_vectors, lanes
        self._dtype = np.dtype(form.dtype)
        outer, column = (index, 0) if self._along else (index // job.blocks, index % job.blocks * lanes)
        self._y, self._x = (
            base + (outer * job.size * job.inner + column) * self._dtype.itemsize for base in task.buffers(2)
        )
        self._columns = job.inner - column

    def prefetch_next(self, place: _Place) -> None:
        """The same place of the next line, while this one is computed."""
        distance = (self._job.size if self._along else self._lanes) * self._dtype.itemsize
        for base in (place.x, place.y):
            place.span.prefetch(base + distance, self._dtype, level=2)

    def each(self, body: Callable[[_Place], None]) -> None:
        code, job, lanes = self._code, self._job, self._lanes
        if self._along:
            sweep(code, job.size, lanes, lambda span: body(_Place(span, self._x, self._y, span.whole)))
            return
        for condition, mask in (
            (self._columns >= lanes, None),
            (self._columns < lanes, first_lanes(self._columns, lanes)),
        ):
            with code.when(condition), code.loop(0, job.size) as row:
                body(_Place(Span(row * job.inner, lanes, mask), self._x, self._y, Span(row * lanes, lanes)))

    def fold(
        self,
        term: Callable[[_Place], Value],
        combine: Callable[[Value, Value], Value],
        neutral: float,
        dtype: DType,
    ) -> Value:
        """A scalar for one line, and a vector for several."""
        total = self._code.variable(self._code.constant(neutral, dtype, self._lanes))

        def add(place: _Place) -> None:
            total.value = combine(total.value, place.span.present(term(place).astype(dtype), neutral))

        self.each(add)
        return across(total.value, combine) if self._along else total.value


@kernel
def _write(task: Task, form: _Form) -> None:
    code, job, dtype = task.code, task.job(_Job), np.dtype(form.dtype)
    work, finish = real_dtype(dtype), Uniform(code, form.epilogue, job.epilogue)
    with code.loop(task.first, task.end) as index:
        line = _Line(task, form, job, index, form.lanes)
        if form.epilogue is None:
            _in_integers(task, line, dtype)
        else:
            _in_floats(task, job, line, dtype, F64 if form.is_long else work, finish)


def _in_floats(task: Task, job: _Job, line: _Line, dtype: DType, sums: DType, finish: Uniform) -> None:
    work = real_dtype(dtype)
    top = line.fold(lambda place: place.span.load(place.x, dtype), at_least, -math.inf, work)

    def power(place: _Place) -> Value:
        distance = place.span.present(place.span.load(place.x, dtype).astype(work) - top, 0)
        values = exp(distance * real(job.sharpness, work))
        place.kept.store(task.scratch, values)
        line.prefetch_next(place)
        return values

    factor = (real(job.scale, sums) / line.fold(power, operator.add, 0, sums)).astype(work)
    line.each(lambda place: place.span.store(place.y, finish(place.kept.load(task.scratch, work) * factor)))


def _in_integers(task: Task, line: _Line, dtype: DType) -> None:
    powers = task.buffers(3)[2]
    top = line.fold(lambda place: place.span.load(place.x, dtype), at_least, -128, I32)

    def power(place: _Place) -> Value:
        values = gather(powers, I32, top - place.span.load(place.x, dtype).astype(I32) & 255)
        place.kept.store(task.scratch, values)
        line.prefetch_next(place)
        return (values >> 11) + 1 >> 1

    # From a sum of 2**28 on, every result is 0.
    total = line.fold(power, lambda a, b: at_most(a + b, 2**28), 0, I32)
    inverse, shift = _reciprocal(at_least(total, 1))
    lowest = int(np.iinfo(dtype).min)

    def write(place: _Place) -> None:
        values = place.kept.load(task.scratch, I32)
        product = multiply_high(values, values.like(inverse << 1), values.like(2**31), values.like(0))
        place.span.store(place.y, (at_most((product >> shift - 1) + 1 >> 1, 255) + lowest).astype(dtype))

    line.each(write)


def _reciprocal(total: Value) -> tuple[Value, Value]:
    """gemmlowp's three steps of Newton's method. Gives a Q31 factor, and the shift to steps of 1/256."""

    def times(a: Value, b: Value | int) -> Value:
        return a * b + 2**30 >> 31

    length = (total.astype(F64).view(I64) >> 52) - 1022
    normalized = total.astype(I64) << 31 - length
    inverse = times(normalized, round(-8 / 17 * 2**31)) + round(12 / 17 * 2**31)
    for _ in range(3):
        inverse += times(inverse, 2**29 - times(normalized, inverse)) * 4
    return at_most(inverse * 2, 2**31 - 1).astype(I32), (length + 3).astype(I32)
