"""The operators on an OpenCL device."""

from dwconv.ops import depthwise as _depthwise
from dwconv.ops.backends import with_backend as _with_backend

depthwise_conv1d = _with_backend(_depthwise.depthwise_conv1d, "gpu")
depthwise_conv2d = _with_backend(_depthwise.depthwise_conv2d, "gpu")

__all__ = ["depthwise_conv1d", "depthwise_conv2d"]
