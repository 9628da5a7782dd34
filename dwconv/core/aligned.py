"""Aligned memory on the host."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.errors import OutOfMemoryError

CACHE_LINE = 64
_BYTE = np.dtype(np.uint8)
_first_byte: Any = ctypes.c_char.from_buffer


def aligned_empty(
    shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...] | None = None
) -> NDArray[Any]:
    """A dense array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * dtype.itemsize
    try:
        memory = np.empty(size + CACHE_LINE, _BYTE)
    except MemoryError as error:
        raise OutOfMemoryError(f"no memory for {size} bytes: a {dtype} array of shape {shape}") from error
    return np.ndarray(shape, dtype, memory, -ctypes.addressof(_first_byte(memory)) % CACHE_LINE, strides)
