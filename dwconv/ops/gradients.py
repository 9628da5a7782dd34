"""The gradients of `depthwise_conv2d`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from dwconv.core.arguments import choice, integer, is_sequence
from dwconv.core.backend import Constants
from dwconv.core.depthwise import DepthwiseOptions, DepthwiseSpec, parse_options
from dwconv.core.errors import ArgumentTypeError
from dwconv.core.operators.gradients import GradInputSpec, as_convolution, grad_input_spec, grad_weights_spec
from dwconv.core.tensor import Array, Tensor, placed
from dwconv.ops.backends import BACKENDS
from dwconv.ops.binding import constants_for
from dwconv.ops.call import Call, cached, operand, operator, register
from dwconv.ops.depthwise import PaddingLike
from dwconv.ops.plan import target_of


def _options(
    stride: Any,
    padding: Any,
    dilation: Any,
    multiplier: Any,
    ceil_mode: Any,
    layout: Any,
    weights_layout: Any,
) -> DepthwiseOptions:
    return parse_options(
        2, stride, padding, dilation, multiplier, ceil_mode, "constant",
        layout, weights_layout, None, None, "tflite"
    )  # fmt: skip


def _shape(name: str, shape: Any) -> tuple[int, ...]:
    if not is_sequence(shape) or len(shape) > 4:
        raise ArgumentTypeError(f"{name} must be a tuple of 3 or 4 sizes, got {type(shape).__name__}")
    return tuple([integer(name, size, 0, 2**63 - 1) for size in shape])


@operator
def depthwise_conv2d_grad_input(
    grad_output: Tensor,
    weights: Tensor,
    input_shape: Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    padding: PaddingLike = "valid",
    dilation: int | Sequence[int] = 1,
    depth_multiplier: int | None = None,
    ceil_mode: bool = False,
    layout: str = "NHWC",
    weights_layout: str | None = None,
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """The gradient of `x`, from that of `depthwise_conv2d(x, weights, ...)` before any activation.

    The options are those of that call, with padding of zeros.
    """
    options = _options(stride, padding, dilation, depth_multiplier, ceil_mode, layout, weights_layout)
    gradient, filters = operand("grad_output", grad_output), operand("weights", weights)
    spec = cached(grad_input_spec, gradient.info, filters.info, _shape("input_shape", input_shape), options)
    # The reference keeps to the definition, so that it checks this shortcut too.
    convolution = None if backend == "reference" else cached(as_convolution, spec, options)
    return Call(
        convolution or spec,
        [gradient],
        backend,
        out,
        lambda: grad_input_constants(spec, convolution, filters.array()),
    )


def grad_input_constants(spec: GradInputSpec, convolution: DepthwiseSpec | None, weights: Array) -> Constants:
    given = constants_for(spec.forward, (weights, None), None)
    return given if convolution is None else Constants(given.weights[::-1, ::-1], given.bias)


def _describe_grad_weights(
    x: Tensor,
    grad_output: Tensor,
    weights_shape: Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    padding: PaddingLike = "valid",
    dilation: int | Sequence[int] = 1,
    depth_multiplier: int | None = None,
    ceil_mode: bool = False,
    layout: str = "NHWC",
    weights_layout: str | None = None,
    backend: str = "auto",
    out: tuple[Tensor, Tensor] | None = None,
) -> Call:
    """The gradients of the weights and of the bias, from that of `depthwise_conv2d(x, weights, ...)`.

    The options are those of that call, with padding of zeros. Both have the dtype of the sums: float64
    for float64, and else float32. Their terms are added in a fixed order. `out` is a pair.
    """
    options = _options(stride, padding, dilation, depth_multiplier, ceil_mode, layout, weights_layout)
    inputs = [operand("x", x), operand("grad_output", grad_output)]
    shape = _shape("weights_shape", weights_shape)
    spec = cached(grad_weights_spec, inputs[0].info, inputs[1].info, shape, options)
    if out is not None and not (isinstance(out, (tuple, list)) and len(out) == 2):
        raise ArgumentTypeError(
            f"out must be a pair of arrays, for the weights and the bias; got {type(out).__name__}"
        )
    return Call(spec, inputs, choice("backend", backend, BACKENDS), None)


@functools.wraps(_describe_grad_weights, assigned=("__doc__",))
def depthwise_conv2d_grad_weights(*args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    call, out = _describe_grad_weights(*args, **options), options.get("out")
    weights, bias = call.spec.results
    for array, info in zip(out or (), (weights, bias), strict=False):
        target_of(array, info, placed(*(item.array() for item in call.inputs)))
    both, count = call.prepare()[1](), math.prod(weights.shape)
    results = both[:count].reshape(weights.shape), both[count:]
    if out is None:
        return results
    out[0][...], out[1][...] = results
    return out[0], out[1]


register(depthwise_conv2d_grad_weights, _describe_grad_weights, tuple[Tensor, Tensor])
