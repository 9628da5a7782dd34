"""Writes the three ways to take the steps of a segment."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from dwconv.cpu.kernels.depthwise.fetch import Column
from dwconv.cpu.kernels.depthwise.packing import SHORT_PASSES
from dwconv.cpu.kernels.depthwise.schedule import MAX_SEGMENT_STEPS
from dwconv.cpu.kernels.depthwise.step import Call, Stepper
from dwconv.cpu.kernels.depthwise.tables import ABSENT, Segment
from dwconv.cpu.kernels.vector.code import Code
from dwconv.cpu.kernels.vector.memory import load, store
from dwconv.cpu.kernels.vector.values import Value, opaque, where


def write_segment(call: Call, stepper: Stepper, segment: Segment) -> None:
    if call.form.slide.unrolled:
        _unrolled(call, stepper, segment)
        return
    first, end = (call.tables + call.job.step_table + at for at in (segment.first_step, segment.end_step))
    if call.form.slide.multipass:
        _in_passes(call, stepper, first, end)
    else:
        _loop(call, stepper, first, end, stepper.start, None, partial(_deliver, call, stepper))


class _Stash:
    """Sums of all bands on the stack, for up to `steps` steps."""

    def __init__(self, code: Code, model: Value, bands: int, steps: int) -> None:
        self._model, self._bands, self._vector = model, bands, len(model) * model.dtype.itemsize
        self._start = code.stack(steps * bands * self._vector)

    def write(self, index: Value | int, sums: list[Value]) -> None:
        for address, total in zip(self._addresses(index), sums, strict=True):
            store(address, total)

    def read(self, index: Value) -> list[Value]:
        return [load(address, self._model.dtype, len(self._model)) for address in self._addresses(index)]

    def _addresses(self, index: Value | int) -> list[Value]:
        return [self._start + (index * self._bands + band) * self._vector for band in range(self._bands)]


def _unrolled(call: Call, stepper: Stepper, segment: Segment) -> None:
    """A few outputs, with no multiply-add spent on those before or after them.

    It counts its way along, since a load from a table costs as much as a load of inputs.
    """
    code, job, slide, bands = call.code, call.job, call.form.slide, call.form.cross.bands
    sums = [[code.variable(stepper.start) for _ in range(bands)] for _ in range(slide.unrolled)]
    offset = segment.x_offset + stepper.channels.x_offset
    present = opaque(segment.present, after=offset)
    # Where steps overlap, each takes up where the last ended, which frees a register.
    step_pitch = slide.inputs * job.tap_pitch if slide.ages > 1 and slide.depth == 1 else job.step_pitch

    def column(step: int, start: Value, index: int) -> Column:
        bit = 1 << slide.unrolled + step * slide.loads + index
        return Column(start + index * job.tap_pitch, (present & bit) > 0)

    with ExitStack() as while_outputs_remain:
        for step in range(slide.unrolled + slide.ages - 1):
            if step >= slide.ages:
                while_outputs_remain.enter_context(code.when(_has(present, step - slide.ages + 1), likely=True))
            ages = range(max(0, step - slide.unrolled + 1), min(step + 1, slide.ages))
            stepper.hold_weights(ages)
            stepper.add(partial(column, step, offset), {age: sums[step - age] for age in ages})
            offset = opaque(offset + step_pitch)
    outputs = [[total.value for total in output] for output in sums]
    _deliver_unrolled(call, stepper, outputs, segment.y_offset + stepper.channels.y_offset, present)


def _deliver_unrolled(call: Call, stepper: Stepper, outputs: list[list[Value]], offset: Value, present: Value) -> None:
    code, pitch, finisher, bands = call.code, call.job.output_pitch, stepper.finisher, len(outputs[0])
    if finisher.needs_care is not None:
        with code.when(finisher.needs_care, likely=False):  # as a loop, to keep rare code small
            stash = _Stash(code, stepper.start, bands, len(outputs))
            for index, sums in enumerate(outputs):
                stash.write(index, sums)
            with code.loop(0, len(outputs)) as index, code.when((present >> index & 1) > 0):
                stepper.store(offset + index * pitch, finisher.carefully(stash.read(index)))
    together = -(-4 // bands)  # four vectors of sums narrow to one of bytes
    with code.when(finisher.needs_care is None or ~finisher.needs_care, likely=True), ExitStack() as remaining:
        for number in range(len(outputs)):
            if number:
                remaining.enter_context(code.when(_has(present, number), likely=True))
                offset = opaque(offset + pitch)
            if number % together == 0:
                results = iter(finisher.quickly([s for sums in outputs[number : number + together] for s in sums]))
            stepper.store(offset, [next(results) for _ in range(bands)])


def _has(present: Value, output: int) -> Value:
    return (present & 1 << output) > 0


def _loop(
    call: Call,
    stepper: Stepper,
    first: Value,
    end: Value,
    start: Value,
    short: Value | None,
    deliver: Callable[[Value, list[Value]], None],
) -> None:
    """Every step opens one output, and hands the oldest to `deliver`."""
    code, form, ages = call.code, call.form, range(call.form.slide.ages)
    stepper.hold_weights(ages)
    sums = {age: [code.variable(start) for _ in range(form.cross.bands)] for age in ages}
    with code.loop(first, end, form.slide.step_bytes) as step:
        for age in reversed(ages):
            for band, total in enumerate(sums[age]):
                total.value = sums[age - 1][band].value if age else start
        stepper.add(partial(_tabled, step, stepper.channels.x_offset), sums)
        if short is not None and not form.quantized:
            for total in sums[0]:  # its weight is 0, but 0 times a NaN outside the window is NaN
                total.value = where(short, start, total.value)
        deliver(step, [total.value for total in sums[ages[-1]]])


def _tabled(step: Value, block_offset: Value, index: int) -> Column:
    offset = load(step + 8 * index)
    return Column(offset + block_offset, offset > ABSENT)


def _deliver(call: Call, stepper: Stepper, step: Value, sums: list[Value]) -> None:
    code, finisher = call.code, stepper.finisher
    target = _tabled(step, stepper.channels.y_offset, call.form.slide.loads)
    with code.when(target.present, likely=True):
        if finisher.needs_care is None:
            results = finisher.quickly(sums)
        else:
            results = code.choose(finisher.needs_care, lambda: finisher.carefully(sums), lambda: finisher.quickly(sums))
        stepper.store(target.offset, results)


def _in_passes(call: Call, stepper: Stepper, first: Value, end: Value) -> None:
    """Each pass slides a part of the window, and adds its sums to totals on the stack."""
    code, form = call.code, call.form
    totals, steps = _Stash(code, stepper.start, form.cross.bands, MAX_SEGMENT_STEPS), (end - first) // form.slide.step_bytes
    cursor = code.variable(0)

    def add_to_totals(_step: Value, sums: list[Value]) -> None:
        totals.write(cursor.value, [a + b for a, b in zip(totals.read(cursor.value), sums, strict=True)])
        cursor.value += 1

    with code.loop(0, steps) as index:
        totals.write(index, [stepper.start] * form.cross.bands)
    with code.loop(0, call.head.passes) as index:
        cursor.value = 0
        stepper.begin_pass(index)
        shift, short = index * call.job.pass_bytes, load(call.packed + SHORT_PASSES + index * 8) > 0
        _loop(call, stepper, first + shift, end + shift, stepper.start.like(0), short, add_to_totals)
    with code.loop(0, steps) as index:
        _deliver(call, stepper, first + index * form.slide.step_bytes, totals.read(index))
