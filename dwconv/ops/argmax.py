"""The place of the largest value along an axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dwconv.core.activation import IDENTITY
from dwconv.core.arguments import axis_of, flag, numpy_dtype
from dwconv.core.checks import BYTES, check_operand
from dwconv.core.epilogue import Epilogue
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.tensor import Tensor, TensorInfo
from dwconv.ir.buffers import Buffer
from dwconv.ir.stages import ArgMax, Transpose
from dwconv.ops.call import Call, call_of, operand
from dwconv.ops.registry import graph_operator
from dwconv.ops.spec import Spec, Stages, around

_MANY_LINES = 16


@dataclass(frozen=True, eq=False)
class ArgMaxSpec(Spec):
    axis: int

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        outer, size, inner = around(self.input.shape, self.axis)
        # The kernels give each lane a line of its own.
        if inner == 1 and outer >= _MANY_LINES and size > 1:
            turned = Buffer(x.dtype, x.size)
            yield Transpose(1, outer, size, x, turned)
            x, outer, inner = turned, 1, outer
        yield ArgMax(outer, size, inner, x, y)


def argmax_spec(x: TensorInfo, axis: int, keepdims: bool, dtype: np.dtype[Any]) -> ArgMaxSpec:
    if x.dtype not in BYTES or x.quant is not None:
        check_operand("x", x)
    if dtype not in (np.int32, np.int64):
        raise ArgumentTypeError(f"dtype must be int32 or int64, got {dtype}")
    if not 0 < x.shape[axis] < 2**31:
        raise ArgumentValueError(f"axis must have from 1 to 2**31 - 1 values, got {x.shape[axis]}")
    shape = (*x.shape[:axis], *[1] * keepdims, *x.shape[axis + 1 :])
    return ArgMaxSpec((x,), TensorInfo(shape, dtype), Epilogue(dtype, IDENTITY), axis)


@graph_operator(layout="axes")
def argmax(x: Tensor, axis: int, *, keepdims: bool = False, dtype: DTypeLike = "int64") -> Call:
    values = operand("x", x)
    options = (
        axis_of("axis", axis, values.info.shape),
        flag("keepdims", keepdims),
        numpy_dtype("dtype", dtype),
    )
    return call_of(argmax_spec, [values], *options)
