"""Shapes of tiles, and the tiles that they make for a problem."""

from collections.abc import Sequence
from typing import NamedTuple

from dwconv.gpu.kernels.depthwise import toeplitz
from dwconv.gpu.kernels.depthwise.problem import Axis, Problem
from dwconv.gpu.kernels.depthwise.tile import Tile
from dwconv.gpu.runtime.device import Device

CACHE_BYTES = 44 << 20
"""Tensors up to this size, together, are taken to stay in the last-level cache. OpenCL does not tell."""
LEAD_MIB = 2
_BUSY_ITEMS = 224
"""For each compute unit."""


class Shape(NamedTuple):
    """Of an unrolled tile. Without `ahead`, all its loads come first."""

    lanes: int
    columns: int
    rows: int
    ahead: int = 0


def is_cached(problem: Problem) -> bool:
    return problem.dense_bytes + problem.outputs * problem.y.itemsize <= CACHE_BYTES


def unrolled(problem: Problem, shape: Shape, family: str = "sliding") -> Tile:
    rows = 1 if problem.rows.length == 1 else shape.rows
    columns = 1 if problem.columns.length == 1 else shape.columns
    steps = rows + (problem.rows.window.kernel - 1) // problem.rows.step
    lanes, ahead = _lanes(problem, shape.lanes), min(shape.ahead or steps, steps)
    return Tile(family, lanes, columns, rows, ahead, unrolled=1, lead=_lead(problem))


def rolled(problem: Problem, device: Device, lanes: int, columns: int, ahead: int) -> Tile:
    """With as many rows as leave work for every compute unit. A prefetch would come too early for them."""
    lanes, length = _lanes(problem, lanes), problem.rows.length
    in_a_band = problem.batch * problem.stage.out_channels // lanes * problem.columns.tiles(columns)
    for most in (56, 28, 14, 7, 4, 2)[problem.stage.rows.kernel < 11 :]:
        rows = -(-length // -(-length // most))
        if in_a_band * problem.rows.tiles(rows) >= _BUSY_ITEMS * device.compute_units:
            break
    return Tile("sliding", lanes, columns, rows, ahead)


def on_tensor_cores(problem: Problem, device: Device, lanes: int) -> Tile:
    """With as many rows as leave work for most compute units."""
    length = problem.rows.length
    for most in (56, 28, 14, 7):
        tile = Tile("toeplitz", lanes, 4, -(-length // -(-length // most)), ahead=5 if lanes == 8 else 3)
        if 4 * toeplitz.groups(problem, tile) >= 3 * device.compute_units:
            break
    return tile


def best_fit(problem: Problem, shapes: Sequence[Shape], family: str = "sliding") -> Tile:
    """The first shape that covers the image with about as little waste as any."""
    areas = [_cover(problem.rows, shape.rows) * _cover(problem.columns, shape.columns) for shape in shapes]
    shape = next(shape for shape, area in zip(shapes, areas, strict=True) if area <= 1.12 * min(areas))
    return unrolled(problem, shape, family)


def _cover(axis: Axis, size: int) -> float:
    """Overhang costs loads and arithmetic. The inputs that tiles share cost only loads, and count half."""
    return axis.tiles(size) * (size + (axis.window.kernel - 1) / 2)


def _lanes(problem: Problem, wanted: int) -> int:
    return wanted if problem.has_lanes(wanted) else min(wanted, problem.max_lanes)


def _lead(problem: Problem) -> int:
    """A strided kernel has little arithmetic to overlap, and may not read all that would be prefetched."""
    return 0 if problem.is_strided or is_cached(problem) else LEAD_MIB
