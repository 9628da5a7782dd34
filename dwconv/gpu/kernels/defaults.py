"""The tiles that run where nothing is tuned, chosen by the filter, the element size and the layout.

Small filters are bound by memory, and do best with short tiles whose loads are all issued at once. Larger
ones are bound by arithmetic, and slide far so that few rows are read twice. Each rule chooses among a few
shapes, so images of any number of sizes need only a few builds.
"""

from collections.abc import Iterator
from typing import NamedTuple

from dwconv.gpu.kernels.device import Device
from dwconv.gpu.kernels.problem import Problem
from dwconv.gpu.kernels.tile import Tile

MAX_SLIDING_TAPS = 64
_BUSY_OUTPUTS = 8192
"""For each compute unit. With fewer, only the smallest tiles give every unit work."""
_BUSY_ITEMS = 224
_UNCACHED_BYTES = 32 << 20
_LEAD_MIB = 2


class Shape(NamedTuple):
    """Of an unrolled tile. Without `ahead`, all its loads come first."""

    lanes: int
    columns: int
    rows: int
    ahead: int = 0


# By the bytes of an element, best first.
_UP_TO_3X3 = {
    4: (Shape(2, 4, 4), Shape(2, 3, 6), Shape(2, 3, 3), Shape(2, 7, 7, 4)),
    2: (Shape(4, 4, 4), Shape(2, 6, 6), Shape(2, 3, 9), Shape(2, 7, 7)),
    1: (Shape(4, 4, 7), Shape(4, 3, 6), Shape(4, 3, 9, 4), Shape(4, 2, 7), Shape(4, 4, 4)),
}
_UP_TO_3X3_STRIDED = {4: (Shape(2, 4, 2),), 2: (Shape(2, 4, 2),), 1: (Shape(4, 2, 4), Shape(4, 1, 7, 4))}
_UP_TO_5X5 = {
    4: (Shape(1, 7, 7, 2), Shape(2, 4, 4, 2)),
    2: (Shape(2, 7, 7, 2), Shape(2, 4, 4, 2)),
    1: (Shape(2, 4, 7), Shape(4, 2, 7, 3), Shape(2, 4, 4)),
}
_DILATED_PLANES = (Shape(1, 2, 9), Shape(1, 3, 6), Shape(1, 3, 9))


def preferences(problem: Problem, device: Device) -> Iterator[Tile]:
    """Tiles from the best guess down to one that suits every problem."""
    for tile in _guesses(problem, device):
        yield tile._replace(group=min(tile.group, device.max_group))


def unrolled(problem: Problem, shape: Shape) -> Tile:
    rows = problem.rows
    steps = shape.rows + (rows.window.kernel - 1) // rows.step
    # Prefetching pays where the arithmetic, too, takes a good part of the time.
    is_busy = rows.step == 1 and (problem.x.itemsize < 4 or (problem.taps > 9 and not problem.channels_last))
    lead = _LEAD_MIB if is_busy and 2 * problem.dense_bytes > _UNCACHED_BYTES else 0
    lanes = min(shape.lanes, problem.max_lanes)
    return Tile("sliding", lanes, shape.columns, shape.rows, shape.ahead or steps, unrolled=1, lead=lead)


def rolled(problem: Problem, device: Device, lanes: int, columns: int, ahead: int) -> Tile:
    """With as many rows as leave work for every compute unit."""
    lanes, length = min(lanes, problem.max_lanes), problem.rows.length
    in_a_band = problem.batch * problem.spec.out_channels // lanes * problem.columns.tiles(columns)
    for most in (28, 14, 7, 4, 2):
        rows = -(-length // -(-length // most))
        if in_a_band * problem.rows.tiles(rows) >= _BUSY_ITEMS * device.compute_units:
            break
    return Tile("sliding", lanes, columns, rows, ahead)


def _guesses(problem: Problem, device: Device) -> Iterator[Tile]:
    is_small = problem.outputs < _BUSY_OUTPUTS * device.compute_units
    if problem.taps <= MAX_SLIDING_TAPS:
        if device.is_gpu:
            yield _sliding(problem, device, is_small)
        # Little code, and the same for every size: a CPU's OpenCL compiler is slow.
        lanes = 4 if problem.taps <= 9 else 1
        yield Tile("sliding", min(lanes, problem.max_lanes), columns=2, rows=8)
        yield Tile("sliding", rows=8)
    if device.is_gpu:
        yield _staged(problem, is_small)
    yield Tile("staged", lanes=4, columns=4)
    yield Tile("staged", lanes=1, columns=4)
    yield Tile("general")


def _sliding(problem: Problem, device: Device, is_small: bool) -> Tile:
    size = min(problem.x.itemsize, 4)
    lanes = 4 if size == 1 else 2
    if is_small:
        return unrolled(problem, Shape(lanes if problem.taps <= 25 else 1, 2, min(problem.rows.length, 2)))
    if problem.rows.length == 1:
        is_short = problem.taps <= 9
        return unrolled(problem, Shape(lanes if is_short else 4 // max(size, 2), 8 if is_short else 16, 1))
    return (_interleaved if problem.channels_last else _planar)(problem, device, size)


def _interleaved(problem: Problem, device: Device, size: int) -> Tile:
    is_strided = max(problem.rows.step, problem.columns.step) > 1
    if problem.taps <= 9:
        return _best_fit(problem, (_UP_TO_3X3_STRIDED if is_strided else _UP_TO_3X3)[size])
    if is_strided and problem.taps <= 25:
        return rolled(problem, device, 4, 4, 1) if size == 1 else rolled(problem, device, 2, 4, 2)
    if is_strided:
        return rolled(problem, device, 1, 4, 1)
    if problem.taps > 25:
        return rolled(problem, device, 1, 7 if problem.columns.length > 8 else problem.columns.length, 2)
    if size == 2 and problem.rows.length > 16:
        return rolled(problem, device, 2, 7, 2)
    return _best_fit(problem, _UP_TO_5X5[size])


def _planar(problem: Problem, device: Device, size: int) -> Tile:
    run, length = problem.load_run(), problem.columns.length
    is_strided = max(problem.rows.step, problem.columns.step) > 1
    if problem.taps <= 9:
        if problem.columns.spacing > 1:
            return _best_fit(problem, _DILATED_PLANES)
        columns = min(run, 8) if run > 1 or length <= 8 or size == 4 else 2
        if is_strided:
            columns = 4 if run >= 4 else 2
        return _best_fit(problem, (Shape(1, columns, 4), Shape(1, columns, 7))[:: 1 if columns > 2 else -1])
    columns = 4 if length > 8 else 2
    if is_strided:
        return rolled(problem, device, 1, columns, 2 if problem.taps <= 25 else 1)
    if size == 2 and length >= 24:
        return rolled(problem, device, 1, 8, 2 if problem.taps <= 25 else 1)
    return unrolled(problem, Shape(1, columns, 7, 2))


def _best_fit(problem: Problem, shapes: tuple[Shape, ...]) -> Tile:
    """The first shape that overhangs the image about as little as any."""
    areas = [
        problem.rows.tiles(s.rows) * s.rows * problem.columns.tiles(s.columns) * s.columns for s in shapes
    ]
    return unrolled(
        problem, next(s for s, area in zip(shapes, areas, strict=True) if area <= 1.1 * min(areas))
    )


def _staged(problem: Problem, is_small: bool) -> Tile:
    if is_small or problem.rows.length == 1:
        return Tile("staged", lanes=4, columns=8, rows=1, group=256)
    if problem.quantized or problem.spec.out_channels < 4:
        return Tile("staged", lanes=4, columns=8, rows=4)
    if problem.spec.columns.kernel > 16:
        return Tile("staged", lanes=4, columns=16, rows=1)
    return Tile("staged", lanes=4, columns=8, rows=4, group=256)
