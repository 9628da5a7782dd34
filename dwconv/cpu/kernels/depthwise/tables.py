"""Where each step of the slide, and each row of a tile of bands, reads and writes. Offsets are in bytes."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.geometry import Window
from dwconv.cpu.kernels.depthwise.form import Form, lattice, passes, rounds

Table = NDArray[np.int64]

ABSENT = -(2**61)
"""The offset of constant padding, or of no output. It makes any address that it is added to negative."""


class Stretch(NamedTuple):
    """The outputs from `start` to `stop` of one axis, and the axis's strides."""

    window: Window
    mode: str
    start: int
    stop: int
    x_stride: int
    y_stride: int

    def position(self, outputs: Table, taps: Table) -> Table:
        window = self.window
        return outputs * window.stride - window.before + taps * window.dilation

    def reads(self, positions: Table) -> Table:
        sources = self.window.sources(positions, self.mode)
        return np.where(sources < 0, ABSENT, sources * self.x_stride)

    def writes(self, outputs: Table, wanted: NDArray[np.bool_]) -> Table:
        return np.where(wanted, outputs * self.y_stride, ABSENT)


def interior(window: Window) -> tuple[int, int]:
    """The range of outputs that read no padding."""
    first = -(-window.before // window.stride)
    return first, max(first, (window.size + window.before - window.span) // window.stride + 1)


def step_tables(form: Form, stretch: Stretch, longest: int) -> tuple[Table, Table]:
    """(pass, step, entry), with the reads of a step and then its write; and the steps that start segments.

    Outputs that share inputs form runs of at most `longest`. A run opens with steps that write nothing.
    """
    slide, window = form.slide, stretch.window
    gap, stride = lattice(window, slide.depth)
    classes = np.arange(stretch.start, min(stretch.start + gap, stretch.stop))
    sizes = -((classes - stretch.stop) // gap)
    parts = -(-int(sizes[0]) // longest)
    cuts = sizes * np.arange(parts + 1)[:, None] // parts
    firsts, counts = (classes + cuts[:-1] * gap).ravel(), np.diff(cuts, axis=0).ravel()
    firsts, lengths = firsts[counts > 0], counts[counts > 0] + slide.ages - 1
    ends = np.cumsum(lengths)
    step = np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)
    opened = np.repeat(firsts, lengths) + step * gap

    # A short pass starts one slot early, so its first tap is counted back from its last.
    first_taps = passes(form, window)[:, -1] - (slide.taps - 1) * (stride if slide.multipass else 1)
    taps = first_taps[:, None, None] * slide.depth + np.arange(slide.inputs * slide.depth)
    reads = stretch.reads(stretch.position(opened[:, None], taps))
    writes = stretch.writes(opened - (slide.ages - 1) * gap, step >= slide.ages - 1)
    table = np.concatenate([reads, np.broadcast_to(writes[:, None], (*reads.shape[:2], 1))], axis=2)
    runs_per_segment = max(1, longest // int(counts.max()))
    return table, np.append((ends - lengths)[::runs_per_segment], ends[-1])


def tile_table(form: Form, stretch: Stretch, itemsize: int) -> Table:
    """(tile, entry): the range of rounds that read any input, each band's write, then each round's rows.

    Where a vector holds several pixels, every write and row is followed by its mask.
    """
    cross, window = form.cross, stretch.window
    outputs, counts = _pixel_bands(form, stretch) if form.lanes.pixels > 1 else _single_bands(form, stretch)
    band, tap = np.array([cross.owner(row) or (0, 0) for row in range(cross.rows)]).T
    taps = np.arange(rounds(form, window))[:, None] * cross.taps + tap
    positions = stretch.position(outputs[:, None, band], taps)
    lowest = int(form.element_offsets().min()) * itemsize
    writes = stretch.writes(outputs, counts > 0)
    if form.lanes.pixels == 1:
        reads = stretch.reads(positions)
        live = reads != ABSENT
        reads = reads + lowest
    else:
        if stretch.mode != "constant":
            positions = window.sources(positions, stretch.mode)
        masks = _load_masks(form, stretch, positions)
        live = masks != 0
        reads = np.stack([np.where(live, positions * stretch.x_stride + lowest, 0), masks], axis=-1)
        writes = np.stack([writes, (1 << counts * form.lanes.per_pixel) - 1], axis=-1)
    live_rounds = (live & (counts[:, None, band] > 0)).any(axis=2)
    first, last = live_rounds.argmax(axis=1), len(taps) - live_rounds[:, ::-1].argmax(axis=1)
    return np.concatenate([part.reshape(len(outputs), -1) for part in (first, last, writes, reads)], axis=1)


def _single_bands(form: Form, stretch: Stretch) -> tuple[Table, Table]:
    """(tile, band): the output of each band, and 1 if it exists. Bands that share rows are a lattice gap apart."""
    bands = form.cross.bands
    gap = lattice(stretch.window)[0]
    classes = np.arange(stretch.start, min(stretch.start + gap, stretch.stop))
    firsts = (classes[:, None] + np.arange(0, stretch.stop - stretch.start, gap * bands)).ravel()
    outputs = firsts[firsts < stretch.stop, None] + gap * np.arange(bands)
    return outputs, (outputs < stretch.stop).astype(np.int64)


def _pixel_bands(form: Form, stretch: Stretch) -> tuple[Table, Table]:
    """(tile, band): the first output of each band, and how many it has."""
    pixels, bands = form.lanes.pixels, form.cross.bands
    start, stop = stretch.start, stretch.stop
    # Mirrored or wrapped pixels are not neighbours in memory, so outputs that read them go one by one.
    inside = (start, stop) if stretch.mode == "constant" else np.clip(interior(stretch.window), start, stop)
    ranges = pairwise((start, *inside, stop))
    firsts = np.concatenate(
        [np.arange(*ends, step) for ends, step in zip(ranges, (1, pixels, 1), strict=True)]
    )
    counts = np.diff(firsts, append=stop)
    spare = (0, -len(firsts) % bands)
    return np.pad(firsts, spare, "edge").reshape(-1, bands), np.pad(counts, spare).reshape(-1, bands)


def _load_masks(form: Form, stretch: Stretch, positions: Table) -> Table:
    """For loads whose first lane is at `positions`: a bit for each element that lies in the input."""
    lanes, window = form.lanes, stretch.window
    offsets = form.element_offsets()
    lane_pixels = np.arange(lanes.used) // lanes.per_pixel * window.stride
    pixels = np.arange(len(offsets))[:, None] * window.dilation + lane_pixels
    bits = np.zeros(pixels.max() + 2, np.int64)
    np.bitwise_or.at(bits, pixels + 1, 1 << offsets - offsets.min())
    before = np.bitwise_or.accumulate(bits)  # the bits of all pixels before each
    return np.asarray(
        before.take(window.size - positions, mode="clip") ^ before.take(-positions, mode="clip")
    )
