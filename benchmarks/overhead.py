"""What a call costs apart from its arithmetic: Python's share on a tiny input, and the first call."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

from tabulate import tabulate

from benchmarks import ours
from benchmarks.layers import SUITES, Layer
from benchmarks.timing import in_turn

_DTYPES = ("float32", "uint8", "int8")
_TINY = Layer(4, 8, 3)
_FIRST_CALLS = f"""
from time import perf_counter

import numpy

start = perf_counter()
import dwconv

print(perf_counter() - start)
from benchmarks.layers import Layer

for layer in {SUITES["mobilenet"][2]}, {SUITES["mobilenet"][4]}, {SUITES["efficientnet"][1]}:
    case = layer.case({{dtype!r}})
    start = perf_counter()
    case.run("cpu")
    print(perf_counter() - start)
"""


def call_table() -> str:
    rows = []
    for dtype in _DTYPES:
        case = _TINY.case(dtype)
        layer, function = ours.paths(case, threads=1)
        allocating = case.layer("cpu")
        runs: dict[str, Callable[[], object]] = {
            "layer(x, out=y)": layer.run,
            "layer(x)": partial(allocating, case.x),
            "function": function.run,
        }
        rows.append({"dtype": dtype, **in_turn(runs, rounds=20)})
    return f"### A call on {_TINY.name}, µs\n\n{tabulate(rows, 'keys', 'github', floatfmt='.1f')}"


def first_call_table() -> str:
    rows = []
    for dtype in _DTYPES:
        with tempfile.TemporaryDirectory() as cache:
            for process in ("cold", "second process"):
                command = [sys.executable, "-c", _FIRST_CALLS.format(dtype=dtype)]
                times = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}).split()
                rows.append([dtype, process, *(1000 * float(time) for time in times)])
    headers = [
        "dtype",
        "cache",
        "import dwconv",
        "first call, with Numba's import",
        "new shape",
        "new kernel",
    ]
    return f"### First calls, ms\n\n{tabulate(rows, headers, 'github', floatfmt='.0f')}"


if __name__ == "__main__":
    print(call_table(), first_call_table(), sep="\n\n")
