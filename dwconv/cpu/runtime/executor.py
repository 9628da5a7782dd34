"""Runs a plan as one native call, without the GIL.

Checking two arrays in Python takes longer than a small layer runs. So the checks are native too: they read
NumPy's array objects as C extensions do, and decline any that the plan was not made for.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.tensor import byte_range
from dwconv.cpu.codegen.code import Code
from dwconv.cpu.codegen.memory import load, load_record, store
from dwconv.cpu.codegen.values import I32, I64, U8, Value, at_most
from dwconv.cpu.runtime import objects
from dwconv.cpu.runtime.command import ENTRY_WORDS, Command, Run, make_runnable, threads_that_pay, word_of
from dwconv.cpu.runtime.pool import POOL, PoolCode
from dwconv.ir.buffers import Buffer
from dwconv.runtime import threads
from dwconv.runtime.arena import Arenas, PassingArenas
from dwconv.runtime.host import allocate
from dwconv.runtime.plan import Plan, plan_of
from dwconv.runtime.system import python_function

_SWAPPED = ord(np.dtype(np.int16).newbyteorder().byteorder)
_CYCLES_PER_LEG = 2e8
"""Python gets to handle signals, such as Ctrl-C, between the legs of a run."""
_MOST_SHARED_BYTES = 32 << 20
_SHARED_ARENAS = Arenas()
"""For single operators. One arena that stays in the cache serves them better than one each."""
_PYTHON = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals", "PyBool_FromLong")
_FUNCTIONS = [python_function(name) for name in _PYTHON]


class Layout(NamedTuple):
    """An array that a plan was made for. It is fastest if the `skew_bits` of the address equal `skew`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    skew_bits: int = 0
    skew: int = 0

    def buffer(self) -> Buffer:
        return Buffer(self.dtype, math.prod(self.shape))


class _Expected(NamedTuple):
    scalar_type: Any
    ndim: Any
    axes: Any
    """The address of the shape, which the strides follow."""
    skew_bits: Any
    skew: Any
    start: Any
    end: Any
    """The bounds of its memory, from its first element."""


class _Head(NamedTuple):
    pool: Any
    array_type: Any
    ends: Any
    checked: Any
    expected: Any
    """So many ends are checked, against the table at this address."""
    in_place: Any
    threads: Any
    scratch_offset: Any
    least_arena: Any
    """The bytes that one thread needs."""
    first_leg: Any
    last_leg: Any
    """Of a list of the entries at which legs begin or end."""
    release_gil: Any
    acquire_gil: Any
    check_signals: Any
    make_bool: Any


class Listing:
    """A plan as native code reads it. `in_place` lets the result be one of the inputs."""

    def __init__(self, plan: Plan, layouts: Sequence[Layout] = (), in_place: bool = False) -> None:
        make_runnable(plan.commands)
        self.plan, self.layouts = plan, layouts
        self.threads: int = threads_that_pay(plan.commands)
        self._scratch = {
            (each.threads, each.scratch_bytes)
            for each in plan.commands
            if each.scratch_bytes and not each.has_scratch
        }
        self._arena_bytes: dict[int, int] = {}
        self.needs_arena = bool(plan.arena or self._scratch)
        self.least_arena = sum(plan.arena) + max((size for _, size in self._scratch), default=0)
        entries = np.zeros((len(plan.commands), ENTRY_WORDS), I64)
        for entry, command, addresses in zip(entries, plan.commands, plan.addresses, strict=True):
            words = [word_of(command), len(addresses), *(word for address in addresses for word in address)]
            entry[: len(words)] = words
        legs = word_of(entries) + 8 * ENTRY_WORDS * np.array(_edges_of_legs(plan.commands), I64)
        axes = [np.array([layout.shape, layout.strides], I64) for layout in layouts]
        expected = np.array([*map(_expected, layouts, axes)], I64)
        head = _Head(
            POOL.address, id(np.ndarray), plan.ends, len(layouts), expected, in_place, self.threads,
            sum(plan.arena), self.least_arena, legs, word_of(legs) + legs.nbytes - 8, *_FUNCTIONS,
        )  # fmt: skip
        self.record = np.array([*map(word_of, head)], I64)
        self._referred_to = (entries, legs, axes, expected)

    def arena_bytes(self) -> int:
        """Each thread's scratch memory follows the temporaries, so this depends on the limit on threads."""
        limit = threads.LIMIT.value or threads.get_num_threads()
        if limit not in self._arena_bytes:
            scratch = max((min(count, limit) * size for count, size in self._scratch), default=0)
            self._arena_bytes[limit] = sum(self.plan.arena) + scratch
        return self._arena_bytes[limit]


def _expected(layout: Layout, axes: NDArray[np.int64]) -> _Expected:
    kind = id(layout.dtype.type), len(layout.shape), word_of(axes)
    return _Expected(*kind, layout.skew_bits, layout.skew, *byte_range(layout))


def _edges_of_legs(commands: Sequence[Command]) -> list[int]:
    edges, cycles = [0], 0.0
    for index, command in enumerate(commands):
        if cycles >= _CYCLES_PER_LEG:
            edges.append(index)
            cycles = 0
        cycles += command.cycles
    return [*edges, len(commands)]


class Executor:
    """A listing with its packed constants. Without `arenas`, it shares those of other operators.

    An arena that is too large to share is its own, and lasts if it `keeps_arena`.
    """

    def __init__(
        self,
        listing: Listing,
        constants: Sequence[Any] = (),
        arenas: Arenas | None = None,
        keeps_arena: bool = True,
    ) -> None:
        # The list only grows, since another thread may be running any of its variants.
        self._variants = [(listing.record, tuple(constants), listing)]
        self._largest = [listing]
        own = arenas if arenas is not None else Arenas() if keeps_arena else PassingArenas()
        self._in_arena = partial(_in_arena, self._largest, own, arenas is None)
        self.try_run = self._native(np.ndarray)
        """Takes any objects as the ends. If they fit it runs, and it says whether it did."""

    def add(self, listing: Listing, constants: Sequence[Any]) -> None:
        """A variant for `try_run`, which differs from the first listing only in its skew."""
        if all(variant[2].layouts != listing.layouts for variant in self._variants):
            self._variants.append((listing.record, tuple(constants), listing))
            self._largest[0] = max(self._largest[0], listing, key=lambda each: each.least_arena)

    def run(self, *ends: NDArray[Any]) -> None:
        """For arrays that are known to fit."""
        if not self.try_run(*ends):
            if (useful := self._variants[0][2].threads) > 1:
                POOL.make_ready(useful)
            self._native(None)(*ends)

    def _native(self, required_type: type | None) -> Callable[..., bool]:
        launch = objects.builtin(_write_launcher, (self._variants, required_type))
        return partial(self._in_arena, launch) if self._variants[0][2].needs_arena else launch


def _in_arena(
    largest: list[Listing], arenas: Arenas, may_share: bool, launch: Callable[..., bool], *ends: Any
) -> bool:
    size = largest[0].arena_bytes()
    arenas = _SHARED_ARENAS if may_share and size <= _MOST_SHARED_BYTES else arenas
    arena = arenas.take((size,), allocate)
    done = launch(*ends, *arena)
    arenas.append(arena)
    return done


def alone(commands: Sequence[Command], ends: Sequence[Buffer]) -> Executor:
    """Runs commands without constants, on an array for each end. Packing uses the kernels in this way."""
    return Executor(Listing(plan_of(commands, ends)[0]))


def _write_launcher(
    code: Code, _key: None, bound: Value, arrays: Value, count: Value, *_unused: Value
) -> None:
    """`bound` holds the variants, and the arrays' type or None for no checks. An arena follows the ends."""
    variants, required_type = _item(bound, 0), _item(bound, 1)
    first = load(variants + objects.LIST_ITEMS)
    variant = code.variable(load(first))
    usual = _head_of(variant.value)
    pool = PoolCode(code, usual.pool)
    sharing = at_most(usual.threads, pool.thread_limit())

    def require(condition: Value) -> None:
        with code.when(~condition, likely=False):
            code.finish(code.call(usual.make_bool, 0))

    with code.when(required_type.equals(usual.array_type)):
        require(count.equals(usual.ends + (usual.least_arena > 0).astype(I64)))
        _check_ends(code, require, usual, arrays)
        # Python starts missing workers, and brings the limit and the sleeping workers' CPUs up to date.
        with code.when(usual.threads > 1):
            require(pool.is_ready(sharing))
        index = code.variable(0)
        with code.repeat(lambda: ~_has_skews(code, _head_of(variant.value), arrays)):
            index.value += 1
            require(index.value < load(variants + objects.LIST_SIZE))
            variant.value = load(first + 8 * index.value)

    head, scratch, room = _head_of(variant.value), code.variable(0), code.variable(0)
    with code.when(count > head.ends):
        arena = load(arrays + 8 * head.ends)
        scratch.value = load(arena + objects.DATA) + head.scratch_offset
        size = load(load(arena + objects.SHAPE))
        require(size >= head.least_arena)  # Another thread may just have added this variant.
        room.value = size - head.scratch_offset
    constants, run = _item(variant.value, 1) + tuple.__basicsize__, code.stack(8 * len(Run._fields))
    with code.loop(head.first_leg, head.last_leg, 8) as leg:
        with code.when(leg > head.first_leg), code.when(code.call(head.check_signals).astype(I32) < 0):
            code.finish(0)  # Python raises what the handler raised.
        fields = Run(arrays, constants, scratch.value, room.value, load(leg), load(leg + 8), sharing)
        for place, value in enumerate(fields):
            store(run + 8 * place, value)
        python_thread = code.call(head.release_gil)
        pool.run(run)
        code.call(head.acquire_gil, python_thread)
    code.finish(code.call(head.make_bool, 1))


def _item(items: Value, index: int) -> Value:
    """Of a tuple."""
    return load(items + tuple.__basicsize__ + 8 * index)


def _head_of(variant: Value) -> _Head:
    return load_record(load(_item(variant, 0) + objects.DATA), _Head)


def _end(head: _Head, arrays: Value, index: Value | int) -> tuple[Value, _Expected]:
    return load(arrays + 8 * index), load_record(
        head.expected + 8 * len(_Expected._fields) * index, _Expected
    )


def _check_ends(code: Code, require: Callable[[Value], None], head: _Head, arrays: Value) -> None:
    """Each must be the expected array. The first is the result, which must lie apart from the others."""
    with code.loop(0, head.checked) as index:
        array, expected = _end(head, arrays, index)
        require(load(array + objects.TYPE).equals(head.array_type))
        dtype = load(array + objects.DTYPE)
        require(load(dtype + objects.SCALAR_TYPE).equals(expected.scalar_type))
        require(~load(dtype + objects.BYTE_ORDER, U8).equals(_SWAPPED))
        require(load(array + objects.NDIM, I32).astype(I64).equals(expected.ndim))
        with code.loop(0, 8 * expected.ndim, 8) as axis:
            size, stride = (load(load(array + field) + axis) for field in (objects.SHAPE, objects.STRIDES))
            require(size.equals(load(expected.axes + axis)))
            require(size.equals(1) | stride.equals(load(expected.axes + 8 * expected.ndim + axis)))
        result = _end(head, arrays, 0)
        (start, end), (y_start, y_end) = _bounds(array, expected), _bounds(*result)
        is_result = start.equals(y_start) & end.equals(y_end) & (index.equals(0) | (head.in_place > 0))
        require((end <= y_start) | (y_end <= start) | is_result)
        require((load(result[0] + objects.FLAGS, I32) & objects.WRITEABLE) > 0)


def _bounds(array: Value, expected: _Expected) -> tuple[Value, Value]:
    data = load(array + objects.DATA)
    return data + expected.start, data + expected.end


def _has_skews(code: Code, head: _Head, arrays: Value) -> Value:
    difference = code.variable(0)
    with code.loop(0, head.checked) as index:
        array, expected = _end(head, arrays, index)
        difference.value |= load(array + objects.DATA) & expected.skew_bits ^ expected.skew
    has_skews: Value = difference.value.equals(0)
    return has_skews
