"""Which OpenCL devices there are, and which of them is the default."""

import functools
import importlib.util
import os
import subprocess
import sys
from typing import Any

from dwconv.core.errors import BackendUnavailableError, DwconvError
from dwconv.gpu import _fork
from dwconv.gpu.kernels.opencl import cl

INSTALL_ADVICE = (
    "install your GPU's OpenCL driver, or for OpenCL on the CPU `apt install pocl-opencl-icd`. "
    "`pip install 'dwconv[pocl]'` also works, given binutils, libc6-dev and libgcc's development files, "
    "but its compiler is too old for some CPUs, such as AMD Zen 5: there, use pocl-opencl-icd"
)

_LAUNCH_ONE_KERNEL = """
import sys, pyopencl as cl
queue = cl.CommandQueue(cl.Context(cl.get_platforms()[int(sys.argv[1])].get_devices()[:1]))
program = cl.Program(queue.context, "kernel void probe(global int *x) { *x = 1; }").build()
program.probe(queue, (1,), None, cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)).wait()
"""


def list_devices() -> tuple[Any, ...]:
    _fork.check()
    return _find_devices()


def default_device() -> Any:
    return named_device("DWCONV_DEVICE", os.environ.get("DWCONV_DEVICE", ""))


def named_device(setting: str, wanted: str) -> Any:
    """By its index or a part of its name. An error names the setting that asked for it."""
    _fork.check()
    return _choose(setting, wanted.strip())


def has_gpu() -> bool:
    """Whether the default device is a real GPU that this process can use."""
    try:
        return _is_working_gpu(default_device())
    except DwconvError:
        return False


def is_gpu(device: Any) -> bool:
    # A simulator claims every type at once.
    return bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU


@functools.cache
def _is_working_gpu(device: Any) -> bool:
    try:
        return is_gpu(device) and bool(cl.Context([device]))
    except cl.Error:
        return False


@functools.lru_cache(maxsize=16)
def _choose(setting: str, wanted: str) -> Any:
    devices = _find_devices()
    if not devices:
        raise BackendUnavailableError(f"no OpenCL device works here: {INSTALL_ADVICE}")
    if wanted.isdecimal() and int(wanted) < len(devices):
        return devices[int(wanted)]
    # A short number is an index; "4090" is part of a name.
    if not (wanted.isdecimal() and len(wanted) < 3):
        for device in devices:
            if wanted.lower() in f"{device.name} {device.platform.name}".lower():
                return device
    known = ", ".join(f"{index}: {device.name.strip()}" for index, device in enumerate(devices))
    raise BackendUnavailableError(
        f"{setting} must be the index or a part of the name of a device ({known}), got {wanted!r}"
    )


@functools.cache
def _find_devices() -> tuple[Any, ...]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return ()
    found = []
    for index, platform in enumerate(platforms):
        try:
            devices = [d for d in platform.get_devices() if d.available and d.compiler_available]
        except cl.Error:  # a driver without its hardware
            continue
        if devices and _can_launch(platform, index):
            found += [device for device in devices if device.endian_little]
    # A driver that is registered twice lists its devices twice.
    return tuple(sorted(dict.fromkeys(found), key=lambda device: not is_gpu(device)))


def _can_launch(platform: Any, index: int) -> bool:
    """PoCL's wheel may not know the CPU, and without the system's linker its first launch aborts."""
    if "Portable Computing" not in platform.name or not importlib.util.find_spec("pocl_binary_distribution"):
        return True
    probe = [sys.executable, "-c", _LAUNCH_ONE_KERNEL, str(index)]
    return subprocess.run(probe, capture_output=True, check=False).returncode == 0
