"""The weights' gradient is summed in parts, whose number does not follow that of the threads."""

from dwconv.cpu.kernels import reduce
from dwconv.cpu.runtime.command import Command
from dwconv.ir.buffers import Buffer
from dwconv.ir.stages import Reduce
from dwconv.ops.reduction import reduce_axes

PIXELS_PER_TAP = 8
"""A task takes more bands until it has so many, since its sums go through memory once more."""


def in_parts(parts: int, target: Buffer) -> tuple[Buffer, list[Command]]:
    """Where the parts go, and the commands that add them."""
    if parts == 1:
        return target, []
    partial, adding = Buffer(target.dtype, parts * target.size), []
    for stage in reduce_axes("sum", (parts, target.size), (0,), partial, target, 0):
        assert isinstance(stage, Reduce)
        adding += reduce.commands(stage)
    return partial, adding
