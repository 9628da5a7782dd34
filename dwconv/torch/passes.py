"""A layer's three passes on the CPU's kernels. What shapes and options decide is checked only once."""

import ctypes
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dwconv.core.tensor import TensorInfo
from dwconv.cpu.runner import Runner, function_runner
from dwconv.ir.buffers import NO_CONSTANTS
from dwconv.ops.depthwise import DepthwiseOptions, DepthwiseSpec, depthwise_spec, parse_options
from dwconv.ops.gradients import (
    GradInputSpec,
    arranged_for_grad_input,
    as_convolution,
    grad_input_spec,
    grad_weights_spec,
)
from dwconv.ops.spec import Spec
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
    options = _options(last, activation, stride, padding, dilation)
    images, offsets = array_of(x, last), None if bias is None else array_of(bias)
    weights = array_of(weight)
    spec = _forward_spec((images.shape, images.dtype), (weights.shape, weights.dtype), options)
    stage = spec.stage
    y = empty(x, (stage.batch, stage.out_channels, stage.rows.out, stage.columns.out), last)
    _run(spec, array_to_fill(y, last), images, spec.filters.arrange(weights), offsets)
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
    _run(shortcut or spec, out, source, arranged_for_grad_input(spec, shortcut, weights), None)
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
    runner = _weights_runner(
        (images.shape, images.dtype), (source.shape, source.dtype), tuple(shape), options
    )
    both = runner.run(None, images, source)
    weight, bias = new_gradients(x, shape)
    # PyTorch's own copy would wake its threads, which then spin beside ours.
    array_of(weight).reshape(-1)[:], array_of(bias)[:] = both[: -shape[0]], both[-shape[0] :]
    return weight, bias


def _run(spec: Spec, out: Any, x: Any, weights: Any, bias: Any) -> None:
    inputs = x, weights, np.zeros(weights.shape[-1], weights.dtype) if bias is None else bias
    function_runner(spec, *inputs).run(out, *inputs)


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
def _forward_spec(x: _Description, weights: _Description, options: DepthwiseOptions) -> DepthwiseSpec:
    return depthwise_spec(TensorInfo(*x), TensorInfo(*weights), None, options)


@lru_cache(maxsize=256)
def _input_specs(
    gradient: _Description, weights: _Description, shape: tuple[int, ...], options: DepthwiseOptions
) -> tuple[GradInputSpec, DepthwiseSpec | None]:
    spec = grad_input_spec(TensorInfo(*gradient), TensorInfo(*weights), shape, options)
    return spec, as_convolution(spec, options)


@lru_cache(maxsize=256)
def _weights_runner(
    x: _Description, gradient: _Description, shape: tuple[int, ...], options: DepthwiseOptions
) -> Runner:
    spec = grad_weights_spec(TensorInfo(*x), TensorInfo(*gradient), shape, options)
    return Runner(spec, NO_CONSTANTS, None)
