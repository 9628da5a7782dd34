"""ONNX's operators on images and sequences, whose channels are the second axis."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dwconv.core.errors import UnsupportedOperatorError
from dwconv.core.tensor import join
from dwconv.graph.importers import common, composites
from dwconv.graph.importers.common import data_of
from dwconv.graph.importers.onnx_values import Operator
from dwconv.graph.nodes import Value


def _as_images(op: Operator, apply: Callable[[Value], Value]) -> Value:
    """A sequence is an image of one row."""
    x = op.x
    if len(x.shape) == 4:
        return apply(x)
    if len(x.shape) != 3:
        raise UnsupportedOperatorError(f"on {len(x.shape)} axes")
    return op.graph.squeeze(apply(op.graph.reshape(x, (*x.shape[:2], 1, x.shape[2]))), [2])


def _pair(op: Operator, name: str) -> list[int]:
    given = list(op.get(name, [1] * (len(op.x.shape) - 2)))
    return [1] * (4 - len(op.x.shape)) + given


def _window(op: Operator, x: Value, kernel: Any) -> dict[str, Any]:
    stride, mode = (
        _pair(op, "strides"),
        op.insist("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""),
    )
    if mode == "SAME_LOWER":
        spans = (np.subtract(kernel, 1) * _pair(op, "dilations") + 1).tolist()
        totals = [
            max((size - 1) // s * s + span - size, 0)
            for size, s, span in zip(x.shape[2:], stride, spans, strict=True)
        ]
        return {"stride": stride, "padding": [(total - total // 2, total // 2) for total in totals]}
    if mode in ("VALID", "SAME_UPPER"):
        return {"stride": stride, "padding": "valid" if mode == "VALID" else "same"}
    rank = len(op.x.shape) - 2
    return {
        "stride": stride,
        "padding": [(0, 0)] * (2 - rank) + np.reshape(op.get("pads", [0] * 2 * rank), (2, rank)).T.tolist(),
    }


def convolution(op: Operator) -> Value:
    weights, bias, groups = op.input(1), op.optional(2), op.get("group", 1)
    data = data_of(weights, "weights")
    if bias is not None:
        data_of(bias, "bias")
    op.insist("kernel_shape", list(data.shape[2:]))
    if data.ndim == 3:
        weights = Value.of(weights.name, join(data[:, :, None], weights.quant))

    def apply(x: Value) -> Value:
        options = _window(op, x, weights.shape[2:]) | {"dilation": _pair(op, "dilations"), "layout": "NCHW"}
        if groups == x.shape[1] and (groups > 1 or weights.shape[0] == 1):
            return op.graph.depthwise_conv2d(x, weights, bias, weights_layout="torch", **options, **op.ending)
        return op.graph.conv2d(x, weights, bias, groups=groups, **options, **op.ending)

    return _as_images(op, apply)


def transposed_convolution(op: Operator) -> Value:
    if set(op.get("dilations", [1])) != {1} or op.get("output_shape") is not None:
        raise UnsupportedOperatorError("with dilation or output_shape")
    op.insist("auto_pad", "NOTSET", "VALID", "")
    data, groups, stride = data_of(op.input(1), "weights"), op.get("group", 1), _pair(op, "strides")
    op.insist("kernel_shape", list(data.shape[2:]))

    def apply(x: Value) -> Value:
        filters = data if data.ndim == 4 else data[:, :, None]
        kernel, rank = filters.shape[2:], len(op.x.shape) - 2
        filters = filters.reshape(groups, -1, *filters.shape[1:]).transpose(3, 4, 1, 0, 2)
        weights = Value.of(op.input(1).name, filters.reshape(*filters.shape[:3], -1))
        numbers = [*op.get("pads", [0] * 2 * rank), *op.get("output_padding", [0] * rank)]
        before, after, extra = np.pad(np.reshape(numbers, (3, rank)), ((0, 0), (2 - rank, 0)))
        size = (np.subtract(x.shape[2:], 1) * stride + kernel + extra - before - after).tolist()
        images = op.graph.transpose(x, (0, 2, 3, 1))
        y = composites.transposed_convolution(
            op.graph, images, weights, op.optional(2), stride, before.tolist(), size, groups
        )
        return op.graph.transpose(y, (0, 3, 1, 2))

    return _as_images(op, apply)


def pool(kind: str, op: Operator) -> Value:
    if op.outputs > 1 or set(op.get("dilations", [1])) != {1}:
        raise UnsupportedOperatorError("with indices or dilation")
    op.required("kernel_shape")
    op.ignore("storage_order")  # It orders the indices.
    if op.x.dtype.itemsize == 1 and op.x.quant is None:
        op = replace(op, _inputs=[op.graph.reshape(op.x, op.x.shape, out_quant=(1.0, 0))])
    size, options = _pair(op, "kernel_shape"), {"ceil_mode": op.get("ceil_mode", 0), "layout": "NCHW"}
    options["exclude_padding"] = not op.get("count_include_pad", 0)
    return _as_images(
        op, lambda x: op.graph.pool2d(x, kind, size, **_window(op, x, size), **options, **op.ending)
    )


def global_pool(kind: str, op: Operator) -> Value:
    return _as_images(op, lambda x: op.graph.pool2d(x, kind, layout="NCHW", **op.ending))


def batch_norm(op: Operator) -> Value:
    op.insist("training_mode", 0)
    op.insist("spatial", 1)
    op.ignore("momentum")  # Only training uses it.
    gamma, beta, mean, var = (data_of(op.input(index), "statistics") for index in range(1, 5))

    def apply(x: Value) -> Value:
        return op.graph.batch_norm(x, mean, var, gamma, beta, eps=op.get("epsilon", 1e-5), layout="NCHW")

    return apply(op.x) if len(op.x.shape) == 2 else _as_images(op, apply)


def response_norm(op: Operator) -> Value:
    numbers = {"alpha": op.get("alpha", 1e-4), "beta": op.get("beta", 0.75), "kappa": op.get("bias", 1.0)}
    size = op.required("size")
    return _as_images(
        op, lambda x: op.graph.local_response_norm(x, size, even="onnx", layout="NCHW", **numbers)
    )


def depth_to_space(op: Operator) -> Value:
    (n, _, h, w), size = op.x.shape, op.required("blocksize")
    split, order = (n, size, size, -1, h, w), (0, 3, 4, 1, 5, 2)
    if op.insist("mode", "DCR", "CRD") == "CRD":
        split, order = (n, -1, size, size, h, w), (0, 1, 4, 2, 5, 3)
    return common.shuffle(op.graph, op.x, split, order, (n, -1, h * size, w * size))


def space_to_depth(op: Operator) -> Value:
    (n, c, h, w), size = op.x.shape, op.required("blocksize")
    split = (n, c, h // size, size, w // size, size)
    order = (0, 3, 5, 1, 2, 4) if op.insist("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    return common.shuffle(op.graph, op.x, split, order, (n, -1, h // size, w // size))
