"""dwconv's depthwise convolution inside PyTorch, with autograd. It needs the `torch` extra."""

from dwconv.torch.conversion import convert
from dwconv.torch.functional import conv1d, conv2d

__all__ = ["conv1d", "conv2d", "convert"]
