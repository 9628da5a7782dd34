"""A depthwise convolution and the 1x1 convolution that follows it."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from dwconv.core.activation import Activation, as_activation
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.geometry import PaddingLike
from dwconv.core.quantization import QuantizationLike, as_target
from dwconv.core.tensor import Tensor
from dwconv.ops.call import Call, cached, operand
from dwconv.ops.chains import ChainSpec
from dwconv.ops.convolution import conv2d
from dwconv.ops.depthwise import depthwise_conv2d
from dwconv.ops.registry import operator
from dwconv.ops.spec import Spec

_DEPTHWISE_NAMES = {
    "weights": "depthwise_weights",
    "bias": "depthwise_bias",
    "activation": "depthwise_activation",
    "out_quant": "depthwise_quant",
}
_POINTWISE_NAMES = {"weights": "pointwise_weights"}


@operator(("x", "depthwise_weights", "depthwise_bias", "pointwise_weights", "bias"), in_graphs=False)
def separable_conv2d(
    x: Tensor,
    depthwise_weights: Tensor,
    pointwise_weights: Tensor,
    bias: Tensor | None = None,
    *,
    depthwise_bias: Tensor | None = None,
    depthwise_activation: str | Activation | None = None,
    depthwise_quant: QuantizationLike | None = None,
    stride: int | Sequence[int] = 1,
    padding: PaddingLike = "valid",
    dilation: int | Sequence[int] = 1,
    depth_multiplier: int | None = None,
    ceil_mode: bool = False,
    padding_mode: str = "constant",
    layout: str = "NHWC",
    weights_layout: str | None = None,
    activation: str | Activation | None = None,
    out_quant: QuantizationLike | str | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """`depthwise_conv2d` and then a 1x1 `conv2d`. In 8 bits it gives the same bits as those two.

    The CPU takes a band of rows through both, so the tensor between them stays in the cache. A GPU runs
    small and thin NHWC layers as one kernel, and wide ones a few images at a time. The stride, padding and
    dilation apply to the depthwise convolution, and `bias`, `activation` and `out_quant` to the result.

    Args:
        x: (N, H, W, C) or (N, C, H, W), as `layout` says, with or without the batch axis. It holds float16,
            float32 or float64, or is an 8-bit `QTensor`.
        depthwise_weights: (KH, KW, C*M) under NHWC, (C*M, KH, KW) under NCHW, or four axes under either.
        pointwise_weights: (1, 1, C*M, Cout) under NHWC, and (Cout, C*M, 1, 1) under NCHW.
        bias: Cout values. In 8 bits they are plain int32, in units of the scale of `depthwise_quant` times
            that of `pointwise_weights`.
        depthwise_bias: C*M values, for the tensor between the two convolutions.
        depthwise_activation: A function to apply to that tensor: a name or an `Activation`.
        depthwise_quant: That tensor's `Quantization` or (scale, zero_point), which a quantized `x` needs.
        out_quant: The result's `Quantization` or (scale, zero_point), which a quantized `x` needs. "int32"
            gives the exact accumulators.

    Returns:
        A tensor with the layout and dtype of `x`, the depthwise result's height and width, and Cout channels.

    Example:
        >>> x = np.ones((1, 4, 4, 2), np.float32)
        >>> y = dwconv.separable_conv2d(x, np.ones((3, 3, 2)), np.ones((1, 1, 2, 5)))
        >>> y.shape, y.max().item()
        ((1, 2, 2, 5), 18.0)
    """
    first, second = halves(
        depthwise_weights=depthwise_weights, pointwise_weights=pointwise_weights, bias=bias,
        depthwise_bias=depthwise_bias, depthwise_activation=depthwise_activation,
        depthwise_quant=depthwise_quant, stride=stride, padding=padding, dilation=dilation,
        depth_multiplier=depth_multiplier, ceil_mode=ceil_mode, padding_mode=padding_mode, layout=layout,
        weights_layout=weights_layout, activation=activation, out_quant=out_quant, rounding=rounding,
    )  # fmt: skip
    with _renamed(_DEPTHWISE_NAMES):
        depthwise = inspect.unwrap(depthwise_conv2d)(x, **first)
    shape = operand("pointwise_weights", pointwise_weights).info.shape
    if len(shape) != 4 or (shape[:2] if layout == "NHWC" else shape[2:]) != (1, 1):
        expected = "(1, 1, C*M, Cout)" if layout == "NHWC" else "(Cout, C*M, 1, 1)"
        raise ArgumentValueError(
            f"pointwise_weights must have shape {expected} in layout {layout!r}, got {shape}"
        )
    with _renamed(_POINTWISE_NAMES):
        pointwise = inspect.unwrap(conv2d)(depthwise.spec.output, **second)
    spec = cached(_chain, depthwise.spec, pointwise.spec)
    return Call(spec, depthwise.inputs, backend, out, replace(depthwise.constants, then=pointwise.constants))


def halves(**arguments: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """From all arguments but x, those of the depthwise convolution and those of the pointwise one."""
    if arguments["depthwise_quant"] is not None:
        as_target("depthwise_quant", arguments["depthwise_quant"])
    with _renamed(_DEPTHWISE_NAMES):
        as_activation(arguments["depthwise_activation"])
    second = {name: arguments.pop(name) for name in ("bias", "activation", "out_quant")}
    second |= {"weights": arguments.pop("pointwise_weights")}
    second |= {name: arguments[name] for name in ("layout", "rounding")}
    first = {name: arguments.pop(ours) for name, ours in _DEPTHWISE_NAMES.items()}
    return first | arguments, second


@contextmanager
def _renamed(names: dict[str, str]) -> Iterator[None]:
    """A message starts with the argument that is wrong, which the caller knows by another name."""
    try:
        yield
    except (ArgumentTypeError, ArgumentValueError) as error:
        words = str(error).split(" ")
        words[:2] = [names.get(word, word) for word in words[:2]]
        raise type(error)(" ".join(words)) from None


def _chain(depthwise: Spec, pointwise: Spec) -> ChainSpec:
    links = (depthwise, pointwise)
    return ChainSpec(depthwise.inputs, pointwise.output, pointwise.epilogue, links, ((0,), (1,)))
