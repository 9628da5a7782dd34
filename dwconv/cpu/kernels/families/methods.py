"""The rule that turns method="auto" into the fastest method of a convolution."""

from dataclasses import replace

from dwconv.core.operators.convolution import ConvolutionSpec
from dwconv.cpu.kernels.vector.values import F32, lanes_of

_SHORT_TAP = 16
"""With fewer channels than this, following a table costs more than gathering the windows."""


def with_method(spec: ConvolutionSpec) -> ConvolutionSpec:
    if spec.method != "auto":
        return spec
    if _suits_winograd(spec):
        return replace(spec, method="winograd")
    taps = spec.windows[0].kernel * spec.windows[1].kernel
    is_direct = taps > 1 and spec.image.channels // spec.groups >= _SHORT_TAP
    return replace(spec, method="direct" if is_direct else "gemm")


def _suits_winograd(spec: ConvolutionSpec) -> bool:
    """The filters' transform counts, as a function call pays it."""
    tiling, depth, width = spec.tiling, spec.image.channels, spec.result.channels
    if not spec.may_take_winograd:
        return False
    lanes, tiles = lanes_of(F32), spec.image.batch * tiling.tiles
    inputs, outputs = -(-depth // lanes), -(-width // lanes)
    direct = spec.image.batch * tiling.size[0] * tiling.size[1] * 9 * depth * outputs / 2
    winograd = tiling.points * (
        tiles * (depth * outputs * 0.6 + 6 * (inputs + outputs)) + 30 * depth * outputs
    )
    return winograd < 0.8 * direct
