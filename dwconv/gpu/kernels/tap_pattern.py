"""One axis of a window, in tiles of outputs whose taps all lie alike, so that a kernel can unroll them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.ir.stages import Taps


class Pattern(NamedTuple):
    """Output j of tile t reads some of the `taps` inputs from `corners[t] + starts[j]` on."""

    starts: tuple[int, ...]
    taps: int
    corners: NDArray[np.int64]
    counts: NDArray[np.int64]
    """The taps of each tile's first output."""
    entries: NDArray[np.float64]
    """(entry, output, tile): a mean's divisor, its inverse, then each tap's weight, 0 if it is unread."""
    is_exact: bool
    """Every tap that lies inside the input is read."""

    @property
    def span(self) -> int:
        return max(self.starts) + self.taps


def unrolled(axis: Taps, outputs: int, is_weighted: bool) -> Pattern:
    tiles = -(-len(axis.first) // outputs)
    index = np.arange(tiles * outputs).reshape(tiles, outputs)
    exists, index = index < len(axis.first), np.minimum(index, len(axis.first) - 1)
    first, end = axis.first[index], (axis.first + axis.counts)[index]
    # Borders cut windows short, so a tile in the middle shows how they lie.
    middle = (tiles - 1) // 2
    usual_first, usual_end = first[middle] - first[middle, 0], end[middle] - first[middle, 0]
    corners = np.min(first - usual_first, axis=1, where=exists, initial=axis.size)
    by_ends = np.max(end - usual_end, axis=1, where=exists, initial=-axis.size)
    corners = np.where(first[:, 0] == 0, np.minimum(corners, by_ends), corners)[:, None]
    taps = int(np.max(end - corners - usual_first, where=exists, initial=1))
    places = corners + usual_first + np.arange(taps)[:, None, None]
    is_read = (first <= places) & (places < end)
    weights = is_read * (axis.weights[index, np.where(is_read, places - first, 0)] if is_weighted else 1.0)
    is_exact = bool(np.all(is_read == ((places >= 0) & (places < axis.size)), where=exists))
    entries = np.concatenate([_divisors(axis, is_weighted)[:, index], weights]).transpose(0, 2, 1)
    return Pattern(
        tuple(map(int, usual_first)), taps, corners[:, 0], axis.counts[index[:, 0]], entries, is_exact
    )


def counted(axis: Taps, is_weighted: bool) -> Pattern:
    """Tiles of one output, for a kernel that loops over its taps."""
    entries = np.concatenate([_divisors(axis, is_weighted), axis.weights.T])[:, None]
    return Pattern((0,), 0, axis.first, axis.counts, entries, is_exact=True)


def _divisors(axis: Taps, is_weighted: bool) -> NDArray[np.float64]:
    divisors = np.ones(len(axis.first)) if is_weighted else axis.weights[:, 0]
    return np.stack([divisors, 1 / divisors])
