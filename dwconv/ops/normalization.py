"""The normalizing operators."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dwconv.core.activation import Activation
from dwconv.core.arguments import axis_of, choice, flag, integer, number
from dwconv.core.backend import Constants
from dwconv.core.checks import LAYOUTS, parse_ending
from dwconv.core.errors import ArgumentValueError
from dwconv.core.operators.normalization import (
    EVEN_CONVENTIONS,
    RESPONSE_WINDOWS,
    Response,
    batch_norm_spec,
    local_response_spec,
)
from dwconv.core.operators.softmax import softmax_spec
from dwconv.core.quantization import QuantizationLike
from dwconv.core.tensor import Tensor, on_host
from dwconv.ops.call import Call, Operand, cached, operand, operator, optional


@operator
def local_response_norm(
    x: Tensor,
    size: int = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    kappa: float = 1.0,
    scaled: bool = True,
    window: str = "cross_map",
    even: str | None = None,
    layout: str = "NHWC",
    out_quant: QuantizationLike | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """x / (kappa + c * sum(x**2)) ** beta, over a centred window. Positions outside `x` add 0.

    Args:
        x: Floats, or a QTensor of uint8, int8 or int16.
        scaled: c is alpha over the positions in a window, and not alpha itself.
        window: "cross_map" (channels), "in_map_1d" (columns) or "in_map_2d" (rows and columns).
        even: For an even `size`, where the extra tap is: "onnx" (above), "torch" (below) or "acl" (both).
    """
    response = Response(
        integer("size", size, 1),
        number("alpha", alpha, 0),
        number("beta", beta),
        number("kappa", kappa, 0),
        flag("scaled", scaled),
        choice("window", window, RESPONSE_WINDOWS),
        None if even is None else choice("even", even, EVEN_CONVENTIONS),
    )
    image, ending = operand("x", x), parse_ending(None, out_quant, rounding)
    spec = cached(local_response_spec, image.info, response, choice("layout", layout, LAYOUTS), ending)
    return Call(spec, [image], backend, out)


@operator
def batch_norm(
    x: Tensor,
    mean: Tensor,
    var: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    eps: float = 1e-5,
    layout: str = "NHWC",
    activation: str | Activation | None = None,
    out_quant: QuantizationLike | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """gamma * (x - mean) / sqrt(var + eps) + beta, with one of each for every channel. `x` may be (N, C)."""
    image, eps = operand("x", x), number("eps", eps, 0)
    given = operand("mean", mean), operand("var", var), optional("gamma", gamma), optional("beta", beta)

    def constants() -> Constants:
        means = _floats(given[0])
        variance = _floats(given[1]) + eps
        if (variance <= 0).any():
            raise ArgumentValueError(f"var + eps must be above 0, got {variance[variance <= 0][0]}")
        gains = np.ones_like(means) if given[2] is None else _floats(given[2])
        shifts = np.zeros_like(means) if given[3] is None else _floats(given[3])
        return Constants(np.array([means, np.sqrt(variance), gains]), shifts)

    statistics = tuple((item.name, item.info) for item in given if item is not None)
    options = (choice("layout", layout, LAYOUTS), parse_ending(activation, out_quant, rounding))
    return Call(cached(batch_norm_spec, image.info, statistics, *options), [image], backend, out, constants)


@operator
def normalize_planar_yuv(
    x: Tensor,
    mean: Tensor,
    std: Tensor,
    *,
    layout: str = "NHWC",
    activation: str | Activation | None = None,
    out_quant: QuantizationLike | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """(x - mean) / std, with one of each for every channel. Colours are not converted."""
    image, given = operand("x", x), (operand("mean", mean), operand("std", std))

    def constants() -> Constants:
        means, deviations = map(_floats, given)
        if not deviations.all():
            raise ArgumentValueError(f"std must hold no 0, got {deviations}")
        return Constants(np.array([means, deviations, np.ones_like(means)]), np.zeros_like(means))

    statistics = tuple((item.name, item.info) for item in given)
    options = (choice("layout", layout, LAYOUTS), parse_ending(activation, out_quant, rounding))
    return Call(cached(batch_norm_spec, image.info, statistics, *options), [image], backend, out, constants)


def _floats(statistic: Operand) -> NDArray[Any]:
    return on_host(statistic.array()).astype(np.float64)


@operator
def softmax(
    x: Tensor,
    axis: int = -1,
    *,
    beta: float = 1.0,
    out_quant: QuantizationLike | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """exp(beta * x), divided by its sum along `axis`. An 8-bit result has steps of 1/256 by default."""
    logits = operand("x", x)
    options = (
        axis_of("axis", axis, logits.info.shape),
        number("beta", beta, 0),
        parse_ending(None, out_quant, rounding),
    )
    return Call(cached(softmax_spec, logits.info, *options), [logits], backend, out)
