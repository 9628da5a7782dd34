"""Writes the loads of the kernel: from table offsets to a vector that `dot` takes."""

from typing import NamedTuple

import numpy as np

from dwconv.cpu.kernels.depthwise.form import Form
from dwconv.cpu.kernels.depthwise.lanes import MAX_WINDOW
from dwconv.cpu.kernels.target import TARGET
from dwconv.cpu.kernels.vector.code import Code
from dwconv.cpu.kernels.vector.instructions import FACTOR_DTYPE, widen_float16
from dwconv.cpu.kernels.vector.memory import PartialAccess, load_first, store, whole_lanes
from dwconv.cpu.kernels.vector.values import F16, I32, U8, U16, Value, concatenate, where


class Row(NamedTuple):
    address: Value
    mask: Value | None
    """Only where a vector holds several pixels."""


class Fetcher:
    def __init__(self, code: Code, form: Form, partial: PartialAccess | None, padding_byte: Value) -> None:
        self._form, self._partial = form, partial
        self._dtype = U16 if form.dtype == F16.name else np.dtype(form.dtype)
        offsets = form.element_offsets()
        self._offsets = offsets - offsets.min()
        self._span = int(self._offsets.max()) + 1
        lanes = max(whole_lanes(self._span), 2)
        size = min(lanes, MAX_WINDOW) * self._dtype.itemsize
        self._fill = padding_byte.astype(U8).splat(size).view(self._dtype)
        if not form.quantized:
            self._fill = self._fill.like(0)
        self._padding = code.stack(size)
        store(self._padding, self._fill)

    def fetch(self, rows: list[Row | None], columns: list[Value], flip: Value | None) -> Value:
        """The inputs where `rows` meet `columns`. One of the lists has a single item."""
        form = self._form
        factors = TARGET.dot_depth if form.quantized else 1
        places = [row and (row, column) for row in rows for column in columns]
        if form.cross.pitch:
            places = places[:1]
        loaded = [self._load(*place) for place in places if place]
        starts = iter(range(0, len(loaded) * len(loaded[0]), len(loaded[0])))
        sources = [
            source for place in places for source in (self._offsets + next(starts) if place else [None])
        ]
        sources += [None] * (factors - len(sources))
        # A factor that nothing is loaded for meets a zero weight. It must still be a defined number.
        sources = [
            next(s for s in sources if s is not None) if source is None else source for source in sources
        ]
        used = form.lanes.used
        lanes = [source[lane % used] for lane in range(form.width) for source in sources]
        values = concatenate(loaded).shuffle(lanes)
        if not form.quantized:
            return widen_float16(values) if form.dtype == F16.name else values
        if factors == 4:
            assert flip is not None
            return values.view(I32) ^ flip
        return values.astype(FACTOR_DTYPE).view(I32)

    def _load(self, row: Row, column: Value) -> Value:
        address = row.address + column
        if row.mask is None:
            return load_first(where(address < 0, self._padding, address), self._dtype, self._span)
        assert self._partial is not None
        if self._form.quantized:  # float kernels skip a column of padding
            address = where(address < 0, self._padding, address)
        return self._partial.load(address, row.mask, self._fill, self._padding)
