"""From a depthwise stage to its commands."""

from collections.abc import Callable
from dataclasses import replace

from dwconv.cpu.kernels.depthwise.kernel import write_kernel
from dwconv.cpu.kernels.depthwise.lanes import dense_strides
from dwconv.cpu.kernels.depthwise.packing import packing
from dwconv.cpu.kernels.depthwise.rules import choose_form
from dwconv.cpu.kernels.depthwise.schedule import cycles_of, schedule
from dwconv.cpu.kernels.depthwise.weight_order import weight_order
from dwconv.cpu.runtime.command import Command
from dwconv.ir.depthwise import Depthwise

Strides = tuple[int, ...]


def commands(stage: Depthwise) -> list[Command]:
    return lowering(stage)(stage)


def lowering(stage: Depthwise) -> Callable[[Depthwise], list[Command]]:
    """What gives the commands of any part of the stage, all with one form and one buffer of weights."""
    arrangement, form = choose_form(stage)
    assert arrangement.can_write(stage, stage.y_strides)
    skew = (stage.source.skew or stage.target.skew) // stage.input.dtype.itemsize
    order = weight_order(stage, arrangement, form, skew)
    weights = packing(order, stage.epilogue, stage.input.quant, stage.weights_quant).buffer

    def commands_of_part(part: Depthwise) -> list[Command]:
        cross, slide = (
            axis._replace(window=part.rows) if axis.place == 1 else axis
            for axis in (arrangement.cross, arrangement.slide)
        )
        jobs = schedule(part, arrangement._replace(cross=cross, slide=slide), form, skew)
        buffers, per_task = (
            (part.target, part.source, weights),
            cycles_of(part, form) / sum(job.tasks for job in jobs),
        )
        return [
            Command(form.name, write_kernel, form, job, buffers, job.tasks, per_task * job.tasks)
            for job in jobs
        ]

    return commands_of_part


def for_views(stage: Depthwise, x_strides: Strides | None, y_strides: Strides | None) -> Depthwise:
    """The stage for arrays with these strides. If its vectors do not fit y's, it writes in x's order."""
    x, y = stage.input, stage.output
    # NumPy leaves the stride of an axis of length 1 open.
    if x_strides and any(
        n > 1 and a != b for n, a, b in zip(x.shape, x_strides, stage.x_strides, strict=True)
    ):
        stage = replace(stage, source=replace(stage.source, strides=x_strides))
    arrangement, _ = choose_form(stage)
    if y_strides is None or not arrangement.can_write(stage, y_strides):
        y_strides = dense_strides(y.shape, y.dtype.itemsize, stage.axes, arrangement.order)
    return replace(stage, target=replace(stage.target, strides=y_strides))
