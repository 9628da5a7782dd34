"""From a spec to OpenCL commands."""

from collections.abc import Callable, Sequence
from typing import Any

from dwconv.gpu.kernels.chaining import commands_of_chain
from dwconv.gpu.kernels.depthwise.selection import select
from dwconv.gpu.kernels.depthwise.weights import Traits, float_traits, traits
from dwconv.gpu.kernels.gradients import grad_input_commands, grad_weights_commands
from dwconv.gpu.kernels.lines import (
    argmax_commands,
    ends_in_finish,
    normalize_commands,
    reduce_commands,
    softmax_commands,
)
from dwconv.gpu.kernels.mapping import gather_commands, join_commands, map_commands, transpose_commands
from dwconv.gpu.kernels.methods import stages_of
from dwconv.gpu.kernels.products import gemm_commands, matmul_commands
from dwconv.gpu.kernels.ranking import rank_commands, suppress_commands
from dwconv.gpu.kernels.windowed import windowed_commands
from dwconv.gpu.kernels.winograd import planar_commands, transform_commands, winograd_commands
from dwconv.gpu.runtime.command import Command
from dwconv.gpu.runtime.device import Device
from dwconv.ir import stages
from dwconv.ir.buffers import Buffer, Constants
from dwconv.ir.depthwise import Depthwise
from dwconv.ir.filtering import plain_passes
from dwconv.ops.chains import ChainSpec
from dwconv.ops.concatenation import ConcatenateSpec
from dwconv.ops.depthwise import DepthwiseSpec
from dwconv.ops.filtering import FilterSpec
from dwconv.ops.gather import GatherSpec, PickElementsSpec, PickSpec
from dwconv.ops.rearrangement import RearrangeSpec
from dwconv.ops.repeating import TileSpec
from dwconv.ops.spec import Spec
from dwconv.ops.transposed import TransposedSpec
from dwconv.ops.winograd import InputTransformSpec

_MOVING_BYTES = (ConcatenateSpec, GatherSpec, PickElementsSpec, PickSpec, RearrangeSpec, TileSpec)
_KERNELS: dict[type, Callable[[Any, Device], list[Command]]] = {
    stages.ArgMax: argmax_commands,
    stages.Gather: gather_commands,
    stages.Gemm: gemm_commands,
    stages.GradInput: grad_input_commands,
    stages.GradWeights: grad_weights_commands,
    stages.Map: map_commands,
    stages.Pick: gather_commands,
    stages.Rank: rank_commands,
    stages.Suppress: suppress_commands,
    stages.MatMul: matmul_commands,
    stages.Normalize: normalize_commands,
    stages.Reduce: reduce_commands,
    stages.Softmax: softmax_commands,
    stages.TileTransform: transform_commands,
    stages.Transpose: transpose_commands,
    stages.Windowed: windowed_commands,
    stages.Winograd: winograd_commands,
}


def traits_of(spec: Spec, constants: Constants) -> Traits | None:
    """Only the choice of a depthwise kernel depends on the values of the weights."""
    if isinstance(spec, ChainSpec):
        return traits_of(spec.links[0], constants)
    if isinstance(spec, FilterSpec):
        return float_traits(constants)
    if isinstance(spec, TransposedSpec):
        return traits(spec.whole, constants)
    return traits(spec.stage, constants) if isinstance(spec, DepthwiseSpec) else None


def commands_of(
    spec: Spec, buffers: Sequence[Buffer], traits: Traits | None, device: Device
) -> list[Command]:
    """`buffers` are the result's, then the inputs'."""
    if isinstance(spec, ChainSpec) and isinstance(spec.links[-1], GatherSpec):
        (_, *parts), gathered = spec.link_buffers(*buffers)
        (gather,) = spec.links[-1].stages(gathered)
        assert isinstance(gather, stages.Gather)
        return gather_commands(gather, device, parts)
    if not isinstance(spec, _MOVING_BYTES):
        device.check_dtype(spec.work if isinstance(spec, FilterSpec) else spec.input.dtype)
    if isinstance(spec, ChainSpec):
        return commands_of_chain(spec, buffers, traits, device)
    lowered = stages_of(spec, buffers)
    if isinstance(spec, ConcatenateSpec) and all(stage.function == "copy" for stage in lowered):
        return join_commands(lowered, device)
    is_planar = isinstance(spec, InputTransformSpec) and len(lowered) == 2
    if is_planar and (commands := planar_commands(lowered[0], lowered[1], device)):
        return commands
    ending = []
    if ends_in_finish(lowered):
        lowered, ending = lowered[:-2], reduce_commands(lowered[-2], device, lowered[-1])
    return [command for stage in lowered for command in _commands_for(stage, traits, device)] + ending


def _commands_for(stage: stages.Stage, traits: Traits | None, device: Device) -> list[Command]:
    if isinstance(stage, Depthwise):
        assert traits is not None
        return [select(each, traits, device).command for each in plain_passes(stage)]
    return _KERNELS[type(stage)](stage, device)
