"""Folds padding, dilation, batch norm and activations into convolutions."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from dwconv.core.activation import Activation
from dwconv.core.errors import DwconvError
from dwconv.core.rounding import PROFILES
from dwconv.graph.nodes import Flow, Node, Value, make_node
from dwconv.graph.operators import CONVOLUTIONS, PRODUCTS

_CHANNELS_LAST = (*CONVOLUTIONS, "fully_connected")


class _Makers:
    """The node that gives each tensor so far."""

    def __init__(self, flow: Flow) -> None:
        self.nodes: dict[Value, Node] = {}
        self._reads = Counter(
            [*flow.outputs.values(), *(value for node in flow.nodes for value in node.operands)]
        )

    def of(self, value: Value, *operators: str, reads: int | None = 1) -> Node | None:
        """Only if the tensor is read so often, since any other reader would have it computed twice."""
        node = self.nodes.get(value)
        is_wanted = node is not None and (not operators or node.operator in operators)
        return node if is_wanted and reads in (None, self._reads[value]) else None


_Rules = dict[str, tuple[Callable[[Node, _Makers], Node | None], ...]]


def fold_padding(flow: Flow) -> Flow:
    return _rewritten(flow, dict.fromkeys(CONVOLUTIONS, (_padding,)))


def fuse(flow: Flow) -> Flow:
    """For a graph whose convolutions are in NHWC."""
    return _rewritten(flow, _RULES)


def _rewritten(flow: Flow, rules: _Rules) -> Flow:
    makers = _Makers(flow)
    for node in flow.nodes:
        while (fused := _fused(node, makers, rules)) is not None:
            node = fused
        makers.nodes[node.output] = node
    return flow._replace(nodes=list(makers.nodes.values())).pruned()


def _fused(node: Node, makers: _Makers, rules: _Rules) -> Node | None:
    for rule in rules.get(node.operator, ()):
        try:
            if (fused := rule(node, makers)) is not None:
                return fused
        except DwconvError:  # the fused node would pass a limit
            continue
    return None


def _has_plain_padding(convolution: Node) -> bool:
    options = convolution.options
    return options.get("padding_mode", "constant") == "constant" and not options.get("ceil_mode")


def _padding(node: Node, makers: _Makers) -> Node | None:
    pad = makers.of(node.inputs["x"], "pad", reads=None)
    if pad is None or pad.options["value"] != 0 or not _has_plain_padding(node):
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
    convolution = makers.of(node.inputs["x"], *CONVOLUTIONS)
    spread = convolution and makers.of(convolution.inputs["x"], "space_to_batch", reads=None)
    if convolution is None or spread is None or not _has_plain_padding(convolution):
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
    product = makers.of(computed[0], *_CHANNELS_LAST) if len(computed) == 1 else None
    if (
        product is None
        or product.options["activation"] is not None
        or product.output.info != node.output.info
    ):
        return None
    if node.output.dtype.kind != "f" or (terms := _gain_and_offset(node)) is None:
        return None
    weights, bias = product.inputs["weights"], product.inputs.get("bias")
    gain, offset = (np.broadcast_to(term, node.output.shape[-1:]) for term in terms)
    work = np.float64 if node.output.dtype == np.float64 else np.float32
    with np.errstate(all="ignore"):
        filters = weights.data * (gain[:, None] if product.operator == "fully_connected" else gain)
        folded = {"weights": filters, "bias": offset + (0 if bias is None else bias.data) * gain}
        folded = {role: values.astype(work) for role, values in folded.items()}
    if not all(np.isfinite(values).all() for values in folded.values()):
        return None
    constants = {role: Value.of(weights.name, values) for role, values in folded.items()}
    return product.changed(node.output, constants, activation=node.options["activation"])


def _gain_and_offset(node: Node) -> tuple[Any, Any] | None:
    if node.operator in ("batch_norm", "normalize_planar_yuv"):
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
    x, function = node.inputs["x"], node.options["function"]
    maker = makers.of(x)
    if maker is None or function is None or maker.options.get("activation", False) is not None:
        return None
    if x.quant is None:
        return maker.changed(node.output, activation=function)
    ties = {PROFILES[each.options["rounding"]].ties_to_even for each in (maker, node)}
    # A second rounding cannot be folded into the first.
    if maker.operator not in (*PRODUCTS, "add") or len(ties) > 1 or node.call.spec.epilogue.target != x.quant:
        return None
    return maker.changed(
        node.output, activation=node.call.spec.epilogue.activation, out_quant=node.output.quant
    )


def _swish(node: Node, makers: _Makers) -> Node | None:
    """x * logistic(x), which formats without it spell out."""
    if node.output.dtype.kind != "f" or node.options["activation"] is not None:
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


_RULES: _Rules = {
    **dict.fromkeys(CONVOLUTIONS, (_padding,)),
    **dict.fromkeys(("batch_norm", "normalize_planar_yuv", "add", "subtract"), (_line,)),
    "multiply": (_line, _swish),
    "batch_to_space": (_dilation,),
    "activation": (_activation,),
}
