"""Hold this machine's backends against the reference, on random depthwise convolutions."""

import argparse
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, NamedTuple

from tabulate import tabulate
from tqdm import tqdm

import dwconv
from dwconv.cli.info import describe_cpu
from dwconv.core.arguments import integer
from dwconv.core.errors import ArgumentValueError
from dwconv.core.tensor import Tensor
from dwconv.testing.case import Kernel
from dwconv.testing.check import MAX_SEED, check_cases
from dwconv.testing.data import BYTES, FLOATS
from dwconv.testing.drawing import seeded_cases
from dwconv.testing.everything import everything
from dwconv.testing.features import parse_features
from dwconv.testing.oracle import convolve


class _Target(NamedTuple):
    backend: str
    device: str
    driver: str
    kernel: Kernel
    dtypes: tuple[str, ...] = FLOATS + BYTES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=("all", "cpu", "gpu"), default="all")
    parser.add_argument(
        "--device", help="an OpenCL device's index or a part of its name (default: DWCONV_DEVICE, else each)"
    )
    parser.add_argument(
        "--examples", type=int, default=100, help="for each device; most compile a kernel (default: 100)"
    )
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other cases (default: 0)")


def run(args: argparse.Namespace) -> int:
    count, seed = integer("--examples", args.examples, 1), integer("--seed", args.seed, 0, MAX_SEED)
    if args.backend == "cpu" and args.device is not None:
        raise ArgumentValueError("--device names an OpenCL device, so --backend must be gpu or all, got cpu")
    targets, notes = [] if args.backend == "gpu" else [_cpu()], []
    if args.backend != "cpu":
        try:
            targets += _opencl_devices(args.device)
        except dwconv.BackendUnavailableError as error:
            if args.backend == "gpu" or args.device is not None or dwconv.gpu.devices():
                raise
            notes.append(f"gpu was skipped, since {error}")

    rows, failures = [], []
    for target in targets:
        failure = _verify(target, count, seed)
        rows.append([target.backend, target.device, target.driver, "FAILED" if failure else "passed"])
        if failure:
            failures.append(f"{target.backend}, {target.device}\n{failure}")
        if "float64" not in target.dtypes:
            notes.append(f"{target.backend} has no float64, so that was left out")
    print(f"dwconv {dwconv.__version__}: {count} example{'s' * (count > 1)} each, seed {seed}")
    print(tabulate(rows, ["backend", "device", "driver", "result"], disable_numparse=True))
    for text in (*notes, *failures):
        print(f"\n{text}")
    return int(bool(failures))


def convolve_on_device(index: int, x: Tensor, weights: Tensor, **options: Any) -> Tensor:
    """Host tensors on one of `dwconv.gpu.devices()`. The script of a failure imports this."""
    with _chosen(str(index)):
        return convolve("gpu", x, weights, **options)


def _verify(target: _Target, count: int, seed: int) -> str | None:
    """The report of a failure, if there is one."""
    features = parse_features(everything(target.dtypes))
    with tqdm(seeded_cases(features, count, seed), target.backend, count, leave=False, disable=None) as cases:
        try:
            check_cases(target.kernel, features, cases)
        except AssertionError as error:
            return str(error)
    return None


def _cpu() -> _Target:
    driver = f"numba {version('numba')}, llvmlite {version('llvmlite')}"
    return _Target("cpu", describe_cpu().removeprefix("on "), driver, functools.partial(convolve, "cpu"))


def _opencl_devices(wanted: str | None) -> list[_Target]:
    # Kernels are imported on use, so that `dwconv --help` loads no OpenCL.
    from dwconv.gpu.runtime.discovery import named_device

    setting = "DWCONV_DEVICE" if wanted is None else "--device"
    wanted = os.environ.get(setting, "") if wanted is None else wanted
    chosen = named_device(setting, wanted)
    return [
        _Target(
            f"gpu {index}",
            device.name.strip(),
            f"{device.platform.name.strip()} {device.driver_version.strip()}",
            functools.partial(convolve_on_device, index),
            tuple(name for name in FLOATS + BYTES if name != "float64" or "cl_khr_fp64" in device.extensions),
        )
        for index, device in enumerate(dwconv.gpu.devices())
        if device == chosen or not wanted.strip()
    ]


@contextmanager
def _chosen(device: str) -> Iterator[None]:
    """Host tensors go to the default device, and only this variable changes which that is."""
    before = os.environ.get("DWCONV_DEVICE")
    os.environ["DWCONV_DEVICE"] = device
    try:
        yield
    finally:
        if before is None:
            del os.environ["DWCONV_DEVICE"]
        else:
            os.environ["DWCONV_DEVICE"] = before
