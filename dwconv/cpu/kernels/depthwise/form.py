"""The form of the kernel: all that is compiled in, and the rules that choose it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.depthwise import DepthwiseSpec
from dwconv.core.geometry import Window
from dwconv.cpu.kernels.depthwise.lanes import MAX_WINDOW, Arrangement, Lanes, vector_lanes
from dwconv.cpu.kernels.epilogue.form import EpilogueForm, epilogue_form
from dwconv.cpu.kernels.target import TARGET

KNOBS = {"longest": 64, "group": 64, "L": 0, "T": 0, "swap": 0, "maxu": 112, "pf": 128}
MAX_UNROLLED = 112
"""Multiply-adds in one step. Larger windows loop over their cross taps."""


class Slide(NamedTuple):
    """Along the slide axis a step loads `inputs` positions. Position i feeds the output opened
    `age` steps ago through tap `age * inputs + i`."""

    taps: int
    """Of one pass."""
    inputs: int
    depth: int
    """8-bit taps that share a lane and count as one. Above 1 only if the window has no cross extent."""
    multipass: bool
    """The window is too long for the registers, so its parts are summed in memory."""
    unrolled: int = 0
    """If not 0, a segment has at most this many outputs and no loop."""

    @property
    def loads(self) -> int:
        """Positions that a step reads."""
        return self.inputs * self.depth

    @property
    def step_bytes(self) -> int:
        return 8 * (self.loads + 1)

    @property
    def ages(self) -> int:
        return -(-self.taps // self.inputs)


class Cross(NamedTuple):
    """Across, a step loads rows. Tap k of band b is row `b * spacing + k`."""

    taps: int
    """Of one round."""
    bands: int
    spacing: int
    depth: int
    """8-bit rows that share a lane."""
    looped: bool
    """The window takes several rounds, whose number is data."""
    pitch: int
    """If not 0, rows that share a lane lie this many elements apart, and one load covers them."""

    @property
    def rows(self) -> int:
        return (self.bands - 1) * self.spacing + self.taps

    def products(self) -> dict[int, list[tuple[int, int]]]:
        """For each weight vector, by the tap of its first factor: the (band, first row) that it multiplies."""
        found: dict[int, list[tuple[int, int]]] = {}
        for band in range(self.bands):
            start = band * self.spacing
            for row in range(start - start % self.depth, start + self.taps, self.depth):
                found.setdefault(row - start, []).append((band, row))
        return dict(sorted(found.items()))

    def owner(self, row: int) -> tuple[int, int] | None:
        """A (band, tap) that reads this row, if any does."""
        band = min(row // self.spacing, self.bands - 1)
        tap = row - band * self.spacing
        return (band, tap) if tap < self.taps else None


class Form(NamedTuple):
    dtype: str
    """Of the input."""
    weights_dtype: str
    lanes: Lanes
    slide: Slide
    cross: Cross
    epilogue: EpilogueForm

    @property
    def quantized(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    @property
    def sum_dtype(self) -> np.dtype[np.generic]:
        return np.dtype(np.int32 if self.quantized else np.promote_types(self.dtype, np.float32))

    @property
    def width(self) -> int:
        return vector_lanes(self.sum_dtype.itemsize)

    @property
    def factors(self) -> int:
        """How many products a lane adds at once."""
        return TARGET.dot_depth if self.quantized else 1

    @property
    def constant_lanes(self) -> int:
        """How many lanes a packed weight has. One is broadcast where all lanes are of one channel."""
        return 1 if self.lanes.per_pixel == 1 else self.width

    @property
    def weight_vectors(self) -> int:
        """Of one round of one pass."""
        return len(self.cross.products()) * self.slide.taps

    @property
    def holds_weights(self) -> bool:
        """Whether the weights stay in registers along the slide."""
        slide = self.slide
        outputs = slide.unrolled or slide.ages
        needed = len(self.cross.products()) * min(slide.taps, outputs * slide.inputs) + self.cross.bands * outputs
        return not self.cross.looped and needed <= TARGET.registers - 2

    @property
    def masks_rows(self) -> bool:
        return self.lanes.pixels > 1 or not self.cross.looped

    @property
    def name(self) -> str:
        lanes, cross = self.lanes, self.cross
        family = "channels" if lanes.pixels == 1 else "row" if lanes.per_pixel == 1 else "pixels"
        traits = {"looped": cross.looped, "multipass": self.slide.multipass, "expand": lanes.copies > 1}
        tile = f"{cross.bands}x{lanes.used}"
        return "_".join([family, *(name for name, has in traits.items() if has), self.dtype, tile])

    def element_offsets(self) -> NDArray[np.int64]:
        """(row, lane): what one load covers, in elements from its first row's first lane."""
        rows = min(self.cross.depth, self.cross.taps) if self.cross.pitch else 1
        return np.arange(rows)[:, None] * self.cross.pitch + self.lanes.offsets()


def lattice(window: Window, depth: int = 1) -> tuple[int, int]:
    """(gap, stride): outputs `gap` apart form an undilated convolution of this stride on every dilation-th input.

    With `depth`, that many taps count as one.
    """
    if window.kernel <= depth:
        return 1, 1
    common = math.gcd(window.stride, window.dilation * depth)
    gap, stride = window.dilation * depth // common, window.stride // common
    taps = -(-window.kernel // depth)
    return (1, taps) if stride >= taps else (gap, stride)


def choose_form(spec: DepthwiseSpec, weights_dtype: np.dtype[np.generic], arrangement: Arrangement) -> tuple[Arrangement, Form]:
    if KNOBS["swap"] and arrangement.lanes.pixels == 1:
        arrangement = arrangement._replace(cross=arrangement.slide, slide=arrangement.cross)
    lanes, across, along = arrangement.lanes, arrangement.cross.window, arrangement.slide.window
    depth = TARGET.dot_depth if spec.weights_quant else 1
    slide_depth, cross_depth = (depth, 1) if across.kernel == 1 else (1, depth)
    paired = lanes.pixels == 1 and across.kernel > 1
    slide = _choose_slide(along, slide_depth, most_ages=(TARGET.registers - 4) // 2)

    pitch = lanes.pixel_pitch // across.stride * across.dilation
    span = np.ptp(lanes.offsets()) + (min(cross_depth, across.kernel) - 1) * abs(pitch)
    if cross_depth == 1 or spec.padding_mode != "constant" or span >= MAX_WINDOW:
        pitch = 0

    slide = slide._replace(unrolled=KNOBS["L"])
    if KNOBS["T"]:
        bands = KNOBS["T"]
    elif paired:
        bands = 2
    else:
        bands = 4 if lanes.pixels > 1 and along.kernel == 1 else 1
    groups = -(-across.kernel // cross_depth)
    if bands * groups * slide.taps > KNOBS["maxu"]:
        cross = Cross(cross_depth, bands, cross_depth, cross_depth, True, pitch)
    else:
        cross = Cross(across.kernel, bands, groups * cross_depth, cross_depth, False, pitch)
        if paired and (stride := lattice(across)[1]) < across.kernel:
            shared = cross._replace(spacing=stride)
            cross = min(cross, shared, key=lambda option: _step_cost(option, slide))
    per_channel = spec.weights_quant is not None and spec.weights_quant.axis is not None
    epilogue = epilogue_form(spec.epilogue, spec.requantization, per_channel)
    return arrangement, TWEAK(Form(spec.input.dtype.name, weights_dtype.name, lanes, slide, cross, epilogue))


def TWEAK(form):
    return form


def _choose_slide(window: Window, depth: int, most_ages: int) -> Slide:
    taps, inputs = -(-window.kernel // depth), lattice(window, depth)[1]
    ages = -(-taps // inputs)
    if ages <= most_ages and taps <= 2 * most_ages and inputs <= 4:
        return Slide(taps, inputs, min(depth, window.kernel), multipass=False)
    chunks = -(-ages // most_ages)
    return Slide(-(-ages // chunks), 1, depth, multipass=True)


def _step_cost(cross: Cross, slide: Slide) -> float:
    """In instructions. Gathering 8-bit rows into lanes takes about one for each."""
    products = sum(map(len, cross.products().values()))
    loads = sum(cross.owner(row) is not None for row in range(cross.rows))
    return products * slide.taps + loads * slide.inputs


def passes(form: Form, window: Window) -> NDArray[np.int64]:
    """(pass, slot): the slide tap of each weight. -1 marks the first slot of a pass that is one tap short."""
    slide = form.slide
    if not slide.multipass:
        return np.arange(slide.taps)[None]
    taps, phases = -(-window.kernel // slide.depth), lattice(window, slide.depth)[1]
    chunks = -(-taps // (phases * slide.taps))
    parts = [
        part for phase in range(phases) for part in np.array_split(np.arange(phase, taps, phases), chunks)
    ]
    return np.array([[-1] * (slide.taps - len(part)) + part.tolist() for part in parts])


def rounds(form: Form, window: Window) -> int:
    return -(-window.kernel // form.cross.taps)
