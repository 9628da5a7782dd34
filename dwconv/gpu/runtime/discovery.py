"""Which OpenCL devices there are, and which of them is the default."""

import contextlib
import functools
import importlib.util
import os
import re
import subprocess
import sys
from typing import Any

from dwconv.core.errors import BackendUnavailableError, DwconvError
from dwconv.gpu import _fork
from dwconv.gpu.runtime.opencl import cl

INSTALL_ADVICE = (
    "install your GPU's OpenCL driver, or for OpenCL on the CPU `apt install pocl-opencl-icd`. "
    "`pip install 'dwconv[pocl]'` also works, given binutils, libc6-dev and libgcc's development files, "
    "but its compiler is too old for some CPUs, such as AMD Zen 5: there, use pocl-opencl-icd"
)

_SMALLEST_PROGRAM = "kernel void probe(global long *x) { *x *= *x; }"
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


def defect_of(device: Any) -> str | None:
    """What the device's own description says that it lacks for the kernels."""
    if not device.available:
        return "it is not available"
    if not device.compiler_available:
        return "its driver has no compiler"
    if not device.endian_little:
        return "it is big-endian"
    # OpenCL 1.0 does not know this query.
    language = "OpenCL C 1.0" if device.version.startswith("OpenCL 1.0") else device.opencl_c_version
    if tuple(map(int, re.findall(r"\d+", language)[:2])) < (1, 2):
        return f"the kernels need OpenCL C 1.2, and it has {language.strip()}"
    if device.profile.strip() != "FULL_PROFILE" and "cles_khr_int64" not in device.extensions.split():
        return "the kernels need 64-bit integers, which it lacks"
    return None


@functools.cache
def build_failure(device: Any) -> str | None:
    """The driver's words, if it cannot open the device or build the smallest program for it."""
    try:
        cl.Program(cl.Context([device]), _SMALLEST_PROGRAM).build(["-cl-std=CL1.2"])
    except cl.Error as error:
        return " ".join(str(error).split())
    return None


def left_out() -> list[str]:
    """A sentence for each device that is not listed, with the reason."""
    return [f"{device.name.strip()} is left out: {defect}" for device, defect in _survey().items() if defect]


@functools.cache
def _is_working_gpu(device: Any) -> bool:
    return is_gpu(device) and not build_failure(device)


@functools.lru_cache(maxsize=16)
def _choose(setting: str, wanted: str) -> Any:
    devices = _find_devices()
    if not devices:
        raise BackendUnavailableError(
            f"no OpenCL device works here: {'. '.join([INSTALL_ADVICE, *left_out()])}"
        )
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


def _find_devices() -> tuple[Any, ...]:
    usable = [device for device, defect in _survey().items() if not defect]
    return tuple(sorted(usable, key=lambda device: not is_gpu(device)))


@functools.cache
def _survey() -> dict[Any, str | None]:
    """Every device, once even if its driver is registered twice, and what keeps it from being used."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return {}
    found: dict[Any, str | None] = {}
    for index, platform in enumerate(platforms):
        with contextlib.suppress(cl.Error):  # a driver without its hardware
            devices = platform.get_devices()
            broken = None if _can_launch(platform, index) else "its driver cannot build and launch a kernel"
            found |= {device: defect_of(device) or broken for device in devices}
    return found


def _can_launch(platform: Any, index: int) -> bool:
    """PoCL's wheel may not know the CPU, and without the system's linker its first launch aborts."""
    if "Portable Computing" not in platform.name or not importlib.util.find_spec("pocl_binary_distribution"):
        return True
    probe = [sys.executable, "-c", _LAUNCH_ONE_KERNEL, str(index)]
    return subprocess.run(probe, capture_output=True, check=False).returncode == 0
