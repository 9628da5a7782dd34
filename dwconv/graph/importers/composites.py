"""Operators of both formats that are several of ours."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dwconv.core.arguments import integer
from dwconv.core.errors import ModelError, UnsupportedOperatorError
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import join
from dwconv.graph.draft import Draft
from dwconv.graph.importers import common
from dwconv.graph.nodes import Value


def transposed_convolution(
    graph: Draft,
    x: Value,
    weights: Value,
    bias: Value | None,
    stride: Sequence[int],
    before: Sequence[int],
    size: Sequence[int],
    groups: int,
    **ending: Any,
) -> Value:
    """In NHWC, with (KH, KW, Cin / groups, Cout) weights. The result starts `before` into the whole one.

    Each place within a stride becomes a set of a plain convolution's channels, so no zeros are multiplied.
    """
    data, quant = common.data_of(weights, "weights"), weights.quant
    batch, *lengths, _ = common.shape_of(x, "x", 4)
    rows, columns = (integer("stride", step, 1, 2**10) for step in stride)
    *kernel, depth, filters = data.shape
    if len(size) != 2 or min(before) < 0 or min(size) < 1 or not data.size or filters % groups:
        raise ModelError(f"it cannot give {list(size)} from x {x.shape} and weights {data.shape}")
    if bias is not None and bias.shape != (filters,):
        raise ModelError(f"bias must have shape ({filters},), got {bias.shape}")
    if quant is not None and quant.axis not in (None, 3):
        raise UnsupportedOperatorError("with scales along another axis than the output channels")
    taps = [-(-count // step) for count, step in zip(kernel, stride, strict=True)]
    graph._spend(math.prod(taps) * rows * columns * depth * filters * data.itemsize)

    def by_place(values: Any) -> Any:
        """From one value for each channel, to the order (group, row, column, channel of the group)."""
        per_group = np.broadcast_to(values, filters).reshape(groups, 1, -1)
        return per_group.repeat(rows * columns, 1).ravel()

    whole = np.empty((taps[0] * rows, taps[1] * columns, depth, filters), data.dtype)
    whole[...] = 0 if quant is None else quant.zero_point
    whole[: kernel[0], : kernel[1]] = data
    whole = whole.reshape(taps[0], rows, taps[1], columns, depth, groups, -1)[::-1, :, ::-1]
    whole = whole.transpose(0, 2, 4, 5, 1, 3, 6).reshape(*taps, depth, -1)
    if quant is not None and quant.axis is not None:
        quant = Quantization(by_place(quant.scale), by_place(quant.zero_point), 3)
    padding = [
        (count - 1, max(-(-(start + wanted) // step) - length, 0))
        for count, start, wanted, step, length in zip(taps, before, size, stride, lengths, strict=True)
    ]
    offsets = None if bias is None else by_place(common.data_of(bias, "bias"))
    y = graph.conv2d(
        x, Value.of(weights.name, join(whole, quant)), offsets, padding=padding, groups=groups, **ending
    )
    _, height, width, _ = y.shape
    split, merged = (
        (batch, height, width, groups, rows, columns, filters // groups),
        (batch, height * rows, width * columns, filters),
    )
    y = common.shuffle(graph, y, split, (0, 1, 4, 2, 5, 3, 6), merged)
    return graph.slice(
        y, [slice(None), *(slice(start, start + wanted) for start, wanted in zip(before, size, strict=True))]
    )


def log_softmax(graph: Draft, x: Value, axis: int) -> Value:
    def compute(x: Value) -> Value:
        centred = graph.subtract(x, common.reduce(graph, "max", x, [axis], keepdims=True))
        total = common.reduce(graph, "sum", graph.exp(centred), [axis], keepdims=True)
        return graph.subtract(centred, graph.log(total))

    return common.in_float32(graph, compute, x)
