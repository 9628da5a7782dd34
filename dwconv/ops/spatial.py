"""Operators that change the size of a tensor: pooling, the mean and resizing."""

from collections.abc import Sequence
from fractions import Fraction

from dwconv.core.activation import Activation
from dwconv.core.arguments import axis_of, choice, flag, is_sequence, per_axis
from dwconv.core.checks import LAYOUTS, parse_ending
from dwconv.core.geometry import parse_padding
from dwconv.core.operators.pooling import POOL_KINDS, Pooling, pool_spec
from dwconv.core.operators.reduction import mean_spec
from dwconv.core.operators.resize import BORDERS, METHODS, Resizing, parse_sampling, resize_spec
from dwconv.core.quantization import QuantizationLike
from dwconv.core.tensor import Tensor
from dwconv.ops.call import Call, cached, operand, operator
from dwconv.ops.depthwise import PaddingLike


@operator
def pool2d(
    x: Tensor,
    kind: str,
    size: int | Sequence[int] | None = None,
    *,
    stride: int | Sequence[int] | None = None,
    padding: PaddingLike = "valid",
    exclude_padding: bool = True,
    ceil_mode: bool = False,
    layout: str = "NHWC",
    activation: str | Activation | None = None,
    out_quant: QuantizationLike | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """The largest value ("max"), the mean ("avg") or the root mean square ("l2") of each window.

    Args:
        size: An int or (rows, columns). None pools each whole map to 1x1.
        stride: Likewise. None stands for `size`.
        exclude_padding: A mean is over the positions inside `x`. Otherwise padding counts as 0.
    """
    pooling = Pooling(
        choice("kind", kind, POOL_KINDS),
        None if size is None else per_axis("size", size, 2),
        None if stride is None else per_axis("stride", stride, 2),
        parse_padding(padding, 2),
        flag("exclude_padding", exclude_padding),
        flag("ceil_mode", ceil_mode),
    )
    image, ending = operand("x", x), parse_ending(activation, out_quant, rounding)
    spec = cached(pool_spec, image.info, pooling, choice("layout", layout, LAYOUTS), ending)
    return Call(spec, [image], backend, out)


@operator
def mean(
    x: Tensor,
    axes: int | Sequence[int],
    *,
    keepdims: bool = False,
    out_quant: QuantizationLike | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """The mean over one axis or several. An 8-bit result keeps `x`'s quantization by default."""
    values = operand("x", x)
    listed = sorted(
        axis_of("axes", axis, values.info.shape) for axis in (axes if is_sequence(axes) else [axes])
    )
    options = (tuple(listed), flag("keepdims", keepdims), parse_ending(None, out_quant, rounding))
    return Call(cached(mean_spec, values.info, *options), [values], backend, out)


@operator
def resize(
    x: Tensor,
    size: int | Sequence[int],
    *,
    method: str = "bilinear",
    sampling: str | Sequence[Sequence[int | Fraction]] = "center",
    border: str = "edge",
    layout: str = "NHWC",
    out_quant: QuantizationLike | None = None,
    rounding: str = "tflite",
    backend: str = "auto",
    out: Tensor | None = None,
) -> Call:
    """The images of `x` at a new `size`, an int or (rows, columns).

    Args:
        method: "bilinear", "nearest", or "area" for the mean of what each output covers.
        sampling: Which points of the two grids meet: "center", "top_left" or "align_corners".
            Or an exact (start, step) for the rows and for the columns: output i lies at start + i * step.
        border: What bilinear reads outside `x`: the "edge", or a "constant" 0.
    """
    resizing = Resizing(
        per_axis("size", size, 2),
        choice("method", method, METHODS),
        parse_sampling(sampling),
        choice("border", border, BORDERS),
    )
    image, ending = operand("x", x), parse_ending(None, out_quant, rounding)
    spec = cached(resize_spec, image.info, resizing, choice("layout", layout, LAYOUTS), ending)
    return Call(spec, [image], backend, out)
