"""How many threads the CPU backend may use."""

import os

from dwconv.core.arguments import integer

MAX_THREADS = 256

_chosen: int | None = None


def set_num_threads(n: int) -> None:
    """Let the CPU backend use up to `n` threads, the caller's included. Results never depend on it."""
    global _chosen
    _chosen = integer("n", n, 1, MAX_THREADS)


def get_num_threads() -> int:
    """What `set_num_threads` set, or else the number of CPUs that this process may run on."""
    return _chosen or min(len(allowed_cpus()), MAX_THREADS)


def allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(os.getpid())
    return set(range(os.cpu_count() or 1))
