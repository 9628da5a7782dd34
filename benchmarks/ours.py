"""dwconv's CPU backend, through its public API on ordinary NumPy arrays."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import dwconv
from benchmarks.case import Case, values
from benchmarks.paths import Path

FUNCTION = "function"


def paths(case: Case, threads: int) -> Iterator[Path]:
    """The layer, named after its kernel, and then the function."""
    dwconv.set_num_threads(threads)
    layer, y = case.layer("cpu"), np.empty(case.output.shape, case.output.dtype)
    run = partial(layer, case.x, out=y)
    yield Path(layer.prepare(case.x).kernel, run, lambda: values(run()), case)
    call = partial(case.function, case.x, case.weights, case.bias, backend="cpu", **case.options)
    yield Path(FUNCTION, call, lambda: values(call()), case)
