"""Writes the kernel's inner loop: one tile of bands, for one block of channels, along one segment."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from dwconv.cpu.kernels.depthwise.fetch import Fetcher, Row
from dwconv.cpu.kernels.depthwise.form import Form
from dwconv.cpu.kernels.depthwise.packing import SHORT_PASSES, Head, block_of
from dwconv.cpu.kernels.depthwise.schedule import MAX_SEGMENT_STEPS, Job
from dwconv.cpu.kernels.epilogue import SETTINGS_BYTES, EpilogueCode
from dwconv.cpu.kernels.target import TARGET
from dwconv.cpu.kernels.vector.code import Code, Variable
from dwconv.cpu.kernels.vector.instructions import dot
from dwconv.cpu.kernels.vector.memory import PartialAccess, load, load_record, store, store_first
from dwconv.cpu.kernels.vector.values import Value, where


class Kernel:
    """What stays the same through a call."""

    def __init__(self, code: Code, form: Form, job: Job, packed: Value, x: Value) -> None:
        self.code, self.form, self.job, self.packed = code, form, job, packed
        self.head = load_record(packed + SETTINGS_BYTES, Head)
        self.epilogue = EpilogueCode(code, form.epilogue, packed)
        self.partial = PartialAccess(code, x + job.x_start, x + job.x_end) if form.lanes.pixels > 1 else None
        self.fetcher = Fetcher(code, form, self.partial, self.head.padding)
        self.discard = code.stack(TARGET.vector_bits // 8)


class Line(NamedTuple):
    """Addresses."""

    x: Value
    y: Value
    block: Value
    tile: Value
    first_step: Value
    end_step: Value


class LineCode:
    def __init__(self, kernel: Kernel, line: Line) -> None:
        self._kernel, self._line = kernel, line
        self._code, self._form = kernel.code, kernel.form
        form, cross = kernel.form, kernel.form.cross
        self._constant_bytes = form.constant_lanes * form.sum_dtype.itemsize
        self._entry_bytes = 16 if form.lanes.pixels > 1 else 8
        self._step_bytes = 8 * (form.slide.inputs * form.slide.depth + 1)

        self._first_round, self._end_round = load(line.tile), load(line.tile + 8)
        self._outputs = self._rows(line.tile + 16, line.y, cross.bands)
        self._row_table = line.tile + 16 + cross.bands * self._entry_bytes
        self._fixed_rows = [] if cross.looped else self._rows(self._row_table, line.x, cross.rows)
        self._finish = kernel.epilogue.for_channels(self._word)

        block = block_of(form)
        self._flip = self._word(block.flip) if form.quantized else None
        self._start = self._word(block.start)
        if form.quantized and cross.looped:
            before, through, every = (
                self._word(index + block.skipped)
                for index in (self._first_round, self._end_round, kernel.head.rounds)
            )
            self._start += before + every - through

    def write(self) -> None:
        weights = self._line.block + self._kernel.head.weights
        if self._form.slide.multipass:
            self._sum_in_passes(weights)
        else:
            self._slide(self._line.first_step, weights, self._start, None, self._store)

    def _sum_in_passes(self, weights: Value) -> None:
        code, form, line, head = self._code, self._form, self._line, self._kernel.head
        vector, bands = TARGET.vector_bits // 8, range(form.cross.bands)
        totals = code.stack(2 * MAX_SEGMENT_STEPS * vector * len(bands))
        cursor = code.variable(totals)

        def next_totals() -> list[Value]:
            here = cursor.value
            cursor.value = here + vector * len(bands)
            return [here + band * vector for band in bands]

        def read(address: Value) -> Value:
            return load(address, form.sum_dtype, form.width)

        def add_to_totals(_step: Value, sums: list[Value]) -> None:
            for address, value in zip(next_totals(), sums, strict=True):
                store(address, read(address) + value)

        with code.loop(line.first_step, line.end_step, self._step_bytes):
            for address in next_totals():
                store(address, self._start)
        with code.loop(0, head.passes) as index:
            cursor.value = totals
            self._slide(
                line.first_step + index * self._kernel.job.pass_bytes,
                weights + index * head.rounds * (form.weight_vectors * self._constant_bytes),
                self._start.like(0),
                load(self._kernel.packed + SHORT_PASSES + index * 8) > 0,
                add_to_totals,
            )
        cursor.value = totals
        with code.loop(line.first_step, line.end_step, self._step_bytes) as step:
            self._store(step, [read(address) for address in next_totals()])

    def _slide(
        self,
        first_step: Value,
        weights: Value,
        start: Value,
        short: Value | None,
        deliver: Callable[[Value, list[Value]], None],
    ) -> None:
        code, form, slide = self._code, self._form, self._form.slide
        held = [self._vector(weights, index) for index in range(form.weight_vectors * form.holds_weights)]
        # For each band, the sums of the outputs that are open, youngest first.
        open_sums = [[code.variable(start) for _ in range(slide.ages)] for _ in range(form.cross.bands)]
        length = self._line.end_step - self._line.first_step
        with code.loop(first_step, first_step + length, self._step_bytes) as step:
            for sums in open_sums:
                for younger, older in reversed(list(zip(sums, sums[1:], strict=False))):
                    older.value = younger.value
                sums[0].value = start
            for position in range(slide.inputs):
                columns = [load(step + 8 * (position * slide.depth + i)) for i in range(slide.depth)]
                # 8-bit padding is the zero point, whose products the sums' start expects.
                with code.when(form.quantized or columns[0] > -(2**60)):
                    self._add_rounds(open_sums, position, columns, weights, held)
            if short is not None and not form.quantized:
                for sums in open_sums:  # zero times an infinity outside the window would be NaN
                    sums[0].value = where(short, start, sums[0].value)
            deliver(step, [sums[-1].value for sums in open_sums])

    def _add_rounds(
        self,
        open_sums: list[list[Variable]],
        position: int,
        columns: list[Value],
        weights: Value,
        held: list[Value],
    ) -> None:
        form = self._form
        if not form.cross.looped:
            self._add_products(open_sums, position, self._fixed_rows, columns, weights, held)
            return
        with self._code.loop(self._first_round, self._end_round) as index:
            table = self._row_table + index * (form.cross.rows * self._entry_bytes)
            rows = self._rows(table, self._line.x, form.cross.rows)
            round_weights = weights + index * (form.weight_vectors * self._constant_bytes)
            self._add_products(open_sums, position, rows, columns, round_weights, held)

    def _add_products(
        self,
        open_sums: list[list[Variable]],
        position: int,
        rows: list[Row],
        columns: list[Value],
        weights: Value,
        held: list[Value],
    ) -> None:
        form, cross, slide = self._form, self._form.cross, self._form.slide

        @cache
        def inputs(first: int) -> Value:
            group = [rows[row] if cross.owner(row) else None for row in range(first, first + cross.depth)]
            return self._kernel.fetcher.fetch(group, columns, self._flip)

        def add(weight_at: Callable[[int], Value]) -> None:
            for product, users in enumerate(cross.products().values()):
                values = [inputs(row) for _, row in users]
                for tap in range(position, slide.taps, slide.inputs):
                    weight = weight_at(product * slide.taps + tap)
                    for (band, _), value in zip(users, values, strict=True):
                        total = open_sums[band][tap // slide.inputs]
                        total.value = dot(total.value, value, weight)

        add(lambda index: held[index] if held else self._vector(weights, index))
        if form.quantized and TARGET.dot_depth == 4:
            second_half = self._kernel.head.second_half
            with self._code.when(second_half > 0):
                add(lambda index: self._vector(weights + second_half, index))

    def _store(self, step: Value, sums: list[Value]) -> None:
        kernel, used = self._kernel, self._form.lanes.used
        column = load(step + (self._step_bytes - 8))
        with self._code.when(column > -(2**60), likely=True):
            for band, (row, value) in enumerate(zip(self._outputs, self._finish(sums), strict=True)):
                address = row.address + column
                if band > 0:  # the last tile may lack it
                    address = where(address < 0, kernel.discard, address)
                if kernel.partial is None or row.mask is None:
                    store_first(address, value, used)
                else:
                    kernel.partial.store(address, value, row.mask, used)

    def _rows(self, table: Value, base: Value, count: int) -> list[Row]:
        entries = [table + row * self._entry_bytes for row in range(count)]
        return [Row(base + load(at), load(at + 8) if self._entry_bytes > 8 else None) for at in entries]

    def _word(self, index: int | Value) -> Value:
        return self._vector(self._line.block, index)

    def _vector(self, first: Value, index: int | Value) -> Value:
        form, address = self._form, first + index * self._constant_bytes
        if form.constant_lanes == 1:
            return load(address, form.sum_dtype).splat(form.width)
        return load(address, form.sum_dtype, form.width)
