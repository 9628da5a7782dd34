"""`torch.nn.functional`'s convolutions. Depthwise ones on the CPU run here, and all others in PyTorch."""

from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from dwconv.core.geometry import MAX_PADDING
from dwconv.torch import fallbacks
from dwconv.torch.operators import PLAIN_TYPES, autocast, convolution, result_size

Sizes = int | Sequence[int]
_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv2d`. The result has the memory format of `input`."""
    arguments: Any = (input, weight, bias, stride, padding, dilation, groups)
    result = convolve(2, *arguments)
    return fallbacks.conv2d(*arguments) if result is None else result


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv1d`. The result has its channels last in memory if `input` has."""
    arguments: Any = (input, weight, bias, stride, padding, dilation, groups)
    result = convolve(1, *arguments)
    return fallbacks.conv1d(*arguments) if result is None else result


def convolve(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    activation: str | None = None,
) -> Tensor | None:
    """None for what is left to PyTorch, mistakes included, so that it raises its own errors."""
    tensors = [x, weight] if bias is None else [x, weight, bias]
    if not _are_plain(tensors) or x.dim() - rank not in (1, 2) or weight.dim() != rank + 2:
        return None
    filters = weight.shape[0]
    if (
        not isinstance(groups, (int, Integral))
        or groups != x.shape[-1 - rank]
        or weight.shape[1] != 1
        or filters % groups
        or (bias is not None and bias.shape != (filters,))
    ):
        return None
    is_usual = not torch.compiler.is_compiling() and _are_plain_sizes(
        stride, padding, dilation, tuple(x.shape)
    )
    window = (_known_window if is_usual else _window)(
        x.shape[-rank:], weight.shape[2:], stride, padding, dilation
    )
    if window is None:
        return None
    if torch.is_autocast_enabled("cpu"):
        tensors = [autocast(tensor) for tensor in tensors]
    if not tensors[0].dtype == tensors[1].dtype == tensors[-1].dtype:
        return None
    images, weight, bias = tensors[0], tensors[1], None if bias is None else tensors[2]
    is_batched = x.dim() == rank + 2
    images = images if is_batched else images.unsqueeze(0)
    if rank == 1:
        images, weight = images.unsqueeze(2), weight.unsqueeze(2)
    y: Tensor = convolution(images, weight, bias, *window, activation)
    y = y.squeeze(2) if rank == 1 else y
    return y if is_batched else y.squeeze(0)


def _are_plain(tensors: list[Tensor]) -> bool:
    """Custom operators have no forward-mode or `torch.func` gradients, and ONNX has no names for them."""
    if fallbacks.is_transformed():
        return False
    is_compiling = torch.compiler.is_compiling()
    if torch.jit.is_tracing() or (is_compiling and torch.onnx.is_in_onnx_export()):
        return False
    for tensor in tensors:
        if not (
            (isinstance(tensor, Tensor) if is_compiling else type(tensor) in PLAIN_TYPES)
            and tensor.is_cpu
            and tensor.dtype in _DTYPES
            and tensor.layout == torch.strided
            and not tensor.is_nested
            and tensor.numel() > 0
        ):
            return False
    return True


def _are_plain_sizes(*options: Any) -> bool:
    """Only these can be looked up, since Python takes 1, 1.0 and True for one key."""
    for option in options:
        for each in option if type(option) is tuple else (option,):
            if type(each) is not int and type(each) is not str:
                return False
    return True


def _per_axis(value: Any, rank: int, least: int) -> list[int] | None:
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    values = values * rank if len(values) == 1 else values
    for each in values:
        if not isinstance(each, int) or isinstance(each, bool) or not least <= each <= MAX_PADDING:
            return None
    return values if len(values) == rank else None


def _window(
    sizes: Sequence[int], kernel: Sequence[int], stride: Any, padding: Any, dilation: Any
) -> tuple[list[int], list[int], list[int]] | None:
    """The stride, (top, bottom, left, right) and the dilation, in two dimensions."""
    rank = len(sizes)
    steps, gaps = _per_axis(stride, rank, 1), _per_axis(dilation, rank, 1)
    given = _per_axis(0 if isinstance(padding, str) and padding in ("valid", "same") else padding, rank, 0)
    if steps is None or gaps is None or given is None or (padding == "same" and steps != [1] * rank):
        return None
    sides = [0, 0] * (2 - rank)
    for axis in range(rank):
        total = (kernel[axis] - 1) * gaps[axis] if padding == "same" else 2 * given[axis]
        if result_size(sizes[axis], kernel[axis], steps[axis], total, gaps[axis]) < 1:
            return None
        sides += [total // 2, total - total // 2]
    return [1] * (2 - rank) + steps, sides, [1] * (2 - rank) + gaps


_known_window = lru_cache(maxsize=256)(_window)
