"""Writes the kernel's outer loops, over a range of a job's tasks."""

from contextlib import nullcontext

from dwconv.cpu.kernels.depthwise.crowding import walks_backward
from dwconv.cpu.kernels.depthwise.form import Form
from dwconv.cpu.kernels.depthwise.slide import write_segment
from dwconv.cpu.kernels.depthwise.slide_tables import Segment
from dwconv.cpu.kernels.depthwise.step import Call, Channels, Stepper, Tile
from dwconv.cpu.kernels.vector.code import Code
from dwconv.cpu.kernels.vector.instructions import rounding_toward_zero
from dwconv.cpu.kernels.vector.memory import load, load_record
from dwconv.cpu.kernels.vector.values import Value, at_most, where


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
    blocks, backward = tables + job.block_table, walks_backward(x, y) & form.crowded
    direction = where(backward, code.constant(-1), 1)
    task = code.variable(first_task)
    mode = rounding_toward_zero(code) if form.epilogue.fitted_terms else nullcontext()
    with mode, code.repeat(lambda: task.value < end_task):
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
        first_block, end_block = (
            where(backward, end_block - 1, first_block),
            where(backward, first_block - 1, end_block),
        )
        with code.loop(first_tile, end_tile) as index:
            tile = Tile(form, tables + job.tile_table + index * job.tile_bytes, x_origin, y_origin)
            constants = code.variable(packed + call.head.first_block + first_block * call.head.block_bytes)
            block = code.variable(blocks + first_block * 16)
            with code.repeat(lambda: ~block.value.equals(blocks + end_block * 16)):
                channels = Channels(load(block.value), load(block.value + 8), constants.value)
                write_segment(call, Stepper(call, tile, channels), steps)
                constants.value += direction * call.head.block_bytes
                block.value += direction * 16
