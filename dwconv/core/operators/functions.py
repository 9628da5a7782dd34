"""The functions of single elements that only graphs have, and the arg-max."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dwconv.core.activation import IDENTITY
from dwconv.core.checks import BYTES, FLOATS, Ending, check_operand, refuse_bfloat16
from dwconv.core.epilogue import Epilogue, scaled_by
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.operators.elementwise import arithmetic_spec
from dwconv.core.operators.spec import Spec, Stages, around
from dwconv.core.quantization import Quantization
from dwconv.core.stages import ArgMax, Buffer, Finish, Transpose, broadcast_map, flat_map
from dwconv.core.tensor import TensorInfo

_MANY_LINES = 16


@dataclass(frozen=True, eq=False)
class FunctionSpec(Spec):
    """Of floats, which are broadcast."""

    function: str

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        sources = [(buffer, info.shape) for buffer, info in zip((x, *others), self.inputs, strict=True)]
        yield broadcast_map(self.function, sources, y, Finish(self.epilogue))


def function_spec(function: str, inputs: tuple[TensorInfo, ...], ending: Ending) -> FunctionSpec:
    refuse_bfloat16(f"the input of {function}", inputs[0])
    if inputs[0].dtype not in FLOATS:
        raise ArgumentTypeError(f"{function} takes only floats, got {inputs[0].dtype}")
    like = arithmetic_spec(function, inputs[0], inputs[-1], True, ending)
    return FunctionSpec(inputs, like.output, like.epilogue, function)


@dataclass(frozen=True, eq=False)
class QuantizedPreluSpec(Spec):
    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        quant, slope, shape = self.x_quant, self.inputs[1].quant, self.output.shape
        assert slope is not None
        below = scaled_by(self.epilogue, self.multiplier(quant.exact_scale * slope.exact_scale))
        sources = [(x, self.input.shape), (others[0], self.inputs[1].shape)]
        kept, zeros = Buffer(x.dtype, x.size), (quant.zero_point, slope.zero_point)
        yield flat_map("table", x, kept, numbers=self.byte_table(self.input))
        yield broadcast_map("centred_multiply", sources, y, Finish(self.epilogue, below), zeros)
        yield broadcast_map("pick", [sources[0], (kept, self.input.shape), (y, shape)], y, numbers=zeros[:1])


def prelu_spec(x: TensorInfo, slope: TensorInfo, ending: Ending) -> Spec:
    if x.quant is None:
        return function_spec("prelu", (x, slope), ending)
    like = arithmetic_spec("prelu", x, slope, True, ending)
    return QuantizedPreluSpec((x, slope), like.output, like.epilogue)


@dataclass(frozen=True, eq=False)
class LookupSpec(Spec):
    table: bytes
    """The result for each byte."""

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        yield flat_map("table", x, y, numbers=np.frombuffer(self.table, np.uint8))


def lookup_spec(x: TensorInfo, table: bytes, quant: Quantization) -> LookupSpec:
    if x.dtype not in BYTES:
        raise ArgumentTypeError(f"x must be uint8 or int8 to be looked up, got {x.dtype}")
    return LookupSpec((x,), TensorInfo(x.shape, x.dtype, quant), Epilogue(x.dtype, IDENTITY), table)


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
