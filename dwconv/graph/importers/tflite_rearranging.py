"""TFLite's operators that only move elements."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dwconv.core.arguments import axis_of
from dwconv.core.errors import ModelError, UnsupportedOperatorError
from dwconv.graph.importers import common, gathering
from dwconv.graph.importers.common import integers
from dwconv.graph.importers.tflite_values import Operator
from dwconv.graph.nodes import Value


def _concatenate(op: Operator) -> Value:
    joined = op.graph.concatenate(op.all_inputs(), op.options.Axis() if op.options else 0, out_quant=op.quant)
    return joined if op.activation is None else op.graph.activation(joined, op.activation)


def _pack(op: Operator) -> Value:
    axis = op.options.Axis() if op.options else 0
    parts = [common.expand_dims(op.graph, part, [axis]) for part in op.all_inputs()]
    return op.graph.concatenate(parts, axis, out_quant=op.quant)


def _unpack(op: Operator) -> list[Value]:
    axis = op.options.Axis() if op.options else 0
    return [op.graph.squeeze(part, [axis]) for part in op.graph.split(op.x, len(op.declared), axis)]


def _split_unevenly(op: Operator) -> list[Value]:
    sizes, axis = (
        integers(op.input(1), "sizes"),
        axis_of("axis", op.axis(2), op.x.shape),
    )
    rest = op.x.shape[axis] - sum(size for size in sizes if size >= 0)
    return op.graph.split(op.x, [rest if size == -1 else size for size in sizes], axis)


def _reshape(op: Operator) -> Value:
    given = op.optional(1)
    if given is not None and len(given.shape) == 1:
        shape = integers(given, "shapes")
    elif op.options is not None and op.options.NewShapeLength():
        shape = op.options.NewShapeAsNumpy()[:64].tolist()
    else:
        shape = list(op.declared[0].shape)
    return common.reshape(op.graph, op.x, shape, op.translation.batch)


def _squeeze(op: Operator) -> Value:
    has_axes = op.options is not None and op.options.SqueezeDimsLength()
    return op.graph.squeeze(op.x, op.options.SqueezeDimsAsNumpy()[:64].tolist() if has_axes else None)


def _slice(op: Operator) -> Value:
    starts, sizes = (integers(op.input(index), "bounds") for index in (1, 2))
    index = []
    for start, size, length in zip(starts, sizes, op.x.shape, strict=True):
        end = length if size == -1 else start + size
        if not 0 <= start <= end <= length:
            raise ModelError(f"a slice must lie within x {op.x.shape}, got sizes {sizes} from {starts}")
        index.append(slice(start, end))
    return op.graph.slice(op.x, index)


def _strided_slice(op: Operator) -> Value:
    options, bounds = op.options, [integers(op.input(index), "bounds") for index in (1, 2, 3)]
    index: list[Any] = []
    for place, (start, end, step) in enumerate(zip(*bounds, strict=True)):
        bit = 1 << place
        if options.EllipsisMask() & bit or options.NewAxisMask() & bit:
            index.append(... if options.EllipsisMask() & bit else None)
        elif options.ShrinkAxisMask() & bit:
            index.append(0 if options.BeginMask() & bit else start)
        else:
            end = None if options.EndMask() & bit else end + start * options.Offset()
            index.append(slice(None if options.BeginMask() & bit else start, end, step))
    shape = np.broadcast_to(0, op.x.shape)[tuple(index)].shape
    parts = [
        slice(part, part + 1 or None) if type(part) is int else part for part in index if part is not None
    ]
    if ... in parts:
        at = parts.index(...)
        parts[at : at + 1] = [slice(None)] * (len(op.x.shape) - len(parts) + 1)
    sliced = op.graph.slice(op.x, parts)
    return sliced if sliced.shape == shape else op.graph.reshape(sliced, shape)


def _pad(op: Operator) -> Value:
    given = op.optional(2)
    value = 0 if given is None else common.real_values(given, "padding values").item()
    return op.graph.pad(op.relabelled(), integers(op.input(1), "padding"), value=value)


def _mirror_pad(op: Operator) -> Value:
    mode = "symmetric" if op.options is not None and op.options.Mode() else "reflect"
    return gathering.mirror(op.graph, op.x, integers(op.input(1), "padding"), mode)


def _blocks(name: str, op: Operator) -> Value:
    return op.graph.apply(
        name, op.relabelled(), integers(op.input(1), "blocks"), integers(op.input(2), "padding")
    )


def _depth_to_space(op: Operator) -> Value:
    (n, h, w, _), size = op.x.shape, op.options.BlockSize()
    return common.shuffle(
        op.graph, op.x, (n, h, w, size, size, -1), (0, 1, 3, 2, 4, 5), (n, h * size, w * size, -1)
    )


def _space_to_depth(op: Operator) -> Value:
    (n, h, w, c), size = op.x.shape, op.options.BlockSize()
    split = (n, h // size, size, w // size, size, c)
    return common.shuffle(op.graph, op.x, split, (0, 1, 3, 2, 4, 5), (n, h // size, w // size, -1))


def _gather(op: Operator) -> Value:
    if op.options is not None and op.options.BatchDims():
        raise UnsupportedOperatorError("with batch axes")
    return gathering.gather(op.graph, op.x, op.input(1), op.options.Axis() if op.options else 0)


TRANSLATIONS: dict[str, Callable[[Operator], Value | list[Value]]] = {
    "CONCATENATION": _concatenate,
    "PACK": _pack,
    "UNPACK": _unpack,
    "SPLIT": lambda op: op.graph.split(op.input(1), len(op.declared), op.axis(0)),
    "SPLIT_V": _split_unevenly,
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda op: common.expand_dims(op.graph, op.x, [op.axis(1)]),
    "TRANSPOSE": lambda op: op.graph.transpose(op.x, integers(op.input(1), "orders")),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "GATHER": _gather,
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": _mirror_pad,
    "SPACE_TO_BATCH_ND": partial(_blocks, "space_to_batch"),
    "BATCH_TO_SPACE_ND": partial(_blocks, "batch_to_space"),
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_DEPTH": _space_to_depth,
}
