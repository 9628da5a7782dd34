"""Swaps a module's depthwise layers for ours."""

import logging
from typing import TypeVar

from torch import nn

from dwconv.core.arguments import flag
from dwconv.core.errors import ArgumentTypeError
from dwconv.torch.fusion import foldable, fusing
from dwconv.torch.layers import OURS

_LOG = logging.getLogger("dwconv.torch")
Module = TypeVar("Module")


def convert(module: Module, *, fuse: bool = False) -> Module:
    """Makes the depthwise `Conv1d` and `Conv2d` layers of `module` run on dwconv, and returns it.

    Only their classes change, so Parameters, `state_dict` keys and hooks stay. With `fuse`, a batch norm in
    eval mode and an activation that follow one in a `Sequential` are folded into it.
    """
    if not isinstance(module, nn.Module):
        raise ArgumentTypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    fuse = flag("fuse", fuse)
    for name, layer in module.named_modules():
        if not isinstance(layer, (nn.Conv1d, nn.Conv2d)) or layer.groups != layer.in_channels:
            continue
        if type(layer) in OURS:
            _LOG.info("swapped %r: %s", name, layer)
            layer.__class__ = OURS[type(layer)]
        elif not isinstance(layer, tuple(OURS.values())):
            _LOG.info("left %r alone, since %s may compute something else", name, type(layer).__name__)
    for name, chain in module.named_modules() if fuse else ():
        if type(chain).forward is nn.Sequential.forward:
            layers = list(chain._modules.values())
            found = [
                each for start in range(len(layers)) for each in foldable(layers[start:]) if each is not None
            ]
            if found:
                _LOG.info("fused in %r: %s", name, ", ".join(type(each).__name__ for each in found))
                chain.__class__ = fusing(chain.__class__)
    return module
