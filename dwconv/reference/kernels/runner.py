"""Runs a formula, and gives the formulas their operands."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.backend import Constants
from dwconv.core.errors import OutOfMemoryError
from dwconv.core.tensor import TensorInfo


class Runner:
    kernel = "einsum"

    def __init__(self, formula: Callable[..., Any], spec: Any, constants: Constants, example: object) -> None:
        self._formula, self._spec, self._constants = formula, spec, constants

    def run(self, x: NDArray[Any], out: NDArray[Any] | None, *others: NDArray[Any]) -> NDArray[Any]:
        output = self._spec.output
        if 0 in output.shape:
            return np.empty(output.shape, output.dtype) if out is None else out
        try:
            with np.errstate(all="ignore"):
                result = np.array(
                    self._formula(self._spec, self._constants, x, *others), output.dtype, order="C"
                )
        except MemoryError as error:
            raise OutOfMemoryError(f"the reference's arrays do not fit in memory: {error}") from error
        if out is None:
            return result
        out[...] = result
        return out


def centred(x: NDArray[Any], info: TensorInfo) -> NDArray[Any]:
    """float64, or int64 less the zero point."""
    if info.quant is None:
        return x.astype(np.float64)
    return np.asarray(x.astype(np.int64) - info.quant.along_axis(info.quant.zero_point, x.ndim))


def reals(x: NDArray[Any], info: TensorInfo) -> NDArray[np.float64]:
    return np.asarray(centred(x, info) * np.float64(1 if info.quant is None else info.quant.scale))


def to_nhwc(x: NDArray[Any], axes: str) -> NDArray[Any]:
    absent = "".join(axis for axis in "NH" if axis not in axes)
    return x[(None,) * len(absent)].transpose([(absent + axes).index(axis) for axis in "NHWC"])


def from_nhwc(y: NDArray[Any], axes: str) -> NDArray[Any]:
    absent = "".join(axis for axis in "NH" if axis not in axes)
    return np.asarray(y.transpose(["NHWC".index(axis) for axis in absent + axes])[(0,) * len(absent)])
