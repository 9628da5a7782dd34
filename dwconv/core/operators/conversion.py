"""From floats to 8 bits and back, as a graph does it between its other operators."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dwconv.core.activation import IDENTITY
from dwconv.core.checks import BYTES, FLOATS
from dwconv.core.epilogue import Epilogue
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.operators.reduction import reduce_axes
from dwconv.core.operators.spec import Spec, Stages
from dwconv.core.quantization import INTEGER_RANGES, Quantization
from dwconv.core.stages import Buffer, Finish, broadcast_map, fixed, flat_map
from dwconv.core.tensor import TensorInfo

_FLOAT32, _FLOAT16, _ = FLOATS


def _operand(values: Any) -> tuple[Buffer, tuple[int, ...]]:
    array = np.asarray(values, _FLOAT32)
    return fixed(array), array.shape


@dataclass(frozen=True, eq=False)
class QuantizeSpec(Spec):
    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        scale = self.epilogue.target.scale
        with np.errstate(over="ignore"):
            sources = [(x, self.input.shape), _operand(scale), _operand(1 / scale)]
        yield broadcast_map("steps", sources, y, self.finish_reals)


def quantize_spec(x: TensorInfo, quant: Quantization, dtype: np.dtype[Any], rounding: str) -> QuantizeSpec:
    if x.dtype not in (_FLOAT32, _FLOAT16):
        raise ArgumentTypeError(f"x must be float32 or float16 to be quantized, got {x.dtype}")
    if dtype not in BYTES:
        raise ArgumentTypeError(f"dtype must be uint8 or int8, got {dtype}")
    return QuantizeSpec((x,), TensorInfo(x.shape, dtype, quant), Epilogue(dtype, IDENTITY, quant, rounding))


@dataclass(frozen=True, eq=False)
class ToFloatSpec(Spec):
    """The real values of integers, quantized or not, or floats in another precision."""

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        if x.dtype.kind == "f":
            yield flat_map("value", x, y, Finish(self.epilogue))
            return
        quant, shape = self.x_quant, self.input.shape
        terms = [_operand(quant.along_axis(term, len(shape))) for term in (quant.zero_point, quant.scale, 0)]
        yield broadcast_map("affine", [(x, shape), *terms], y, Finish(self.epilogue))


def to_float_spec(x: TensorInfo, dtype: np.dtype[Any]) -> ToFloatSpec:
    is_float = x.dtype in (_FLOAT32, _FLOAT16) and dtype in (_FLOAT32, _FLOAT16)
    if not is_float and not (x.dtype in INTEGER_RANGES and dtype == _FLOAT32):
        raise ArgumentTypeError(
            "a cast must be between float16 and float32, or from integers of up to 32 bits to float32; "
            f"got {x.dtype} to {dtype}"
        )
    return ToFloatSpec((x,), TensorInfo(x.shape, dtype), Epilogue(dtype, IDENTITY))


@dataclass(frozen=True, eq=False)
class SnapSpec(Spec):
    """Floats, rounded to the int8 steps that just hold their range. LiteRT does so beside int8 weights."""

    rows: int
    """Each has a range of its own."""
    symmetric: bool

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        shape, finish = (self.rows, x.size // self.rows), Finish(self.epilogue)
        highest, lowest = Buffer(x.dtype, self.rows), Buffer(x.dtype, self.rows)
        yield from reduce_axes("max", shape, (1,), x, highest, 0)
        yield broadcast_map("multiply", [(x, shape), _operand(-1)], y, finish)
        yield from reduce_axes("max", shape, (1,), y, lowest, 0)
        sources = [(x, shape), (highest, (self.rows, 1)), (lowest, (self.rows, 1))]
        yield broadcast_map("snap_symmetric" if self.symmetric else "snap", sources, y, finish)


def snap_spec(x: TensorInfo, axes: int, symmetric: bool) -> SnapSpec:
    if x.dtype != _FLOAT32:
        raise ArgumentTypeError(f"x must be float32, got {x.dtype}")
    if axes > len(x.shape):
        raise ArgumentValueError(f"axes must be at most the {len(x.shape)} of x, got {axes}")
    return SnapSpec(
        (x,), x, Epilogue(x.dtype, IDENTITY), math.prod(x.shape[: len(x.shape) - axes]), symmetric
    )
