"""Prefetching in the order of memory, for two tensors that no cache holds.

A kernel that takes one vector of channels from many pixels jumps about, and the processor does not follow it.
So each piece of work first asks for an equal share of the rows that come next.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dwconv.core.aligned import CACHE_LINE
from dwconv.cpu.codegen.code import Code
from dwconv.cpu.codegen.memory import load_record, prefetch
from dwconv.cpu.codegen.values import Value

BAND_BYTES = 128 << 10
"""Of the rows that are worked on together, so that the second-level cache holds the next ones too."""
_LEAST_BYTES = 2 << 20
"""Of each tensor. Smaller ones are likely to be cached, and then asking costs up to a third of the time."""
_FRACTION = 16


class _Stream(NamedTuple):
    lead: Any
    share: Any
    """Bytes for each piece, in fixed point."""


NONE = np.zeros((2, len(_Stream._fields)), np.int64)


def table(pieces: int, sizes: tuple[int, int], leads: tuple[int, int], repeats: int = 1) -> NDArray[np.int64]:
    """The first piece fetches from `leads` bytes on. The tensors hold `repeats` times `sizes` bytes."""
    if min(sizes) * repeats < _LEAST_BYTES:
        return NONE
    streams = [_Stream(lead, (size << _FRACTION) // pieces) for size, lead in zip(sizes, leads, strict=True)]
    return np.array(streams, np.int64)


def is_on(address: Value) -> Value:
    """Of a table."""
    share: Value = load_record(address, _Stream).share
    return share > 0


def fetch(code: Code, address: Value, tensors: tuple[Value, Value], piece: Value, count: int = 1) -> None:
    """The shares of `count` pieces, by the table at `address`."""
    with code.when(is_on(address), likely=False):
        for index, tensor in enumerate(tensors):
            lead, share = load_record(address + index * NONE.strides[0], _Stream)
            start, end = (
                (tensor + lead + (edge * share >> _FRACTION)) & -CACHE_LINE for edge in (piece, piece + count)
            )
            with code.loop(start, end, CACHE_LINE) as line:
                prefetch(line, level=2)
