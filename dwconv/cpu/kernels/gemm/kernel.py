"""Writes the product: for each panel of a task, a sweep of tiles down its block of pixels."""

from contextlib import nullcontext

import numpy as np

from dwconv.cpu.codegen.instructions import flushing_subnormals, rounding_toward_zero
from dwconv.cpu.codegen.values import at_most
from dwconv.cpu.kernels.epilogue.code import Settings
from dwconv.cpu.kernels.gemm.form import Form, Job
from dwconv.cpu.kernels.gemm.panel import Panel
from dwconv.cpu.kernels.gemm.reading import Block
from dwconv.cpu.runtime.command import Task, kernel


@kernel
def write_kernel(task: Task, form: Form) -> None:
    code, job, (y, _, packed) = task.code, task.job(Job), task.buffers(3)
    settings, itemsize = Settings(form.epilogue, job.settings), np.dtype(form.epilogue.dtype).itemsize
    mode = flushing_subnormals if form.sums.kind == "f" else rounding_toward_zero
    index = code.variable(task.first)
    with (
        mode(code) if form.sums.kind == "f" or form.epilogue.fitted_terms else nullcontext(),
        code.repeat(lambda: index.value < task.end),
    ):
        rest, first_panel = index.value // job.panels, index.value % job.panels
        group, first = rest % job.groups, rest // job.groups * job.block
        end_panel = at_most(first_panel + task.end - index.value, job.panels)
        index.value += end_panel - first_panel
        block = Block(task, form, job, first, at_most(job.pixels - first, job.block), group)
        block.prepare()
        with code.loop(first_panel, end_panel) as number:
            channel = number * (form.vectors * form.lanes)
            panel = Panel(
                code,
                form,
                job,
                settings,
                packed + (group * job.panels + number) * job.panel_bytes,
                job.width - channel,
            )
            panel.sweep(block, y + first * job.y_pitch + (group * job.width + channel) * itemsize)
