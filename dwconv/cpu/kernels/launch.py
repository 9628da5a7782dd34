"""From Python into a kernel.

Checking two arrays in Python takes longer than a small layer runs. So the launcher is native: it
reads NumPy's array objects as C extensions do, and declines any that it was not made for.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.tensor import byte_range
from dwconv.cpu.kernels import objects
from dwconv.cpu.kernels.compiler import Native
from dwconv.cpu.kernels.objects import builtin
from dwconv.cpu.kernels.pool import POOL, PoolCode, Work
from dwconv.cpu.kernels.vector.code import Code
from dwconv.cpu.kernels.vector.memory import load, load_record
from dwconv.cpu.kernels.vector.values import I32, I64, U8, Value, at_most
from dwconv.runtime.system import python_function

_SWAPPED = ord(np.dtype(np.int16).newbyteorder().byteorder)


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


class SkewBits(NamedTuple):
    """Which bits of the arrays' addresses decide the launch that suits them."""

    x: int = 0
    y: int = 0

    def skew(self, x: NDArray[Any] | None, y: NDArray[Any] | None) -> int:
        """An array that is None will be aligned."""
        array, bits = (x, self.x) if self.x else (y, self.y)
        return array.ctypes.data & bits if bits and array is not None else 0


class _Operand(NamedTuple):
    scalar_type: Any
    start: Any
    end: Any
    axes: Any
    """The address of the shape, which the strides follow."""


class _Head(NamedTuple):
    """The start of a launch's record. An `_Operand` for x and one for y follow it."""

    kernel: Any
    pool: Any
    array_type: Any
    ndim: Any
    useful_threads: Any
    x_skew_bits: Any
    y_skew_bits: Any
    skew: Any
    first_job: Any
    end_job: Any
    """Of a list of the jobs' addresses. A job starts with its number of tasks."""
    release_gil: Any
    acquire_gil: Any
    make_bool: Any


class Launch:
    """A kernel and its jobs, for arrays of one layout.

    It is fastest where the `skew_bits` of their addresses equal `skew`, and right wherever they lie.
    """

    def __init__(
        self,
        kernel: Native,
        jobs: list[NDArray[np.int64]],
        x: Layout,
        y: Layout,
        useful_threads: int,
        skew_bits: SkewBits,
        skew: int,
    ) -> None:
        self._useful_threads, self.skew_bits, self.skew = useful_threads, skew_bits, skew
        axes = [np.array([layout.shape, layout.strides], I64) for layout in (x, y)]
        job_list = np.array([job.ctypes.data for job in jobs], I64)
        first_job = job_list.ctypes.data
        head = _Head(
            kernel.address, POOL.address, id(np.ndarray), len(x.shape), useful_threads, *skew_bits, skew,
            first_job, first_job + job_list.nbytes,
            *map(python_function, ("PyEval_SaveThread", "PyEval_RestoreThread", "PyBool_FromLong")),
        )  # fmt: skip
        operands = [
            _Operand(id(layout.dtype.type), *byte_range(layout), table.ctypes.data)
            for layout, table in zip((x, y), axes, strict=True)
        ]
        self.record = np.concatenate([head, *operands], dtype=I64)
        self._referred_to = (jobs, job_list, axes)

    def run(self, packed: NDArray[Any], x: NDArray[Any], y: NDArray[Any]) -> None:
        """For arrays that are known to fit and not to overlap."""
        if self._useful_threads > 1:
            POOL.make_ready(self._useful_threads)
        builtin(_write_launcher, ([(self.record, packed)], None))(x, y)


class Shortcut:
    """`attempt(x, y)` takes any two objects, runs if they fit a launch, and says whether it did.

    Its launches differ in their skew alone.
    """

    def __init__(self, launch: Launch, packed: NDArray[Any]) -> None:
        # It only grows, since another thread may be running any entry.
        self._entries = [(launch.record, packed, launch)]
        self.attempt = builtin(_write_launcher, (self._entries, np.ndarray))

    def add(self, launch: Launch, packed: NDArray[Any]) -> None:
        if all(entry[2].skew != launch.skew for entry in self._entries):
            self._entries.append((launch.record, packed, launch))


def _write_launcher(code: Code, _key: None, bound: Value, arguments: Value, *_unused: Value) -> None:
    """`bound` holds a list of (record, packed weights), and the arrays' type or None to check nothing."""
    entries, required_type = _item(bound, 0), _item(bound, 1)
    x, y = load(arguments), load(arguments + 8)
    first = load(entries + objects.LIST_ITEMS)
    entry = code.variable(load(first))
    head = _head_of(entry.value)
    pool = PoolCode(code, head.pool)
    threads = at_most(head.useful_threads, pool.thread_limit())

    def require(condition: Value) -> None:
        with code.when(~condition, likely=False):
            code.finish(code.call(head.make_bool, 0))

    with code.when(required_type.equals(head.array_type)):
        operands = load(_item(entry.value, 0) + objects.DATA) + 8 * len(_Head._fields)
        x_start, x_end = _check(code, require, head, x, load_record(operands, _Operand))
        y_start, y_end = _check(
            code, require, head, y, load_record(operands + 8 * len(_Operand._fields), _Operand)
        )
        require((load(y + objects.FLAGS, I32) & objects.WRITEABLE) > 0)
        require((x_end <= y_start) | (y_end <= x_start))
        # Python starts missing workers, and brings the limit and the sleeping workers' CPUs up to date.
        with code.when(head.useful_threads > 1):
            require(pool.is_ready(threads))
        skew = load(x + objects.DATA) & head.x_skew_bits | load(y + objects.DATA) & head.y_skew_bits
        index = code.variable(0)
        with code.repeat(lambda: ~_head_of(entry.value).skew.equals(skew)):
            index.value += 1
            require(index.value < load(entries + objects.LIST_SIZE))
            entry.value = load(first + 8 * index.value)
    chosen = _head_of(entry.value)
    packed, x, y = (load(array + objects.DATA) for array in (_item(entry.value, 1), x, y))
    python_thread = code.call(head.release_gil)
    with code.loop(chosen.first_job, chosen.end_job, 8) as listed:
        job = load(listed)
        pool.run(Work(head.kernel, job, packed, x, y, load(job), at_most(threads, load(job))))
    code.call(head.acquire_gil, python_thread)
    code.finish(code.call(head.make_bool, 1))


def _item(items: Value, index: int) -> Value:
    """Of a tuple."""
    return load(items + tuple.__basicsize__ + 8 * index)


def _head_of(entry: Value) -> _Head:
    return load_record(load(_item(entry, 0) + objects.DATA), _Head)


def _check(
    code: Code, require: Callable[[Value], None], head: _Head, array: Value, expected: _Operand
) -> tuple[Value, Value]:
    """Decline unless the object is the expected array. Gives the bounds of its memory."""
    require(load(array + objects.TYPE).equals(head.array_type))
    dtype = load(array + objects.DTYPE)
    require(load(dtype + objects.SCALAR_TYPE).equals(expected.scalar_type))
    require(~load(dtype + objects.BYTE_ORDER, U8).equals(_SWAPPED))
    require(load(array + objects.NDIM, I32).astype(I64).equals(head.ndim))
    with code.loop(0, 8 * head.ndim, 8) as axis:
        size, stride = (load(load(array + field) + axis) for field in (objects.SHAPE, objects.STRIDES))
        require(size.equals(load(expected.axes + axis)))
        require(size.equals(1) | stride.equals(load(expected.axes + 8 * head.ndim + axis)))
    data = load(array + objects.DATA)
    return data + expected.start, data + expected.end
