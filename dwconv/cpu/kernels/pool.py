"""Threads for kernels that take tens of microseconds.

The caller publishes a job as one share of chunks for each thread, and works too. A thread starts
with its own share, whose data its cache may still hold, and then takes from the others. The caller
waits only for chunks that were claimed, so a late or missing worker cannot hold it up. Workers spin
for a moment after a job and then sleep, all without the GIL. While one caller has the pool, others
run alone. Inside PyTorch, its OpenMP threads take the workers' part.
"""

import contextlib
import ctypes
import threading
from typing import Any, NamedTuple

from dwconv.core.buffers import CACHE_LINE, aligned_empty
from dwconv.cpu.kernels.jit import native
from dwconv.cpu.kernels.vector import atomics
from dwconv.cpu.kernels.vector.code import Code
from dwconv.cpu.kernels.vector.memory import load, load_record, store
from dwconv.cpu.kernels.vector.values import I64, Value, at_least, where
from dwconv.runtime import system, threads

_CYCLES_PER_THREAD = 4000
"""With less to do, a thread costs more than it saves."""
_CHUNKS_PER_SHARE = 4
_YIELDS_BEFORE_SLEEP = 1000
_PAUSES_BEFORE_YIELD = 200

# Byte offsets in the pool's state. What different threads write has a cache line of its own.
_SYSTEM, _BUSY, _UNFINISHED, _GENERATION, _SEATS = (line * CACHE_LINE for line in range(5))
_TASK = _GENERATION + 8
# Within a thread's seat. The caller has seat 0.
_UNCLAIMED, _AWAKE, _LOCK, _SEAT_BYTES = 0, CACHE_LINE, CACHE_LINE + 8, 2 * CACHE_LINE


def useful_threads(cycles: float) -> int:
    """How many threads a job of about this many cycles has work for."""
    return max(1, min(int(cycles / _CYCLES_PER_THREAD), threads.MAX_THREADS))


class _System(NamedTuple):
    """Addresses."""

    thread_limit: Any
    team: Any
    give_way: Any
    acquire: Any
    release: Any
    own_thread: Any
    member: Any
    """What each thread of the team calls."""


class _Team(NamedTuple):
    caller: Any
    parallel: Any
    thread_number: Any


class Work(NamedTuple):
    """`kernel(job, packed, x, y, first, end)` is to be called over range(tasks)."""

    kernel: Any
    job: Any
    packed: Any
    x: Any
    y: Any
    tasks: Any
    threads: Any


class PoolCode:
    """Writes the use of the pool whose state is at `state`."""

    def __init__(self, code: Code, state: Value) -> None:
        self._code, self._state = code, state
        self._system = load_record(state + _SYSTEM, _System)

    def thread_limit(self) -> Value:
        return load(self._system.thread_limit)

    def is_ready(self, count: Value) -> Value:
        """Whether so many threads, at least one, can start without Python's help."""
        ready = self._code.variable(count.equals(1) | self._is_awake(at_least(count - 1, 0)))
        with self._code.when(~ready.value):
            ready.value = self._has_team()
        return ready.value & (count > 0)

    def run(self, work: Work) -> None:
        code, state = self._code, self._state
        shared = code.variable(work.threads > 1)
        with code.when(shared.value):
            shared.value = atomics.replace(state + _BUSY, 0, 1)
        with code.when(~shared.value):
            code.call(work.kernel, work.job, work.packed, work.x, work.y, 0, work.tasks)
        with code.when(shared.value):
            for index, value in enumerate(work):
                store(state + _TASK + 8 * index, value)
            atomics.publish(state + _UNFINISHED, work.threads * _CHUNKS_PER_SHARE)
            with code.loop(0, work.threads) as thread:
                atomics.publish(self._seat(thread) + _UNCLAIMED, _CHUNKS_PER_SHARE)
            has_team = self._has_team()
            with code.when(has_team):
                # All of the team, since OpenMP would end the threads that a smaller one leaves out.
                code.call(load_record(self._system.team, _Team).parallel, self._system.member, state, 0, 0)
            with code.when(~has_team):
                atomics.add(state + _GENERATION, 1)
                self._take_part(code.constant(0), work.threads)
            spins = code.variable(0)
            with code.repeat(lambda: atomics.read(state + _UNFINISHED) > 0):
                atomics.pause(code)
                spins.value += 1
                with code.when(spins.value > _PAUSES_BEFORE_YIELD):
                    code.call(self._system.give_way)
            atomics.publish(state + _BUSY, 0)

    def serve(self, thread: Value) -> None:
        """A worker's life."""
        code, state, seat = self._code, self._state, self._seat(thread)
        seen, idle = code.variable(-1), code.variable(0)
        with code.repeat(lambda: thread > 0):
            generation = atomics.read(state + _GENERATION)
            wanted = load(state + _TASK + 8 * Work._fields.index("threads"))
            with code.when(~generation.equals(seen.value) & (thread < wanted)):
                self._take_part(thread, wanted)
                idle.value = 0
            seen.value = generation
            # Spinning on `pause` would slow down whatever shares this core, such as PyTorch's threads.
            code.call(self._system.give_way)
            idle.value += 1
            with code.when(idle.value > _YIELDS_BEFORE_SLEEP):
                atomics.publish(seat + _AWAKE, 0)
                code.call(self._system.acquire, load(seat + _LOCK), 1)
                idle.value = 0

    def serve_in_team(self) -> None:
        thread = self._code.call(load_record(self._system.team, _Team).thread_number) & 0xFFFFFFFF
        count = load_record(self._state + _TASK, Work).threads
        with self._code.when(thread < count):
            self._take_chunks(thread, count)

    def _has_team(self) -> Value:
        own, is_compiled = self._code.call(self._system.own_thread), self._system.member > 0
        has_team: Value = own.equals(load_record(self._system.team, _Team).caller) & is_compiled
        return has_team

    def _is_awake(self, thread: Value) -> Value:
        return atomics.read(self._seat(thread) + _AWAKE) > 0

    def _take_part(self, thread: Value, count: Value) -> None:
        code = self._code
        # Waking is a system call, so it spreads as a tree.
        for child in (2 * thread + 1, 2 * thread + 2):
            seat = self._seat(child)
            with (
                code.when(child < count),
                code.when(~self._is_awake(child) & (load(seat + _LOCK) > 0)),
                code.when(atomics.replace(seat + _AWAKE, 0, 1)),
            ):
                code.call(self._system.release, load(seat + _LOCK))
        self._take_chunks(thread, count)

    def _take_chunks(self, thread: Value, count: Value) -> None:
        code, state = self._code, self._state
        with code.loop(thread, thread + count) as turn:
            share = where(turn < count, turn, turn - count)
            unclaimed, done = self._seat(share) + _UNCLAIMED, code.variable(0)
            left = code.variable(atomics.read(unclaimed))
            with code.repeat(lambda: left.value > 0):
                with code.when(atomics.replace(unclaimed, left.value, left.value - 1)):
                    # Only a claim keeps the caller from replacing the work, so it is read after one.
                    work = load_record(state + _TASK, Work)
                    chunk, chunks = (
                        (share + 1) * _CHUNKS_PER_SHARE - left.value,
                        work.threads * _CHUNKS_PER_SHARE,
                    )
                    first, end = (work.tasks * edge // chunks for edge in (chunk, chunk + 1))
                    code.call(work.kernel, work.job, work.packed, work.x, work.y, first, end)
                    done.value += 1
                left.value = atomics.read(unclaimed)
            with code.when(done.value > 0):
                atomics.add(state + _UNFINISHED, -done.value)

    def _seat(self, thread: Value) -> Value:
        return self._state + _SEATS + thread * _SEAT_BYTES


def _write_worker(code: Code, _key: None, state: Value, thread: Value, *_unused: Value) -> None:
    PoolCode(code, state).serve(thread)


def _write_member(code: Code, _key: None, state: Value, *_unused: Value) -> None:
    PoolCode(code, state).serve_in_team()


class _Pool:
    def __init__(self) -> None:
        self._state = aligned_empty(((_SEATS + threads.MAX_THREADS * _SEAT_BYTES) // 8,), I64)
        self.address: int = self._state.ctypes.data
        self._forget_workers()
        system.in_forked_child(self._forget_workers)

    def _forget_workers(self) -> None:
        names = ("PyThread_acquire_lock", "PyThread_release_lock", "PyThread_get_thread_ident")
        shared = map(ctypes.addressof, (threads.LIMIT, threads.TEAM))
        addresses = [*shared, system.yield_function(), *map(system.python_function, names)]
        self._state[:] = 0
        self._state[: len(addresses)] = addresses
        self._workers: list[threading.Thread] = []
        self._cpus: set[int] = set()
        self._lock = threading.Lock()

    def make_ready(self, useful: int) -> None:
        """Start the workers that a job of `useful` threads may need, on the CPUs that the process has now."""
        wanted, cpus = min(useful, threads.get_num_threads()), system.allowed_cpus()
        if wanted > 1 and threads.TEAM[0] == threading.get_ident():
            self._state[_System._fields.index("member")] = native(_write_member).address
            return
        with self._lock:
            with contextlib.suppress(RuntimeError):  # no more threads: the others do their shares
                while len(self._workers) + 1 < wanted:
                    self._start_worker(len(self._workers) + 1)
                    self._cpus = set()
            if cpus != self._cpus:
                self._cpus = cpus
                for worker in self._workers:
                    system.confine(worker, cpus)

    @system.uninterrupted()
    def _start_worker(self, thread: int) -> None:
        # Python's own locks can be waited on from native code, on every system.
        lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
        ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
        seat = (_SEATS + thread * _SEAT_BYTES) // 8
        self._state[seat + _AWAKE // 8], self._state[seat + _LOCK // 8] = 1, lock
        serve = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(native(_write_worker).address)
        worker = threading.Thread(
            target=serve, args=(self.address, thread), name=f"dwconv-{thread}", daemon=True
        )
        worker.start()
        self._workers.append(worker)


POOL = _Pool()
