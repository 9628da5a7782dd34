"""The order of the work for one shape and one pair of strides, as the arrays that the kernel reads."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from dwconv.core.depthwise import DepthwiseSpec
from dwconv.core.geometry import Window
from dwconv.core.threads import MAX_THREADS
from dwconv.cpu.kernels.depthwise.form import KNOBS, Form, lattice
from dwconv.cpu.kernels.depthwise.lanes import Arrangement
from dwconv.cpu.kernels.depthwise.tables import Stretch, Table, interior, step_tables, tile_table
from dwconv.cpu.kernels.launch import Layout

MAX_SEGMENT_STEPS = 512
"""Bounds the partial sums that a multipass kernel keeps on its stack."""
_CYCLES_PER_THREAD = 4000
"""With less to do, a thread costs more than it saves."""
_PIECE = 4096
"""Outputs of a long axis that one table describes. It is reused along the interior."""



class Job(NamedTuple):
    """The head of a job's array. A task is one tile, over one segment, for one group of blocks.

    Tasks are numbered by image, origin, group, segment and tile. Tables are given by their offset in the job.
    """

    tasks: Any
    x_image_stride: Any
    y_image_stride: Any
    x_start: Any
    x_end: Any
    """The bounds of the input's memory, from its first element."""
    origins: Any
    origin_table: Any
    """(x offset, y offset) of each repetition of the tables."""
    groups: Any
    group_blocks: Any
    blocks: Any
    block_table: Any
    """(x offset, y offset) of each vector of channels."""
    segments: Any
    segment_table: Any
    step_table: Any
    pass_bytes: Any
    ahead: Any
    tap_pitch: Any
    step_pitch: Any
    output_pitch: Any
    """What unrolled forms have in place of a step table."""
    tiles: Any
    tile_table: Any
    tile_bytes: Any


def schedule(
    spec: DepthwiseSpec,
    arrangement: Arrangement,
    form: Form,
    x: Layout,
    y: Layout,
) -> list[Table]:
    """One job, or a few where an axis is long."""
    xs, ys = spec.in_nhwc_order(x.strides, 0), spec.in_nhwc_order(y.strides, 0)
    itemsize = spec.input.dtype.itemsize
    x_start, x_end = x.bounds()
    first_channels = form.lanes.blocks(spec.channels, spec.multiplier)
    blocks = np.stack([first_channels // spec.multiplier * xs[3], first_channels * ys[3]], axis=1)
    groups = -(-len(blocks) // KNOBS["group"]) if arrangement.order[-1] == "C" else len(blocks)
    group_blocks = -(-len(blocks) // groups)

    def stretches(index: int, window: Window) -> list[tuple[Stretch, Table]]:
        shift = np.array([window.stride * xs[index], ys[index]]) * _PIECE if window.out > _PIECE else (0, 0)
        return [
            (
                Stretch(window, spec.padding_mode, start, stop, xs[index], ys[index]),
                np.arange(repeats)[:, None] * shift,
            )
            for start, stop, repeats in _pieces(window)
        ]

    jobs = []
    for (cross, cross_origins), (slide, slide_origins) in product(
        stretches(*arrangement.cross), stretches(*arrangement.slide)
    ):
        origins = (slide_origins[:, None] + cross_origins).reshape(-1, 2)
        steps, segments = step_tables(
            form, slide, min(KNOBS["longest"], MAX_SEGMENT_STEPS // form.slide.ages)
        )
        gap = lattice(slide.window, form.slide.depth)[0]
        tiles = tile_table(form, cross, itemsize)
        tables = [origins, blocks, segments, steps, tiles]
        at = 8 * np.cumsum([len(Job._fields), *(table.size for table in tables)])
        head = Job(
            tasks=spec.batch * len(origins) * groups * len(segments) * len(tiles),
            x_image_stride=xs[0],
            y_image_stride=ys[0],
            x_start=x_start,
            x_end=x_end,
            origins=len(origins),
            origin_table=at[0],
            groups=groups,
            group_blocks=group_blocks,
            blocks=len(blocks),
            block_table=at[1],
            segments=len(segments),
            segment_table=at[2],
            step_table=at[3],
            pass_bytes=8 * steps[0].size,
            ahead=form.cross.bands * cross.window.stride * cross.x_stride * lattice(cross.window)[0],
            tap_pitch=slide.window.dilation * slide.x_stride,
            step_pitch=gap * slide.window.stride * slide.x_stride,
            output_pitch=gap * slide.y_stride,
            tiles=len(tiles),
            tile_table=at[4],
            tile_bytes=8 * tiles.shape[1],
        )
        jobs.append(np.concatenate([head, *(table.ravel() for table in tables)], dtype=np.int64))
    return jobs


def useful_threads(spec: DepthwiseSpec, form: Form) -> int:
    """How many threads the layer has work for, from a rough count of its cycles."""
    vectors = math.prod(spec.output.shape) / form.lanes.used
    products = spec.rows.kernel * spec.columns.kernel / max(form.cross.depth, form.slide.depth)
    return max(1, min(int(vectors * (3 + products / 2) / _CYCLES_PER_THREAD), MAX_THREADS))


def _pieces(window: Window) -> list[tuple[int, int, int]]:
    """(start, stop, repeats) of ranges of outputs that together cover the axis."""
    first, last = interior(window)
    repeats = (min(last, window.out) - first) // _PIECE
    if repeats < 2:
        return [(0, window.out, 1)]
    pieces = [(0, first, 1), (first, first + _PIECE, repeats), (first + repeats * _PIECE, window.out, 1)]
    return [piece for piece in pieces if piece[0] < piece[1]]
