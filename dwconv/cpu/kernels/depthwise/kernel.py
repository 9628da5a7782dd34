"""Writes the kernel's outer loops, over a range of a job's tasks."""

from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from dwconv.cpu.codegen import lookahead
from dwconv.cpu.codegen.instructions import rounding_toward_zero
from dwconv.cpu.codegen.memory import load, load_record
from dwconv.cpu.codegen.values import Value, at_most, where
from dwconv.cpu.kernels.depthwise.crowding import walks_backward
from dwconv.cpu.kernels.depthwise.form import Form
from dwconv.cpu.kernels.depthwise.schedule import Job
from dwconv.cpu.kernels.depthwise.slide import write_segment
from dwconv.cpu.kernels.depthwise.slide_tables import Segment
from dwconv.cpu.kernels.depthwise.step import Call, Channels, Stepper, Tile
from dwconv.cpu.runtime.command import Task, kernel


class _Place(NamedTuple):
    """Of a task, for its lookahead."""

    x: Value
    y: Value
    piece: Value


@kernel
def write_kernel(tasks: Task, form: Form) -> None:
    code, job, (y, x, packed) = tasks.code, tasks.job(Job), tasks.buffers(3)
    call, first_task, end_task = Call(code, form, job, packed, x), tasks.first, tasks.end
    backward = walks_backward(x, y) & form.crowded
    direction = where(backward, code.constant(-1), 1)
    sweeps_rows = lookahead.is_on(job.lookahead) | (job.is_large > 0) | form.sweeps_rows
    inner_count = where(sweeps_rows, job.segments, job.tiles)
    outer_count = where(sweeps_rows, job.tiles, job.segments)
    task = code.variable(first_task)
    mode = rounding_toward_zero(code) if form.epilogue.fitted_terms else nullcontext()
    with mode, code.repeat(lambda: task.value < end_task):
        rest, digits = task.value, []
        for count in (inner_count, outer_count, job.groups, job.origins):
            digits.append(rest % count)
            rest //= count
        first, outer, group, origin = digits
        end = at_most(first + end_task - task.value, inner_count)
        task.value += end - first

        origin_at = job.origin_table + origin * 16
        x_origin = x + rest * job.x_image_stride + load(origin_at)
        y_origin = y + rest * job.y_image_stride + load(origin_at + 8)
        tile_at, segment_at = partial(Tile, call, x_origin, y_origin), partial(_segment, call)
        held = tile_at(outer) if form.sweeps_rows else None
        first_block = group * job.group_blocks
        end_block = at_most(first_block + job.group_blocks, job.blocks)
        first_block, end_block = (
            where(backward, end_block - 1, first_block),
            where(backward, first_block - 1, end_block),
        )
        with code.loop(first, end) as inner:
            tile = held or tile_at(where(sweeps_rows, outer, inner))
            segment = segment_at(where(sweeps_rows, inner, outer))
            place = _Place(x_origin, y_origin, (outer * inner_count + inner) * job.blocks)
            sweep = partial(_sweep_blocks, call, segment, place, first_block, end_block, direction)
            if form.whole_mask is None:
                sweep(tile)
            else:
                whole = tile.is_whole(form.whole_mask)
                with code.when(whole):
                    sweep(tile.unmasked())
                with code.when(~whole):
                    sweep(tile)


def _sweep_blocks(
    call: Call, segment: Segment, place: _Place, first: Value, end: Value, direction: Value, tile: Tile
) -> None:
    code, job, head, blocks = call.code, call.job, call.head, call.job.block_table
    constants = code.variable(call.packed + head.first_block + first * head.block_bytes)
    block = code.variable(blocks + first * 16)
    with code.repeat(lambda: ~block.value.equals(blocks + end * 16)):
        if call.form.lanes.pixels == 1:
            piece = place.piece + ((block.value - blocks >> 4) - first) * direction
            lookahead.fetch(code, job.lookahead, (place.x, place.y), piece)
        channels = Channels(load(block.value), load(block.value + 8), constants.value)
        write_segment(call, Stepper(call, tile, channels), segment)
        constants.value += direction * head.block_bytes
        block.value += direction * 16


def _segment(call: Call, index: Value) -> Segment:
    return load_record(call.job.segment_table + index * (8 * len(Segment._fields)), Segment)
