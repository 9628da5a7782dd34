"""OpenCL drivers do not survive a fork: a child that calls one hangs."""

import sys

from dwconv.core.errors import BackendUnavailableError
from dwconv.runtime.system import in_forked_child

is_cut_off = False


def check() -> None:
    if is_cut_off:
        raise BackendUnavailableError(
            "OpenCL cannot be used in a process that was forked after it was loaded: "
            "start workers with multiprocessing's 'spawn' method, or use backend='prefer-gpu' or 'cpu'"
        )


def _after_fork() -> None:
    # The caller may have started a driver through PyOpenCL directly, and nothing tells whether they did.
    global is_cut_off
    is_cut_off = "pyopencl" in sys.modules


in_forked_child(_after_fork)
