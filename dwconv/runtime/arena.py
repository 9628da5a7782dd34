"""The arena: the memory of a plan's temporaries. Blocks whose lives do not meet share its bytes."""

import bisect
import heapq
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from dwconv.core.tensor import Array

ALIGNMENT = 64
_MOST_BLOCKS, _MOST_MEETINGS = 4096, 100_000
"""The search by size takes time for each pair of blocks, so it is only tried on plans within these."""


class Arenas(list[list[Array]]):
    """Idle arenas, each as its pieces. A run takes one and puts it back, so threads may share a plan."""

    def take(self, sizes: Sequence[int], allocate: Callable[[int], Array]) -> list[Array]:
        """An arena with pieces of at least these sizes. It only grows, so it serves every earlier plan."""
        try:
            pieces = self.pop()
        except IndexError:
            pieces = []
        if len(pieces) == len(sizes) == 1 and pieces[0].size >= sizes[0]:  # This is on every call's path.
            return pieces
        held = [piece.size for piece in pieces]
        if len(held) >= len(sizes) and all(map(operator.ge, held, sizes)):
            return pieces
        del pieces  # It is freed before the larger one is allocated.
        return [allocate(max(pair)) for pair in zip_longest(held, sizes, fillvalue=0)]


class PassingArenas(Arenas):
    """Each is freed after its run."""

    def append(self, pieces: list[Array]) -> None:
        pass


@dataclass(eq=False)
class Block:
    """It is in use from command `first` to command `last`, both included."""

    size: int
    first: int
    last: int
    piece: int = 0
    offset: int = 0

    @property
    def room(self) -> int:
        return -(-self.size // ALIGNMENT) * ALIGNMENT


def arrange(blocks: Sequence[Block], largest: int = sys.maxsize) -> tuple[int, ...]:
    """Sets each block's piece and offset, and gives the sizes of the pieces.

    The pieces are laid end to end, `largest` bytes apart, and no block lies across two of them.
    """
    pitch = max([largest - largest % ALIGNMENT, *(block.room for block in blocks)])
    starts, meetings = _in_order_of_time(blocks, pitch)
    if len(blocks) <= _MOST_BLOCKS and meetings <= _MOST_MEETINGS:
        least = most_alive(blocks, operator.attrgetter("room"))
        for rank in _RANKS:
            if _end(starts) > least:
                starts = min(starts, _lowest_first(sorted(blocks, key=rank), pitch), key=_end)
    sizes = [0] * (max(starts.values(), default=-1) // pitch + 1)
    for block, start in starts.items():
        block.piece, block.offset = divmod(start, pitch)
        sizes[block.piece] = max(sizes[block.piece], block.offset + block.room)
    return tuple(sizes)


def most_alive(blocks: Sequence[Block], size: Callable[[Block], int] = operator.attrgetter("size")) -> int:
    """The bytes in use at the busiest command."""
    changes = np.zeros(max((block.last for block in blocks), default=0) + 2, np.int64)
    for block in blocks:
        changes[block.first] += size(block)
        changes[block.last + 1] -= size(block)
    return int(changes.cumsum().max())


_RANKS: tuple[Callable[[Block], tuple[int, ...]], ...] = (
    lambda block: (-block.size,),
    lambda block: (-block.size * (block.last - block.first + 1),),
    lambda block: (block.first, -block.size),
)


def _end(starts: dict[Block, int]) -> int:
    return max((start + block.room for block, start in starts.items()), default=0)


def _within_a_piece(start: int, size: int, pitch: int) -> int:
    """`start`, or the start of the next piece if that many bytes would pass the end of this one."""
    return start if start % pitch + size <= pitch else start + -start % pitch


def _lowest_first(blocks: list[Block], pitch: int) -> dict[Block, int]:
    """Each block in turn takes the lowest gap among the earlier ones that it meets."""
    first, last, start, end = np.zeros((4, len(blocks)), np.int64)
    for count, block in enumerate(blocks):
        size, offset = block.room, 0
        meets = (first[:count] <= block.last) & (last[:count] >= block.first)
        taken = zip(start[:count][meets].tolist(), end[:count][meets].tolist(), strict=True)
        for begins, ends in sorted(taken):
            if offset + size <= begins:
                break
            offset = _within_a_piece(max(offset, ends), size, pitch)
        first[count], last[count], start[count], end[count] = block.first, block.last, offset, offset + size
    return dict(zip(blocks, start.tolist(), strict=True))


def _in_order_of_time(blocks: Sequence[Block], pitch: int) -> tuple[dict[Block, int], int]:
    """Allocates and frees as a heap does. Also counts the pairs of blocks that are alive together."""
    heap, starts, meetings = _Heap(pitch), {}, 0
    alive: list[tuple[int, int, int]] = []
    for block in sorted(blocks, key=_RANKS[-1]):
        while alive and alive[0][0] < block.first:
            heap.free(*heapq.heappop(alive)[1:])
        meetings += len(alive)
        start = starts[block] = heap.allocate(block.room) if block.size else 0
        if block.size:
            heapq.heappush(alive, (block.last, start, start + block.room))
    return starts, meetings


class _Heap:
    """A request takes the smallest gap that holds it, or else the top."""

    def __init__(self, pitch: int) -> None:
        self._pitch, self._top = pitch, 0
        self._gaps: list[tuple[int, int]] = []
        """(size, start), in order."""
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}
        """The end of each gap by its start, and its start by its end."""

    def allocate(self, size: int) -> int:
        index = bisect.bisect_left(self._gaps, (size, 0))
        if index == len(self._gaps):
            start = _within_a_piece(self._top, size, self._pitch)
            skipped, self._top = self._top, start + size
            self.free(skipped, start)
        else:
            start = self._gaps[index][1]
            self.free(start + size, self._remove(start))
        return start

    def free(self, start: int, end: int) -> None:
        if start == end:
            return
        if start in self._starts and start % self._pitch:
            start = self._starts[start]
            self._remove(start)
        if end in self._ends and end % self._pitch:
            end = self._remove(end)
        if end == self._top:
            self._top = start
        else:
            self._ends[start], self._starts[end] = end, start
            bisect.insort(self._gaps, (end - start, start))

    def _remove(self, start: int) -> int:
        """Takes a gap out, and gives its end."""
        end = self._ends.pop(start)
        del self._starts[end], self._gaps[bisect.bisect_left(self._gaps, (end - start, start))]
        return end
