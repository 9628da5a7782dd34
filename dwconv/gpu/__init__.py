"""The operators on an OpenCL device, and the means to move tensors there and back."""

from typing import Any as _Any

from dwconv.core.errors import BackendUnavailableError as _BackendUnavailableError
from dwconv.core.tensor import Tensor as _Tensor
from dwconv.gpu import _fork  # noqa: F401  (must watch for forks before OpenCL is first used)
from dwconv.ops import conversion as _conversion
from dwconv.ops import convolution as _convolution
from dwconv.ops import depthwise as _depthwise
from dwconv.ops import elementwise as _elementwise
from dwconv.ops import gradients as _gradients
from dwconv.ops import normalization as _normalization
from dwconv.ops import spatial as _spatial
from dwconv.ops.backends import kernels as _kernels
from dwconv.ops.backends import with_backend as _with_backend

activation = _with_backend(_elementwise.activation, "gpu")
add = _with_backend(_elementwise.add, "gpu")
batch_norm = _with_backend(_normalization.batch_norm, "gpu")
concatenate = _with_backend(_elementwise.concatenate, "gpu")
conv2d = _with_backend(_convolution.conv2d, "gpu")
depthwise_conv1d = _with_backend(_depthwise.depthwise_conv1d, "gpu")
depthwise_conv2d = _with_backend(_depthwise.depthwise_conv2d, "gpu")
depthwise_conv2d_grad_input = _with_backend(_gradients.depthwise_conv2d_grad_input, "gpu")
depthwise_conv2d_grad_weights = _with_backend(_gradients.depthwise_conv2d_grad_weights, "gpu")
fully_connected = _with_backend(_convolution.fully_connected, "gpu")
local_response_norm = _with_backend(_normalization.local_response_norm, "gpu")
mean = _with_backend(_spatial.mean, "gpu")
multiply = _with_backend(_elementwise.multiply, "gpu")
normalize_planar_yuv = _with_backend(_normalization.normalize_planar_yuv, "gpu")
pool2d = _with_backend(_spatial.pool2d, "gpu")
requantize = _with_backend(_conversion.requantize, "gpu")
resize = _with_backend(_spatial.resize, "gpu")
softmax = _with_backend(_normalization.softmax, "gpu")
subtract = _with_backend(_elementwise.subtract, "gpu")
winograd_filter_transform = _with_backend(_convolution.winograd_filter_transform, "gpu")
winograd_input_transform = _with_backend(_convolution.winograd_input_transform, "gpu")
winograd_output_transform = _with_backend(_convolution.winograd_output_transform, "gpu")


def devices() -> list[_Any]:
    """Every usable `pyopencl.Device`, GPUs first. Empty where there is no OpenCL driver.

    The first is the default. `DWCONV_DEVICE` picks another, by its index here or a part of its name.
    """
    try:
        kernels = _kernels("gpu")
    except _BackendUnavailableError:  # PyOpenCL does not load without an OpenCL library
        return []
    return list(kernels.list_devices())


def to_device(x: _Tensor, queue: _Any = None) -> _Tensor:
    """`x` as a `pyopencl.array.Array`, or as a `QTensor` of one, on `queue` or else the default device.

    A host array is copied, in C order. A tensor that is already in the queue's context is not.
    """
    return _kernels("gpu").to_device(x, queue)


def to_host(y: _Tensor) -> _Tensor:
    """`y` as a NumPy array, or as a `QTensor` of one. It waits for the work that `y` depends on."""
    return _kernels("gpu").to_host(y)


__all__ = [
    "activation",
    "add",
    "batch_norm",
    "concatenate",
    "conv2d",
    "depthwise_conv1d",
    "depthwise_conv2d",
    "depthwise_conv2d_grad_input",
    "depthwise_conv2d_grad_weights",
    "devices",
    "fully_connected",
    "local_response_norm",
    "mean",
    "multiply",
    "normalize_planar_yuv",
    "pool2d",
    "requantize",
    "resize",
    "softmax",
    "subtract",
    "to_device",
    "to_host",
    "winograd_filter_transform",
    "winograd_input_transform",
    "winograd_output_transform",
]
