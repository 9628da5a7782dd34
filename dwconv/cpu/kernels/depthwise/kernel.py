"""Writes the kernel's outer loops, over a range of a job's tasks."""

from dwconv.cpu.kernels.depthwise.form import Form
from dwconv.cpu.kernels.depthwise.schedule import Job
from dwconv.cpu.kernels.depthwise.slide import Kernel, Line, LineCode
from dwconv.cpu.kernels.vector.code import Code
from dwconv.cpu.kernels.vector.memory import array_data, load, load_record
from dwconv.cpu.kernels.vector.values import Value, at_most


def write_kernel(
    code: Code, form: Form, job_array: Value, packed_array: Value, x_array: Value, y_array: Value,
    first_task: Value, end_task: Value,
) -> None:  # fmt: skip
    tables, packed, x, y = map(array_data, (job_array, packed_array, x_array, y_array))
    job = load_record(tables, Job)
    kernel = Kernel(code, form, job, packed, x)
    task = code.variable(first_task)
    with code.repeat(lambda: task.value < end_task):
        rest, digits = task.value, []
        for count in (job.tiles, job.segments, job.groups, job.origins):
            digits.append(rest % count)
            rest //= count
        first_tile, segment, group, origin = digits
        end_tile = at_most(first_tile + end_task - task.value, job.tiles)
        task.value += end_tile - first_tile

        origin_at = tables + job.origin_table + origin * 16
        x_origin = x + rest * job.x_image_stride + load(origin_at)
        y_origin = y + rest * job.y_image_stride + load(origin_at + 8)
        segment_at = tables + job.segment_table + segment * 8
        first_step, end_step = (tables + job.step_table + load(at) for at in (segment_at, segment_at + 8))
        first_block = group * job.group_blocks
        end_block = at_most(first_block + job.group_blocks, job.blocks)
        with code.loop(first_tile, end_tile) as tile, code.loop(first_block, end_block) as block:
            block_at = tables + job.block_table + block * 16
            line = Line(
                x=x_origin + load(block_at),
                y=y_origin + load(block_at + 8),
                block=packed + kernel.head.first_block + block * kernel.head.block_bytes,
                tile=tables + job.tile_table + tile * job.tile_bytes,
                first_step=first_step,
                end_step=end_step,
            )
            LineCode(kernel, line).write()
