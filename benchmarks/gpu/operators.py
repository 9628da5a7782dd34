"""Times full convolutions and LRN on the default OpenCL device, against PyTorch with cuDNN and TF32 off."""

import argparse
import statistics
from dataclasses import replace
from typing import Any

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

import dwconv
from benchmarks.case import Case, agrees, values, with_values
from benchmarks.gpu.clock import Clock
from benchmarks.layers import Layer
from benchmarks.other_layers import OTHER_SUITES, DenseCase


def ours(clock: Clock, case: Case, batch: int) -> tuple[str, float]:
    """The kernel and its µs. The batch repeats the case's image."""
    expected = case.run("reference")
    x = dwconv.gpu.to_device(with_values(case.x, values(case.x).repeat(batch, 0)))
    kernel, run = replace(case, x=x).prepared("gpu")
    if not agrees(dwconv.gpu.to_host(run()[-1:]), expected):
        raise AssertionError(f"{kernel} differs from the reference")
    return kernel, clock.device_time(run)


def pytorch(layer: Layer, dtype: str, batch: int) -> float:
    """In its faster layout."""
    from benchmarks.gpu import cudnn

    cases = [layer.case(dtype, layout) for layout in ("NHWC", "NCHW")]
    calls = (
        cudnn.convolution(case, batch, True) if isinstance(case, DenseCase) else cudnn.response(case, batch)
        for case in cases
    )
    return min(map(cudnn.time_graph, calls))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.operators", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=OTHER_SUITES, default=list(OTHER_SUITES))
    parser.add_argument("--dtype", choices=("float32", "float16", "int8"), default="float32")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--no-pytorch", action="store_true", help="for a GPU without CUDA")
    args = parser.parse_args()
    clock = Clock(dwconv.gpu.to_device(np.zeros(1)).queue)
    for suite in (name for name in args.suites if name != "lrn" or args.dtype != "int8"):
        rows: list[dict[str, Any]] = []
        for layer in tqdm(OTHER_SUITES[suite], suite, disable=None):
            kernel, time = ours(clock, layer.case(args.dtype), args.batch)
            rows.append({"layer": layer.name, "kernel": kernel, "dwconv, µs": time})
            if args.dtype != "int8" and not args.no_pytorch:
                theirs = pytorch(layer, args.dtype, args.batch)
                rows[-1] |= {"PyTorch, µs": theirs, "ratio": theirs / time}
        print(f"### {suite}\n", tabulate(rows, "keys", "github", floatfmt=".2f"), sep="\n")
        if "ratio" in rows[0]:
            print(f"\nGeometric mean: {statistics.geometric_mean(row['ratio'] for row in rows):.2f}\n")


if __name__ == "__main__":
    main()
