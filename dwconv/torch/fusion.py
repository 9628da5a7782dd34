"""A `Sequential` that folds each depthwise layer's batch norm and activation into it, anew at every call."""

import copyreg
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dwconv.core.pickles import VERSION, check_version
from dwconv.torch.layers import OURS, DepthwiseConv1d, DepthwiseConv2d, convolve_as

_NORMS = {DepthwiseConv1d: nn.BatchNorm1d, DepthwiseConv2d: nn.BatchNorm2d}
_ACTIVATIONS = {
    nn.ReLU: "relu",
    nn.ReLU6: "relu6",
    nn.SiLU: "silu",
    nn.Hardswish: "hard_swish",
    nn.GELU: "gelu",
    nn.Sigmoid: "sigmoid",
    nn.Tanh: "tanh",
}


def foldable(layers: Sequence[Any]) -> tuple[Any, Any]:
    """The batch norm and the activation that follow a first depthwise layer. Either may be None."""
    if type(layers[0]) not in _NORMS:
        return None, None
    following = [*layers[1:3], None, None]
    norm = following[0] if type(following[0]) is _NORMS[type(layers[0])] else None
    function = following[0 if norm is None else 1]
    is_known = type(function) in _ACTIVATIONS and getattr(function, "approximate", "none") == "none"
    return norm, function if is_known else None


def _is_watched(layer: Any) -> bool:
    """A hook, or a `forward` set on the instance, must see its layer's own input and output."""
    return layer is not None and bool(
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or "forward" in layer.__dict__
    )


def _folded(layers: Sequence[Any], x: Any) -> tuple[Tensor | None, int]:
    """The result of the first few layers and their number, if they can run as one now."""
    layer, (norm, function) = layers[0], foldable(layers)
    if (norm is None and function is None) or not isinstance(x, Tensor) or not x.is_cpu:
        return None, 0
    if _is_watched(layer) or _is_watched(norm) or _is_watched(function):
        return None, 0
    weight, bias = layer.weight, layer.bias
    if norm is not None:
        if (
            norm.training
            or norm.running_var is None
            or x.dim() != weight.dim()
            or norm.num_features != len(weight)
        ):
            return None, 0
        gain = torch.rsqrt(norm.running_var + norm.eps)
        gain = gain if norm.weight is None else gain * norm.weight
        bias = (-norm.running_mean if bias is None else bias - norm.running_mean) * gain
        bias = (bias if norm.bias is None else bias + norm.bias).to(weight.dtype)
        weight = (weight * gain.reshape(-1, *[1] * (weight.dim() - 1))).to(weight.dtype)
    if torch.is_grad_enabled() and (
        x.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
    ):
        function = None
    result = convolve_as(layer, x, weight, bias, None if function is None else _ACTIVATIONS[type(function)])
    return result, 1 + (norm is not None) + (function is not None)


def _forward(self: nn.Sequential, input: Any) -> Any:
    layers, done = list(self), 0
    while done < len(layers):
        result, count = _folded(layers[done : done + 3], input)
        input, done = (layers[done](input), done + 1) if result is None else (result, done + count)
    return input


@functools.cache
def fusing(base: Any) -> type:
    """The subclass that folds."""
    subclass = type(base.__name__, (base,), {"forward": _forward})
    copyreg.pickle(subclass, functools.partial(_reduced, base, True))
    return subclass


def restore(version: int, base: type, fuses: bool) -> Any:
    """An empty converted module. A pickle holds only PyTorch's own class and state, and calls this."""
    check_version(version)
    return object.__new__(fusing(base) if fuses else OURS[base])


def _reduced(base: type, fuses: bool, module: nn.Module) -> tuple[Any, ...]:
    return restore, (VERSION, base, fuses), module.__getstate__()


def _new(base: type) -> Any:
    """Pickles of version 0.1.0 call this by its name."""
    return restore(0, base, True)


restore.__module__ = "dwconv.torch"
for _base, _converted in OURS.items():
    copyreg.pickle(_converted, functools.partial(_reduced, _base, False))
