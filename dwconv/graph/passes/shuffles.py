"""Turns each channel shuffle, with the concatenations and slices around it, into one gather.

ShuffleNet moves half of its channels from block to block unchanged. They are read from where they were made.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.graph.chains import chain_of
from dwconv.graph.nodes import Flow, Node, Value, make_node
from dwconv.ops.concatenation import ConcatenateSpec
from dwconv.ops.rearrangement import RearrangeSpec

_MOST_SOURCES = 5
"""As many as the GPU's gather kernel has arguments for."""
_MOST_CHANNELS = 2048
"""A longer row is more likely a matrix, which a transposition moves faster."""


class _Origin(NamedTuple):
    """Where the values of each of a tensor's pixels come from."""

    sources: tuple[Value, ...]
    """They have the same pixels, and their channels are their last axis."""
    channels: NDArray[np.intp]
    """Indices into the sources' concatenation."""
    is_shuffled: bool = False

    @classmethod
    def of(cls, value: Value) -> "_Origin":
        return cls((value,), np.arange(value.shape[-1]))

    @property
    def pixels(self) -> tuple[int, ...]:
        return self.sources[0].shape[:-1]


def gather_shuffles(flow: Flow) -> Flow:
    origins, nodes = dict[Value, _Origin](), []
    for node in flow.nodes:
        if origin := _origin_of(node, origins):
            origins[node.output] = origin
        nodes.append(_gathering(node, origin) if origin and origin.is_shuffled else node)
    return flow._replace(nodes=nodes).pruned()


def _origin_of(node: Node, origins: dict[Value, _Origin]) -> _Origin | None:
    spec, operands = node.call.spec, node.operands
    if not isinstance(spec, (ConcatenateSpec, RearrangeSpec)):
        return None
    quant = node.output.quant
    if any(not value.nbytes or value.quant != quant for value in node.tensors.values()):
        return None
    if quant is not None and quant.axis is not None:
        return None
    if not all(value in origins or (value.shape and value.shape[-1] <= _MOST_CHANNELS) for value in operands):
        return None
    parts = [origins.get(value) or _Origin.of(value) for value in operands]
    if isinstance(spec, RearrangeSpec):
        return _rearranged(parts[0], spec)
    pixels = node.output.shape[:-1]
    if spec.axis != len(pixels) or node.output.shape[-1] > _MOST_CHANNELS:
        return None
    if sum(len(part.sources) for part in parts) > _MOST_SOURCES or any(
        part.pixels != pixels for part in parts
    ):
        parts = list(map(_Origin.of, operands))
    return _joined(parts) if len(parts) <= _MOST_SOURCES else None


def _joined(parts: list[_Origin]) -> _Origin:
    """It counts as no shuffle, since a plain concatenation is as fast as a gather."""
    sources, channels = list[Value](), []
    for part in parts:
        channels.append(part.channels + sum(value.shape[-1] for value in sources))
        sources += part.sources
    return _Origin(tuple(sources), np.concatenate(channels))


def _rearranged(origin: _Origin, spec: RearrangeSpec) -> _Origin | None:
    """None unless the moves stay within each pixel."""
    moves, pixels = spec.moves, origin.pixels
    _, split, merged, _ = moves.shapes(spec.input.shape)
    order, kept = moves.order or tuple(range(len(split))), moves.kept or tuple(map(range, merged))
    outer = next((axis for axis in range(len(split)) if math.prod(split[:axis]) == math.prod(pixels)), None)
    if outer is None or moves.padding is not None or order[:outer] != tuple(range(outer)):
        return None
    if merged[: len(pixels)] != pixels or kept[: len(pixels)] != tuple(map(range, pixels)):
        return None
    moved = origin.channels.reshape(split[outer:]).transpose([axis - outer for axis in order[outer:]])
    is_shuffled = origin.is_shuffled or not np.array_equal(moved.ravel(), origin.channels)
    channels = moved.reshape(merged[len(pixels) :])[np.ix_(*kept[len(pixels) :])]
    return _Origin(origin.sources, channels.ravel(), is_shuffled)


def _gathering(node: Node, origin: _Origin) -> Node:
    (source, *others), name, nodes = origin.sources, node.output.name, []
    if others:
        tensors = {f"tensors[{index}]": value for index, value in enumerate(origin.sources)}
        nodes.append(make_node(node.index, "concatenate", tensors, {"axis": -1}, name))
        source = nodes[0].output
    indices = Value.of(name, origin.channels.reshape(node.output.shape[len(origin.pixels) :]))
    gather = make_node(node.index, "gather", {"x": source, "indices": indices}, {"axis": -1}, name)
    nodes.append(gather.changed(node.output))
    return chain_of(nodes, 1) if others else nodes[0]
