"""The operators on an OpenCL device, and the means to move tensors there and back."""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from dwconv.core.errors import BackendUnavailableError as _BackendUnavailableError
from dwconv.core.tensor import Tensor as _Tensor
from dwconv.gpu import _fork  # noqa: F401  (must watch for forks before OpenCL is first used)
from dwconv.ops.backends import load_backend as _load_backend
from dwconv.ops.registry import bound_to as _bound_to


def devices() -> list[_Any]:
    """Every usable `pyopencl.Device`, GPUs first. Empty where there is no OpenCL driver.

    The first is the default. `DWCONV_DEVICE` picks another, by its index here or a part of its name.
    """
    try:
        backend = _load_backend("gpu")
    except _BackendUnavailableError:  # PyOpenCL does not load without an OpenCL library
        return []
    return list(backend.list_devices())


def to_device(x: _Tensor, queue: _Any = None) -> _Tensor:
    """`x` as a `pyopencl.array.Array`, or as a `QTensor` of one, on `queue` or else the default device.

    A host array is copied, in C order. A tensor that is already in the queue's context is not.
    """
    return _load_backend("gpu").to_device(x, queue)


def to_host(y: _Tensor) -> _Tensor:
    """`y` as a NumPy array, or as a `QTensor` of one. It waits for the work that `y` depends on."""
    return _load_backend("gpu").to_host(y)


_functions = _bound_to("gpu")
globals().update(_functions)
__all__ = sorted([*_functions, "devices", "to_device", "to_host"])

if _TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...
