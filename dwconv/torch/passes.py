"""A layer's passes on the CPU's kernels. What shapes and options decide is checked only once."""

import ctypes
from functools import cache, lru_cache
from typing import Any, Sequence  # noqa: UP035 (PyTorch 2.6 infers no schema from the other)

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
from dwconv.ops.transposed import TransposedSpec, transposed_spec
from dwconv.runtime.threads import suggest_threads
from dwconv.torch.tensors import array_of, array_to_fill, empty, is_channels_last, new_gradients

_Description = tuple[tuple[int, ...], np.dtype[Any]]
_LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    activation: str | None,
) -> Tensor:
    """`padding` has both sides of each axis, as in (top, bottom, left, right).

    With an `activation` there is no gradient.
    """
    last = is_channels_last(x)
    options = _options(last, activation, stride, padding, dilation)
    images, offsets = array_of(x, last), None if bias is None else array_of(bias)
    weights = array_of(weight)
    spec = _forward_spec((images.shape, images.dtype), (weights.shape, weights.dtype), options)
    return _result(spec, x, last, images, spec.filters.arrange(weights), offsets)


def transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
) -> Tensor:
    """`weight` is (C, M, ...), as PyTorch has it."""
    window = stride, padding, dilation
    return _transposed(x, weight, bias, window, output_padding, is_channels_last(x))


def _transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    window: Sequence[Sequence[int]],
    output_padding: Sequence[int],
    last: bool,
) -> Tensor:
    images, offsets = array_of(x, last), None if bias is None else array_of(bias)
    weights, options = array_of(weight).reshape(-1, 1, *weight.shape[2:]), _options(last, None, *window)
    spec = _transposed_spec(
        (images.shape, images.dtype), (weights.shape, weights.dtype), options, tuple(output_padding)
    )
    return _result(spec, x, last, images, spec.filters.arrange(weights), offsets)


def grad_input(
    gradient: Tensor,
    weight: Tensor,
    shape: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    channels_last: bool,
) -> Tensor:
    if len(shape) == 5:
        return _volume_grad_input(gradient, weight, shape, (stride, padding, dilation), channels_last)
    result = empty(gradient, shape, channels_last)
    source, weights = (
        _as_images(array_of(gradient, channels_last), channels_last),
        _as_images(array_of(weight)),
    )
    out = _as_images(array_to_fill(result, channels_last), channels_last)
    options = _image_options(channels_last, stride, padding, dilation)
    spec, shortcut = _input_specs(
        (source.shape, source.dtype), (weights.shape, weights.dtype), out.shape, options
    )
    _run(shortcut or spec, out, source, arranged_for_grad_input(spec, shortcut, weights), None)
    return result


def _volume_grad_input(
    gradient: Tensor, weight: Tensor, shape: Sequence[int], window: Sequence[Sequence[int]], last: bool
) -> Tensor:
    """The transposed convolution, with the ends that no window reached as its output padding."""
    stride, padding, dilation = window
    unreached = [
        (size + sum(padding[2 * axis : 2 * axis + 2]) - (taps - 1) * dilation[axis] - 1) % stride[axis]
        for axis, (size, taps) in enumerate(zip(shape[2:], weight.shape[2:], strict=True))
    ]
    by_filter = _transposed(gradient, weight, None, window, unreached, last)
    if by_filter.shape[1] == shape[1]:
        return by_filter
    return torch.sum(by_filter.unflatten(1, (shape[1], -1)), 2, out=empty(gradient, shape, last))


def grad_weights(
    x: Tensor,
    gradient: Tensor,
    shape: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> tuple[Tensor, Tensor]:
    last = is_channels_last(x)
    weight, bias = new_gradients(x, shape)
    if len(shape) == 5:
        _add_up_layers(array_of(weight), x, gradient, last, (stride, padding, dilation))
        return weight, torch.sum(gradient, (0, 2, 3, 4), dtype=bias.dtype, out=bias)
    images, source = _as_images(array_of(x, last), last), _as_images(array_of(gradient, last), last)
    filters = _as_images(array_of(weight))
    # PyTorch's own copy would wake its threads, which then spin beside ours.
    filters[:], array_of(bias)[:] = _image_grad_weights(
        images, source, filters.shape, _image_options(last, stride, padding, dilation)
    )
    return weight, bias


def _image_grad_weights(x: Any, gradient: Any, shape: tuple[int, ...], options: DepthwiseOptions) -> Any:
    runner = _weights_runner((x.shape, x.dtype), (gradient.shape, gradient.dtype), shape, options)
    both = runner.run(None, x, gradient)
    return both[: -shape[0]].reshape(shape), both[-shape[0] :]


def _add_up_layers(
    sums: Any, x: Tensor, gradient: Tensor, last: bool, window: Sequence[Sequence[int]]
) -> None:
    """Each tap along the depth pairs layers of `x` with layers of the gradient, which make a 2-D batch."""
    (step, *stride), (before, _, *padding), (gap, *dilation) = window
    options = _options(last, None, stride, padding, dilation)
    volumes, sources = (
        array_of(each, True) if last else array_of(each.transpose(1, 2).contiguous())
        for each in (x, gradient)
    )
    sums[:] = 0
    for tap in range(sums.shape[2]):
        shift = tap * gap - before
        first, end = max(-(shift // step), 0), min((x.shape[2] - 1 - shift) // step + 1, gradient.shape[2])
        of_tap = sums[:, :, tap]
        for volume, source in zip(volumes, sources, strict=True) if first < end else ():
            layers = volume[first * step + shift :: step][: end - first]
            of_tap += _image_grad_weights(layers, source[first:end], of_tap.shape, options)[0]


def _as_images(array: Any, channels_last: bool = False) -> Any:
    """The gradients' kernels take a sequence as an image of one row."""
    if array.ndim == 4:
        return array
    return array[:, None] if channels_last else array[:, :, None]


def _image_options(
    channels_last: bool, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> DepthwiseOptions:
    if len(stride) == 1:
        stride, padding, dilation = (1, *stride), (0, 0, *padding), (1, *dilation)
    return _options(channels_last, None, stride, padding, dilation)


def _result(spec: Spec, like: Tensor, channels_last: bool, *arrays: Any) -> Tensor:
    shape = spec.output.shape
    y = empty(like, (shape[0], shape[-1], *shape[1:-1]) if channels_last else shape, channels_last)
    _run(spec, array_to_fill(y, channels_last), *arrays)
    return y


def _run(spec: Spec, out: Any, x: Any, weights: Any, bias: Any) -> None:
    inputs = x, weights, np.zeros(weights.shape[-1], weights.dtype) if bias is None else bias
    function_runner(spec, *inputs).run(out, *inputs)


def _options(channels_last: bool, activation: str | None, *window: Sequence[int]) -> DepthwiseOptions:
    """For every pass, which follows PyTorch's threads too."""
    suggest_threads(torch.get_num_threads(), _openmp())
    return _parsed(_LAYOUTS[len(window[0])][channels_last], activation, *map(tuple, window))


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
    rank, padding = len(stride), tuple(zip(sides[::2], sides[1::2], strict=True))
    return parse_options(
        rank, stride, padding, dilation, None, False, "constant", layout, "torch", activation, None, "tflite"
    )


@lru_cache(maxsize=256)
def _forward_spec(x: _Description, weights: _Description, options: DepthwiseOptions) -> DepthwiseSpec:
    return depthwise_spec(TensorInfo(*x), TensorInfo(*weights), None, options)


@lru_cache(maxsize=256)
def _transposed_spec(
    x: _Description, weights: _Description, options: DepthwiseOptions, output_padding: tuple[int, ...]
) -> TransposedSpec:
    return transposed_spec(TensorInfo(*x), TensorInfo(*weights), None, options, output_padding)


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
