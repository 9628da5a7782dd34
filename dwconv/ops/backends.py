"""Which backend runs a call. Kernels are imported only here, and only when first needed."""

import functools
import inspect
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from dwconv.core.arguments import choice
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError, BackendUnavailableError
from dwconv.runtime.system import import_whole

BACKENDS = ("auto", "prefer-gpu", "gpu", "cpu", "reference")


@functools.cache
def kernels(backend: str) -> ModuleType:
    """A backend's kernels package. Its BUILDERS table maps each spec type to a builder."""
    return import_whole(f"dwconv.{backend}.kernels")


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
        return bool(kernels("gpu").has_gpu())
    except BackendUnavailableError:  # PyOpenCL does not load without an OpenCL library
        return False


def with_backend(operator: Callable[..., Any], backend: str) -> Callable[..., Any]:
    """The operator with `backend` bound, as `dwconv.<backend>` offers it."""

    @functools.wraps(operator)
    def bound(*args: Any, **options: Any) -> Any:
        if "backend" in options:
            raise ArgumentTypeError(f"dwconv.{backend}.{operator.__name__} takes no backend argument")
        return operator(*args, backend=backend, **options)

    signature = inspect.signature(operator)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "backend"]
    bound.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    bound.__module__ = f"dwconv.{backend}"  # where pickle looks for it
    return bound
