"""The operators on an OpenCL device, and the means to move tensors there and back."""

from typing import Any as _Any

from dwconv.core.tensor import Tensor as _Tensor
from dwconv.gpu import _fork  # noqa: F401  (must watch for forks before OpenCL is first used)
from dwconv.ops import depthwise as _depthwise
from dwconv.ops.backends import kernels as _kernels
from dwconv.ops.backends import with_backend as _with_backend

depthwise_conv1d = _with_backend(_depthwise.depthwise_conv1d, "gpu")
depthwise_conv2d = _with_backend(_depthwise.depthwise_conv2d, "gpu")


def devices() -> list[_Any]:
    """Every usable `pyopencl.Device`, GPUs first. Empty where there is no OpenCL driver.

    The first is the default. `DWCONV_DEVICE` picks another, by its index here or a part of its name.
    """
    return list(_kernels("gpu").list_devices())


def to_device(x: _Tensor, queue: _Any = None) -> _Tensor:
    """`x` as a `pyopencl.array.Array`, or as a `QTensor` of one, on `queue` or else the default device.

    A host array is copied, in C order. A tensor that is already in the queue's context is not.
    """
    return _kernels("gpu").to_device(x, queue)


def to_host(y: _Tensor) -> _Tensor:
    """`y` as a NumPy array, or as a `QTensor` of one. It waits for the work that `y` depends on."""
    return _kernels("gpu").to_host(y)


__all__ = ["depthwise_conv1d", "depthwise_conv2d", "devices", "to_device", "to_host"]
