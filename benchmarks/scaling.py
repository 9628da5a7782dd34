"""How time grows with threads and with size, beside a copy of the same bytes. Needs none of the peers."""

import argparse
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

import dwconv
from benchmarks import ours
from benchmarks.case import Case, agrees, values, with_values
from benchmarks.layers import Layer
from benchmarks.timing import in_turn

_BATCH = 32
_THREADED = [
    (Layer(56, 144, 3), "float32"),
    (Layer(56, 144, 3), "uint8"),
    (Layer(28, 240, 5), "float32"),
    (Layer(56, 96, 7), "float32"),
]
_GROWN = Layer(112, 96, 3)


def threads_table(most: int) -> str:
    counts = sorted({most, *(2**power for power in range(most.bit_length()))})
    rows = []
    for layer, dtype in tqdm(_THREADED, "threads"):
        case = layer.case(dtype, batch=_BATCH)
        run, times = _checked(case), {}
        for threads in counts:
            dwconv.set_num_threads(threads)
            times[threads], copy = _beside_a_copy(run, case.bytes_moved, threads)
            rates = (case.bytes_moved / time / 1e3 for time in (times[threads], copy))
            rows.append([layer.name, dtype, threads, times[threads] / 1e3, times[1] / times[threads], *rates])
    headers = ["layer", "dtype", "threads", "ms", "speed-up", "GB/s", "copy, GB/s"]
    return f"### Threads, batch {_BATCH}\n\n{_table(headers, rows)}"


def size_table() -> str:
    larger = replace(_GROWN, size=round(_GROWN.size * 10**0.5))
    rows = []
    for dtype in tqdm(("float32", "uint8"), "sizes"):
        times = []
        for layer, batch in ((_GROWN, 2), (_GROWN, 20), (larger, 2)):
            case = layer.case(dtype, batch=batch)
            times.append(np.array(_beside_a_copy(_checked(case), case.bytes_moved, threads=1)))
            sizes = [case.bytes_moved / 1e6, _extra_bytes(case) / 1e6]
            rows.append([layer.name, dtype, batch, *times[-1] / 1e3, *times[-1] / times[0], *sizes])
    headers = [
        "layer",
        "dtype",
        "batch",
        "ms",
        "copy, ms",
        "growth",
        "copy's growth",
        "MB in and out",
        "extra MB",
    ]
    return f"### Ten times the batch or the area, 1 thread\n\n{_table(headers, rows)}"


def _checked(case: Case) -> Callable[[], object]:
    """The layer on one thread. Only its last image is checked, since the reference is slow."""
    layer = next(ours.paths(case, threads=1))
    last = replace(case, x=with_values(case.x, values(case.x)[-1:]))
    if not agrees(layer.result()[-1:], last.run("reference")):
        raise AssertionError(f"{layer.name} differs from the reference on {case.x.shape}")
    return layer.run


def _beside_a_copy(run: Callable[[], object], bytes_moved: int, threads: int) -> tuple[float, float]:
    targets, sources = np.ones((2, threads, bytes_moved // (2 * threads)), np.uint8)
    with ThreadPoolExecutor(threads) as pool:
        times = in_turn({"ours": run, "copy": lambda: list(pool.map(np.copyto, targets, sources))})
    return times["ours"], times["copy"]


def _extra_bytes(case: Case) -> int:
    """The most that a function call holds at once beyond its result."""
    tracemalloc.start()
    result = case.run("cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return int(peak - result.nbytes)


def _table(headers: list[str], rows: list[list[Any]]) -> str:
    """Markdown without a library, so that this runs on a borrowed machine that has only Numba and tqdm."""
    cells = [[f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *cells])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--threads", type=int, default=dwconv.get_num_threads(), help="the most to try")
    print(threads_table(parser.parse_args().threads), size_table(), sep="\n\n")


if __name__ == "__main__":
    main()
