"""The tiles that run where nothing is tuned."""

from collections.abc import Iterator

from dwconv.gpu.kernels.device import Device
from dwconv.gpu.kernels.layout import Tile
from dwconv.gpu.kernels.problem import Problem


def preferences(problem: Problem, device: Device) -> Iterator[Tile]:
    """Tiles from the best guess down to one that suits every problem."""
    group = min(128, device.max_group)
    taps = problem.spec.rows.kernel * problem.spec.columns.kernel
    if taps <= 49:
        lanes = min(problem.max_lanes, 4 if taps <= 9 else 2 if taps <= 25 else 1)
        yield Tile("sliding", lanes, 2, 8, 1, group)
    yield Tile("staged", 4, 4, 2, 1, group)
    yield Tile("staged", 1, 4, 1, 1, group)
    yield Tile("general", group=group)
