"""Joins neighbouring nodes into chains, so that as few bytes as possible leave the cache."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dwconv.graph.nodes import Flow, Node, Value
from dwconv.ir.buffers import Buffer, linked
from dwconv.ops.call import Call, Operand
from dwconv.ops.chains import ChainSpec
from dwconv.ops.registry import Traits
from dwconv.ops.spec import ProductSpec
from dwconv.runtime.backend import Chaining

_LONGEST = 6
"""In nodes. It holds a block of MobileNet or BlazeFace, and keeps the search linear."""


@dataclass(frozen=True, eq=False)
class _Chain(Node):
    _pickled = ("nodes", "threads")

    nodes: Sequence[Node] = field(repr=False)
    threads: int = field(repr=False)

    @property
    def traits(self) -> Traits:
        return Traits()

    def _restore(self, **arguments: Any) -> None:
        vars(self).update(vars(chain_of(**arguments)))


def with_chains(flow: Flow, chaining: Chaining, threads: int) -> Flow:
    """Of all ways to cut the list of nodes, it takes the cheapest."""
    nodes, last_read = (
        flow.nodes,
        {value: index for index, node in enumerate(flow.nodes) for value in node.operands},
    )
    last_read |= dict.fromkeys(flow.outputs.values(), len(nodes))
    buffers = {value: Buffer(value.dtype, math.prod(value.shape)) for value in last_read}
    links: dict[int, Any] = {}

    def link(index: int) -> Any:
        if index not in links:
            node = nodes[index]
            ends = [buffers[value] for value in (node.output, *node.operands)]
            links[index] = None if node.keeps_bytes else chaining.link_of(node.packed_once, ends)
        return links[index]

    # For the first so many nodes: their least cost, and where their last chain starts.
    best = [(0, 0)]
    for last, node in enumerate(nodes):
        options = [(best[last][0] + node.output.nbytes, last)]
        for first in range(last - 1, max(last - _LONGEST, -1), -1):
            if last_read[nodes[first].output] > last:
                break
            if any(isinstance(each.call.spec, ProductSpec) for each in nodes[first : last + 1]):
                chain = [link(index) for index in range(first, last + 1)]
                if None in chain:
                    break
                if (cost := chaining.cost_of(chain, threads)) is not None:
                    options.append((best[first][0] + cost, first))
        best.append(min(options))
    joined, end = [], len(nodes)
    while end:
        first = best[end][1]
        joined.append(nodes[first] if end - first == 1 else chain_of(nodes[first:end], threads))
        end = first
    return flow._replace(nodes=joined[::-1])


def chain_of(nodes: Sequence[Node], threads: int) -> Node:
    results, last = [node.output for node in nodes], nodes[-1]
    inputs: list[Value] = list(
        dict.fromkeys(value for node in nodes for value in node.operands if value not in results)
    )
    reads = tuple(tuple(map([*inputs, *results].index, node.operands)) for node in nodes)
    links, infos = tuple(node.packed_once for node in nodes), tuple(value.info for value in inputs)
    spec = ChainSpec(infos, last.output.info, last.call.spec.epilogue, links, reads, threads)
    by_role = {f"tensors[{index}]": value for index, value in enumerate(inputs)}
    operands = [Operand(role, None, value.info) for role, value in by_role.items()]
    call = Call(spec, operands, constants=lambda: linked([node.call.constants() for node in nodes]))
    return _Chain(
        last.index, "+".join(node.operator for node in nodes), by_role, last.output, {}, call, nodes, threads
    )
