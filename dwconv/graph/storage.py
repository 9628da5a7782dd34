"""Which tensors of a graph share memory, and how long each piece of it lives."""

from typing import NamedTuple

from dwconv.graph.memory import Block
from dwconv.graph.nodes import Flow, Node, Value, make_node
from dwconv.graph.operators import ELEMENTWISE

_IN_PLACE = ELEMENTWISE | {"batch_norm", "normalize_planar_yuv"}


class Storage(NamedTuple):
    nodes: list[Node]
    """Those that have work to do."""
    owners: dict[Value, Value]
    """For each tensor, the first that had its bytes."""
    outputs: dict[str, Value]
    """One without a block shares memory with no other, nor with an input or a constant."""
    blocks: dict[Value, Block]
    """Of the owners that are not constants, large inputs or large outputs. One may serve several in turn."""


def storage_of(flow: Flow, small_bytes: int) -> Storage:
    """Inputs and outputs of fewer bytes than that get blocks too."""
    nodes, owners = [], {value: value for value in flow.inputs.values()}
    for node in flow.nodes:
        for value in node.operands:
            owners.setdefault(value, value)
        owners[node.output] = owners[node.operands[0]] if node.keeps_bytes else node.output
        if not node.keeps_bytes:
            nodes.append(node)

    small_inputs = [value for value in flow.inputs.values() if value.nbytes < small_bytes]
    outputs, planned = {}, {*small_inputs, *(node.output for node in nodes)}
    for name, value in flow.outputs.items():
        if owners.setdefault(value, value) not in planned:
            nodes.append(make_node(len(flow.nodes), "reshape", {"x": value}, {"shape": value.shape}, name))
            value = owners[nodes[-1].output] = nodes[-1].output
        elif value.nbytes >= small_bytes:
            planned.remove(owners[value])
        outputs[name] = value

    last_read = {owners[value]: step for step, node in enumerate(nodes) for value in node.operands}
    last_read |= {owners[value]: len(nodes) for value in outputs.values()}
    blocks = {value: Block(value.nbytes, 0, last_read.get(value, 0)) for value in small_inputs}
    for step, node in enumerate(nodes):
        if node.output in planned:
            spent = (blocks.get(owners[value]) for value in _replaceable(node, owners))
            block = next((block for block in spent if block and block.last == step), None)
            block = blocks[node.output] = block or Block(node.output.nbytes, step, step)
            block.last = last_read.get(node.output, step)
    return Storage(nodes, owners, outputs, blocks)


def _replaceable(node: Node, owners: dict[Value, Value]) -> list[Value]:
    """The operands that the result may be written over: each element is read once, just before."""
    if node.operator not in _IN_PLACE or (node.operator == "prelu" and node.output.quant is not None):
        return []
    result = (node.output.shape, node.output.nbytes)
    others = {owners[value] for value in node.operands if (value.shape, value.nbytes) != result}
    return [value for value in node.operands if owners[value] not in others]
