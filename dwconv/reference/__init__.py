"""The operators in plain NumPy: slow, simple, and what the kernels are tested against."""

from dwconv.ops import depthwise as _depthwise
from dwconv.ops.backends import with_backend as _with_backend

depthwise_conv1d = _with_backend(_depthwise.depthwise_conv1d, "reference")
depthwise_conv2d = _with_backend(_depthwise.depthwise_conv2d, "reference")

__all__ = ["depthwise_conv1d", "depthwise_conv2d"]
