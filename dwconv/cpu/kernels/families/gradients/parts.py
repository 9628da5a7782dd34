"""The weights' gradient is summed in parts, whose number does not follow that of the threads."""

from dwconv.core.operators.reduction import reduce_axes
from dwconv.core.stages import Buffer, Reduce
from dwconv.cpu.kernels.families import reduce
from dwconv.cpu.kernels.steps import Step

PIXELS_PER_TAP = 8
"""A task takes more bands until it has so many, since its sums go through memory once more."""


def in_parts(parts: int, target: Buffer) -> tuple[Buffer, list[Step]]:
    """Where the parts go, and the steps that add them."""
    if parts == 1:
        return target, []
    partial, adding = Buffer(target.dtype, parts * target.size), []
    for stage in reduce_axes("sum", (parts, target.size), (0,), partial, target, 0):
        assert isinstance(stage, Reduce)
        adding += reduce.steps(stage)
    return partial, adding
