"""Writes the kernel's loads: from offsets to a vector that `dot` takes.

Constant padding is never in memory. There are three ways to supply it, by what the form allows:

- Several pixels in a vector: each load has a mask, and lanes outside the input are filled.
- Rows that stay the same along the slide: an absent row reads row 0, and is blanked afterwards.
- Otherwise the address of an absent input is swapped for that of one pixel of padding.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dwconv.cpu.kernels.depthwise.form import Form
from dwconv.cpu.kernels.vector.code import Code
from dwconv.cpu.kernels.vector.instructions import FACTOR_DTYPE, picker, widen_float16
from dwconv.cpu.kernels.vector.memory import PartialAccess, load_first, store, whole_lanes
from dwconv.cpu.kernels.vector.values import F16, I32, U16, Value, opaque, where


class Row(NamedTuple):
    address: Value
    mask: Value | None
    """A bit for each element to load or store, or all bits for a row that is present."""


class Column(NamedTuple):
    offset: Value
    present: Value


class Fetcher:
    def __init__(self, code: Code, form: Form, partial: PartialAccess | None, padding_byte: Value) -> None:
        self._form, self._partial = form, partial
        self._dtype = U16 if form.dtype == F16.name else np.dtype(form.dtype)
        offsets = form.element_offsets()
        self._offsets = offsets - offsets.min()
        self._span = int(self._offsets.max()) + 1
        self._fill = code.constant(0, self._dtype, max(whole_lanes(self._span), 2))
        if form.quantized:
            self._fill = self._fill.like(padding_byte.astype(self._dtype))
        self._padding = code.stack(len(self._fill) * self._dtype.itemsize)
        store(self._padding, self._fill)
        patterns = sorted({self._loads(first) for first in range(0, form.cross.rows, form.cross.depth)})
        self._pickers = {loads: self._picker(code, loads * form.slide.depth) for loads in patterns}

    def padding(self, flip: Value) -> Value:
        """What `fetch` gives for 8-bit inputs that are all padding."""
        return self._as_factors(self._fill.shuffle([0] * self._form.width * self._form.factors)) ^ flip

    def fetch(self, all_rows: list[Row], first: int, columns: list[Column], flip: Value | None) -> Value:
        """The inputs where row `first`, and those that share its lanes, meet `columns`.

        There are several rows or several columns, never both. A single column must be present.
        """
        form, loads = self._form, self._loads(first)
        rows = {index: all_rows[first + index] for index, is_loaded in enumerate(loads) if is_loaded}
        values = self._pickers[loads]([self._load(row, column) for row in rows.values() for column in columns])
        if flip is not None:
            values = self._as_factors(values)
        elif form.dtype == F16.name:
            values = widen_float16(values)

        bits = 32 // form.cross.depth
        masks = {index: row.mask for index, row in rows.items() if row.mask is not None}
        if self._partial is not None or not masks:
            return values if flip is None else values ^ flip
        parts = [(mask & 2**bits - 1) << bits * index for index, mask in masks.items()]
        keep = sum(parts[1:], parts[0]).astype(I32)
        if flip is None:
            return (values.view(I32) & keep).view(values.dtype)
        return values & keep ^ opaque(self.padding(flip.like(0)) & ~keep ^ flip)

    def _load(self, row: Row, column: Column) -> Value:
        address = row.address + column.offset
        if row.mask is None:
            address = where(address < 0, self._padding, address)
        elif self._form.slide.depth > 1:
            address = where(column.present, address, self._padding)
        if self._partial is None or row.mask is None:
            return load_first(address, self._dtype, self._span)
        return self._partial.load(address, row.mask, self._fill, self._padding)

    def _picker(self, code: Code, loaded: tuple[bool, ...]) -> Callable[[list[Value]], Value]:
        """Puts each lane's factors side by side. One without a load meets a zero weight, so any number will do."""
        form, size = self._form, len(self._fill) if self._partial else whole_lanes(self._span)
        starts = iter(range(0, len(loaded) * size, size))
        factors = [row for is_loaded in loaded for row in self._offsets + (next(starts) if is_loaded else 0)]
        factors += factors[:1] * (form.factors - len(factors))
        lanes = [int(row[lane % form.lanes.used]) for lane in range(form.width) for row in factors]
        return picker(code, lanes, sum(loaded), size, self._dtype)

    def _loads(self, first: int) -> tuple[bool, ...]:
        """For each row that shares lanes with row `first`, whether it has a load of its own."""
        cross = self._form.cross
        return tuple(cross.owner(row) is not None for row in range(first, first + (1 if cross.pitch else cross.depth)))

    def _as_factors(self, values: Value) -> Value:
        return (values if self._form.factors == 4 else values.astype(FACTOR_DTYPE)).view(I32)
