"""Places for blocks of memory in one buffer, where blocks whose lives do not meet share bytes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ALIGNMENT = 64


@dataclass(eq=False)
class Block:
    """It is in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int
    offset: int = 0


def arrange(blocks: Sequence[Block]) -> int:
    """Sets the offsets and gives the buffer's size. Blocks take the lowest gap, in the best of 3 orders."""
    orders = (
        sorted(blocks, key=lambda block: -block.size),
        sorted(blocks, key=lambda block: -block.size * (block.last - block.first + 1)),
        sorted(blocks, key=lambda block: (block.first, -block.size)),
    )
    return _fill(min(orders, key=_fill))


def _fill(blocks: list[Block]) -> int:
    first, last, start, end = np.zeros((4, len(blocks)), np.int64)
    for count, block in enumerate(blocks):
        size, offset = -(-block.size // ALIGNMENT) * ALIGNMENT, 0
        meets = (first[:count] <= block.last) & (last[:count] >= block.first)
        for begins, ends in sorted(
            zip(start[:count][meets].tolist(), end[:count][meets].tolist(), strict=True)
        ):
            if offset + size <= begins:
                break
            offset = max(offset, ends)
        block.offset = offset
        first[count], last[count], start[count], end[count] = block.first, block.last, offset, offset + size
    return int(end.max(initial=0))


def most_alive(blocks: Sequence[Block]) -> int:
    """The bytes in use at the busiest step, which no arrangement can go below."""
    changes = np.zeros(max((block.last for block in blocks), default=0) + 2, np.int64)
    for block in blocks:
        changes[block.first] += block.size
        changes[block.last + 1] -= block.size
    return int(changes.cumsum().max())
