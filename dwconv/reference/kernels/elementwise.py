"""Operators on single elements, and concatenation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.tensor import TensorInfo
from dwconv.ir.buffers import Constants
from dwconv.ops.concatenation import ConcatenateSpec
from dwconv.ops.conversion import RequantizeSpec
from dwconv.ops.elementwise import ActivationSpec, ArithmeticSpec
from dwconv.ops.rescaling import RescaleSpec
from dwconv.reference.kernels import requantization
from dwconv.reference.kernels.activations import activate
from dwconv.reference.kernels.operands import centred
from dwconv.reference.kernels.requantization import (
    away,
    finish,
    finish_values,
    precision_of,
    rescale,
    saturate,
)

_OPERATIONS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}


def activation(spec: ActivationSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    return finish_values(centred(x, spec.input), spec.input, spec.epilogue)


def arithmetic(spec: ArithmeticSpec, constants: Constants, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    operation, epilogue = _OPERATIONS[spec.operation], spec.epilogue
    if a.dtype.kind == "f":
        return activate(operation(a.astype(np.float64), b.astype(np.float64)), epilogue.activation)
    if epilogue.quant is None:
        exact = np.asarray(operation(a.astype(np.int64), b.astype(np.int64)))
        return saturate(exact, a.dtype) if spec.saturates else exact.astype(a.dtype)
    steps = list(map(centred, (a, b), spec.inputs))
    scales = [np.float64(info.quant.scale) for info in spec.inputs if info.quant]
    rounding = epilogue.rounding
    if spec.operation == "multiply":
        return requantization.requantize(steps[0] * steps[1], scales[0], scales[1], epilogue)
    common = 2 * max(scales) or 1.0
    aligning = "tflite-single" if rounding == "tflite-single" else "tflite"
    aligned = [
        rescale(values * 2**20, scale / common, aligning) for values, scale in zip(steps, scales, strict=True)
    ]
    precision = precision_of(rounding)
    multiplier = precision(common / 2**20) / precision(epilogue.target.scale)
    return finish(rescale(operation(*aligned), multiplier, rounding), epilogue)


def requantize(spec: RequantizeSpec, constants: Constants, x: NDArray[Any]) -> NDArray[Any]:
    target, precision = spec.epilogue.target, precision_of(spec.epilogue.rounding)
    multipliers = spec.x_quant.along_axis(
        np.asarray(spec.exact_scale, precision) / precision(target.scale), x.ndim
    )
    steps = rescale(saturate(centred(x, spec.input), np.int32), multipliers, spec.epilogue.rounding)
    return saturate(np.asarray(steps, np.float64) + target.zero_point, spec.output.dtype)


def rescale_by_integers(spec: RescaleSpec, constants: Constants, sums: NDArray[Any]) -> NDArray[Any]:
    rule = requantization.round_twice if spec.rule == "double" else requantization.round_once
    multiplier, shift = (
        spec.along_axis(values.astype(np.int64)) for values in (spec.multipliers, spec.shifts)
    )
    return np.asarray(np.clip(rule(sums.astype(np.int64), multiplier, shift) + spec.zero_point, *spec.clamp))


def concatenate(spec: ConcatenateSpec, constants: Constants, *parts: NDArray[Any]) -> NDArray[Any]:
    def converted(x: NDArray[Any], info: TensorInfo) -> NDArray[Any]:
        if info.quant is None or info.quant == spec.output.quant:
            return x
        if not spec.epilogue.rounding.startswith("tflite"):
            return finish_values(centred(x, info), info, spec.epilogue)
        scale = info.quant.scale * (1 / spec.epilogue.target.scale)
        real = x.astype(np.float32) * scale - info.quant.zero_point * scale
        return finish(away(np.nan_to_num(real)), spec.epilogue)

    return np.concatenate(list(map(converted, parts, spec.inputs)), spec.axis)
