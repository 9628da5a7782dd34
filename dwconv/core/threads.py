"""How many threads the CPU backend may use."""

import ctypes
import os

from dwconv.core.arguments import integer

MAX_THREADS = 256
LIMIT = ctypes.c_int64(0)
"""The last answer of `get_num_threads`, where native code can read it. 0 asks for a new one."""

_chosen: int | None = None
_suggested: int | None = None


def set_num_threads(n: int) -> None:
    """Let the CPU backend use up to `n` threads, the caller's included. Results never depend on it."""
    global _chosen
    LIMIT.value = _chosen = integer("n", n, 1, MAX_THREADS)


def get_num_threads() -> int:
    """What `set_num_threads` set, or else the number of CPUs that this process may run on."""
    LIMIT.value = count = _chosen or min(_suggested or len(allowed_cpus()), MAX_THREADS)
    return count


def suggest_threads(n: int) -> None:
    """A framework's own setting, which holds unless `set_num_threads` was called."""
    global _suggested
    if n != _suggested:
        _suggested, LIMIT.value = n, 0


def allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(os.getpid())
    return set(range(os.cpu_count() or 1))
