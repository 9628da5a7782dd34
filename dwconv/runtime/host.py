"""What the CPU and the reference have in common as the place of a model."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.aligned import aligned_empty
from dwconv.core.tensor import TensorInfo
from dwconv.runtime.packing import PackedWeights

_BYTE = np.dtype(np.uint8)


def allocate(nbytes: int) -> NDArray[np.uint8]:
    return aligned_empty((nbytes,), _BYTE)


class Host:
    largest_allocation = sys.maxsize
    chaining: Any = None
    packed = PackedWeights(lambda values: values)

    def empty(self, info: TensorInfo) -> NDArray[Any]:
        return aligned_empty(info.shape, info.dtype)

    def receive(self, array: NDArray[Any], is_lent: bool = False) -> NDArray[Any]:
        return np.asarray(array, order="C")

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def finish(self) -> None:
        """Nothing is left running."""

    def trim(self, everything: bool = False) -> None:
        """The host has no pool."""
