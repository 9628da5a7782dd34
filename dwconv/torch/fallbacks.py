"""The three passes in PyTorch's own operators, for the transforms that cannot see into ours."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# Users replace the public names with ours, which would then call themselves.
conv1d, conv2d = torch._C._VariableFunctions.conv1d, torch._C._VariableFunctions.conv2d


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work. Both take a custom operator as 0."""
    return bool(torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0)


def _padded(x: Tensor, padding: Sequence[int]) -> Tensor:
    return torch.nn.functional.pad(x, [*padding[2:], *padding[:2]])


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, activation = options
    y = conv2d(_padded(x, padding), weight, bias, stride, 0, dilation, x.shape[1])
    return y if activation is None else getattr(torch.nn.functional, activation.replace("_", ""))(y)


def grad_input(gradient: Tensor, weight: Tensor, shape: Sequence[int], *options: Any) -> Tensor:
    (batch, channels, height, width), (stride, (top, bottom, left, right), dilation, _) = shape, options
    padded = batch, channels, top + height + bottom, left + width + right
    whole = torch.nn.grad.conv2d_input(padded, weight, gradient, stride, 0, dilation, channels)
    return whole.narrow(2, top, height).narrow(3, left, width)


def grad_weights(x: Tensor, gradient: Tensor, shape: Sequence[int], *options: Any) -> tuple[Tensor, Tensor]:
    stride, padding, dilation = options
    of_weight = torch.nn.grad.conv2d_weight(
        _padded(x, padding), shape, gradient, stride, 0, dilation, x.shape[1]
    )
    return of_weight, gradient.sum((0, 2, 3))
