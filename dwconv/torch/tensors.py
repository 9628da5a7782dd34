"""PyTorch's tensors as the kernels' arrays, and new ones for results."""

import ctypes
import mmap
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_HUGE_BYTES = 4 << 20


def is_channels_last(x: Tensor) -> bool:
    _, channels, height, width = x.shape
    return bool(x.stride(1) == 1 and channels > 1 and height * width > 1)


def format_of(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def empty(like: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=format_of(channels_last))


def new_gradients(x: Tensor, weight_shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """For the weight and the bias, in the dtype of the sums."""
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    return x.new_empty(weight_shape, dtype=dtype), x.new_empty(weight_shape[0], dtype=dtype)


def array_of(tensor: Tensor, channels_last: bool = False) -> Any:
    """Of the same memory."""
    if tensor.dtype == torch.bfloat16:
        import ml_dtypes  # which takes long, and few need

        array = tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    else:
        array = tensor.numpy(force=True)
    return array.transpose(0, 2, 3, 1) if channels_last else array


def array_to_fill(tensor: Tensor, channels_last: bool) -> Any:
    """A large one asks for huge pages, as NumPy's do: faults on small pages take as long as a 3x3 layer."""
    if sys.platform == "linux" and tensor.nbytes >= _HUGE_BYTES:
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start, size = ctypes.c_void_p(tensor.data_ptr() + skipped), ctypes.c_size_t(tensor.nbytes - skipped)
        ctypes.pythonapi.madvise(start, size, mmap.MADV_HUGEPAGE)
    return array_of(tensor, channels_last)
