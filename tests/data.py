"""Seeded random operands."""

import math

import numpy as np

from benchmarks.case import values, with_values
from dwconv import Activation, QTensor

FLOATS = ("float32", "float16", "float64")
BYTES = ("uint8", "int8")
ROUNDINGS = ("tflite", "onnx", "acl", "acl-float", "tflite-single")
PADDING_MODES = ("constant", "reflect", "symmetric", "edge", "wrap")
ACTIVATIONS = (
    *map(
        Activation,
        ("identity", "relu", "abs", "square", "sqrt", "logistic", "soft_relu", "hard_swish", "gelu"),
    ),
    Activation("bounded_relu", a=2.5),
    Activation("lu_bounded_relu", a=1.5, b=-0.5),
    Activation("leaky_relu", a=0.2),
    Activation("linear", a=-1.5, b=0.25),
    Activation("tanh", a=1.7, b=0.6),
    Activation("elu", a=0.8),
    Activation("swish", a=1.3),
)


def operands(
    shape, kernel=(3, 3), dtype="float32", *, multiplier=1, layout=None, weights_dtype=None, seed=0, **options
):
    """The keyword arguments of a convolution: x, weights, bias, layout, `options`, and any out_quant.

    `shape` is (N, H, W, C), or (N, W, C) for a sequence, whatever the `layout`. int8 weights have a scale
    for each channel, and uint8 weights one scale and a zero point.
    """
    rng = np.random.default_rng(seed)
    layout = layout or ("NHWC" if len(kernel) == 2 else "NWC")
    filters = shape[-1] * multiplier
    x_shape, weights_shape, axis = shape, (*kernel, filters), -1
    if not layout.endswith("C"):
        x_shape, weights_shape, axis = (shape[0], shape[-1], *shape[1:-1]), (filters, *kernel), 0
    if dtype in FLOATS:
        x, weights, bias = (
            rng.uniform(-2, 2, size).astype(dtype) for size in (x_shape, weights_shape, filters)
        )
        return {"x": x, "weights": weights, "bias": bias, "layout": layout, **options}

    weights_dtype = weights_dtype or dtype
    x = QTensor(random_bytes(rng, x_shape, dtype), rng.uniform(0.01, 0.03), _zero_point(rng, dtype))
    weights = random_bytes(rng, weights_shape, weights_dtype)
    if weights_dtype == "int8":
        weights = QTensor(weights, rng.uniform(0.002, 0.02, filters), 0, axis)
    else:
        weights = QTensor(weights, rng.uniform(0.005, 0.015), _zero_point(rng, weights_dtype))
    bias = rng.integers(-5000, 5000, filters, np.int32)
    # Most results fall inside the 8-bit range, and some saturate.
    out_quant = (float(x.scale) * 1.2 * math.sqrt(math.prod(kernel)), _zero_point(rng, dtype))
    return {"x": x, "weights": weights, "bias": bias, "layout": layout, "out_quant": out_quant, **options}


def _sliced(array):
    inner = (slice(1, -2),) * array.ndim
    return np.pad(array, (1, 2), constant_values=77)[inner]


def _unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


VIEWS = {
    "contiguous": np.copy,
    "sliced": _sliced,
    "every other": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "transposed": lambda array: np.moveaxis(np.moveaxis(array, -1, -2).copy(), -2, -1),
    "last axis outside": lambda array: np.moveaxis(np.moveaxis(array, -1, 0).copy(), 0, -1),
    "fortran": lambda array: array.copy("F"),
    "unaligned": _unaligned,
}
"""Each gives the same values in new memory, with other strides."""


def mapped(tensor, change):
    """`change` applied to the array of a tensor, quantized or not."""
    return with_values(tensor, change(values(tensor)), getattr(tensor, "axis", None))


def random_bytes(rng, shape, dtype):
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


def _zero_point(rng, dtype):
    return int(np.iinfo(dtype).min + rng.integers(80, 176))
