"""Operands for the gradients, and their check against the reference."""

import ml_dtypes
import numpy as np

import dwconv
from dwconv import reference


def operands(shape, kernel, multiplier=1, dtype="float32", layout="NHWC", **options):
    """(x, weights, the result's gradient, options) for a `shape` of (N, H, W, C)."""
    rng, filters = np.random.default_rng(0), shape[-1] * multiplier
    x = rng.uniform(-1, 1, [shape["NHWC".index(axis)] for axis in layout]).astype(dtype)
    weights = rng.uniform(-1, 1, (*kernel, filters) if layout == "NHWC" else (filters, *kernel)).astype(dtype)
    options["layout"] = layout
    return (
        x,
        weights,
        rng.uniform(-1, 1, dwconv.validate("depthwise_conv2d", x, weights, **options).shape).astype(dtype),
        options,
    )


def gradients(on, x, weights, gradient, options):
    return (
        on.depthwise_conv2d_grad_input(gradient, weights, x.shape, **options),
        *on.depthwise_conv2d_grad_weights(x, gradient, weights.shape, **options),
    )


def assert_close(result, exact, magnitude):
    """Within a few ε of the terms' sizes, and the rounding to its own dtype."""
    sums, own = np.finfo(np.promote_types(result.dtype, "f4")), ml_dtypes.finfo(result.dtype)
    error = 16 * sums.eps * magnitude + float(own.eps) / 2 * np.abs(exact) + float(own.smallest_subnormal)
    assert result.shape == exact.shape
    assert (np.abs(result.astype("f8") - exact) <= error).all()


def check(backend, *arguments):
    *arrays, options = arguments
    wide = [array.astype("f8") for array in arrays]
    results = gradients(getattr(dwconv, backend), *arguments)
    assert [each.dtype for each in results] == [
        arrays[0].dtype,
        *[np.promote_types(arrays[0].dtype, "f4")] * 2,
    ]
    expected = gradients(reference, *wide, options), gradients(reference, *map(np.abs, wide), options)
    for each in zip(results, *expected, strict=True):
        assert_close(*each)
