"""Maps that each write a part of every row of one target, taking turns on a band that the cache holds."""

from typing import Any, NamedTuple

import numpy as np

from dwconv.cpu.codegen.memory import load
from dwconv.cpu.runtime.command import MAX_BUFFERS, Command, Task, kernel

_BAND_BYTES = 16 << 10


class _Job(NamedTuple):
    bands: Any
    parts: Any
    table: Any
    """Each part's record and its number of tasks."""


def in_bands(commands: list[Command]) -> list[Command]:
    """Each has the target and one source."""
    return [
        _joined(commands[first : first + MAX_BUFFERS - 1])
        for first in range(0, len(commands), MAX_BUFFERS - 1)
    ]


def _joined(parts: list[Command]) -> Command:
    target, sources = parts[0].buffers[0], [part.buffers[1] for part in parts]
    size = sum(source.size for source in sources) * target.dtype.itemsize
    table = np.array([(part.record.ctypes.data, part.tasks) for part in parts], np.int64)
    bands = min(-(-size // _BAND_BYTES), 2**24)
    # The parts follow the job only so that their records live as long as it does.
    name = "+".join(dict.fromkeys(part.name for part in parts))
    return Command(
        name, _write, None, (*_Job(bands, len(parts), table), *parts), (target, *sources), bands, size / 8
    )


@kernel
def _write(task: Task, _form: None) -> None:
    code, job, (y,) = task.code, task.job(_Job), task.buffers(1)
    with code.loop(task.first, task.end) as band, code.loop(0, job.parts) as part:
        command, tasks, x = (
            load(job.table + 16 * part),
            load(job.table + 16 * part + 8),
            load(task.frame + 8 + 8 * part),
        )
        task.delegate(command, (y, x), (tasks * band // job.bands, tasks * (band + 1) // job.bands))
