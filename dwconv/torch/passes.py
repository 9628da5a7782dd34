"""A layer's three passes on the CPU's kernels. What shapes and options decide is checked only once."""

import ctypes
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dwconv.core.backend import NO_CONSTANTS
from dwconv.core.depthwise import DepthwiseOptions, DepthwiseSpec, parse_options
from dwconv.core.operators.gradients import GradInputSpec, as_convolution, grad_input_spec, grad_weights_spec
from dwconv.core.tensor import TensorInfo
from dwconv.ops.backends import kernels
from dwconv.ops.binding import constants_for, describe
from dwconv.ops.gradients import grad_input_constants
from dwconv.ops.plan import Plan
from dwconv.runtime.threads import suggest_threads
from dwconv.torch.tensors import array_of, array_to_fill, empty, is_channels_last, new_gradients

_Description = tuple[tuple[int, ...], np.dtype[Any]]


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    activation: str | None,
) -> Tensor:
    """`padding` is (top, bottom, left, right). With an `activation` there is no gradient."""
    last = is_channels_last(x)
    images, weights = array_of(x, last), (array_of(weight), None)
    offsets = None if bias is None else (array_of(bias), None)
    spec = describe((images, None), weights, offsets, _options(last, activation, stride, padding, dilation))
    y = empty(x, (spec.batch, spec.out_channels, spec.rows.out, spec.columns.out), last)
    kernels("cpu").convolve_once(spec, constants_for(spec, weights, offsets), images, array_to_fill(y, last))
    return y


def grad_input(
    gradient: Tensor,
    weight: Tensor,
    shape: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    channels_last: bool,
) -> Tensor:
    result = empty(gradient, shape, channels_last)
    source, weights = array_of(gradient, channels_last), array_of(weight)
    out, options = (
        array_to_fill(result, channels_last),
        _options(channels_last, None, stride, padding, dilation),
    )
    spec, shortcut = _input_specs(
        (source.shape, source.dtype), (weights.shape, weights.dtype), out.shape, options
    )
    constants = grad_input_constants(spec, shortcut, weights)
    if shortcut is None:
        Plan(spec, constants, "cpu", None)._runner.run(source, out)
    else:
        kernels("cpu").convolve_once(shortcut, constants, source, out)
    return result


def grad_weights(
    x: Tensor,
    gradient: Tensor,
    shape: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> tuple[Tensor, Tensor]:
    last = is_channels_last(x)
    images, source = array_of(x, last), array_of(gradient, last)
    options = _options(last, None, stride, padding, dilation)
    plan = _weights_plan((images.shape, images.dtype), (source.shape, source.dtype), tuple(shape), options)
    both = np.asarray(plan._run(images, None, source))
    weight, bias = new_gradients(x, shape)
    # PyTorch's own copy would wake its threads, which then spin beside ours.
    array_of(weight).reshape(-1)[:], array_of(bias)[:] = both[: -shape[0]], both[-shape[0] :]
    return weight, bias


def _options(channels_last: bool, activation: str | None, *window: Sequence[int]) -> DepthwiseOptions:
    """For every pass, which follows PyTorch's threads too."""
    suggest_threads(torch.get_num_threads(), _openmp())
    return _parsed("NHWC" if channels_last else "NCHW", activation, *map(tuple, window))


@cache
def _openmp() -> tuple[int, int] | None:
    """From the library that PyTorch was linked with, if it has GNU's interface."""
    library = ctypes.CDLL(torch._C.__file__)
    if not hasattr(library, "GOMP_parallel"):
        return None
    parallel, number = (
        ctypes.cast(library[name], ctypes.c_void_p).value or 0
        for name in ("GOMP_parallel", "omp_get_thread_num")
    )
    return parallel, number


@lru_cache(maxsize=256)
def _parsed(
    layout: str, activation: str | None, stride: Sequence[int], sides: Sequence[int], dilation: Sequence[int]
) -> DepthwiseOptions:
    padding = sides[:2], sides[2:]
    return parse_options(
        2, stride, padding, dilation, None, False, "constant", layout, "torch", activation, None, "tflite"
    )


@lru_cache(maxsize=256)
def _input_specs(
    gradient: _Description, weights: _Description, shape: tuple[int, ...], options: DepthwiseOptions
) -> tuple[GradInputSpec, DepthwiseSpec | None]:
    spec = grad_input_spec(TensorInfo(*gradient), TensorInfo(*weights), shape, options)
    return spec, as_convolution(spec, options)


@lru_cache(maxsize=256)
def _weights_plan(
    x: _Description, gradient: _Description, shape: tuple[int, ...], options: DepthwiseOptions
) -> Plan:
    return Plan(
        grad_weights_spec(TensorInfo(*x), TensorInfo(*gradient), shape, options), NO_CONSTANTS, "cpu", None
    )
