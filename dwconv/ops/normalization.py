"""Batch normalization, and local response normalization."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.activation import IDENTITY, Activation
from dwconv.core.arguments import choice, flag, integer, number
from dwconv.core.checks import LAYOUTS, Ending, epilogue_of, parse_ending, real_dtype, refuse_bfloat16
from dwconv.core.epilogue import Epilogue
from dwconv.core.errors import ArgumentTypeError, ArgumentValueError
from dwconv.core.quantization import INTEGER_RANGES, Quantization, QuantizationLike, as_target
from dwconv.core.tensor import Tensor, TensorInfo, on_host
from dwconv.ir.buffers import Buffer, Constants
from dwconv.ir.stages import Taps, Windowed, broadcast_map
from dwconv.ops.call import Call, Operand, cached, operand, optional
from dwconv.ops.registry import operator
from dwconv.ops.spec import Image, Spec, Stages, around

RESPONSE_WINDOWS = ("cross_map", "in_map_1d", "in_map_2d")
EVEN_CONVENTIONS = ("onnx", "torch", "acl")
_LONG_ROW = 1024


@dataclass(frozen=True, eq=False)
class BatchNormSpec(Spec):
    """gamma * (x - mean) / deviation + beta. The weights are (mean, deviation, gamma), and the bias beta."""

    axis: int

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        outer, channels, inner = around(self.input.shape, self.axis)
        # Short rows would leave vectors part empty, so the terms are written out for several at once.
        spread = inner if inner < _LONG_ROW // 4 and outer > 1 else 1
        repeats = 1
        if spread == inner:
            most = max(_LONG_ROW // (channels * inner), 1)
            repeats = max(count for count in range(1, most + 1) if outer % count == 0)
        row = repeats * channels * spread
        terms = [
            Buffer(real_dtype(x.dtype), row, partial(self._term, index, spread, repeats))
            for index in range(3)
        ]
        sources = [(x, (outer // repeats, row, inner // spread)), *((term, (row, 1)) for term in terms)]
        yield broadcast_map("affine", sources, y, self.finish_reals)

    def _term(self, index: int, spread: int, repeats: int, constants: Constants) -> NDArray[Any]:
        """The result as a line through a centre that float32 holds, so that a steep one loses nothing."""
        (mean, deviation, gamma), quant, work = constants.weights, self.x_quant, real_dtype(self.input.dtype)
        with np.errstate(all="ignore"):
            gain, scale = gamma / deviation, np.asarray(quant.scale, np.float64)
            if self.input.quant is None:
                centre = mean.astype(work)
            else:
                crossing = np.nan_to_num((mean - constants.bias / gain) / scale) + quant.zero_point
                centre = np.clip(np.rint(crossing), *INTEGER_RANGES[self.input.dtype])
            offset = (centre - quant.zero_point) * scale - mean
            at_centre = constants.bias + np.where(np.isfinite(offset) & (offset != 0), offset * gain, 0)
            terms = np.array([centre, gain * self.rescaling, at_centre * self.steps_per_unit])
            if self.input.quant is not None:
                terms = np.clip(np.nan_to_num(terms), -(2.0**100), 2.0**100)
            return np.tile(terms[index].astype(work).repeat(spread), repeats)


def batch_norm_spec(
    x: TensorInfo, statistics: tuple[tuple[str, TensorInfo], ...], layout: str, ending: Ending
) -> BatchNormSpec:
    epilogue = epilogue_of(x, ending)
    if not 2 <= len(x.shape) <= 4:
        raise ArgumentValueError(
            f"x must have axes ({', '.join(layout)}), ({', '.join(layout[1:])}) or (N, C), "
            f"got shape {x.shape}"
        )
    axis = 1 if len(x.shape) == 2 else layout[-len(x.shape) :].index("C")
    for name, info in statistics:
        refuse_bfloat16(name, info)
        if info.quant is not None or info.dtype.kind not in "iuf":
            raise ArgumentTypeError(f"{name} must be floats, got {'a QTensor' if info.quant else info.dtype}")
        if info.shape != (x.shape[axis],):
            raise ArgumentValueError(
                f"{name} must have shape ({x.shape[axis]},), one per channel of x {x.shape} "
                f"in layout {layout!r}; got {info.shape}"
            )
    return BatchNormSpec((x,), TensorInfo(x.shape, x.dtype, epilogue.quant), epilogue, axis)


class Response(NamedTuple):
    """The arguments of a local response normalization, each checked alone."""

    size: int
    alpha: float
    beta: float
    kappa: float
    scaled: bool
    window: str
    even: str | None


@dataclass(frozen=True, eq=False)
class LocalResponseSpec(Spec):
    image: Image
    response: Response

    def lower(self, y: Buffer, x: Buffer, /, *others: Buffer) -> Stages:
        image, (size, alpha, beta, kappa, scaled, window, even) = self.image, self.response
        before, after = (
            size // 2 - (even == "onnx" and size % 2 == 0),
            size // 2 - (even == "torch" and size % 2 == 0),
        )

        def along(length: int, slides: bool = True) -> Taps:
            centres = np.arange(length)
            first = np.maximum(centres - before * slides, 0)
            count = np.minimum(centres + after * slides + 1, length) - first
            return Taps(length, first, count, np.ones((length, 1)))

        outer, inner = image.outer_and_inner
        pixels = image.rows * image.columns
        if window != "cross_map":
            rows, columns = along(image.rows, window == "in_map_2d"), along(image.columns)
        elif image.channels_last:
            outer, rows, columns, inner = outer * pixels, along(1), along(image.channels), 1
        else:
            outer, rows, columns, inner = image.batch, along(image.channels), along(1), pixels
        coefficient = alpha / size ** (2 if window == "in_map_2d" else 1) if scaled else alpha
        quant = self.x_quant
        yield Windowed(
            "normalize", outer, rows, columns, inner, x, y, self.finish_reals, quant.zero_point,
            self.rescaling, kappa, coefficient * float(quant.scale) ** 2, beta,
        )  # fmt: skip


def local_response_spec(x: TensorInfo, response: Response, layout: str, ending: Ending) -> LocalResponseSpec:
    if response.size % 2 == 0 and response.even is None:
        raise ArgumentValueError(
            f"size {response.size} is even, so even must name a convention: 'onnx' (the extra tap is above), "
            "'torch' (below) or 'acl' (one on each side); got None"
        )
    if x.quant is not None and x.dtype == np.int16:
        out_quant = ending.out_quant or as_target("without out_quant, x", x.quant)
        assert isinstance(out_quant, Quantization)
        if x.quant.axis is not None:
            raise ArgumentValueError(f"x must have one scale and zero point, got {x.quant}")
        out_quant.check_fits((), x.dtype, "out_quant's zero point")
        epilogue = Epilogue(x.dtype, IDENTITY, out_quant, ending.rounding)
    else:
        epilogue = epilogue_of(x, ending, x.quant)
    output = TensorInfo(x.shape, x.dtype, epilogue.quant)
    return LocalResponseSpec((x,), output, epilogue, Image.of(x, layout), response)


@operator(layout="images")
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
    """`x / (kappa + c * sum(x**2)) ** beta`, with the sum over a centred window.

    Positions outside `x` add 0 to the sum.

    Args:
        x: (N, H, W, C) or (N, C, H, W), as `layout` says. It holds float16, float32 or float64, or is a
            `QTensor` of uint8, int8 or int16.
        size: The window's length along each of its axes.
        alpha: The weight of the sum: see `scaled`.
        beta: The exponent.
        kappa: The constant that is added to the sum.
        scaled: If true, c is alpha over the number of positions in a window. Otherwise it is alpha.
        window: "cross_map" (channels), "in_map_1d" (columns) or "in_map_2d" (rows and columns).
        even: Where the extra tap of an even `size` is: "onnx" (above), "torch" (below) or "acl" (both sides).
        out_quant: The `Quantization` or (scale, zero_point) of a quantized result. By default it is that of
            `x`.

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        ValueError: `size` is even and `even` is None, or a shape or an option does not fit.

    Example:
        >>> x = np.float32([[[[3, 4]]]])
        >>> y = dwconv.local_response_norm(x, 3, alpha=1, beta=0.5, kappa=0, scaled=False)
        >>> y.ravel().round(3)
        array([0.6, 0.8], dtype=float32)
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


@operator(in_place=True, layout="images")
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
    """`gamma * (x - mean) / sqrt(var + eps) + beta`, as a batch norm computes it in inference.

    Args:
        x: (N, H, W, C) or (N, C, H, W), as `layout` says, or (N, C). It holds float16, float32 or float64, or
            is an 8-bit `QTensor`.
        mean: C real numbers, also for a quantized `x`.
        var: C variances.
        gamma: C gains, or None for ones.
        beta: C offsets, or None for zeros.
        eps: What is added to each variance.

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        ValueError: `var + eps` is not above 0, or a shape or an option does not fit.

    Example:
        >>> dwconv.batch_norm(np.float32([[3, 10]]), [1.0, 1.0], [4.0, 9.0], eps=0).round(3).tolist()
        [[1.0, 3.0]]
    """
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


@operator(in_place=True, layout="images")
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
    """`(x - mean) / std` for each channel. The name is Arm Compute Library's: no colour is converted.

    Args:
        x: (N, H, W, C) or (N, C, H, W), as `layout` says, or (N, C). It holds float16, float32 or float64, or
            is an 8-bit `QTensor`.
        mean: C real numbers, also for a quantized `x`.
        std: C real numbers.

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        ValueError: `std` holds a 0, or a shape or an option does not fit.

    Example:
        >>> dwconv.normalize_planar_yuv(np.float32([[3, 9]]), [1.0, 1.0], [2.0, 4.0]).tolist()
        [[1.0, 2.0]]
    """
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
