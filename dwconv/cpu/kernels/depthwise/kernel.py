"""Writes the kernel's outer loops, over a range of a job's tasks."""

from dwconv.cpu.kernels.depthwise.form import Form
from dwconv.cpu.kernels.depthwise.slide import write_segment
from dwconv.cpu.kernels.depthwise.slide_tables import Segment
from dwconv.cpu.kernels.depthwise.step import Call, Channels, Stepper, Tile
from dwconv.cpu.kernels.vector.code import Code
from dwconv.cpu.kernels.vector.memory import load, load_record
from dwconv.cpu.kernels.vector.values import Value, at_most


def write_kernel(
    code: Code,
    form: Form,
    tables: Value,
    packed: Value,
    x: Value,
    y: Value,
    first_task: Value,
    end_task: Value,
) -> None:
    call = Call(code, form, tables, packed, x)
    job = call.job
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
        steps = load_record(tables + job.segment_table + segment * (8 * len(Segment._fields)), Segment)
        first_block = group * job.group_blocks
        end_block = at_most(first_block + job.group_blocks, job.blocks)
        with code.loop(first_tile, end_tile) as index:
            tile = Tile(form, tables + job.tile_table + index * job.tile_bytes, x_origin, y_origin)
            constants = code.variable(packed + call.head.first_block + first_block * call.head.block_bytes)
            blocks = tables + job.block_table
            with code.loop(blocks + first_block * 16, blocks + end_block * 16, 16) as block:
                channels = Channels(load(block), load(block + 8), constants.value)
                write_segment(call, Stepper(call, tile, channels), steps)
                constants.value += call.head.block_bytes
