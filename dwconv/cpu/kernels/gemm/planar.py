"""A 1x1 convolution of large float maps under NCHW, with the roles turned and nothing transposed.

The filters are the rows, and a panel is a run of pixels from every input map.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dwconv.core.checks import real_dtype
from dwconv.cpu.codegen.instructions import flushing_subnormals
from dwconv.cpu.codegen.memory import first_lanes, load
from dwconv.cpu.codegen.runs import Span
from dwconv.cpu.codegen.values import U8, Value
from dwconv.cpu.kernels.epilogue.code import Settings
from dwconv.cpu.kernels.epilogue.data import float_settings
from dwconv.cpu.kernels.gemm.form import Form, Job, choose_form
from dwconv.cpu.kernels.gemm.panel import Panel
from dwconv.cpu.runtime.command import Command, Task, kernel
from dwconv.ir.buffers import Buffer
from dwconv.ir.stages import Gemm
from dwconv.ops.convolution import ConvolutionSpec

_FEWEST_PIXELS = 512
"""With fewer, the part of the last panel that is empty can cost more than two transposes."""


def suits(spec: ConvolutionSpec, stage: Gemm) -> bool:
    is_large = spec.image.rows * spec.image.columns >= _FEWEST_PIXELS
    return (
        spec.image.needs_transpose
        and is_large
        and stage.is_pointwise
        and stage.groups == 1
        and not stage.direct
        and spec.input.quant is None
    )


class PlanarRows(Gemm):
    """A 1x1 convolution from (N, H, C, W) to (N, C, H, W), as a chain has it."""


def commands(stage: Gemm, y: Buffer, x: Buffer) -> list[Command]:
    pixels = stage.pixels // stage.batch
    whole = stage._replace(source=x, target=y)
    return _commands(
        _form_for(stage, pixels), filters_and_bias(stage), pixels, pixels, stage.width * pixels, whole
    )


def lowering(stage: PlanarRows) -> Callable[[Gemm], list[Command]]:
    """What gives the commands of any rows of one image. Each row counts as an image of its own."""
    width = stage.columns.out
    return partial(
        _commands, _form_for(stage, width), filters_and_bias(stage), width, stage.rows.out * width, width
    )


def _form_for(stage: Gemm, pixels: int) -> Form:
    point = stage.rows._replace(size=1, out=1)
    return choose_form(stage._replace(batch=stage.width, rows=point, columns=point, width=pixels))


def filters_and_bias(stage: Gemm) -> tuple[Buffer, Buffer]:
    """Each filter's weights follow each other, as PyTorch holds them, so its arrays need no copy."""
    work = real_dtype(stage.source.dtype)
    filters = Buffer(work, stage.width * stage.depth, lambda constants: constants.weights[0, 0].T)
    return filters, Buffer(work, stage.width, lambda constants: constants.bias)


def _commands(
    form: Form, constants: tuple[Buffer, Buffer], pixels: int, y_pitch: int, y_image: int, stage: Gemm
) -> list[Command]:
    """The result's maps lie `y_pitch` elements apart, and its images `y_image`."""
    work, width, y = form.sums, form.vectors * form.lanes, stage.target
    job = Job(*[0] * len(Job._fields))._replace(
        pixels=stage.width,
        panels=-(-pixels // width),
        width=pixels,
        depth_bytes=stage.depth * work.itemsize,
        channels=stage.depth,
        y_pitch=y_pitch * y.dtype.itemsize,
        line_pitch=y_image * y.dtype.itemsize,
        settings=np.frombuffer(float_settings(stage.finish.epilogue.activation), U8),
    )
    cycles, scratch = (
        math.prod((stage.pixels, stage.depth, stage.width)) / 32,
        (1 + stage.depth) * width * work.itemsize,
    )
    name = f"gemm_planar_{form.rows}x{width}"
    return [
        Command(
            name,
            _write,
            form,
            job,
            (y, stage.source, *constants),
            stage.pixels // pixels * job.panels,
            cycles,
            scratch,
        )
    ]


@dataclass
class _Filters:
    count: Value
    weights: Value
    pitch: Value
    bias: Value

    def row(self, index: Value, tap: Value) -> Value:
        return self.weights + index * self.pitch

    def start(self, index: Value, own: Value) -> Value:
        return load(self.bias + index * own.dtype.itemsize, own.dtype).splat(own.lanes)


@kernel
def _write(task: Task, form: Form) -> None:
    code, job, (y, x, weights, bias) = task.code, task.job(Job), task.buffers(4)
    dtype, width, settings = (
        np.dtype(form.source),
        form.vectors * form.lanes,
        Settings(form.epilogue, job.settings),
    )
    with flushing_subnormals(code), code.loop(task.first, task.end) as index:
        image, first = index // job.panels, index % job.panels * width
        maps, left = x + (image * job.channels * job.width + first) * dtype.itemsize, job.width - first
        for is_whole in (True, False):
            with (
                code.when(left >= width if is_whole else left < width),
                code.loop(0, job.channels) as channel,
            ):
                for start in range(0, width, form.lanes):
                    mask = None if is_whole else first_lanes(left - start, form.lanes)
                    span = Span(channel * job.width + start, form.lanes, mask)
                    Span((channel + 1) * width + start, form.lanes).store(
                        task.scratch, span.load(maps, dtype)
                    )
                    span.prefetch(maps + width * dtype.itemsize, dtype, level=2)
        panel = Panel(code, form, job, settings, task.scratch, left)
        panel.sweep(
            _Filters(job.pixels, weights, job.depth_bytes, bias),
            y + image * job.line_pitch + first * dtype.itemsize,
            code.constant(0),
            job.pixels,
            code.constant(0),
        )
