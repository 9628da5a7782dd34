"""The host's side of toeplitz.cl: which problems it takes, and its line of bands."""

import struct

import numpy as np

from dwconv.gpu.kernels.depthwise.problem import Problem
from dwconv.gpu.kernels.depthwise.tile import Tile
from dwconv.gpu.kernels.depthwise.tiling import divisor, words
from dwconv.gpu.runtime.device import Device

WIDTH = 64
"""The columns of a work-group."""
_LARGEST_FILTER = 13


def suits(problem: Problem, device: Device) -> bool:
    stage = problem.stage
    is_half = problem.has_half_weights and stage.output.dtype == np.float16
    is_plain = (stage.multiplier, stage.padding_mode, problem.is_volume) == (1, "constant", False)
    has_plain_windows = all(
        (window.stride, window.dilation) == (1, 1) and window.before >= 0 and window.kernel <= _LARGEST_FILTER
        for window in (stage.rows, stage.columns)
    )
    has_pieces = problem.max_lanes == problem.x.channel_run == 8
    return device.has_tensor_cores and is_half and is_plain and has_plain_windows and has_pieces


def channels_of(tile: Tile) -> int:
    return tile.group // 32 * tile.lanes


def is_whole(tile: Tile) -> bool:
    """Whether a group is whole warps, and loads a power of two of each pixel's pieces."""
    has_pieces = tile.group % 32 == 0 and channels_of(tile) in (8, 16, 32, 64, 128)
    return tile.lanes in (2, 4, 8) and has_pieces and tile.ahead % 2 == 1


def registers(problem: Problem, tile: Tile) -> int:
    """Those of the matrices, the open sums and a row of input."""
    quartets = _quartets(problem)
    return tile.lanes // 2 * (problem.filter_rows * (quartets + 4) + 2 * quartets)


def local_bytes(problem: Problem, tile: Tile) -> int:
    """With what the portable form of the matrix instruction takes."""
    columns = (tile.ahead + 1) * (WIDTH + 8 * (_quartets(problem) // 2)) + 2 * WIDTH
    return 2 * columns * channels_of(tile) + 24 * tile.group


def groups(problem: Problem, tile: Tile) -> int:
    line = problem.batch * problem.rows.tiles(tile.rows) * _band_pitch(problem)
    return -(-line // WIDTH) * _blocks(problem, tile)


def geometry(problem: Problem, tile: Tile) -> bytes:
    """The `Line` struct."""
    x, y, rows, columns = problem.x, problem.y, problem.stage.rows, problem.stage.columns
    fields = [x.row, x.column, y.row, y.column, rows.size, columns.size, rows.out, columns.out]
    fields += [rows.before, columns.before, min(tile.rows, rows.out), problem.batch]
    for count in (_blocks(problem, tile), _band_pitch(problem), problem.rows.tiles(tile.rows)):
        fields += divisor(count)
    first_step = min(rows.before, rows.kernel - 1) if tile.rows >= rows.out else 0
    return struct.pack("2q", x.image, y.image) + words(*fields, first_step, 1, 1)


def _quartets(problem: Problem) -> int:
    return -(-(problem.stage.columns.kernel + 3) // 4)


def _blocks(problem: Problem, tile: Tile) -> int:
    return -(-problem.stage.channels // channels_of(tile))


def _band_pitch(problem: Problem) -> int:
    """The padding before a band also serves as the padding after its neighbour.

    It is whole quartets, so that every image has its terms summed in the same order, and gets the same bits.
    """
    window = problem.stage.columns
    width = max(window.before + window.size, window.out + window.kernel - 1 - window.before, window.out)
    return -(-width // 4) * 4
