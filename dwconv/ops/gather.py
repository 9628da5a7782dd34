"""Picking slices along an axis by their indices."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.activation import IDENTITY
from dwconv.core.arguments import axis_of
from dwconv.core.checks import check_result_size
from dwconv.core.epilogue import Epilogue
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.tensor import Tensor, TensorInfo, is_float, on_host
from dwconv.ir.buffers import Buffer
from dwconv.ir.stages import Gather
from dwconv.ops.call import Call, operand
from dwconv.ops.registry import graph_operator
from dwconv.ops.spec import Spec, Stages, around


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


@graph_operator(moves=True, layout="axes")
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Call:
    """np.take, with constant indices."""
    if isinstance(indices, TensorInfo):
        raise ArgumentTypeError("indices must be a constant, got a computed tensor")
    values, places = operand("x", x), on_host(operand("indices", indices).array())
    # The spec is not cached, since the cache would keep any number of indices alive.
    return Call(gather_spec(values.info, places, axis_of("axis", axis, values.info.shape)), [values])
