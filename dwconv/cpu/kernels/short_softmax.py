"""Softmax along a short last axis, whose lines would each wait on two sums across a vector's lanes.

A block of lines is transposed into scratch memory, so that each lane has a line of its own.
"""

from typing import Any, NamedTuple

from dwconv.cpu.codegen.values import at_most, where
from dwconv.cpu.kernels import softmax, transpose
from dwconv.cpu.runtime.command import Command, Task, kernel
from dwconv.ir.buffers import Buffer
from dwconv.ir.stages import Softmax, Transpose

_LONGEST = 64
_BLOCK = 256


class _Job(NamedTuple):
    inward: Any
    across: Any
    outward: Any
    lines: Any
    line_bytes: Any


def commands(stage: Softmax) -> list[Command]:
    """Any other softmax takes its own kernel."""
    if stage.inner > 1 or stage.size > _LONGEST or stage.outer < _BLOCK:
        return softmax.commands(stage)
    block = Buffer(stage.source.dtype, _BLOCK * stage.size)
    (inward,) = transpose.commands(Transpose(1, _BLOCK, stage.size, block, block))
    (across,) = softmax.commands(stage._replace(outer=1, inner=_BLOCK, source=block, target=block))
    (outward,) = transpose.commands(Transpose(1, stage.size, _BLOCK, block, block))
    job = _Job(inward, across, outward, stage.outer, stage.size * block.dtype.itemsize)
    buffers, scratch = (
        (stage.target, stage.source, stage.powers or stage.source),
        2 * _BLOCK * job.line_bytes + across.scratch_bytes,
    )
    return [
        Command(
            "softmax_transposed",
            _write,
            None,
            job,
            buffers,
            stage.outer // _BLOCK,
            stage.source.size,
            scratch,
        )
    ]


@kernel
def _write(task: Task, _form: None) -> None:
    code, job, (y, x, powers) = task.code, task.job(_Job), task.buffers(3)
    inputs, results, rest = (task.scratch + job.line_bytes * (_BLOCK * part) for part in range(3))
    # The last task also has the lines that fill no block, and steps back for them.
    end = task.end * _BLOCK
    with code.loop(task.first * _BLOCK, where(job.lines - end < _BLOCK, job.lines, end), _BLOCK) as line:
        start = at_most(line, job.lines - _BLOCK) * job.line_bytes
        task.delegate(job.inward, (inputs, x + start))
        task.delegate(job.across, (results, inputs, powers), scratch=rest)
        task.delegate(job.outward, (y + start, results))
