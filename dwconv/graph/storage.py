"""Which tensors of a graph share a buffer."""

import math
from typing import NamedTuple

from dwconv.graph.nodes import Flow, Node, Value, make_node
from dwconv.ir.buffers import Buffer, fixed
from dwconv.ops.concatenation import ConcatenateSpec


class Storage(NamedTuple):
    nodes: list[Node]
    """Those that have work to do."""
    buffers: dict[Value, Buffer]
    ends: list[Buffer]
    """Those of the outputs, and then of the inputs. No two of them are the same."""


def storage_of(flow: Flow) -> Storage:
    nodes, owners, outputs = _owners(flow)
    ends = [*(owners[value] for value in outputs), *flow.inputs.values()]
    last_read = {owners[value]: index for index, node in enumerate(nodes) for value in node.operands}
    buffers = {owner: _buffer(owner) for owner in set(owners.values())}
    temporaries = {node.output for node in nodes} - set(ends)
    for node in reversed(nodes):  # One concatenation may lie within a later one.
        if isinstance(spec := node.call.spec, ConcatenateSpec):
            parts = [owners[value] for value in node.operands]
            for index in spec.in_place:
                buffers[parts[index]] = buffers[node.output].part(
                    spec.offset_of(index), buffers[parts[index]].size
                )
                temporaries.remove(parts[index])
    for index, node in enumerate(nodes):
        for owner in _replaceable(node, owners) if node.output in temporaries else ():
            if owner in temporaries and last_read[owner] == index:
                buffers[node.output] = buffers[owner]
    shared = {value: buffers[owner] for value, owner in owners.items()}
    return Storage(nodes, shared, [buffers[owner] for owner in ends])


def _owners(flow: Flow) -> tuple[list[Node], dict[Value, Value], list[Value]]:
    """The nodes with work to do, for each tensor the first that had its bytes, and the outputs.

    An output is copied if it would share its bytes with an input, a constant or another output.
    """
    nodes, owners = [], {value: value for value in flow.inputs.values()}
    for node in flow.nodes:
        for value in node.operands:
            owners.setdefault(value, value)
        owners[node.output] = owners[node.operands[0]] if node.keeps_bytes else node.output
        if not node.keeps_bytes:
            nodes.append(node)
    outputs, unclaimed = [], {node.output for node in nodes}
    for name, value in flow.outputs.items():
        if owners.setdefault(value, value) not in unclaimed:
            nodes.append(make_node(len(flow.nodes), "reshape", {"x": value}, {"shape": value.shape}, name))
            value = owners[nodes[-1].output] = nodes[-1].output
        unclaimed.discard(owners[value])
        outputs.append(value)
    return nodes, owners, outputs


def _buffer(value: Value) -> Buffer:
    return Buffer(value.dtype, math.prod(value.shape)) if value.data is None else fixed(value.data)


def _replaceable(node: Node, owners: dict[Value, Value]) -> list[Value]:
    """The owners that the result may be written over, since each element is read once, just before."""
    if not (node.traits.elementwise or node.traits.in_place) or node.call.spec.reads_twice:
        return []
    result = (node.output.shape, node.output.nbytes)
    others = {owners[value] for value in node.operands if (value.shape, value.nbytes) != result}
    return [owners[value] for value in reversed(node.operands) if owners[value] not in others]
