"""The rule that turns method="auto" into the fastest method of a convolution."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dwconv.ir.buffers import Buffer
from dwconv.ops.convolution import ConvolutionSpec
from dwconv.ops.spec import Spec

_NARROW_GROUP = 8
"""With no more output channels in a group than this, most of a product's tile would be empty."""
_WINOGRAD_CHANNELS = 64
"""With fewer, the transforms' trips through memory cost more than the products that they save."""


def stages_of(spec: Spec, buffers: Sequence[Buffer]) -> list[Any]:
    """An operator's stages on a device."""
    return (_with_method(spec) if isinstance(spec, ConvolutionSpec) else spec).stages(buffers)


def _with_method(spec: ConvolutionSpec) -> ConvolutionSpec:
    if spec.method != "auto":
        return spec
    if _suits_winograd(spec):
        return replace(spec, method="winograd")
    return replace(spec, method="direct" if spec.result.channels <= _NARROW_GROUP * spec.groups else "gemm")


def _suits_winograd(spec: ConvolutionSpec) -> bool:
    tiling = spec.tiling
    if not spec.may_take_winograd:
        return False
    saves_half = 2 * tiling.tiles * tiling.points <= 9 * tiling.size[0] * tiling.size[1]
    return saves_half and min(spec.image.channels, spec.result.channels) >= _WINOGRAD_CHANNELS
