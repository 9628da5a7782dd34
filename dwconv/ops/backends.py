"""Which backend runs a call. Kernels are imported only here, and only when first needed."""

import functools
import os
from types import ModuleType

from dwconv.core.arguments import choice
from dwconv.core.errors import ArgumentValueError, BackendUnavailableError
from dwconv.runtime.system import import_whole

BACKENDS = ("auto", "prefer-gpu", "gpu", "cpu", "reference")


@functools.cache
def load_backend(name: str) -> ModuleType:
    return import_whole(f"dwconv.{name}.backend")


def resolve(backend: str, on_device: bool) -> str:
    """Turn any `backend` argument into "cpu", "gpu" or "reference"."""
    if on_device:
        if backend in ("cpu", "reference"):
            raise ArgumentValueError(
                f"backend must be 'gpu', 'prefer-gpu' or 'auto' when x is on a device, got {backend!r}: "
                "move x with dwconv.gpu.to_host"
            )
        return "gpu"
    if backend == "auto":
        backend = choice("DWCONV_BACKEND", os.environ.get("DWCONV_BACKEND") or "auto", BACKENDS)
    if backend == "prefer-gpu":
        return "gpu" if _has_gpu() else "cpu"
    return "cpu" if backend == "auto" else backend


def _has_gpu() -> bool:
    try:
        return bool(load_backend("gpu").has_gpu())
    except BackendUnavailableError:  # PyOpenCL does not load without an OpenCL library
        return False
