"""Prefetching in the order of memory, for tensors that no cache holds.

A kernel that takes one vector of channels from many pixels jumps about, and the processor does not follow it.
So each piece of work first asks for an equal share of the rows that come next.
"""

from typing import Any, NamedTuple

from dwconv.core.buffers import CACHE_LINE
from dwconv.cpu.kernels.vector.code import Code
from dwconv.cpu.kernels.vector.memory import prefetch
from dwconv.cpu.kernels.vector.values import Value

BAND_BYTES = 128 << 10
"""Of the rows that are worked on together, so that the second-level cache holds the next ones too."""
_LEAST_BYTES = 4 << 20
_FRACTION = 16


def pays(size: int) -> bool:
    """For a kernel's tensors of so many bytes together. Smaller ones are likely to be cached."""
    return size >= _LEAST_BYTES


class Lookahead(NamedTuple):
    lead: Any = 0
    """Bytes from the start of the tensor to the first share."""
    share: Any = 0
    """Bytes, in fixed point. With none, nothing is fetched."""

    @staticmethod
    def over(size: int, pieces: int, lead: int) -> "Lookahead":
        return Lookahead(lead, (size << _FRACTION) // pieces)

    def fetch(self, code: Code, tensor: Value, piece: Value, count: int = 1) -> None:
        start, end = (
            (tensor + self.lead + (edge * self.share >> _FRACTION)) & -CACHE_LINE
            for edge in (piece, piece + count)
        )
        with code.loop(start, end, CACHE_LINE) as line:
            prefetch(line, level=2)
