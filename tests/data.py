"""Seeded random operands."""

import math

import numpy as np

from dwconv import QTensor

FLOATS = ("float32", "float16", "float64")
BYTES = ("uint8", "int8")
ROUNDINGS = ("tflite", "onnx", "acl", "acl-float", "tflite-single")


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


def random_bytes(rng, shape, dtype):
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


def _zero_point(rng, dtype):
    return int(np.iinfo(dtype).min + rng.integers(80, 176))
