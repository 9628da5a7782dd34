"""A fully connected layer on a few rows of floats, as dot products with the filters where they lie.

Each weight is used so seldom that packing it would take several times as long as the product.
"""

from typing import Any, NamedTuple

import numpy as np

from dwconv.core.aligned import CACHE_LINE
from dwconv.core.checks import real_dtype
from dwconv.cpu.codegen.instructions import flushing_subnormals, transposed
from dwconv.cpu.codegen.memory import first_lanes, prefetch
from dwconv.cpu.codegen.runs import Span
from dwconv.cpu.codegen.values import U8, at_most, lanes_of, multiply_add
from dwconv.cpu.kernels.epilogue.code import Finisher, Settings
from dwconv.cpu.kernels.epilogue.data import float_settings
from dwconv.cpu.kernels.epilogue.form import EpilogueForm, epilogue_form
from dwconv.cpu.kernels.gemm.planar import filters_and_bias
from dwconv.cpu.runtime.command import Command, Task, kernel
from dwconv.ir.stages import Gemm

_MOST_ROWS, _LEAST_DEPTH = 2, 128
"""More rows repay a tile of them, and short filters do not repay the sum across lanes."""
_AHEAD = 4 * CACHE_LINE


class _Job(NamedTuple):
    rows: Any
    depth: Any
    width: Any
    settings: Any


def suits(stage: Gemm) -> bool:
    return stage.weights_quant is None and stage.pixels <= _MOST_ROWS and stage.depth >= _LEAST_DEPTH


def commands(stage: Gemm) -> list[Command]:
    epilogue, work = stage.finish.epilogue, real_dtype(stage.source.dtype)
    job = _Job(stage.pixels, stage.depth, stage.width, np.frombuffer(float_settings(epilogue.activation), U8))
    buffers, tasks = (stage.target, stage.source, *filters_and_bias(stage)), -(-stage.width // lanes_of(work))
    form = epilogue_form(epilogue, None, per_channel=False)
    return [Command("gemm_dots", _write, form, job, buffers, tasks, buffers[2].nbytes / 16)]


@kernel
def _write(task: Task, form: EpilogueForm) -> None:
    code, job, (y, x, filters, bias), dtype = task.code, task.job(_Job), task.buffers(4), np.dtype(form.dtype)
    work, finisher = real_dtype(dtype), Finisher(Settings(form, job.settings), code.constant)
    lanes = lanes_of(work)
    with (
        flushing_subnormals(code),
        code.loop(task.first * lanes, task.end * lanes, lanes) as first,
        code.loop(0, job.rows) as row,
    ):
        # Lanes past the last filter repeat it.
        starts = [
            filters + at_most(first + lane, job.width - 1) * job.depth * work.itemsize
            for lane in range(lanes)
        ]
        sums = [code.variable(code.constant(0, work, lanes)) for _ in starts]

        def add_products(span: Span) -> None:
            values = span.load(x + row * job.depth * dtype.itemsize, dtype)
            for total, start in zip(sums, starts, strict=True):
                total.value = multiply_add(values, span.load(start, work), total.value)
                prefetch(start + span.start * work.itemsize + _AHEAD)

        whole = job.depth // lanes * lanes
        with code.loop(0, whole, lanes) as at:
            add_products(Span(at, lanes))
        with code.when(whole < job.depth):
            add_products(Span(whole, lanes, first_lanes(job.depth - whole, lanes)))
        channels = Span(first, lanes, first_lanes(job.width - first, lanes))
        results = sum(transposed([total.value for total in sums]), channels.load(bias, work))
        channels.store(y + row * job.width * dtype.itemsize, *finisher.quickly([results]))
