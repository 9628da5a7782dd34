"""A kernel that shares no code with dwconv, and faults to plant in it."""

import numpy as np

import dwconv


def depthwise(
    x,
    weights,
    bias=None,
    *,
    stride=(1, 1),
    dilation=(1, 1),
    padding=((0, 0), (0, 0)),
    depth_multiplier=1,
    out_quant=None,
    fault=None,
):
    values, taps, outside = x, weights, 0
    if out_quant is not None:
        values = x.values.astype(np.int64) - x.zero_point
        taps = weights.values.astype(np.int64) - weights.zero_point
        outside = -x.zero_point if fault == "zero padding" else 0
    values = np.pad(values, ((0, 0), *padding, (0, 0)), constant_values=outside)
    if fault == "multiplier order":
        values = np.tile(values, depth_multiplier)
    else:
        values = np.repeat(values, depth_multiplier, -1)
    starts = [
        np.arange(0, values.shape[axis + 1] - (taps.shape[axis] - 1) * dilation[axis], stride[axis])
        for axis in (0, 1)
    ]
    # The result keeps its shape, so only its values give this fault away.
    down, across = dilation[::-1] if fault == "dilation axes" else dilation
    sums = 0 if bias is None else bias
    for row, column in np.ndindex(taps.shape[:2]):
        rows = values.take(starts[0] + row * down, 1, mode="clip")
        sums = sums + rows.take(starts[1] + column * across, 2, mode="clip") * taps[row, column]
    if out_quant is None:
        return sums
    multiplier = np.float64(x.scale) * np.asarray(weights.scale, np.float64) / np.float64(out_quant.scale)
    steps = _rescale(sums, multiplier, once=fault == "single rounding") + out_quant.zero_point
    return np.clip(steps, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(x.dtype)


def _rescale(sums, multiplier, once):
    fraction, exponent = np.frexp(multiplier)
    product, exponent = sums * np.floor(fraction * 2**31 + 0.5).astype(np.int64), exponent.astype(np.int64)
    if once:
        return (product + (1 << (30 - exponent))) >> (31 - exponent)
    left, right = np.maximum(exponent, 0), np.maximum(-exponent, 0)
    high = ((product << left) + 2**30) >> 31
    return np.sign(high) * ((np.abs(high) + (1 << right >> 1)) >> right)


def off_by_one(backend, x, weights, **options):
    """In place of the oracle's `convolve`: a backend that is wrong on float32."""
    function = dwconv.depthwise_conv2d if "H" in options["layout"] else dwconv.depthwise_conv1d
    y = function(x, weights, backend="reference", **options)
    return y + 1 if x.dtype == np.float32 else y


FEATURES = {
    "dtypes": ["float32", "uint8", "int8"],
    "kernels": [1, 2, 3, 5],
    "strides": [1, 2],
    "dilations": [1, 2, 3],
    "multipliers": [1, 2, 3],
    "paddings": [0, 1, 2],
    "bias": "all",
    "per_channel": "all",
}
