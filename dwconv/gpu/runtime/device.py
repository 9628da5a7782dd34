"""One OpenCL device in one context: its limits, its programs and its buffers."""

import functools
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.cache import BoundedCache
from dwconv.core.errors import DeviceError
from dwconv.gpu.runtime.discovery import defect_of, is_gpu
from dwconv.gpu.runtime.opencl import build, cl, set_null
from dwconv.runtime.packing import PackedWeights

_LLVMPIPE_TURNS = 60_000
"""Mesa 22.3's llvmpipe silently ends a work-item's loops after 65535 turns. Short loops take the rest."""


class Source(NamedTuple):
    """A program: its files in order, and its build options. The last file names its kernel."""

    files: tuple[str, ...]
    """Their paths within `dwconv/gpu`, without the suffix."""
    defines: tuple[tuple[str, object], ...]
    prelude: str = ""
    """Definitions that are too long for a build option."""

    @classmethod
    def of(cls, files: tuple[str, ...], defines: Mapping[str, object], prelude: str = "") -> "Source":
        return cls(files, tuple(sorted(defines.items())), prelude)

    @property
    def name(self) -> str:
        return self.files[-1].rpartition("/")[2]

    @property
    def text(self) -> str:
        return self.prelude + "".join(f'#line 1 "{name}.cl"\n{_read(name)}' for name in self.files)


class _Constant(cl.Buffer):  # type: ignore[misc]
    """Unlike its base, it takes weak references."""


class Device:
    def __init__(self, context: Any, device: Any) -> None:
        self.context = context
        self.cl_device = device
        self.name: str = device.name.strip()
        if defect := defect_of(device):  # a caller's own queue has not been through discovery
            raise self.failure("be used", defect)
        self.driver: str = device.driver_version.strip()
        self.is_gpu = is_gpu(device)
        self.compute_units: int = device.max_compute_units
        self.max_group: int = min(device.max_work_group_size, device.max_work_item_sizes[0])
        self.local_bytes: int = device.local_mem_size
        self.max_allocation: int = device.max_mem_alloc_size
        extensions = device.extensions.split()
        self.has_float64 = "cl_khr_fp64" in extensions
        self.has_command_buffers = "cl_khr_command_buffer" in extensions
        self.has_fma = bool(device.single_fp_config & cl.device_fp_config.FMA)
        self.has_clock: bool = device.profiling_timer_resolution > 0
        self.holds_arguments = "rusticl" in device.platform.name
        """In Rusticl 22.3 a kernel keeps its last buffers alive, so they are taken out after each launch."""
        self._is_llvmpipe = self.name.startswith("llvmpipe")
        self.most_turns = _LLVMPIPE_TURNS if self._is_llvmpipe else None
        """How often a work-item's loops may turn in all, if there is a limit."""
        self.ptx = 0
        """NVIDIA's compute capability times ten, where its instructions are used."""
        if "cl_nv_device_attribute_query" in extensions and "NVIDIA" in device.platform.name:
            self.ptx = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
        self.builds = 0
        self._programs: BoundedCache[Source, Any] = BoundedCache(512)
        self.prepared: BoundedCache[Any, Any] = BoundedCache(512)
        """The listings of single operators. Kept here, they release the context when the device goes."""
        self.packed = PackedWeights(self.upload)
        self._building = threading.Lock()
        self._helpers: dict[Source, Any] = {}
        self._launching = threading.Lock()

    @property
    def has_tensor_cores(self) -> bool:
        """Those whose instructions mma.cl uses, which came with NVIDIA's Ampere."""
        return self.ptx >= 80

    def kernel(self, source: Source) -> Any:
        """A new kernel object, whose arguments are its owner's alone. The program is built once."""
        # Making a kernel also runs PyOpenCL's code generator, which is not safe from several threads.
        with self._building, self.failing_to(f"build the {source.name} kernel"):
            program = self._programs.get(source) or self._programs.add(source, self._build(source))
            return cl.Kernel(program, source.name)

    def run(self, source: Source, queue: Any, count: int, wait_for: list[Any], *arguments: Any) -> Any:
        """Enqueue a helper kernel that strides over `count` items. Its arguments are buffers or bytes."""
        kernel = self._helpers.get(source) or self._helpers.setdefault(source, self.kernel(source))
        with self._launching, self.failing_to(f"launch the {source.name} kernel"):
            for index, argument in enumerate(arguments):
                kernel.set_arg(index, argument)
            group = self.group_limit(kernel, 128)
            groups = min(-(-count // group), 64 * self.compute_units)
            self.check_turns(source.name, count // (groups * group))
            event = cl.enqueue_nd_range_kernel(queue, kernel, (groups * group,), (group,), None, wait_for)
            if self.holds_arguments:
                for index, argument in enumerate(arguments):
                    if not isinstance(argument, bytes):
                        set_null(kernel, index)
            return event

    def group_limit(self, kernel: Any, wanted: int) -> int:
        # Rusticl 22.3 answers 32 for every kernel, even one that requires more. llvmpipe has no such limit.
        if self._is_llvmpipe:
            return min(wanted, self.max_group)
        limit: int = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.cl_device)
        return min(wanted, limit, self.max_group)

    def has_local_memory_for(self, kernel: Any) -> bool:
        needed: int = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, self.cl_device)
        return needed <= self.local_bytes

    def _build(self, source: Source) -> Any:
        self.builds += 1
        if not self.ptx:
            return self._compile(source, 0)
        try:
            return self._compile(source, self.ptx)
        except cl.Error as error:
            program = self._compile(source, 0)
            warnings.warn(f"{self.name} refuses inline PTX, so portable code is used: {error}", stacklevel=2)
            self.ptx = 0
            return program

    def _compile(self, source: Source, ptx: int) -> Any:
        defines = [f"-D{name}={value}" for name, value in (*source.defines, ("PTX", ptx))]
        defines += [] if self.has_fma else ["-DSLOW_FMA"]
        return build(self.context, self.cl_device, source.text, *defines)

    def upload(self, values: NDArray[Any]) -> Any:
        """A read-only buffer with a copy of `values`. OpenCL has no empty buffers."""
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        with self.failing_to(f"allocate {values.nbytes} bytes of weights"):
            return _Constant(self.context, flags, hostbuf=values if values.size else np.zeros(1))

    def check_allocation(self, nbytes: int) -> None:
        if nbytes > self.max_allocation:
            raise self.failure(f"allocate {nbytes} bytes", f"its limit is {self.max_allocation} in one piece")

    def check_turns(self, kernel: str, turns: int) -> None:
        if self.most_turns is not None and turns > self.most_turns:
            cause = f"it cuts long loops short, and this one has {turns} turns; use backend='cpu'"
            raise self.failure(f"run the {kernel} kernel", cause)

    def check_dtype(self, dtype: np.dtype[Any]) -> None:
        if dtype == np.float64 and not self.has_float64:
            raise self.failure("take x", "it has no float64; use float32 or backend='cpu'")

    def failure(self, action: str, cause: object) -> DeviceError:
        return DeviceError(f"{self.name} could not {action}: {cause}")

    @contextmanager
    def failing_to(self, action: str) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            raise self.failure(action, error) from error


@functools.cache
def _read(name: str) -> str:
    return resources.files("dwconv.gpu").joinpath(f"{name}.cl").read_text(encoding="utf-8")
