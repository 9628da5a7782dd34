"""Folds the sum of a 1x1 convolution and another tensor into the convolution, for a place that has that."""

from dataclasses import replace

import numpy as np

from dwconv.core.activation import IDENTITY
from dwconv.graph.nodes import Flow, Node, Value
from dwconv.ops.call import Operand
from dwconv.ops.convolution import ConvolutionSpec


def fold_residuals(flow: Flow) -> Flow:
    """For an optimized graph. The sums are rounded as before, so no result changes."""
    reads = flow.reads()
    makers: dict[Value, Node] = {}
    for node in flow.nodes:
        is_sum = node.operator == "add" and all(value.info == node.output.info for value in node.operands)
        makers[node.output] = node
        for product, other in (node.operands, node.operands[::-1]) if is_sum else ():
            if reads[product] == 1 and product in makers and _takes_residual(makers[product]):
                makers[node.output] = _folded(makers[product], node, _unpadded(other, makers))
                break
    return flow._replace(nodes=list(makers.values())).pruned()


def _takes_residual(node: Node) -> bool:
    spec = node.call.spec
    return (
        isinstance(spec, ConvolutionSpec)
        and spec.is_plain_pointwise
        and (len(spec.inputs), spec.input.dtype.name, spec.epilogue.activation) == (1, "float32", IDENTITY)
    )


def _unpadded(value: Value, makers: dict[Value, Node]) -> Value:
    """A residual may have fewer channels than the result, so zeros after them need not be stored."""
    pad = makers.get(value)
    if pad is None or pad.operator != "pad" or pad.options["value"] != 0 or not pad.inputs["x"].nbytes:
        return value
    return value if np.any(np.ravel(pad.call.spec.moves.padding)[:-1]) else pad.inputs["x"]


def _folded(convolution: Node, addition: Node, residual: Value) -> Node:
    call = convolution.call
    spec = replace(call.spec, inputs=(call.spec.input, residual.info), epilogue=addition.call.spec.epilogue)
    return replace(
        convolution,
        inputs=convolution.inputs | {"residual": residual},
        output=addition.output,
        options=convolution.options | {"activation": addition.options["activation"]},
        call=call._replace(spec=spec, inputs=[*call.inputs, Operand("residual", None, residual.info)]),
    )
