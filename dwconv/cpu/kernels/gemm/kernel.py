"""Writes the product: for each panel of a task, a sweep of tiles down its block of pixels."""

from contextlib import nullcontext

import numpy as np

from dwconv.cpu.codegen.instructions import flushing_subnormals, rounding_toward_zero
from dwconv.cpu.codegen.memory import load
from dwconv.cpu.codegen.values import at_least, at_most, where
from dwconv.cpu.kernels.epilogue.code import Settings
from dwconv.cpu.kernels.gemm.form import Form, Job
from dwconv.cpu.kernels.gemm.panel import Panel, Residual
from dwconv.cpu.kernels.gemm.reading import Block
from dwconv.cpu.runtime.command import Task, kernel


@kernel
def write_kernel(task: Task, form: Form) -> None:
    code, job, (y, _, residual) = task.code, task.job(Job), task.buffers(3)
    packed = load(task.frame + where(job.residual_channels > 0, code.constant(24), 16))
    tiles = (job.block + form.rows - 1) // form.rows
    settings, itemsize = Settings(form.epilogue, job.settings), np.dtype(form.epilogue.dtype).itemsize
    mode = flushing_subnormals if form.sums.kind == "f" else rounding_toward_zero
    index = code.variable(task.first)
    with (
        mode(code) if form.sums.kind == "f" or form.epilogue.fitted_terms else nullcontext(),
        code.repeat(lambda: index.value < task.end),
    ):
        rest, start = index.value // (job.panels * tiles), index.value % (job.panels * tiles)
        group, first = rest % job.groups, rest // job.groups * job.block
        stop = at_most(start + task.end - index.value, job.panels * tiles)
        done_before = task.done_before + index.value - task.first
        index.value += stop - start
        block = Block(task, form, job, first, at_most(job.pixels - first, job.block), group)
        if form.reading != "rows":
            with code.when(start.equals(0) | done_before.equals(0)):
                block.prepare()
        has_weights = (job.stays_cached > 0) & (done_before >= job.groups * job.panels * tiles)
        with code.loop(start // tiles, (stop + tiles - 1) // tiles) as number:
            channel, panel_index = number * (form.vectors * form.lanes), group * job.panels + number
            panel = Panel(
                code, form, job, settings, packed + panel_index * job.panel_bytes, job.width - channel
            )
            is_last = (panel_index + 1).equals(job.groups * job.panels)
            pitch = job.residual_channels * itemsize
            panel.sweep(
                block,
                y + first * job.y_pitch + (group * job.width + channel) * itemsize,
                at_least(start - number * tiles, 0) * form.rows,
                at_most((stop - number * tiles) * form.rows, block.count),
                where(has_weights | is_last, 0, job.prefetch_step),
                Residual(
                    residual + first * pitch + channel * itemsize, pitch, job.residual_channels - channel
                ),
            )
