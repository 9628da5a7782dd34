"""A path: one runtime's way to compute a case, prepared and ready to be timed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.case import Case
from dwconv import QTensor


class Path(NamedTuple):
    name: str
    run: Callable[[], object]
    """All that is timed."""
    result: Callable[[], NDArray[Any]]
    """Runs once, and gives the output in the case's layout."""
    case: Case
    """What is computed. It differs from what was asked where the runtime is faster on an equivalent."""


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """A copy that starts on a cache line, as a runtime's own tensors do."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def with_byte_types(case: Case, x_dtype: str, weights_dtype: str) -> Case:
    """The same real values in other 8-bit types."""

    def offset(tensor: QTensor, dtype: str) -> int:
        return int(np.iinfo(dtype).min - np.iinfo(tensor.dtype).min)

    def shifted(tensor: QTensor, dtype: str) -> QTensor:
        steps = (tensor.values.astype(np.int16) + offset(tensor, dtype)).astype(dtype)
        return QTensor(steps, tensor.scale, tensor.zero_point + offset(tensor, dtype), tensor.axis)

    assert case.out_quant is not None
    return replace(
        case,
        x=shifted(case.x, x_dtype),
        weights=shifted(case.weights, weights_dtype),
        out_quant=(case.out_quant[0], case.out_quant[1] + offset(case.x, x_dtype)),
    )
