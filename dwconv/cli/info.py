"""Show what dwconv runs on here: the CPU's vectors and the OpenCL devices."""

import argparse
import platform
from importlib.metadata import PackageNotFoundError, version

from tabulate import tabulate

import dwconv


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(args: argparse.Namespace) -> int:
    libraries = ", ".join(f"{name} {_version(name)}" for name in ("numpy", "numba", "pyopencl"))
    print(f"dwconv {dwconv.__version__} on Python {platform.python_version()}, {libraries}")
    print(f"\ncpu: {describe_cpu()}")
    try:
        print(f"\ngpu: {describe_gpu()}")
    except dwconv.BackendUnavailableError as error:
        print(f"\ngpu: {error}")
    rows = [
        [index, device.name, device.platform.name, device.driver_version, device.global_mem_size >> 20]
        for index, device in enumerate(dwconv.gpu.devices())
    ]
    if rows:
        print(tabulate(rows, ["DWCONV_DEVICE", "device", "platform", "driver", "MiB"], disable_numparse=True))
        _print_unused_devices()
    return 0


def _print_unused_devices() -> None:
    from dwconv.gpu.runtime.discovery import build_failure, left_out

    for device in dwconv.gpu.devices():
        if failure := build_failure(device):
            print(f'{device.name.strip()} builds nothing, so "prefer-gpu" does not use it: {failure}')
    for line in left_out():
        print(line)


def _version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return "missing"


def describe_cpu() -> str:
    # Kernels are imported on use, so that `dwconv --help` loads no compiler.
    from dwconv.cpu.codegen.target import TARGET

    threads = dwconv.get_num_threads()
    vectors = f"{TARGET.vector_bits}-bit vectors ({TARGET.description})"
    return f"on {TARGET.cpu_name}, {vectors}, {threads} thread{'s' * (threads > 1)}"


def describe_gpu() -> str:
    """Raises BackendUnavailableError, which says what to install, if there is no device."""
    from dwconv.gpu.runtime.discovery import default_device, is_gpu

    device = default_device()
    return f"on {device.name.strip()}{'' if is_gpu(device) else ', an OpenCL device that is not a GPU'}"
