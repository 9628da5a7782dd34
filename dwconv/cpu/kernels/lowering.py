"""From a spec to the CPU's commands."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from dwconv.cpu.kernels import (
    argmax,
    gather,
    gemm,
    mapping,
    normalize,
    pick,
    ranking,
    reduce,
    short_softmax,
    tile_transform,
    transpose,
    window,
    winograd,
)
from dwconv.cpu.kernels.bands import in_bands
from dwconv.cpu.kernels.chain.links import link_of, links_of_planes
from dwconv.cpu.kernels.chain.lowering import command_of
from dwconv.cpu.kernels.chain.rules import bands_of
from dwconv.cpu.kernels.depthwise import lowering as depthwise
from dwconv.cpu.kernels.depthwise.rules import separates_in_registers
from dwconv.cpu.kernels.gemm import dots, planar
from dwconv.cpu.kernels.gradients import inputs as grad_input
from dwconv.cpu.kernels.gradients import weights as grad_weights
from dwconv.cpu.kernels.methods import stages_of
from dwconv.cpu.runtime.command import Command
from dwconv.ir import stages
from dwconv.ir.buffers import Buffer
from dwconv.ir.depthwise import Depthwise
from dwconv.ir.filtering import as_one_channel, inside_and_border, plain_passes
from dwconv.ops.chains import ChainSpec
from dwconv.ops.concatenation import ConcatenateSpec
from dwconv.ops.convolution import ConvolutionSpec, FullyConnectedSpec
from dwconv.ops.depthwise import DepthwiseSpec
from dwconv.ops.filtering import FilterSpec
from dwconv.ops.spec import Spec

_LIKELY_THREADS = 8
"""What a layer's bands are cut for, since its plan outlives any one setting of the threads."""
_LARGE_PLANES, _SHORTEST_ROW = 2 << 20, 32
_KERNELS: dict[type, Callable[[Any], list[Command]]] = {
    Depthwise: depthwise.commands,
    stages.ArgMax: argmax.commands,
    stages.Gather: gather.commands,
    stages.Gemm: gemm.commands,
    stages.GradInput: grad_input.commands,
    stages.GradWeights: grad_weights.commands,
    stages.Map: mapping.commands,
    stages.Pick: pick.commands,
    stages.Rank: ranking.rank_commands,
    stages.Suppress: ranking.suppress_commands,
    stages.MatMul: planar.matmul_commands,
    stages.Normalize: normalize.commands,
    stages.Reduce: reduce.commands,
    stages.Softmax: short_softmax.commands,
    stages.TileTransform: tile_transform.commands,
    stages.Transpose: transpose.commands,
    stages.Windowed: window.commands,
    stages.Winograd: winograd.commands,
}


def commands_of(spec: Spec, buffers: Sequence[Buffer]) -> list[Command]:
    """`buffers` are the result's, then the inputs'."""
    if isinstance(spec, ChainSpec):
        return _of_chain(spec, buffers)
    if isinstance(spec, FilterSpec):
        return [command for stage in _of_filter(spec, buffers) for command in commands_for(stage)]
    lowered = stages_of(spec, buffers)
    if (product := next((stage for stage in lowered if isinstance(stage, stages.Gemm)), None)) is not None:
        if isinstance(spec, ConvolutionSpec) and planar.suits(spec, product):
            return planar.commands(product, *buffers)
        if isinstance(spec, FullyConnectedSpec) and dots.suits(product):
            return dots.commands(product)
    commands = [command for stage in lowered for command in commands_for(stage)]
    return in_bands(commands) if isinstance(spec, ConcatenateSpec) else commands


def _of_filter(spec: FilterSpec, buffers: Sequence[Buffer]) -> Iterator[stages.Stage]:
    """The quickest forms take only padding of zeros, so the border is computed apart."""
    for stage in spec.stages(buffers):
        if not isinstance(stage, Depthwise):
            yield stage
            continue
        for each in [stage] if separates_in_registers(stage) else plain_passes(stage):
            yield from (as_one_channel(part) if spec.is_shared else part for part in inside_and_border(each))


def _of_chain(spec: ChainSpec, buffers: Sequence[Buffer]) -> list[Command]:
    pairs = list(zip(spec.links, spec.link_buffers(*buffers), strict=True))
    links = [link for pair in pairs if (link := link_of(*pair)) is not None]
    if _has_large_planes(spec):
        links = links_of_planes(spec.links[0], spec.links[1], *buffers)
    if len(links) == len(pairs) and (bands := bands_of(links, spec.threads or _LIKELY_THREADS)) is not None:
        return [command_of(links, bands, spec.threads)]
    commands = []
    for index, pair in enumerate(pairs):
        own = commands_of(*pair)
        weights = {
            each: replace(each, link=index) for command in own for each in command.buffers if each.fill
        }
        for command in own:
            command.buffers = tuple(weights.get(each, each) for each in command.buffers)
        commands += own
    return commands


def _has_large_planes(spec: ChainSpec) -> bool:
    """Under NCHW a separable convolution's bands go row by row, which only memory's traffic repays."""
    first = spec.links[0]
    return (
        spec.threads is None
        and isinstance(first, DepthwiseSpec)
        and first.stage.axes.endswith("CHW")
        and first.stage.padding_mode == "constant"
        and first.stage.columns.out >= _SHORTEST_ROW
        and first.buffers[0].nbytes > _LARGE_PLANES
    )


def commands_for(stage: stages.Stage) -> list[Command]:
    return _KERNELS[type(stage)](stages.without_dead_taps(stage))
