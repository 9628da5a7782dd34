"""The tiles that the tuner tries: first shapes, each a build of its own, then variations of the best."""

import itertools
from collections.abc import Iterator

from dwconv.gpu.kernels.defaults import MAX_SLIDING_TAPS, Shape, rolled, unrolled
from dwconv.gpu.kernels.device import Device
from dwconv.gpu.kernels.problem import Problem
from dwconv.gpu.kernels.tile import Tile


def shapes(problem: Problem, device: Device, mode: str) -> Iterator[Tile]:
    """Rapid mode keeps the default's shape."""
    if mode == "rapid":
        return
    is_exhaustive = mode == "exhaustive"
    if problem.taps <= MAX_SLIDING_TAPS:
        for tile in _sliding(problem, device, is_exhaustive):
            yield tile
            if problem.has_dense_planes and tile.lanes == 1:
                yield tile._replace(family="planar", lead=0)
    if problem.taps > 25 or is_exhaustive:
        for columns, rows in itertools.product((4, 8, 16), (1, 2, 3, 4, 7) if is_exhaustive else (1, 2, 4)):
            yield Tile("staged", 4, columns, rows)


def variations(problem: Problem, tile: Tile, mode: str) -> Iterator[Tile]:
    """These change only a kernel's arguments and its work-group size."""
    groups = (32, 64, 96, 128, 192, 256) if mode == "exhaustive" else (64, 128, 256)
    for group in groups:
        if tile.family == "staged":
            yield from (tile._replace(group=group, lanes=lanes) for lanes in (1, 4, 8))
        elif tile.family == "general":
            yield tile._replace(group=group)
        elif tile.unrolled:
            yield from (tile._replace(group=group, lead=lead) for lead in (0, 2))
        else:
            length = problem.rows.length
            for most in (2, 4, 7, 14, 28, 64):
                yield tile._replace(group=group, rows=-(-length // -(-length // most)))


def _sliding(problem: Problem, device: Device, is_exhaustive: bool) -> Iterator[Tile]:
    rows_length, columns_length = problem.rows.length, problem.columns.length
    if is_exhaustive:
        lanes, widths, heights = [1, 2, 4, 8], [*range(1, 9), 16], [*range(1, 10)]
    else:
        lanes = sorted({min(count, problem.max_lanes) for count in ((2, 4) if problem.taps <= 9 else (1, 2))})
        lanes += [4] * (problem.quantized and problem.taps > 9)
        widths = [2, 4, 8 if problem.load_run() > 2 else _snuggest(columns_length, (7, 6, 3))]
        widths += [1] * (problem.max_lanes == 1) + [16] * (rows_length == 1)
        heights = [2, 4, _snuggest(rows_length, (7, 6, 9))]
    for count, width in itertools.product(lanes, widths):
        if count > problem.max_lanes or width >= 2 * columns_length:
            continue
        for ahead in (1, 2) if is_exhaustive else (2,):
            yield rolled(problem, device, count, width, ahead)
        for height in {min(height, rows_length) for height in heights}:
            for ahead in (0, 2, 3) if is_exhaustive else (0 if problem.taps <= 9 else 2,):
                yield unrolled(problem, Shape(count, width, height, ahead))


def _snuggest(length: int, sizes: tuple[int, ...]) -> int:
    return min(sizes, key=lambda size: -length % size)
