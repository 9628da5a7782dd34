"""Softmax along a short last axis, whose lines would each wait on two sums across a vector's lanes.

A block of lines is transposed into scratch memory, so that each lane has a line of its own.
"""

from typing import Any, NamedTuple

from dwconv.core.stages import Buffer, Softmax, Transpose
from dwconv.cpu.kernels.families import softmax, transpose
from dwconv.cpu.kernels.steps import Step, Task, kernel
from dwconv.cpu.kernels.vector.values import at_most, where

_LONGEST = 64
_BLOCK = 256


class _Job(NamedTuple):
    inward: Any
    across: Any
    outward: Any
    lines: Any
    line_bytes: Any


def steps(stage: Softmax) -> list[Step]:
    """Any other softmax takes its own kernel."""
    if stage.inner > 1 or stage.size > _LONGEST or stage.outer < _BLOCK:
        return softmax.steps(stage)
    block = Buffer(stage.source.dtype, _BLOCK * stage.size)
    (inward,) = transpose.steps(Transpose(1, _BLOCK, stage.size, block, block))
    (across,) = softmax.steps(stage._replace(outer=1, inner=_BLOCK, source=block, target=block))
    (outward,) = transpose.steps(Transpose(1, stage.size, _BLOCK, block, block))
    job = _Job(inward, across, outward, stage.outer, stage.size * block.dtype.itemsize)
    buffers, scratch = (
        (stage.target, stage.source, stage.powers or stage.source),
        2 * _BLOCK * job.line_bytes + across.scratch_bytes,
    )
    return [
        Step(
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
