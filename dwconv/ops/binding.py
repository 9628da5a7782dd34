"""From a caller's tensors to a depthwise spec and its constants, for functions and layers alike."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.backend import Constants
from dwconv.core.depthwise import DepthwiseOptions, DepthwiseSpec, depthwise_spec
from dwconv.core.errors import ArgumentValueError
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import Array, TensorInfo, on_host

Parts = tuple[Array, Quantization | None]
"""A tensor as `split` gives it. A TensorInfo can stand in for the array."""
_Description = tuple[tuple[int, ...], np.dtype[Any], Quantization | None]


def describe(x: Parts, weights: Parts, bias: Parts | None, options: DepthwiseOptions) -> DepthwiseSpec:
    return _cached_spec(
        (x[0].shape, x[0].dtype, x[1]),
        (weights[0].shape, weights[0].dtype, weights[1]),
        None if bias is None else (bias[0].shape, bias[0].dtype, bias[1]),
        options,
    )


@lru_cache(maxsize=512)
def _cached_spec(
    x: _Description, weights: _Description, bias: _Description | None, options: DepthwiseOptions
) -> DepthwiseSpec:
    return depthwise_spec(TensorInfo(*x), TensorInfo(*weights), bias and TensorInfo(*bias), options)


def constants_for(spec: DepthwiseSpec, weights: Parts, bias: Parts | None) -> Constants:
    return cast_constants(spec.filters.arrange(on_host(weights[0])), bias and bias[0], spec.sum_dtype)


def cast_constants(filters: NDArray[Any], bias: Array | None, dtype: np.dtype[Any]) -> Constants:
    """For sums of `dtype`. The filters have their output channels last."""
    if dtype.kind == "f":
        filters = filters.astype(dtype, copy=False)
    if bias is None:
        return Constants(filters, np.zeros(filters.shape[-1], dtype))
    return Constants(filters, _cast_bias(on_host(bias), dtype))


def _cast_bias(bias: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    cast = bias.astype(dtype, copy=False)
    if cast is not bias and dtype.kind == "i" and (cast != bias).any():
        raise ArgumentValueError(f"bias must fit int32, got values from {bias.min()} to {bias.max()}")
    return cast
