"""The kernel of the Winograd transforms, with vectors across the channels of one tile."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dwconv.core.aligned import aligned_empty
from dwconv.core.checks import real_dtype
from dwconv.cpu.codegen.code import Code
from dwconv.cpu.codegen.memory import load, load_record, store
from dwconv.cpu.codegen.runs import Span, sweep
from dwconv.cpu.codegen.values import U64, Value, lanes_of, multiply_add, where
from dwconv.cpu.kernels.epilogue.form import EpilogueForm
from dwconv.cpu.kernels.epilogue.uniform import Uniform, uniform_data, uniform_form
from dwconv.cpu.runtime.command import Command, Task, kernel
from dwconv.ir.stages import Matrix, TileGrid, TileTransform


class _Form(NamedTuple):
    left: Matrix
    right: Matrix
    source: str
    target: str
    has_bias: bool
    epilogue: EpilogueForm | None


class _Job(NamedTuple):
    tile_rows: Any
    tile_columns: Any
    channels: Any
    source: Any
    target: Any
    zeros: Any
    """Stands in for a missing source."""
    discarded: Any
    """Takes the place of a missing target. It is never read."""
    epilogue: Any


class _Grid(NamedTuple):
    """A `TileGrid`, with strides in bytes."""

    image: Any
    tile_row: Any
    tile_column: Any
    row: Any
    column: Any
    offset: Any
    row_step: Any
    top: Any
    height: Any
    column_step: Any
    left: Any
    width: Any


def commands(stage: TileTransform) -> list[Command]:
    source, target = stage.source.buffer, stage.target.buffer
    form = _Form(
        stage.left,
        stage.right,
        source.dtype.name,
        target.dtype.name,
        stage.bias is not None,
        uniform_form(stage.finish),
    )
    zeros, discarded = (aligned_empty((stage.channels,), buffer.dtype) for buffer in (source, target))
    zeros[:] = 0
    job = _Job(
        *stage.grid[1:],
        stage.channels,
        _grid(stage.source),
        _grid(stage.target),
        zeros,
        discarded,
        uniform_data(stage.finish),
    )
    buffers, cycles = (target, source, stage.bias or source), (source.size + target.size) / 2
    return [Command("winograd_transform", _write, form, job, buffers, math.prod(stage.grid), cycles)]


def _grid(grid: TileGrid) -> np.ndarray:
    size = grid.buffer.dtype.itemsize
    return np.array(
        [*(stride * size for stride in (*grid.strides, grid.offset)), *grid.rows, *grid.columns], np.int64
    )


@kernel
def _write(task: Task, form: _Form) -> None:
    code, job, (y, x, bias) = task.code, task.job(_Job), task.buffers(3)
    source, work, finish = (
        np.dtype(form.source),
        real_dtype(np.dtype(form.source)),
        Uniform(code, form.epilogue, job.epilogue),
    )
    inward, outward = (len(form.left[0]), len(form.right[0])), (len(form.left), len(form.right))
    line = task.first // job.tile_columns
    image, row, column = map(
        code.variable, (line // job.tile_rows, line % job.tile_rows, task.first % job.tile_columns)
    )
    with code.loop(task.first, task.end):
        tile = (image.value, row.value, column.value)
        sources = _addresses(code, x, load_record(job.source, _Grid), tile, inward, job.zeros)
        targets = _addresses(code, y, load_record(job.target, _Grid), tile, outward, job.discarded)

        next_tile = load_record(job.target, _Grid).tile_column

        def transform(span: Span) -> None:
            columns = [
                _multiply(
                    form.left,
                    [span.load(load(sources + 8 * (i * inward[1] + j)), source) for i in range(inward[0])],
                )
                for j in range(inward[1])
            ]
            for i, values in enumerate(zip(*columns, strict=True)):
                for j, value in enumerate(_multiply(form.right, values)):
                    result = finish(value + span.load(bias, work) if form.has_bias else value)
                    target = load(targets + 8 * (i * outward[1] + j))
                    span.store(target, result)
                    span.prefetch(target + next_tile, result.dtype)

        sweep(code, job.channels, lanes_of(work), transform, may_repeat=True)
        code.count_up([(column, job.tile_columns), (row, job.tile_rows)], image)


def _addresses(
    code: Code, base: Value, grid: _Grid, tile: tuple[Value, ...], size: tuple[int, int], missing: Value
) -> Value:
    """A table of where each element of a tile has its channels."""
    (image, row, column), table = tile, code.stack(64 * (size[0] + 1))
    corner = base + grid.offset + image * grid.image + row * grid.tile_row + column * grid.tile_column
    steps = code.constant(range(8), base.dtype, 8)
    has_column = (steps + (column * grid.column_step - grid.left)).view(U64) < grid.width.view(U64)
    for i in range(size[0]):
        has_row = (row * grid.row_step - grid.top + i).view(U64) < grid.height.view(U64)
        addresses = where(has_column, steps * grid.column + (corner + grid.row * i), missing)
        store(table + 8 * i * size[1], where(has_row, addresses, missing))
    return table


def _multiply(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    """Two rows that differ only in signs, as those of opposite points do, share their sums."""
    results: dict[int, Value] = {}
    for a, b in itertools.combinations(range(len(matrix)), 2):
        pairs = list(zip(matrix[a], matrix[b], strict=True))
        if a not in results and b not in results and all(abs(p) == abs(q) for p, q in pairs):
            same, opposite = (_sum([p * (p == sign * q) for p, q in pairs], values) for sign in (1, -1))
            results[a], results[b] = same + opposite, same - opposite
    return [results[index] if index in results else _sum(row, values) for index, row in enumerate(matrix)]


def _sum(weights: Sequence[float], values: Sequence[Value]) -> Value:
    terms = sorted(
        ((w, value) for w, value in zip(weights, values, strict=True) if w), key=lambda term: term[0] != 1
    )
    total = terms[0][1] * terms[0][0]
    for weight, value in terms[1:]:
        total = (
            total + value
            if weight == 1
            else total - value
            if weight == -1
            else multiply_add(value, weight, total)
        )
    return total
