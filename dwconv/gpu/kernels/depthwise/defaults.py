"""The tiles that run where nothing is tuned, chosen by the filter, the element size and the layout.

Small filters are bound by memory, and do best with short tiles whose loads are all issued at once. Larger
ones are bound by arithmetic, and slide far so that few rows are read twice. Each rule chooses among a few
shapes, so images of any number of sizes need only a few builds.
"""

from collections.abc import Iterator

from dwconv.gpu.kernels.depthwise import toeplitz
from dwconv.gpu.kernels.depthwise.problem import Problem
from dwconv.gpu.kernels.depthwise.shapes import Shape, best_fit, is_cached, on_tensor_cores, rolled, unrolled
from dwconv.gpu.kernels.depthwise.tile import Tile
from dwconv.gpu.runtime.device import Device

MAX_UNROLLED_TAPS = 64
_BUSY_OUTPUTS = 8192
"""For each compute unit. With fewer, only the smallest tiles give every unit work."""

# Shapes by the bytes of an element, best first. Narrow elements leave less time for each output, so they
# take larger tiles, which spend less of it on addresses and weights.
_NHWC_3X3 = {
    4: (Shape(4, 2, 4),),
    2: (Shape(4, 2, 4), Shape(4, 3, 6), Shape(2, 3, 9), Shape(4, 3, 3)),
    1: (Shape(4, 4, 7), Shape(4, 3, 6), Shape(4, 3, 9, 4), Shape(4, 3, 3)),
}
_NHWC_3X3_CACHED = {
    4: (Shape(2, 7, 7, 4), Shape(4, 2, 4)),
    2: (Shape(2, 7, 7), Shape(2, 4, 4), Shape(2, 3, 9), Shape(4, 3, 6), Shape(4, 3, 3)),
    1: _NHWC_3X3[1],
}
_NHWC_3X3_STRIDED = {4: Shape(2, 2, 4), 2: Shape(4, 2, 2), 1: Shape(4, 2, 2)}
_RGB_3X3 = {4: Shape(3, 4, 2), 2: Shape(3, 8, 4, 2), 1: Shape(3, 8, 4)}
_NHWC_5X5 = {
    4: (Shape(1, 7, 7, 2), Shape(2, 4, 4, 2)),
    2: (Shape(2, 7, 4, 2), Shape(2, 4, 4, 2)),
    1: (Shape(4, 2, 7, 3),),
}

_NCHW_3X3 = {4: Shape(1, 4, 2), 2: Shape(1, 4, 4), 1: Shape(1, 8, 4)}
_PLANAR_3X3_EVEN = (Shape(1, 8, 7), Shape(1, 5, 10), Shape(1, 4, 4))
_PLANAR_3X3_ODD = (Shape(1, 5, 10), Shape(1, 7, 7), Shape(1, 4, 4))
_PLANAR_3X3_DILATED = {
    4: (Shape(1, 3, 6), Shape(1, 3, 9), Shape(1, 3, 3)),
    2: (Shape(1, 3, 9), Shape(1, 7, 7, 3), Shape(1, 6, 6), Shape(1, 3, 3)),
    1: (Shape(1, 9, 9, 3), Shape(1, 7, 7, 3), Shape(1, 6, 6), Shape(1, 3, 3)),
}


def preferences(problem: Problem, device: Device) -> Iterator[Tile]:
    """Tiles from the best guess down to one that suits every problem."""
    for tile in _guesses(problem, device):
        yield tile._replace(group=min(tile.group, device.max_group))


def fits_registers(problem: Problem) -> bool:
    """Whether the filter leaves a work-item enough registers to slide faster than the staged kernel runs."""
    return problem.taps <= (225 if problem.quantized else 121)


def _guesses(problem: Problem, device: Device) -> Iterator[Tile]:
    if device.is_gpu:
        yield from _for_a_gpu(problem, device)
    if problem.taps <= MAX_UNROLLED_TAPS:
        # Little code, and the same for every size: a CPU's OpenCL compiler is slow.
        lanes = 4 if problem.taps <= 9 else 1
        yield Tile("sliding", min(lanes, problem.max_lanes), columns=2, rows=8)
        yield Tile("sliding", rows=8)
    yield Tile("staged", lanes=4, columns=4)
    yield Tile("staged", lanes=1, columns=4)
    yield Tile("general")


def _for_a_gpu(problem: Problem, device: Device) -> Iterator[Tile]:
    size, is_small = min(problem.x.itemsize, 4), problem.outputs < _BUSY_OUTPUTS * device.compute_units
    if not is_small and toeplitz.suits(problem, device):
        yield from _on_tensor_cores(problem, device)
    if problem.taps > MAX_UNROLLED_TAPS:
        if fits_registers(problem):
            if not is_small and (problem.quantized or problem.taps <= 81):
                yield _wide_slide(problem, device, ahead=1)
            yield rolled(problem, device, 1, 4, 1)
        yield _staged(problem, is_small)
    elif is_small:
        yield unrolled(problem, _small(problem, size))
    elif problem.rows.length == problem.rows.window.kernel == 1:
        yield from _sequence(problem, size)
    elif problem.channels_last:
        yield _nhwc(problem, device, size)
    else:
        yield _nchw_strided(problem, device, size) if problem.is_strided else _nchw(problem, size)
        # For views, and for rows too long for local memory.
        columns = 4 if problem.load_run() >= 4 else 2
        yield unrolled(problem, Shape(1, columns, 7, 0 if problem.taps <= 9 else 2))


def _on_tensor_cores(problem: Problem, device: Device) -> Iterator[Tile]:
    """They also work on the padding and on spare channels, which only a large filter makes up for."""
    rows, columns = problem.stage.rows, problem.stage.columns
    tile = on_tensor_cores(problem, device, 8 if problem.taps <= 25 else 4 if problem.taps <= 121 else 2)
    is_roomy = all(axis.out > (1 if problem.taps > 49 else 2) * axis.kernel for axis in (rows, columns))
    spare = -problem.stage.channels % toeplitz.channels_of(tile) / problem.stage.channels
    if min(rows.kernel, columns.kernel) >= 5 and is_roomy and spare <= problem.taps / 200:
        yield tile


def _small(problem: Problem, size: int) -> Shape:
    if problem.taps > 25 or (problem.taps > 9 and not problem.channels_last):
        return Shape(1, 4, 4, 2)
    if problem.channels_last:
        return Shape(4 if size == 1 and problem.taps <= 9 else 2, 2, 2)
    if problem.columns.spacing > 1:
        return Shape(1, 2, 9)
    return Shape(1, 4, 4 if size == 1 else 2) if problem.load_run() >= 4 else Shape(1, 2, 2)


def _sequence(problem: Problem, size: int) -> Iterator[Tile]:
    is_short = problem.taps <= 9
    if problem.channels_last:
        lanes = (2 if is_short else 1) * (2 if size == 1 else 1)
        yield unrolled(problem, Shape(lanes, 8 if is_short else 32 if size == 2 else 16, 1))
        yield unrolled(problem, Shape(1, 16, 1))
    elif problem.load_run() >= 4:
        columns = {4: 4, 2: 8, 1: 32}[size] if is_short else 32 // size
        yield unrolled(problem, Shape(1, columns, 1))
    else:
        yield unrolled(problem, Shape(1, 15, 1), "planar")
    yield unrolled(problem, Shape(1, 4, 1))


def _nhwc(problem: Problem, device: Device, size: int) -> Tile:
    has_steps = max(problem.rows.step, problem.columns.step) > 1
    if problem.taps > 25:
        if problem.rows.length <= 7 and not has_steps:
            return unrolled(problem, Shape(1, 7, 7, 2))
        return _wide_slide(problem, device, ahead=1 if has_steps else 2)
    if problem.taps > 9 and has_steps and size == 1:
        return rolled(problem, device, 4, 2, 2)
    if problem.taps > 9 and has_steps:
        return unrolled(problem, Shape(1, 4, 4, 2) if size == 4 else Shape(2, 4, 7, 2))
    if problem.taps > 9:
        return best_fit(problem, _NHWC_5X5[size if problem.max_lanes >= 4 else max(size, 2)])
    if has_steps:
        return unrolled(problem, _NHWC_3X3_STRIDED[size])
    if problem.is_rgb and problem.load_run(3) >= 4:
        return unrolled(problem, _RGB_3X3[size])
    if problem.max_lanes < 4:
        return unrolled(problem, Shape(2, 4, 7 if size == 1 else 4))
    return best_fit(problem, (_NHWC_3X3_CACHED if is_cached(problem) else _NHWC_3X3)[size])


def _nchw(problem: Problem, size: int) -> Tile:
    """Rows that allow wide accesses are read where they lie, and others through local memory."""
    run = problem.load_run()
    if problem.taps > 25 and run >= 4 and size != 2:
        return unrolled(problem, Shape(1, 4, 7, 2))
    if problem.taps > 25:
        return unrolled(problem, Shape(1, 8 if run > 1 and size < 4 else 7, 7, 1), "planar")
    if problem.taps > 9 and run >= 8:
        return unrolled(problem, Shape(1, 8, 7, 3 if size == 1 else 2))
    if problem.taps > 9 and run == 4:
        return unrolled(problem, Shape(1, 4, 14, 4) if size == 1 else Shape(1, 4, 7, 2))
    if problem.taps > 9:
        return unrolled(problem, Shape(1, 4 if size == 4 else 8 if run > 1 else 7, 7, 2), "planar")
    if problem.columns.spacing > 1:
        return best_fit(problem, _PLANAR_3X3_DILATED[size], "planar")
    if size == 2 and run >= 4 and 16 <= problem.columns.length <= 64 and not is_cached(problem):
        return unrolled(problem, Shape(1, 4, 7), "planar")
    if run >= (8 if size == 1 else 4):
        return unrolled(problem, _NCHW_3X3[size])
    if size == 4:
        return unrolled(problem, Shape(1, 4, 4), "planar")
    return best_fit(problem, _PLANAR_3X3_EVEN if run > 1 else _PLANAR_3X3_ODD, "planar")


def _nchw_strided(problem: Problem, device: Device, size: int) -> Tile:
    run = problem.load_run()
    if problem.taps > 25:
        return rolled(problem, device, 1, 4 if size == 4 else 8, 1)
    if problem.taps > 9 and run >= 4:
        return unrolled(problem, Shape(1, 4, 4, 2))
    if problem.taps > 9:
        return unrolled(problem, Shape(1, 2, 7, 2), "planar")
    if problem.columns.dilation > 1:
        return unrolled(problem, Shape(1, 2 if size == 1 else 1, 7))
    if size == 4:
        return unrolled(problem, Shape(1, 1, 4))
    if run < 4 and problem.columns.length <= 24:
        return unrolled(problem, Shape(1, 2, 7), "planar")
    if size == 1:
        return unrolled(problem, Shape(1, 4, 4) if run >= 8 else Shape(1, 2, 7))
    return unrolled(problem, Shape(1, 2, 4))


def _wide_slide(problem: Problem, device: Device, ahead: int) -> Tile:
    """NCHW's widths are those that keep its loads wide."""
    if problem.channels_last:
        columns = min((7, 8), key=lambda width: -problem.columns.length % width)
    else:
        columns = 8 if problem.x.itemsize == 2 or (problem.x.itemsize > 2 and problem.load_run() >= 4) else 4
    return rolled(problem, device, 1, columns, ahead)


def _staged(problem: Problem, is_small: bool) -> Tile:
    if is_small or problem.rows.length == 1:
        return Tile("staged", lanes=4, columns=8, rows=1, group=128 if problem.quantized else 256)
    if problem.quantized or problem.stage.out_channels < 4:
        return Tile("staged", lanes=4, columns=8, rows=4)
    if problem.columns.length <= 16:
        return Tile("staged", lanes=4, columns=16, rows=1)
    if problem.stage.columns.kernel > 16:
        return Tile("staged", lanes=4, columns=16, rows=1, group=256)
    return Tile("staged", lanes=4, columns=8, rows=4, group=256)
