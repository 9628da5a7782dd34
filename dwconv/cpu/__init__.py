"""The operators on the CPU, as Numba kernels."""

from dwconv.ops import conversion as _conversion
from dwconv.ops import convolution as _convolution
from dwconv.ops import depthwise as _depthwise
from dwconv.ops import elementwise as _elementwise
from dwconv.ops import gradients as _gradients
from dwconv.ops import normalization as _normalization
from dwconv.ops import spatial as _spatial
from dwconv.ops.backends import with_backend as _with_backend

activation = _with_backend(_elementwise.activation, "cpu")
add = _with_backend(_elementwise.add, "cpu")
batch_norm = _with_backend(_normalization.batch_norm, "cpu")
concatenate = _with_backend(_elementwise.concatenate, "cpu")
conv2d = _with_backend(_convolution.conv2d, "cpu")
depthwise_conv1d = _with_backend(_depthwise.depthwise_conv1d, "cpu")
depthwise_conv2d = _with_backend(_depthwise.depthwise_conv2d, "cpu")
depthwise_conv2d_grad_input = _with_backend(_gradients.depthwise_conv2d_grad_input, "cpu")
depthwise_conv2d_grad_weights = _with_backend(_gradients.depthwise_conv2d_grad_weights, "cpu")
fully_connected = _with_backend(_convolution.fully_connected, "cpu")
local_response_norm = _with_backend(_normalization.local_response_norm, "cpu")
mean = _with_backend(_spatial.mean, "cpu")
multiply = _with_backend(_elementwise.multiply, "cpu")
normalize_planar_yuv = _with_backend(_normalization.normalize_planar_yuv, "cpu")
pool2d = _with_backend(_spatial.pool2d, "cpu")
requantize = _with_backend(_conversion.requantize, "cpu")
resize = _with_backend(_spatial.resize, "cpu")
softmax = _with_backend(_normalization.softmax, "cpu")
subtract = _with_backend(_elementwise.subtract, "cpu")
winograd_filter_transform = _with_backend(_convolution.winograd_filter_transform, "cpu")
winograd_input_transform = _with_backend(_convolution.winograd_input_transform, "cpu")
winograd_output_transform = _with_backend(_convolution.winograd_output_transform, "cpu")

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
    "winograd_filter_transform",
    "winograd_input_transform",
    "winograd_output_transform",
]
