"""The kernel of a chain. It follows a list of steps for each band, and leaves each step to another kernel."""

from typing import Any, NamedTuple

from dwconv.core.aligned import CACHE_LINE
from dwconv.cpu.codegen.memory import load, load_record, store
from dwconv.cpu.codegen.values import U8, lanes_of, where
from dwconv.cpu.runtime.command import MAX_BUFFERS, Head, Task, kernel

SCRATCH = -1
"""In place of the index of one of the chain's buffers."""
SLACK = CACHE_LINE
"""Rows are moved in whole vectors, past their end."""


class Place(NamedTuple):
    """Of a step's buffer."""

    buffer: Any
    offset: Any
    image_stride: Any


class Job(NamedTuple):
    bands: Any
    """Of one image."""
    starts: Any
    """Offsets in `steps`. A band has a list for starting afresh, and one for following the band before."""
    steps: Any
    """A step is a command's record, its number of buffers, and their places.

    Without a record it moves rows in the scratch memory. Then it is 0, the bytes, the target and the source.
    """
    own_scratch: Any
    """Where that of the steps starts."""


@kernel
def write_kernel(task: Task, _form: None) -> None:
    code, job, frame = task.code, task.job(Job), task.code.stack(8 * MAX_BUFFERS)
    with code.loop(task.first, task.end) as index:
        image, band = index // job.bands, index % job.bands
        goes_on = (band > 0) & (index + task.done_before > task.first)
        starts = job.starts + 16 * band + where(goes_on, code.constant(8), 0)
        step, end = code.variable(job.steps + load(starts)), job.steps + load(starts + 8)
        with code.repeat(lambda: step.value < end):
            at = step.value
            record, count = load(at), load(at + 8)
            with code.when(record.equals(0)):
                target, source = (task.scratch + load(at + offset) for offset in (16, 24))
                with code.loop(0, count, lanes_of(U8)) as offset:
                    store(target + offset, load(source + offset, U8, lanes_of(U8)))
                step.value = at + 32
            with code.when(~record.equals(0)):
                with code.loop(0, count) as number:
                    place = load_record(at + 16 + 24 * number, Place)
                    is_inner = place.buffer.equals(SCRATCH)
                    start = where(
                        is_inner, task.scratch, load(task.frame + 8 * where(is_inner, 0, place.buffer))
                    )
                    store(frame + 8 * number, start + place.offset + image * place.image_stride)
                head = load_record(record, Head)
                code.call(head.kernel, record, frame, task.scratch + job.own_scratch, 0, head.tasks, 0)
                step.value = at + 16 + 24 * count
