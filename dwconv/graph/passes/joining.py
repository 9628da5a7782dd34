"""Has nodes write straight into the concatenation that is their only reader."""

import math
from dataclasses import replace

from dwconv.graph.nodes import Flow, Node, Value
from dwconv.ops.chains import ChainSpec
from dwconv.ops.concatenation import ConcatenateSpec
from dwconv.ops.convolution import ConvolutionSpec
from dwconv.ops.spec import Spec


def join_in_place(flow: Flow) -> Flow:
    """Any node can fill one run of the result, and a 1x1 convolution some channels of every pixel."""
    reads = flow.reads()
    makers = {node.output: node for node in flow.nodes}

    def maker_of(value: Value) -> Node | None:
        while (node := makers.get(value) if reads[value] == 1 else None) and node.keeps_bytes:
            value = node.operands[0]
        return node

    for node in flow.nodes:
        if not isinstance(spec := node.call.spec, ConcatenateSpec):
            continue
        shape, in_place = node.output.shape, set()
        for index, value in enumerate(node.operands):
            if value.quant != node.output.quant or not value.nbytes or (maker := maker_of(value)) is None:
                continue
            if math.prod(shape[: spec.axis]) == 1:
                in_place.add(index)
            elif maker.output.shape[-1:] == (math.prod(value.shape[spec.axis :]),) and (
                pitched := _with_pitch(maker.call.spec, math.prod(shape[spec.axis :]))
            ):
                makers[maker.output] = _with_spec(maker, pitched)
                in_place.add(index)
        makers[node.output] = _with_spec(node, replace(spec, in_place=frozenset(in_place)))
    return flow._replace(nodes=list(makers.values()))


def _with_pitch(spec: Spec, pitch: int) -> Spec | None:
    if isinstance(spec, ChainSpec):
        last = _with_pitch(spec.links[-1], pitch)
        return last and replace(spec, links=(*spec.links[:-1], last))
    return (
        replace(spec, pitch=pitch) if isinstance(spec, ConvolutionSpec) and spec.is_plain_pointwise else None
    )


def _with_spec(node: Node, spec: Spec) -> Node:
    return replace(node, call=node.call._replace(spec=spec))
