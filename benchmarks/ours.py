"""dwconv's CPU backend, on ordinary NumPy arrays."""

from collections.abc import Iterator
from functools import partial

import dwconv
from benchmarks.case import Case, values
from benchmarks.paths import Path

FUNCTION = "function"


def paths(case: Case, threads: int) -> Iterator[Path]:
    """The prepared call, named after its kernel, and then the function."""
    dwconv.set_num_threads(threads)
    kernel, run = case.prepared("cpu")
    yield Path(kernel, run, lambda: values(run()), case)
    call = partial(case.call, "cpu")
    yield Path(FUNCTION, call, lambda: values(call()), case)
