"""A command on the CPU: a kernel, the job that it reads, and its buffers.

A kernel divides its work into numbered tasks, and is called with a range of them. Any thread may take any
range, and the result is the same.
"""

import functools
import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dwconv.core.aligned import CACHE_LINE
from dwconv.cpu.codegen.code import Code
from dwconv.cpu.codegen.jit import Emitter, compile_all, native
from dwconv.cpu.codegen.memory import Record, load, load_record, store
from dwconv.cpu.codegen.values import F64, I64, U8, DType, Value, where
from dwconv.cpu.runtime import objects
from dwconv.ir.buffers import Buffer
from dwconv.runtime.threads import MAX_THREADS

MAX_BUFFERS = 9
_CYCLES_PER_THREAD = 4000
"""With less to do, a thread costs more than it saves."""
_MEETING_CYCLES, _MOVING_CYCLES = 2000, 8000
_SHORT_PLAN = 4
"""In commands."""


def useful_threads(cycles: float) -> int:
    """How many threads a command of about this many cycles has work for."""
    return max(1, min(int(cycles / _CYCLES_PER_THREAD), MAX_THREADS))


class Head(NamedTuple):
    """The start of a command's record. The kernel's own job follows it."""

    kernel: Any
    tasks: Any
    threads: Any
    scratch_bytes: Any
    """What each thread needs for itself."""
    has_scratch: Any
    """Whether its last buffer is the scratch memory of all its threads. Otherwise that ends the arena."""


class Command:
    """`job` is a tuple of integers, floats, arrays and other commands. The last two go by their addresses."""

    def __init__(
        self,
        name: str,
        kernel: Emitter,
        form: Hashable,
        job: tuple[Any, ...],
        buffers: Sequence[Buffer],
        tasks: int,
        cycles: float,
        scratch_bytes: int = 0,
        most_threads: int | None = None,
    ) -> None:
        """With `most_threads` the scratch memory has a known size, so it is planned as a temporary is."""
        self.name, self.buffers, self.tasks, self.cycles = name, tuple(buffers), tasks, cycles
        self.threads = min(useful_threads(cycles), tasks, most_threads or MAX_THREADS)
        self.scratch_bytes = -(-scratch_bytes // CACHE_LINE) * CACHE_LINE
        self.has_scratch = most_threads is not None
        if self.has_scratch:
            self.buffers += (Buffer(U8, self.threads * self.scratch_bytes),)
        head = Head(0, tasks, self.threads, self.scratch_bytes, self.has_scratch)
        self.record = np.array([*head, *map(word_of, job)], I64)
        self.kernel, self.job = (kernel, form), job
        """The job keeps alive what the record points to."""


def threads_that_pay(commands: Sequence[Command]) -> int:
    """For a whole plan. Its data changes cores wherever one command has other threads than the one before."""
    most = max((command.threads for command in commands), default=1)
    if len(commands) <= _SHORT_PLAN:
        return most
    cycles, useful = np.array([(command.cycles, command.threads) for command in commands]).T

    def cost(limit: int) -> float:
        counts = np.minimum(useful, limit)
        meeting = (counts > 1) * (_MEETING_CYCLES + _CYCLES_PER_THREAD / 16 * counts)
        return float(np.sum(cycles / counts + meeting) + _MOVING_CYCLES * np.count_nonzero(np.diff(counts)))

    return min([*(2**power for power in range((most - 1).bit_length())), most], key=cost)


def make_runnable(commands: Iterable[Command]) -> None:
    """Compiles their kernels and those of their parts, all at once, and puts the addresses in the records."""
    every = list(commands)
    for command in every:
        every += [part for part in command.job if isinstance(part, Command)]
    compile_all(command.kernel for command in every)
    for command in every:
        command.record[0] = native(*command.kernel).address


def word_of(value: Any) -> int:
    """As a record holds it."""
    if isinstance(value, Command):
        value = value.record
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return value.ctypes.data
    return int(struct.unpack("q", struct.pack("d", value))[0] if isinstance(value, float) else value)


def real(word: Value, dtype: DType) -> Value:
    """A float of a job."""
    return word.view(F64).astype(dtype)


class Task(NamedTuple):
    """What a kernel is called with. It is to do the tasks in range(first, end)."""

    code: Code
    record: Value
    frame: Value
    """The addresses of the command's buffers."""
    scratch: Value
    first: Value
    end: Value
    done_before: Value
    """How many tasks just before `first` this thread has done, with nothing else in between."""

    def job(self, fields: type[Record]) -> Record:
        return load_record(self.record + 8 * len(Head._fields), fields)

    def buffers(self, count: int) -> list[Value]:
        return [load(self.frame + 8 * index) for index in range(count)]

    def delegate(
        self,
        command: Value,
        buffers: Sequence[Value],
        tasks: tuple[Value, Value] | None = None,
        scratch: Value | int = 0,
    ) -> None:
        """Do a range of another command's tasks, or all of them."""
        frame, head = self.code.stack(8 * len(buffers)), load_record(command, Head)
        for index, address in enumerate(buffers):
            store(frame + 8 * index, address)
        self.code.call(head.kernel, command, frame, scratch, *(tasks or (0, head.tasks)), 0)


def kernel(write: Callable[[Task, Any], None]) -> Emitter:
    """Makes the emitter of a kernel from a function of its task and its form."""

    @functools.wraps(write)
    def emit(code: Code, form: Any, *arguments: Value) -> None:
        task = Task(code, *arguments)
        with code.when(task.first >= task.end):
            code.finish(0)
        write(task, form)

    return emit


class Run(NamedTuple):
    """What every thread needs to know of a run. It lies on the caller's stack."""

    arrays: Any
    constants: Any
    """Each is the address of a list of NumPy's array objects."""
    scratch: Any
    scratch_bytes: Any
    first_entry: Any
    end_entry: Any
    threads: Any


ENTRY_WORDS = 2 + 2 * MAX_BUFFERS
"""A plan has an entry for each command: its record, its number of buffers, and the `Address` of each."""


def perform(
    code: Code,
    run: Run,
    entry: Value,
    thread: Value | int,
    first: Value | int,
    end: Value,
    done_before: Value | int = 0,
) -> None:
    """Writes the call of an entry's kernel. The caller's references keep the array objects as they are."""
    record, frame = load(entry), code.stack(8 * MAX_BUFFERS)
    with code.loop(0, load(entry + 8)) as index:
        memory, offset = (load(entry + 16 * index + place) for place in (16, 24))
        array = load(where(memory < 0, run.constants - 8 * (memory + 1), run.arrays + 8 * memory))
        store(frame + 8 * index, load(array + objects.DATA) + offset)
    head = load_record(record, Head)
    scratch = where(head.has_scratch > 0, load(frame + 8 * (load(entry + 8) - 1)), run.scratch)
    code.call(head.kernel, record, frame, scratch + head.scratch_bytes * thread, first, end, done_before)
