"""The kernel of a layer norm. It reads a line three times, while the line is in the nearest cache."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dwconv.core.checks import real_dtype
from dwconv.cpu.codegen.runs import Span, sweep
from dwconv.cpu.codegen.values import Value, across, at_most, elementwise, lanes_of, multiply_add
from dwconv.cpu.kernels.epilogue.form import EpilogueForm
from dwconv.cpu.kernels.epilogue.uniform import Uniform, uniform_data, uniform_form
from dwconv.cpu.runtime.command import Command, Task, kernel, real
from dwconv.ir.stages import Normalize

_LINES = 4
"""Of a task. Each sum waits for the one before it, so several lines go side by side."""


class _Form(NamedTuple):
    source: str
    centred: bool
    epilogue: EpilogueForm | None


class _Job(NamedTuple):
    lines: Any
    size: Any
    share: Any
    """One over the size."""
    eps: Any
    epilogue: Any


def commands(stage: Normalize) -> list[Command]:
    form = _Form(stage.source.dtype.name, stage.centred, uniform_form(stage.finish))
    job = _Job(stage.outer, stage.size, 1 / stage.size, float(stage.eps), uniform_data(stage.finish))
    buffers, tasks = (stage.target, stage.source, stage.gain, stage.offset), -(-stage.outer // _LINES)
    return [Command("layer_norm", _write, form, job, buffers, tasks, stage.source.size / 2)]


@kernel
def _write(task: Task, form: _Form) -> None:
    code, job, (y, x, gain, offset) = task.code, task.job(_Job), task.buffers(4)
    dtype, finish = np.dtype(form.source), Uniform(code, form.epilogue, job.epilogue)
    work, pitch = real_dtype(dtype), job.size * dtype.itemsize
    lanes = lanes_of(work)
    with code.loop(task.first, task.end) as index:
        # Lines past the last repeat it. All are read before any is written, since y may be x.
        starts = [at_most(index * _LINES + line, job.lines - 1) * pitch for line in range(_LINES)]

        def read(span: Span, centres: list[Value] | None) -> list[Value]:
            lines = [span.load(x + start, dtype) for start in starts]
            return lines if centres is None else list(map(operator.sub, lines, centres))

        def means(centres: list[Value] | None, add: Callable[[Value, Value], Value]) -> list[Value]:
            totals = [code.variable(code.constant(0, work, lanes)) for _ in starts]

            def step(span: Span) -> None:
                for total, values in zip(totals, read(span, centres), strict=True):
                    total.value = add(span.present(values, 0), total.value)

            sweep(code, job.size, lanes, step)
            return [across(total.value, operator.add) * real(job.share, work) for total in totals]

        centres = means(None, operator.add) if form.centred else None
        variances = means(centres, lambda values, total: multiply_add(values, values, total))
        factors = [1 / elementwise("sqrt", variance + real(job.eps, work)) for variance in variances]

        def write(span: Span) -> None:
            gains, offsets = span.load(gain, dtype), span.load(offset, dtype)
            for start, values, factor in zip(starts, read(span, centres), factors, strict=True):
                span.store(y + start, finish(multiply_add(values * factor, gains, offsets)))
                span.prefetch(x + start + _LINES * pitch, dtype)

        sweep(code, job.size, lanes, write)
