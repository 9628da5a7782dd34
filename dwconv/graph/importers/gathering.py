"""Picking elements along an axis: gather, and the padding that repeats a tensor's own elements."""

from collections.abc import Sequence

import numpy as np

from dwconv.core.arguments import axis_of
from dwconv.core.errors import ModelError
from dwconv.graph.draft import Draft
from dwconv.graph.importers.common import _MOST_NUMBERS, along, computed, data_of, integers
from dwconv.graph.nodes import Value


def gather(graph: Draft, x: Value, indices: Value, axis: int) -> Value:
    axis, places = axis_of("axis", axis, x.shape), data_of(indices, "indices")
    shape, length = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]), x.shape[axis]
    if places.size and not -length <= places.min() <= places.max() < length:
        raise ModelError(f"indices must lie within {length}, got {places.min()} to {places.max()}")
    if (data := x.data) is not None and x.quant is None:
        return computed(graph, shape, x.dtype, lambda: data.take(places, axis))
    listed = [place % length for place in np.ravel(integers(indices, "indices")).tolist()]
    if listed and listed == list(range(listed[0], listed[-1] + 1)):
        return graph.reshape(along(graph, x, axis, slice(listed[0], listed[-1] + 1)), shape)
    return graph.reshape(
        graph.concatenate([along(graph, x, axis, slice(at, at + 1)) for at in listed], axis), shape
    )


def mirror(graph: Draft, x: Value, padding: Sequence[Sequence[int]], mode: str) -> Value:
    """np.pad's "reflect", "symmetric" or "edge"."""
    skip = int(mode == "reflect")
    for axis, (length, (before, after)) in enumerate(zip(x.shape, padding, strict=True)):
        if (
            not 0
            <= min(before, after)
            <= max(before, after)
            <= (_MOST_NUMBERS if mode == "edge" else length - skip)
        ):
            raise ModelError(f"padding must fit within x {x.shape} to mirror it, got {padding}")
        if mode == "edge":
            parts = [slice(0, 1)] * before + [slice(None)] + [slice(length - 1, None)] * after
        else:
            first = slice(before + skip - 1, 0 if skip else None, -1)
            last = slice(-1 - skip, -1 - skip - after, -1)
            parts = [first] * (before > 0) + [slice(None)] + [last] * (after > 0)
        if before or after:
            x = graph.concatenate([along(graph, x, axis, part) for part in parts], axis)
    return x
