"""The operators that only graphs have."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.ir.buffers import Constants
from dwconv.ops.conversion import QuantizeBySpec, QuantizeSpec, SnapSpec, ToFloatSpec
from dwconv.ops.functions import FunctionSpec, LookupSpec, QuantizedPreluSpec
from dwconv.ops.rearrangement import RearrangeSpec
from dwconv.reference.kernels.activations import activate
from dwconv.reference.kernels.operands import centred
from dwconv.reference.kernels.requantization import (
    away,
    finish,
    requantize,
    to_integers,
)

_FUNCTIONS: dict[str, Any] = {
    "divide": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "affine": lambda x, gain, offset: x * gain + offset,
    "prelu": lambda x, slope: np.where(x >= 0, x, x * slope),
}


def rearrange(spec: RearrangeSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    padding, fill, split, order, merge, kept = spec.moves
    if padding:
        x = np.pad(x, padding, constant_values=np.frombuffer(fill, x.dtype)[0])
    x = x if split is None else x.reshape(split)
    x = x if order is None else x.transpose(order)
    x = x if merge is None else x.reshape(merge)
    return x[tuple(slice(part.start, None if part.stop < 0 else part.stop, part.step) for part in kept or ())]


def function(spec: FunctionSpec, constants: Constants, *inputs: NDArray[Any]) -> NDArray[Any]:
    # Sums of integers are scaled in float32 step by step, since that decides the next 8-bit values.
    work = np.float64 if inputs[0].dtype.kind == "f" else np.float32
    values = _FUNCTIONS[spec.function](*(x.astype(work) for x in inputs)).astype(np.float64)
    return activate(values, spec.epilogue.activation)


def prelu(
    spec: QuantizedPreluSpec, constants: Constants, x: NDArray[Any], slope: NDArray[Any]
) -> NDArray[Any]:
    (x, slope), epilogue = map(centred, (x, slope), spec.inputs), spec.epilogue
    x_scale, slope_scale = (info.quant.scale for info in spec.inputs if info.quant)
    above, below = requantize(x, x_scale, 1, epilogue), requantize(x * slope, x_scale, slope_scale, epilogue)
    return np.where(x >= 0, above, below)


def lookup(spec: LookupSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.frombuffer(spec.table, x.dtype)[x])


def quantize(spec: QuantizeSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    epilogue = spec.epilogue
    return finish(to_integers(x.astype(np.float32) / epilogue.target.scale, epilogue.rounding), epilogue)


def quantize_by(
    spec: QuantizeBySpec, constants: Constants, x: NDArray[Any], scale: NDArray[Any], zero_point: NDArray[Any]
) -> NDArray[Any]:
    return np.asarray(np.clip(np.nan_to_num(np.rint(x / scale)) + zero_point, 0, 255))


def to_float(spec: ToFloatSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    quant = spec.x_quant
    return np.asarray(centred(x, spec.input) * quant.along_axis(np.asarray(quant.scale, np.float64), x.ndim))


def snap(spec: SnapSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    """In float32, since its rounding decides the step."""
    rows = x.reshape(spec.rows, -1)
    low, high = (extreme(axis=1, keepdims=True, initial=0) for extreme in (rows.min, rows.max))
    if spec.symmetric:
        reach = np.maximum(high, -low)
        snapped = away(rows * (127 / reach)) * (reach / 127)
    else:
        step = (high - low) / 255
        zero = away(-low / step) - 128
        snapped = (np.clip(away(rows * (1 / step) + zero), -128, 127) - zero) * step
    return np.where(high - low < 1e-30, rows, snapped).reshape(x.shape)
