"""The typed load and store that the shared kernels use, along a run of neighbouring elements."""

from collections.abc import Callable
from typing import NamedTuple

from dwconv.core.aligned import CACHE_LINE
from dwconv.cpu.codegen.code import Code
from dwconv.cpu.codegen.instructions import is_half, widened
from dwconv.cpu.codegen.memory import first_lanes, load, masked_load, masked_store, prefetch, store
from dwconv.cpu.codegen.target import TARGET
from dwconv.cpu.codegen.values import I32, U16, DType, Operand, Value, at_most, constant, where


class Span(NamedTuple):
    """`lanes` elements from `start` on. With a `mask`, only those that it names exist."""

    start: Value
    lanes: int
    mask: Value | None = None

    def load(self, base: Value, dtype: DType) -> Value:
        """16-bit floats come as float32, and a missing element as 0."""
        held, address = U16 if is_half(dtype) else dtype, base + self.start * dtype.itemsize
        if self.mask is None:
            values = load(address, held, self.lanes)
        else:
            values = masked_load(address, self.mask, constant(base.builder, 0, held, self.lanes))
        return widened(values, dtype)

    def load_centred(self, base: Value, dtype: DType, zero: Value, work: DType) -> Value:
        """As `work`, and integers less their zero point."""
        values = self.load(base, dtype)
        if dtype.kind == "f" or work.itemsize == 1:
            return values
        integers = I32 if work.kind == "f" else work
        return (values.astype(integers) - zero.astype(integers)).astype(work)

    def store(self, base: Value, values: Value) -> None:
        address = base + self.start * values.dtype.itemsize
        if self.mask is None:
            store(address, values)
        else:
            masked_store(address, values, self.mask)

    def prefetch(self, base: Value, dtype: DType, level: int = 1) -> None:
        for offset in range(0, self.lanes * dtype.itemsize, CACHE_LINE):
            prefetch(base + self.start * dtype.itemsize + offset, level)

    def present(self, values: Value, otherwise: Operand) -> Value:
        return values if self.mask is None else where(self.mask, values, otherwise)

    @property
    def whole(self) -> "Span":
        """For memory that has room past the end of the run."""
        return Span(self.start, self.lanes)


def sweep(
    code: Code,
    count: Value,
    lanes: int,
    body: Callable[[Span], None],
    unroll: int = 1,
    may_repeat: bool = False,
    narrowest: int | None = None,
) -> None:
    """`body` over range(count), `unroll` vectors at a time while they last.

    If it `may_repeat` an element, the last vector steps back where masks are slow. If it takes vectors
    down to the `narrowest`, they leave fewer lanes to mask there.
    """
    done = code.variable(0)

    def whole_vectors(width: int) -> None:
        with code.repeat(lambda: done.value + width <= count):
            body(Span(done.value, width))
            done.value += width

    if unroll > 1:
        whole_vectors(lanes * unroll)
    if may_repeat and not TARGET.masks:
        with code.repeat(lambda: (done.value < count) & (count >= lanes)):
            body(Span(at_most(done.value, count - lanes), lanes))
            done.value += lanes
    elif unroll == 1 or not TARGET.masks:
        whole_vectors(lanes)
        while not TARGET.masks and lanes > (narrowest or lanes):
            lanes //= 2
            whole_vectors(lanes)
    else:
        # The rest goes at once, in the fewest vectors that hold it.
        width, rest = lanes * unroll, count - done.value
        while width >= lanes:
            with code.when((rest <= width) & (rest > width // 2 * (width > lanes))):
                body(Span(done.value, width, first_lanes(rest, width)))
            width //= 2
        return
    with code.loop(done.value, count, lanes) as index:
        body(Span(index, lanes, first_lanes(count - index, lanes)))
