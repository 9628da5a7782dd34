"""Gives ordinary numbers to the 8-bit channels whose result never changes.

Training leaves some filters at nearly zero. Their scale is then tiny and their bias huge, which only a
kernel's slow, careful path can take.
"""

import numpy as np

from dwconv.core.epilogue import requantization
from dwconv.core.quantization import Quantization
from dwconv.core.rounding import PROFILES, rescale
from dwconv.core.tensor import join
from dwconv.graph.nodes import Flow, Node, Value

_TINY = 2.0**-16
"""As a multiplier."""


def settle_dead_channels(flow: Flow) -> Flow:
    return flow._replace(nodes=[_settled(node) if _is_per_channel(node) else node for node in flow.nodes])


def _is_per_channel(node: Node) -> bool:
    if (
        node.traits.layout != "channels last"
        or "bias" not in node.inputs
        or node.call.spec.epilogue.quant is None
    ):
        return False
    quant = node.inputs["weights"].quant
    return quant is not None and np.shape(quant.scale) == node.inputs["bias"].shape


def _settled(node: Node) -> Node:
    """A dead channel gets weights of zero, a live channel's scale, and a bias that gives its one result."""
    spec, weights, bias = node.call.spec, node.inputs["weights"], node.inputs["bias"]
    quant, profile = weights.quant, PROFILES[spec.epilogue.rounding]
    if quant is None or quant.axis is None or weights.data is None or bias.data is None:
        return node
    numbers = requantization(spec.epilogue, spec.x_quant, spec.weights_quant, len(bias.data))
    multiplier, lender = numbers.wide_multiplier, np.argmax(numbers.wide_multiplier)
    if not multiplier.min() < _TINY < multiplier[lender] < 0.5:
        return node

    def steps(sums: np.ndarray, multiplier: np.ndarray) -> np.ndarray:
        scaled = rescale(sums.clip(-(2**31), 2**31 - 1), multiplier, profile)
        return scaled.clip(numbers.low - numbers.zero_point, numbers.high - numbers.zero_point)

    values, zero = weights.data, quant.along_axis(quant.zero_point, weights.data.ndim)
    by_channel = np.moveaxis(values.astype(np.int32) - zero, quant.axis, 0).reshape(len(multiplier), -1)
    offsets, reach = bias.data.astype(np.int64), 255 * np.abs(by_channel).sum(axis=1, dtype=np.int64)
    result = steps(offsets - reach, multiplier)
    new_offsets = np.rint(result / multiplier[lender]).astype(np.int64)
    dead = (multiplier < _TINY) & (result == steps(offsets + reach, multiplier))
    dead &= (result == steps(new_offsets, multiplier[lender])) & (offsets == offsets.astype(np.int32))
    new_quant = Quantization(np.where(dead, quant.scale[lender], quant.scale), quant.zero_point, quant.axis)
    new_values = np.where(quant.along_axis(dead, values.ndim), zero, values).astype(values.dtype)
    changed = {
        "weights": Value.of(weights.name, join(new_values, new_quant)),
        "bias": Value.of(bias.name, np.where(dead, new_offsets, offsets)),
    }
    return node.changed(node.output, changed)
