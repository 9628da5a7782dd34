"""The rule that turns method="auto" into the fastest method of a convolution."""

from collections.abc import Sequence
from dataclasses import replace

from dwconv.cpu.codegen.values import F32, lanes_of
from dwconv.cpu.kernels.gemm.form import SHORT_TAP
from dwconv.ir.buffers import Buffer
from dwconv.ir.stages import Stage
from dwconv.ops.convolution import ConvolutionSpec
from dwconv.ops.spec import Spec

_DEEP = 128
"""With more channels, the error of F(4, 3) comes near 1e-5 of the largest result."""


def stages_of(spec: Spec, buffers: Sequence[Buffer]) -> list[Stage]:
    """An operator's stages on the CPU."""
    return (_with_method(spec) if isinstance(spec, ConvolutionSpec) else spec).stages(buffers)


def _with_method(spec: ConvolutionSpec) -> ConvolutionSpec:
    if spec.method != "auto":
        return spec
    winograd = replace(spec, method="winograd", largest_tile=4 if spec.image.channels <= _DEEP else 2)
    if _suits_winograd(winograd):
        return winograd
    taps = spec.windows[0].kernel * spec.windows[1].kernel
    is_direct = taps > 1 and spec.image.channels // spec.groups >= SHORT_TAP
    return replace(spec, method="direct" if is_direct else "gemm")


def _suits_winograd(spec: ConvolutionSpec) -> bool:
    """By a count of cycles. A function call transforms the filters, and a graph only reads them."""
    tiling, depth, width = spec.tiling, spec.image.channels, spec.result.channels
    if not spec.may_take_winograd:
        return False
    lanes, tiles = lanes_of(F32), spec.image.batch * tiling.tiles
    inputs, outputs = -(-depth // lanes), -(-width // lanes)
    direct = spec.image.batch * tiling.size[0] * tiling.size[1] * 9 * depth * outputs / 2
    filters = (1 if spec.packs_once else 30) * depth * outputs
    winograd = tiling.points * (tiles * (depth * outputs * 0.6 + 6 * (inputs + outputs)) + filters)
    return winograd < 0.8 * direct
