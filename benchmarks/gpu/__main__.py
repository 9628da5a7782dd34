"""Times dwconv's OpenCL kernels against PyTorch with cuDNN, on the default OpenCL device."""

import argparse
import functools
import itertools
import json
import multiprocessing
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import dwconv
from benchmarks.gpu import measure, report
from benchmarks.gpu.batches import Batches
from benchmarks.gpu.clock import Clock
from benchmarks.layers import SUITES

DTYPES = ("float32", "float16", "uint8", "int8")
HOST_LAYER = SUITES["mobilenet"][2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--layouts", nargs="+", choices=("NHWC", "NCHW"), default=("NHWC", "NCHW"))
    parser.add_argument("--batches", nargs="+", type=int, default=[64, 1])
    parser.add_argument(
        "--host-batches", nargs="*", type=int, default=[1, 8, 64, 256], help="for host arrays"
    )
    parser.add_argument("--no-pytorch", action="store_true", help="for a GPU without CUDA")
    parser.add_argument("--save", type=Path, help="write the figures to this JSON file")
    parser.add_argument("--load", nargs="+", type=Path, help="report saved figures instead; later files win")
    parser.add_argument("--chart", type=Path, help="draw the largest batch to this PNG file")
    args = parser.parse_args()

    results = report.merged([json.loads(path.read_bytes()) for path in args.load or ()])
    try:
        if not args.load:
            run(args, list(itertools.product(args.batches, args.suites)), results)
    finally:  # a run that is interrupted keeps what it has measured
        if args.save:
            args.save.write_text(json.dumps(results, indent=1), encoding="utf-8")
    print(report.tables(results))
    if args.chart:
        report.draw(results, args.chart)


def run(args: argparse.Namespace, rounds: list[tuple[int, str]], results: dict[str, Any]) -> None:
    """A round is a batch size and a suite."""
    kinds = list(itertools.product(args.dtypes, args.layouts))
    wanted = defaultdict(list)
    for batch, suite in rounds:
        for layer, kind in itertools.product(SUITES[suite], kinds):
            wanted[layer, *kind].append(batch)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        # The last suites have the slowest references.
        futures = {key: pool.submit(measure.prepare, *key, wanted[key]) for key in reversed(wanted)}
        if not args.no_pytorch:
            from benchmarks.gpu import cudnn

            results |= cudnn.describe()
        prepared = {key: future.result() for key, future in tqdm(futures.items(), "building", disable=None)}

    clock = Clock(dwconv.gpu.to_device(np.zeros(1)).queue)
    device, batches = clock.queue.device, Batches(clock.queue)
    results["device"] = f"{device.name.strip()}, driver {device.driver_version}"
    results["launch"] = measure.launch_costs(clock)
    case, expected, _ = measure.prepare(HOST_LAYER, "float32", "NHWC", [])
    results["host"] = [
        {"batch": n, **measure.host_to_host(clock, case, expected, n)} for n in args.host_batches
    ]

    copy_time = functools.cache(clock.copy_time)
    cases = [
        (batch, suite, layer, *kind) for batch, suite in rounds for layer in SUITES[suite] for kind in kinds
    ]
    for batch, suite, layer, dtype, layout in tqdm(cases, "timing", disable=None):
        case, expected, evenly_padded = prepared[layer, dtype, layout]
        nbytes = case.bytes_moved // measure.IMAGES * batch
        row = {"suite": suite, "layer": layer.name, "dtype": dtype, "layout": layout, "batch": batch}
        row |= {"bytes": nbytes, **measure.on_device(clock, batches, case, expected, batch)}
        if dtype.startswith("float") and args.no_pytorch:
            row["copy"] = copy_time(nbytes)
        elif dtype.startswith("float"):
            row |= {"copy": cudnn.time_copy(nbytes), **measure.pytorch(case, evenly_padded, batch)}
            if nbytes > results["L2 bytes"]:
                row["OpenCL copy"] = copy_time(nbytes)
        results["rows"].append(row)


if __name__ == "__main__":
    main()
