"""The gather kernels. They see only bytes, so all dtypes share them.

Where long runs of the result lie side by side in the input, each run is copied. Otherwise each lane of a
vector picks its own unit of 1, 2 or 4 bytes: by a permute if they all lie within two vectors, and else by
the processor's gather.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dwconv.cpu.codegen.instructions import gather, gather_near
from dwconv.cpu.codegen.memory import load
from dwconv.cpu.codegen.runs import Span, sweep
from dwconv.cpu.codegen.target import TARGET
from dwconv.cpu.codegen.values import F32, I32, U8, U32, at_most, lanes_of
from dwconv.cpu.runtime.command import Command, Task, kernel
from dwconv.ir.stages import Gather

_VECTOR = lanes_of(U8)
_SHORT_RUN = 8
"""With fewer units than this in the average run, gathering them costs less than copying it."""
_LONGEST_RUN = 16 << 10
"""In bytes. Longer ones are cut, so that threads can share them."""
_TASK_UNITS = 2048
_FARTHEST = 2**30
"""The bytes that a lane's int32 offset may span."""
_AHEAD = 1024


class _Runs(NamedTuple):
    """A line is one index of the outer axis. Lengths count bytes."""

    line: Any
    out_line: Any
    count: Any
    starts: Any
    """Where each run of a line starts in the result and in the input, and then where the last one ends."""


class _Lanes(NamedTuple):
    """Short lines go in groups, so that they fill vectors. The result counts units, and the input bytes."""

    group: Any
    total: Any
    out_group: Any
    out_total: Any
    tasks: Any
    """Of one group."""
    offsets: Any
    """Of each unit of a group. For a permute they count units from the vector's entry in `bases`."""
    bases: Any


def commands(stage: Gather) -> list[Command]:
    width, indices = stage.inner * stage.source.dtype.itemsize, stage.indices
    line, out_line = stage.size * width, len(indices) * width
    breaks = np.flatnonzero(np.diff(indices) != 1) + 1
    run = out_line / (len(breaks) + 1)
    if run < _VECTOR and line <= _FARTHEST and stage.outer * line >= 2 * _VECTOR:
        unit = math.gcd(width, 4)
        can_permute = TARGET.byte_permutes or (unit == 4 and TARGET.vector_bits > 128)
        if can_permute and (step := _lanes_step(stage, 4 if unit == 4 else 1, permutes=True)):
            return [step]
        if run < _SHORT_RUN * unit and (step := _lanes_step(stage, unit, permutes=False)):
            return [step]
    edges = np.union1d(breaks * width, np.arange(0, out_line, _LONGEST_RUN))
    starts = np.stack([edges, indices[edges // width] * width + edges % width], axis=1)
    job, tasks = _Runs(line, out_line, len(edges), np.append(starts, out_line)), stage.outer * len(edges)
    cycles = 4 * tasks + stage.outer * out_line / 8
    return [Command("gather_runs", _write_runs, None, job, (stage.target, stage.source), tasks, cycles)]


def _lanes_step(stage: Gather, unit: int, permutes: bool) -> Command | None:
    """None if a permute cannot reach all the inputs of some vector."""
    width, lanes = stage.inner * stage.source.dtype.itemsize, _VECTOR // (unit if permutes else 4)
    line, out_line = stage.size * width, len(stage.indices) * width // unit
    # A power of two of lines ends in a whole vector more often.
    lines = 1 << max(min(_TASK_UNITS // out_line, _FARTHEST // line), 1).bit_length() - 1
    starts = np.add.outer(np.arange(lines) * line, stage.indices * width).astype(I32)
    offsets = np.add.outer(starts, np.arange(0, width, unit, dtype=I32)).ravel()
    offsets = np.pad(offsets, (0, -len(offsets) % lanes), "edge").reshape(-1, lanes)
    bases = offsets.min(axis=1, keepdims=True)
    if permutes:
        offsets = (offsets - bases) // unit
        if offsets.max() >= 2 * lanes:
            return None
        offsets = offsets.astype(U8 if unit == 1 else I32)
    total, per_group = stage.outer * out_line, -(-lines * out_line // _TASK_UNITS)
    job = _Lanes(lines * line, stage.outer * line, lines * out_line, total, per_group, offsets, bases)
    name, cycles = ("gather_near", total * unit / 8) if permutes else ("gather_far", total)
    tasks = -(-stage.outer // lines) * per_group
    return Command(name, _write_lanes, (unit, permutes), job, (stage.target, stage.source), tasks, cycles)


@kernel
def _write_runs(task: Task, _form: None) -> None:
    code, job, (y, x) = task.code, task.job(_Runs), task.buffers(2)
    line, run = code.variable(task.first // job.count), code.variable(task.first % job.count)
    with code.loop(task.first, task.end):
        start, source_start, end = (load(job.starts + 16 * run.value + 8 * word) for word in range(3))
        source, target = x + line.value * job.line + source_start, y + line.value * job.out_line + start

        def copy(span: Span) -> None:
            span.store(target, span.load(source, U8))
            span.prefetch(target + _AHEAD, U8)

        sweep(code, end - start, _VECTOR, copy, 2, narrowest=1)
        code.count_up([(run, job.count)], line)


@kernel
def _write_lanes(task: Task, form: tuple[int, bool]) -> None:
    code, job, (y, x), (unit, permutes) = task.code, task.job(_Lanes), task.buffers(2), form
    lanes = _VECTOR // (unit if permutes else 4)
    with code.loop(task.first, task.end) as index:
        group, first = index // job.tasks, index % job.tasks * _TASK_UNITS
        source, done = x + group * job.group, group * job.out_group + first
        # A load that would pass the end of the input starts earlier, and its lanes make up for that.
        last = at_most(job.total - group * job.group - (2 * _VECTOR if permutes else 4), _FARTHEST).astype(
            I32
        )

        def pick(span: Span) -> None:
            at = first + span.start
            if permutes:
                base, dtype = load(job.bases + at // lanes * 4, I32), U8 if unit == 1 else I32
                start = at_most(base, last)
                picks = load(job.offsets + at * unit, dtype, lanes) + ((base - start) // unit).astype(dtype)
                values = gather_near(source + start.astype("i8"), U8 if unit == 1 else F32, picks, 2)
            else:
                offsets = load(job.offsets + at * 4, I32, lanes)
                starts = at_most(offsets, last)
                values = gather(source, U32, starts, step=1)
                if unit < 4:
                    values = (values >> ((offsets - starts & 3) << 3).view(U32)).astype(f"u{unit}")
            span.store(y + done * unit, values)

        sweep(code, at_most(at_most(job.out_group - first, job.out_total - done), _TASK_UNITS), lanes, pick)
