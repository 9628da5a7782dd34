"""Folds padding, dilation, batch norm and activations into convolutions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dwconv.core.activation import IDENTITY, Activation
from dwconv.core.errors import DwconvError
from dwconv.core.rounding import PROFILES
from dwconv.graph.nodes import Flow, Node, Value, make_node
from dwconv.ops.convolution import FullyConnectedSpec
from dwconv.ops.elementwise import ActivationSpec, ArithmeticSpec
from dwconv.ops.normalization import BatchNormSpec
from dwconv.ops.spec import ProductSpec


class _Makers:
    """The node that gives each tensor so far."""

    def __init__(self, flow: Flow) -> None:
        self.nodes: dict[Value, Node] = {}
        self._reads = flow.reads()

    def of(self, value: Value, operator: str | None = None, reads: int | None = 1) -> Node | None:
        """Only if the tensor is read so often, since any other reader would have it computed twice."""
        node = self.nodes.get(value)
        is_wanted = node is not None and operator in (None, node.operator)
        return node if is_wanted and reads in (None, self._reads[value]) else None


_Rules = Sequence[Callable[[Node, _Makers], Node | None]]
"""A rule gives one node that replaces the given one and some of its makers, or else None."""


def fold_padding(flow: Flow) -> Flow:
    return _rewritten(flow, [_padding])


def fuse(flow: Flow) -> Flow:
    """For a graph whose convolutions are in NHWC."""
    return _rewritten(flow, [_padding, _dilation, _line, _swish, _activation])


def _rewritten(flow: Flow, rules: _Rules) -> Flow:
    makers = _Makers(flow)
    for node in flow.nodes:
        while (fused := _fused(node, makers, rules)) is not None:
            node = fused
        makers.nodes[node.output] = node
    return flow._replace(nodes=list(makers.nodes.values())).pruned()


def _fused(node: Node, makers: _Makers, rules: _Rules) -> Node | None:
    for rule in rules:
        try:
            if (fused := rule(node, makers)) is not None:
                return fused
        except DwconvError:  # The fused node would pass a limit.
            continue
    return None


def _is_plain_convolution(node: Node) -> bool:
    pads_with_zeros = node.options.get("padding_mode", "constant") == "constant"
    return node.traits.layout == "channels last" and pads_with_zeros and not node.options.get("ceil_mode")


def _padding(node: Node, makers: _Makers) -> Node | None:
    pad = makers.of(node.inputs["x"], "pad", reads=None) if _is_plain_convolution(node) else None
    if pad is None or pad.options["value"] != 0:
        return None
    sides = dict(zip(node.options["layout"][::-1], pad.call.spec.moves.padding[::-1], strict=False))
    rows, columns = sides.pop("H"), sides.pop("W")
    if np.any(list(sides.values())):
        return None
    return node.changed(
        node.output, pad.inputs, padding=np.add(node.options["padding"], [rows, columns]).tolist()
    )


def _dilation(node: Node, makers: _Makers) -> Node | None:
    """TensorFlow writes a dilated convolution as a plain one between space-to-batch and its reverse."""
    convolution = makers.of(node.inputs["x"]) if node.operator == "batch_to_space" else None
    if convolution is None or not _is_plain_convolution(convolution):
        return None
    if (spread := makers.of(convolution.inputs["x"], "space_to_batch", reads=None)) is None:
        return None
    block, options = tuple(node.options["block"]), convolution.options
    is_plain = options["stride"] == options["dilation"] == (1, 1) and not np.any(options["padding"])
    if (
        not is_plain
        or len(node.output.shape) != 4
        or len(block) != 2
        or block != tuple(spread.options["block"])
    ):
        return None
    padding = np.subtract(spread.options["padding"], node.options["crops"]).tolist()
    return convolution.changed(node.output, spread.inputs, dilation=block, padding=padding)


def _line(node: Node, makers: _Makers) -> Node | None:
    """A gain and an offset for each channel go into float weights, unless an activation lies between."""
    computed = [value for value in node.operands if value.data is None]
    is_line = isinstance(node.call.spec, (ArithmeticSpec, BatchNormSpec)) and len(computed) == 1
    if not is_line or (product := makers.of(computed[0])) is None:
        return None
    is_matrix = isinstance(product.call.spec, FullyConnectedSpec)
    if not is_matrix and product.traits.layout != "channels last":
        return None
    if product.options["activation"] is not None or product.output.info != node.output.info:
        return None
    if node.output.dtype.kind != "f" or (terms := _gain_and_offset(node)) is None:
        return None
    weights, bias = product.inputs["weights"], product.inputs.get("bias")
    gain, offset = (np.broadcast_to(term, node.output.shape[-1:]) for term in terms)
    work = np.float64 if node.output.dtype == np.float64 else np.float32
    with np.errstate(all="ignore"):
        filters = weights.data * (gain[:, None] if is_matrix else gain)
        folded = {"weights": filters, "bias": offset + (0 if bias is None else bias.data) * gain}
        folded = {role: values.astype(work) for role, values in folded.items()}
    if not all(np.isfinite(values).all() for values in folded.values()):
        return None
    constants = {role: Value.of(weights.name, values) for role, values in folded.items()}
    return product.changed(node.output, constants, activation=node.options["activation"])


def _gain_and_offset(node: Node) -> tuple[Any, Any] | None:
    if isinstance(node.call.spec, BatchNormSpec):
        if node.call.spec.axis != len(node.output.shape) - 1:
            return None
        constants = node.call.constants()
        mean, deviation, gamma = constants.weights
        return gamma / deviation, constants.bias - mean * gamma / deviation
    a, b = (value.data for value in node.operands)
    constant = np.asarray(a if b is None else b, np.float64)
    if any(size != 1 for size in constant.shape[:-1]):
        return None
    term, is_second = constant.ravel(), b is not None
    if node.operator == "subtract":
        return (1.0, -term) if is_second else (-1.0, term)
    return (1.0, term) if node.operator == "add" else (term, 0.0)


def _activation(node: Node, makers: _Makers) -> Node | None:
    if not isinstance(node.call.spec, ActivationSpec):
        return None
    x, function = node.inputs["x"], node.call.spec.epilogue.activation
    maker = makers.of(x)
    if maker is None or function == IDENTITY or maker.options.get("activation", False) is not None:
        return None
    if x.quant is None:
        return maker.changed(node.output, activation=function)
    ties = {PROFILES[each.options["rounding"]].ties_to_even for each in (maker, node)}
    has_sums = isinstance(maker.call.spec, ProductSpec) or maker.operator == "add"
    # A second rounding cannot be folded into the first.
    if not has_sums or len(ties) > 1 or node.call.spec.epilogue.target != x.quant:
        return None
    return maker.changed(node.output, activation=function, out_quant=node.output.quant)


def _swish(node: Node, makers: _Makers) -> Node | None:
    """x * logistic(x), which formats without it spell out."""
    if node.operator != "multiply" or node.output.dtype.kind != "f" or node.options["activation"] is not None:
        return None
    for x, gate in (node.operands, node.operands[::-1]):
        maker = makers.of(gate, "activation")
        if (
            maker is not None
            and maker.inputs["x"] is x
            and maker.options["function"] == Activation("logistic")
        ):
            source = makers.of(x, reads=2)
            if source is not None and source.options.get("activation", False) is None:
                return source.changed(node.output, activation="swish")
            swish = make_node(node.index, "activation", {"x": x}, maker.options | {"function": "swish"}, "")
            return swish.changed(node.output)
    return None
