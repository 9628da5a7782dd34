"""The same values in other arrangements of memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.tensor import Array, QTensor, Tensor


def _sliced(array: NDArray[Any]) -> NDArray[Any]:
    inner = (slice(1, -2),) * array.ndim
    return np.pad(array, (1, 2), constant_values=77)[inner]


def _unaligned(array: NDArray[Any]) -> NDArray[Any]:
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


VIEWS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "contiguous": np.copy,
    "sliced": _sliced,
    "every other": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "transposed": lambda array: np.moveaxis(np.moveaxis(array, -1, -2).copy(), -2, -1),
    "last axis outside": lambda array: np.moveaxis(np.moveaxis(array, -1, 0).copy(), 0, -1),
    "fortran": lambda array: array.copy("F"),
    "unaligned": _unaligned,
}
"""Each gives the same values in new memory, with other strides."""


def mapped(tensor: Tensor, change: Callable[[Array], Array]) -> Tensor:
    """`change` applied to the array of a tensor, quantized or not."""
    if isinstance(tensor, QTensor):
        return QTensor(change(tensor.values), tensor.scale, tensor.zero_point, tensor.axis)
    return change(tensor)
