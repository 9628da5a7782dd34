"""Runs a formula."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.backend import Constants
from dwconv.core.errors import OutOfMemoryError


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
