"""Where each step of the slide, and each row of a tile of bands, reads and writes. Offsets are in bytes."""

from itertools import pairwise
from typing import Any, NamedTuple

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


class Segment(NamedTuple):
    """A row of the segment table. Forms with a loop use the first two, and unrolled forms the rest."""

    first_step: Any
    end_step: Any
    """Offsets in the step table."""
    x_offset: Any
    y_offset: Any
    """Of the first load and the first output, whether or not they are present."""
    present: Any
    """A bit for each output, and then for each load."""


def interior(window: Window) -> tuple[int, int]:
    """The range of outputs that read no padding."""
    first = -(-window.before // window.stride)
    return first, max(first, (window.size + window.before - window.span) // window.stride + 1)


def step_tables(form: Form, stretch: Stretch, longest: int) -> tuple[Table, Table]:
    """(pass, step, entry), with the reads of a step and then its write; and the segment table.

    Outputs that share inputs form runs of at most `longest`. A run opens with steps that write nothing.
    """
    slide, window = form.slide, stretch.window
    gap, stride = lattice(window, slide.depth)
    classes = np.arange(stretch.start, min(stretch.start + gap, stretch.stop))
    sizes = -((classes - stretch.stop) // gap)
    parts = -(-int(sizes[0]) // (slide.unrolled or longest))
    ordinals = np.arange(parts + 1)[:, None]
    cuts = np.minimum(ordinals * slide.unrolled, sizes) if slide.unrolled else ordinals * sizes // parts
    firsts, counts = (classes + cuts[:-1] * gap).T.ravel(), np.diff(cuts, axis=0).T.ravel()
    firsts, counts = firsts[counts > 0], counts[counts > 0]
    lengths = np.maximum(counts, slide.unrolled) + slide.ages - 1
    ends = np.cumsum(lengths)
    step = np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)
    opened = np.repeat(firsts, lengths) + step * gap

    # A short pass starts one slot early, so its first tap is counted back from its last.
    first_taps = passes(form, window)[:, -1] - (slide.taps - 1) * (stride if slide.multipass else 1)
    taps = first_taps[:, None, None] * slide.depth + np.arange(slide.loads)
    completed = step - (slide.ages - 1)
    needed = completed < np.repeat(counts, lengths)
    reads = np.where(needed[:, None], stretch.reads(stretch.position(opened[:, None], taps)), ABSENT)
    writes = np.where(needed & (completed >= 0), (opened - (slide.ages - 1) * gap) * stretch.y_stride, ABSENT)
    table = np.concatenate([reads, np.broadcast_to(writes[:, None], (*reads.shape[:2], 1))], axis=2)
    if not slide.unrolled:
        edges = np.append((ends - lengths)[:: longest // int(counts.max())], ends[-1]) * slide.step_bytes
        return table, np.stack(np.broadcast_arrays(*Segment(edges[:-1], edges[1:], 0, 0, 0)), axis=1)
    loads = (reads != ABSENT).reshape(len(firsts), -1)
    present = (1 << counts) - 1 | loads @ (1 << slide.unrolled + np.arange(loads.shape[1]))
    x_offsets = stretch.position(firsts, taps[0, 0, 0]) * stretch.x_stride
    segments = Segment(0, 0, x_offsets, firsts * stretch.y_stride, present)
    return table[:, :0], np.stack(np.broadcast_arrays(*segments), axis=1)


def tile_table(form: Form, stretch: Stretch, itemsize: int) -> Table:
    """(tile, entry): the range of rounds that read any input, each band's write, then each round's rows.

    Every write is followed by its mask, and so is every row if the form masks rows.
    """
    cross, window = form.cross, stretch.window
    outputs, counts = _pixel_bands(form, stretch) if form.lanes.pixels > 1 else _single_bands(form, stretch)
    band, tap = np.array([cross.owner(row) or (0, 0) for row in range(cross.rows)]).T
    taps = np.arange(rounds(form, window))[:, None] * cross.taps + tap
    positions = stretch.position(outputs[:, None, band], taps)
    lowest = int(form.element_offsets().min()) * itemsize
    writes = np.where(counts > 0, outputs, outputs[:, :1]) * stretch.y_stride
    writes = np.stack([writes, (1 << counts * form.lanes.per_pixel) - 1], axis=-1)
    if form.lanes.pixels == 1:
        positions = window.sources(positions, stretch.mode)
        masks = np.where(positions < 0, 0, -1)
    else:
        positions = positions if stretch.mode == "constant" else window.sources(positions, stretch.mode)
        masks = _load_masks(form, stretch, positions)
    live = masks != 0
    if form.masks_rows:
        reads = np.stack([np.where(live, positions, 0) * stretch.x_stride + lowest, masks], axis=-1)
    else:
        reads = np.where(live, positions * stretch.x_stride + lowest, ABSENT)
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
