"""One launch of a shared kernel: its record of numbers, its buffers, and scratch memory for each thread."""

import functools
import struct
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.buffers import CACHE_LINE, aligned_empty
from dwconv.core.stages import Buffer
from dwconv.cpu.kernels import objects
from dwconv.cpu.kernels.jit import Emitter, native
from dwconv.cpu.kernels.pool import POOL, PoolCode, Work, useful_threads
from dwconv.cpu.kernels.vector import atomics
from dwconv.cpu.kernels.vector.code import Code
from dwconv.cpu.kernels.vector.memory import Record, load, load_record, store
from dwconv.cpu.kernels.vector.values import F64, I64, U8, DType, Value, at_least, at_most
from dwconv.runtime import threads
from dwconv.runtime.system import python_function

MAX_BUFFERS = 8
_CLAIMS = threads.MAX_THREADS * CACHE_LINE
"""A workspace starts with a word for each slot of scratch memory, which is 0 while the slot is free."""
_MOST_KEPT_BYTES = 32 << 20


class _Head(NamedTuple):
    """The start of a step's record. The kernel's own job follows it."""

    kernel: Any
    tasks: Any
    useful_threads: Any
    scratch_bytes: Any
    pool: Any
    release_gil: Any
    acquire_gil: Any
    make_bool: Any


class Step:
    """`job` is a tuple of integers, floats and arrays, which the kernel gets by their addresses."""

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
    ) -> None:
        self.name, self.buffers, self.tasks = name, tuple(buffers), tasks
        self._threads = min(useful_threads(cycles), tasks)
        self.scratch_bytes = -(-scratch_bytes // CACHE_LINE) * CACHE_LINE
        head = _Head(native(kernel, form).address, tasks, self._threads, self.scratch_bytes, *_system())
        self.record = np.array([*head, *map(_word, job)], I64)
        self._referred_to = job

    def run(self, *arrays: NDArray[Any]) -> None:
        """They are dense, and stand for `buffers`."""
        try_launch, launch = _launchers()
        workspace = self.record
        if self.scratch_bytes:
            slots = min(self._threads, threads.LIMIT.value or threads.get_num_threads())
            workspace = _workspace(_CLAIMS + slots * self.scratch_bytes)
        if not try_launch(self.record, workspace, *arrays):
            POOL.make_ready(self._threads)
            launch(self.record, workspace, *arrays)

    def bind(self, *arrays: NDArray[Any]) -> tuple[Callable[[], bool], Callable[[], None]]:
        """A native call that may decline, and the call of `run`."""
        quick = functools.partial(_launchers()[0], self.record, self.record, *arrays)
        return bool if self.scratch_bytes else quick, functools.partial(self.run, *arrays)


def _word(value: Any) -> int:
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return value.ctypes.data
    if isinstance(value, Step):
        return value.record.ctypes.data
    return int(struct.unpack("q", struct.pack("d", value))[0] if isinstance(value, float) else value)


@functools.cache
def _system() -> tuple[int, ...]:
    return POOL.address, *map(
        python_function, ("PyEval_SaveThread", "PyEval_RestoreThread", "PyBool_FromLong")
    )


@functools.cache
def _launchers() -> tuple[Callable[..., bool], Callable[..., bool]]:
    return objects.builtin(_write_launcher, ["may decline"]), objects.builtin(_write_launcher, [])


_kept = threading.local()


def _workspace(size: int) -> NDArray[np.uint8]:
    """Each calling thread keeps its own."""
    memory: NDArray[np.uint8] | None = getattr(_kept, "workspace", None)
    if memory is None or len(memory) < size:
        memory = aligned_empty((size,), U8)
        memory[:_CLAIMS] = 0
        if size <= _MOST_KEPT_BYTES:
            _kept.workspace = memory
    return memory


class Task(NamedTuple):
    """What a kernel is called with. It is to do the tasks in range(first, end)."""

    code: Code
    record: Value
    frame: Value
    scratch: Value
    first: Value
    end: Value

    def job(self, fields: type[Record]) -> Record:
        return load_record(self.record + 8 * len(_Head._fields), fields)

    def buffers(self, count: int) -> list[Value]:
        return [load(self.frame + 8 * index) for index in range(count)]

    def delegate(
        self,
        step: Value,
        buffers: Sequence[Value],
        tasks: tuple[Value, Value] | None = None,
        scratch: Value | None = None,
    ) -> None:
        """Do a range of another step's tasks, or all of them."""
        frame, head = self.code.stack(8 * len(buffers)), load_record(step, _Head)
        for index, address in enumerate(buffers):
            store(frame + 8 * index, address)
        workspace = 0 if scratch is None else scratch - _CLAIMS
        self.code.call(head.kernel, step, frame, workspace, 0, *(tasks or (0, head.tasks)))


def real(word: Value, dtype: DType) -> Value:
    """A float of a job."""
    return word.view(F64).astype(dtype)


def kernel(write: Callable[[Task, Any], None]) -> Emitter:
    """Makes the emitter of a step's kernel, which holds a slot of scratch memory while it runs."""

    @functools.wraps(write)
    def emit(
        code: Code,
        form: Any,
        record: Value,
        frame: Value,
        workspace: Value,
        slots: Value,
        first: Value,
        end: Value,
    ) -> None:
        head, slot = load_record(record, _Head), code.variable(0)
        with code.when(first >= end):
            code.finish(0)
        with code.when(slots > 0):
            # A thread's own share of the tasks leads it to the slot that its cache may still hold.
            slot.value = first * slots // head.tasks
            with code.repeat(lambda: ~atomics.replace(workspace + slot.value * CACHE_LINE, 0, 1)):
                atomics.pause(code)
                slot.value = (slot.value + 1) % slots
        write(
            Task(code, record, frame, workspace + _CLAIMS + slot.value * head.scratch_bytes, first, end), form
        )
        with code.when(slots > 0):
            atomics.publish(workspace + slot.value * CACHE_LINE, 0)

    return emit


def _write_launcher(
    code: Code, _key: None, bound: Value, arguments: Value, count: Value, *_unused: Value
) -> None:
    """Takes a record, a workspace and the arrays. Bound to a list that is not empty, it declines
    while the workers are not ready.
    """
    frame = code.stack(8 * (2 + MAX_BUFFERS))
    with code.loop(0, 8 * count, 8) as at:
        store(frame + at, load(load(arguments + at) + objects.DATA))
    record, workspace = load(frame), load(frame + 8)
    head = load_record(record, _Head)
    pool = PoolCode(code, head.pool)
    sharing = at_most(head.useful_threads, pool.thread_limit())
    is_ready = pool.is_ready(sharing)
    with code.when((head.useful_threads > 1) & ~is_ready & (load(bound + objects.LIST_SIZE) > 0)):
        code.finish(code.call(head.make_bool, 0))
    slots = code.variable(0)
    with code.when(head.scratch_bytes > 0):
        size = load(load(load(arguments + 8) + objects.SHAPE))
        slots.value = at_most((size - _CLAIMS) // head.scratch_bytes, at_least(sharing, 1))
    python_thread = code.call(head.release_gil)
    pool.run(Work(head.kernel, record, frame + 16, workspace, slots.value, head.tasks, sharing))
    code.call(head.acquire_gil, python_thread)
    code.finish(code.call(head.make_bool, 1))
