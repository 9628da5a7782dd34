"""Transposes with a few rows or columns, such as an image's colours. The last vector steps back to fit."""

from typing import Any, NamedTuple

import numpy as np

from dwconv.cpu.codegen.memory import load, prefetch, store
from dwconv.cpu.codegen.values import at_most, concatenate, lanes_of
from dwconv.cpu.runtime.command import Command, Task, kernel
from dwconv.ir.stages import Transpose

_BLOCK = 1024
_AHEAD = 1024


class _Form(NamedTuple):
    itemsize: int
    planes: int
    from_planes: bool


class _Job(NamedTuple):
    length: Any
    blocks: Any


def commands(stage: Transpose) -> list[Command]:
    planes, length = sorted((stage.rows, stage.columns))
    form = _Form(stage.source.dtype.itemsize, planes, stage.rows == planes)
    job, buffers = _Job(length, max(length // _BLOCK, 1)), (stage.target, stage.source)
    return [
        Command("interleave", _write, form, job, buffers, stage.outer * job.blocks, stage.source.size / 4)
    ]


@kernel
def _write(task: Task, form: _Form) -> None:
    code, job, (y, x), (size, planes, from_planes) = task.code, task.job(_Job), task.buffers(2), form
    dtype = np.dtype(f"u{size}")
    lanes = lanes_of(dtype)
    order = np.arange(planes * lanes).reshape((planes, lanes) if from_planes else (lanes, planes)).T
    with code.loop(task.first, task.end) as index:
        matrix, block = index // job.blocks * job.length * planes, index % job.blocks
        # The last block also has what fills none.
        end = (block + 1) * _BLOCK + (block + 1) // job.blocks * job.length
        with code.loop(block * _BLOCK, at_most(end, job.length), lanes) as next_start:
            start = at_most(next_start, job.length - lanes)
            apart = [(matrix + plane * job.length + start) * size for plane in range(planes)]
            mixed = [(matrix + start * planes + plane * lanes) * size for plane in range(planes)]
            reads, writes = (apart, mixed) if from_planes else (mixed, apart)
            values = concatenate([load(x + offset, dtype, lanes) for offset in reads])
            for read, write, picks in zip(reads, writes, order.reshape(planes, lanes).tolist(), strict=True):
                store(y + write, values.shuffle(picks))
                prefetch(x + read + _AHEAD)
                prefetch(y + write + _AHEAD)
