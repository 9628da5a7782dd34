"""The transposing kernel, in square tiles. The last tile of an axis steps back to fit."""

from typing import Any, NamedTuple

import numpy as np

from dwconv.cpu.codegen.instructions import transposed
from dwconv.cpu.codegen.memory import load, prefetch, store
from dwconv.cpu.codegen.values import at_most, lanes_of
from dwconv.cpu.kernels import interleave
from dwconv.cpu.runtime.command import Command, Task, kernel
from dwconv.ir.stages import Transpose

_FEW = 4
_BLOCK = 64
"""The side of a task, so that whole cache lines are read and written."""


class _Job(NamedTuple):
    rows: Any
    columns: Any
    row_blocks: Any
    column_blocks: Any


def commands(stage: Transpose) -> list[Command]:
    dtype, shortest = stage.source.dtype, min(stage.rows, stage.columns)
    if 1 < shortest <= _FEW and max(stage.rows, stage.columns) >= lanes_of(dtype):
        return interleave.commands(stage)
    side = min(16, lanes_of(dtype), 1 << shortest.bit_length() - 1)
    job = _Job(stage.rows, stage.columns, -(-stage.rows // _BLOCK), -(-stage.columns // _BLOCK))
    tasks, buffers = stage.outer * job.row_blocks * job.column_blocks, (stage.target, stage.source)
    return [Command("transpose", _write, (dtype.itemsize, side), job, buffers, tasks, stage.source.size / 2)]


@kernel
def _write(task: Task, form: tuple[int, int]) -> None:
    code, job, (y, x), (size, side) = task.code, task.job(_Job), task.buffers(2), form
    with code.loop(task.first, task.end) as index:
        rest, left = index // job.column_blocks, index % job.column_blocks * _BLOCK
        matrix, top = rest // job.row_blocks * job.rows * job.columns, rest % job.row_blocks * _BLOCK
        with (
            code.loop(left, at_most(left + _BLOCK, job.columns), side) as next_column,
            code.loop(top, at_most(top + _BLOCK, job.rows), side) as next_row,
        ):
            row, column = at_most(next_row, job.rows - side), at_most(next_column, job.columns - side)
            source, target = (
                x + (matrix + row * job.columns + column) * size,
                y + (matrix + column * job.rows + row) * size,
            )
            tile = [
                load(source + job.columns * size * line, np.dtype(f"u{size}"), side) for line in range(side)
            ]
            for line in range(side):
                prefetch(source + job.columns * size * line + _BLOCK * size, level=2)
            for line, vector in enumerate(transposed(tile)):
                store(target + job.rows * size * line, vector)
