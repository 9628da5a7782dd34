"""Times dwconv's OpenCL kernels against PyTorch with cuDNN, on the default OpenCL device."""

import argparse
import functools
import itertools
import json
import multiprocessing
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
HOST_LAYER, HOST_BATCHES = SUITES["mobilenet"][2], (1, 8, 64, 256)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--layouts", nargs="+", choices=("NHWC", "NCHW"), default=("NHWC", "NCHW"))
    parser.add_argument("--batches", nargs="+", type=int, default=[64, 1])
    parser.add_argument("--no-pytorch", action="store_true", help="for a GPU without CUDA")
    parser.add_argument("--save", type=Path, help="write the figures to this JSON file")
    parser.add_argument("--load", type=Path, help="report saved figures instead of measuring")
    parser.add_argument("--chart", type=Path, help="draw the largest batch to this PNG file")
    args = parser.parse_args()

    results = json.loads(args.load.read_bytes()) if args.load else {"rows": [], "launch": {}, "host": []}
    try:
        if not args.load:
            run(args, results)
    finally:  # a run that is interrupted keeps what it has measured
        if args.save:
            args.save.write_text(json.dumps(results, indent=1), encoding="utf-8")
    print(report.tables(results))
    if args.chart:
        report.draw(results, args.chart)


def run(args: argparse.Namespace, results: dict[str, Any]) -> None:
    layers = [(suite, layer) for suite in args.suites for layer in SUITES[suite]]
    variants = list(itertools.product(layers, args.dtypes, args.layouts))
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(measure.prepare, layer, *kind, args.batches) for (_, layer), *kind in variants]
        prepared = [future.result() for future in tqdm(futures, "building", disable=None)]

    clock = Clock(dwconv.gpu.to_device(np.zeros(1)).queue)
    device, batches = clock.queue.device, Batches(clock.queue)
    results["device"] = f"{device.name.strip()}, driver {device.driver_version}"
    copy_time = functools.cache(clock.copy_time)
    for ((suite, layer), dtype, layout), (case, expected, evenly_padded) in zip(
        tqdm(variants, "timing", disable=None), prepared, strict=True
    ):
        for batch in args.batches:
            nbytes = case.bytes_moved // measure.IMAGES * batch
            row = {"suite": suite, "layer": layer.name, "dtype": dtype, "layout": layout, "batch": batch}
            row |= {"bytes": nbytes, **measure.on_device(clock, batches, case, expected, batch)}
            if dtype.startswith("float"):
                row["OpenCL copy"] = copy_time(nbytes)
            if dtype.startswith("float") and not args.no_pytorch:
                from benchmarks.gpu import cudnn

                row |= {"CUDA copy": cudnn.time_copy(nbytes), **measure.pytorch(case, evenly_padded, batch)}
            results["rows"].append(row)

    case, expected, _ = measure.prepare(HOST_LAYER, "float32", "NHWC", [])
    results["launch"] = measure.launch_costs(clock)
    results["host"] = [{"batch": n, **measure.host_to_host(clock, case, expected, n)} for n in HOST_BATCHES]


if __name__ == "__main__":
    main()
