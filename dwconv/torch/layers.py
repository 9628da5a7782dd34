"""What `convert` turns depthwise layers into. They add no state to PyTorch's own."""

from typing import Any

import torch
from torch import Tensor, nn

from dwconv.torch.functional import convolve


def convolve_as(
    layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None = None
) -> Tensor | None:
    """With the layer's options. None for what is left to PyTorch."""
    padding = layer.padding
    if layer.padding_mode != "zeros":
        if not isinstance(x, Tensor) or not x.is_cpu:  # torch.fx passes proxies
            return None
        x, padding = torch.nn.functional.pad(x, layer._reversed_padding_repeated_twice, layer.padding_mode), 0
    return convolve(
        len(layer.kernel_size),
        x,
        weight,
        bias,
        layer.stride,
        padding,
        layer.dilation,
        layer.groups,
        activation,
    )


class DepthwiseConv2d(nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        result = convolve_as(self, input, weight, bias)
        return super()._conv_forward(input, weight, bias) if result is None else result


class DepthwiseConv1d(nn.Conv1d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        result = convolve_as(self, input, weight, bias)
        return super()._conv_forward(input, weight, bias) if result is None else result


OURS: dict[type, Any] = {nn.Conv1d: DepthwiseConv1d, nn.Conv2d: DepthwiseConv2d}
"""Pickles of version 0.1.0 name these classes by this module."""
