"""Picking slices along an axis by their indices."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.activation import IDENTITY
from dwconv.core.checks import check_result_size
from dwconv.core.epilogue import Epilogue
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.operators.spec import Spec, Stages, around
from dwconv.core.stages import Buffer, Gather
from dwconv.core.tensor import TensorInfo, is_float


@dataclass(frozen=True, eq=False)
class GatherSpec(Spec):
    axis: int
    indices: NDArray[np.int64]
    """Flat, and none is negative."""

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        yield Gather(*around(self.input.shape, self.axis), self.indices, x, y)


def gather_spec(x: TensorInfo, indices: NDArray[Any], axis: int) -> GatherSpec:
    if x.dtype.kind not in "biu" and not is_float(x.dtype):
        raise ArgumentTypeError(f"x must hold real numbers, got {x.dtype}")
    if x.quant is not None and x.quant.axis is not None:
        raise ArgumentTypeError(f"x must have one scale and zero point to be gathered, got {x.quant}")
    length, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.size and indices.dtype.kind not in "iu":
        raise ArgumentTypeError(f"indices must be integers, got {indices.dtype}")
    if indices.size and not -length <= int(indices.min()) <= int(indices.max()) < length:
        raise ArgumentValueError(f"indices must lie within {length}, got {indices.min()} to {indices.max()}")
    check_result_size(shape, x.dtype, f"gathering from x {x.shape}")
    places = indices.astype(np.int64).ravel() % length
    return GatherSpec((x,), TensorInfo(shape, x.dtype, x.quant), Epilogue(x.dtype, IDENTITY), axis, places)
