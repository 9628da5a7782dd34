"""Whether a chain is worth cutting into bands, and how high these are."""

import os
from collections.abc import Sequence
from itertools import pairwise

from dwconv.cpu.kernels.chain.links import Link, fit_together, rows_needed
from dwconv.cpu.runtime.command import MAX_BUFFERS
from dwconv.ir.stages import Map

_BAND_BYTES = int(os.environ.get("BB", 256)) << 10
"""What the inner tensors of a band may take of the second-level cache."""
_FEWEST_PIXELS = int(os.environ.get("FP", 24))
"""With fewer in a band, a product waits for its weights."""
_MOST_WORK = float(os.environ.get("MW", 1.3))
"""The busiest thread may compute so many times its even share of any tensor."""


def bands_of(links: Sequence[Link], threads: int) -> list[range] | None:
    """The rows of the result in each band of an image, or None if whole tensors do better."""
    height, images, inner = links[-1].height, links[-1].images, links[:-1]
    ends = {links[-1].result}.union(*(link.sources for link in links)) - {link.result for link in inner}
    weighted = sum(not isinstance(link.stages[0], Map) for link in links)
    if not fit_together(links) or len(ends) + weighted > MAX_BUFFERS:
        return None
    shares = min(-(-threads // images), height)
    whole_bytes = sum(link.result.nbytes for link in inner)
    if threads == 1 and whole_bytes <= _BAND_BYTES:
        return None
    most_bands = height
    if any(link.weight_bytes > _BAND_BYTES // 8 for link in links):
        most_bands = max(min(_pixels(link) for link in links if link.weight_bytes) // _FEWEST_PIXELS, 1)
    share = range((height - (rows := -(-height // shares))) // 2, (height + rows) // 2)
    work = max(len(rows) / link.height for link, rows in zip(links, rows_needed(links, share), strict=True))
    if most_bands < shares or (work * threads / images > _MOST_WORK and images < threads):
        return None
    count = (
        min(
            -(-whole_bytes // (images * shares * _BAND_BYTES)), max(min(most_bands, height // 2) // shares, 1)
        )
        * shares
    )
    # Depthwise kernels take two rows at a time.
    unit = (
        2
        if height // count >= 2 and height % 2 == 0 and (height // 2 % shares == 0 or height >= 16 * shares)
        else 1
    )
    edges = [height // unit * index // count * unit for index in range(count + 1)]
    return [range(*pair) for pair in pairwise(edges)]


def _pixels(link: Link) -> int:
    stage = link.stages[0]
    return link.height * (1 if isinstance(stage, Map) else stage.columns.out)


def cost_of(links: Sequence[Link], threads: int) -> int | None:
    """The bytes of a chain that leave the cache or are computed twice, or None if it is not worth cutting."""
    if bands_of(links, threads) is None:
        return None
    middle = links[-1].height // 2
    above, below = (
        rows_needed(links, range(max(middle, 1))),
        rows_needed(links, range(middle, links[-1].height)),
    )
    twice = sum(
        max(upper.stop - lower.start, 0) * link.row_bytes
        for link, upper, lower in zip(links[:-1], above, below, strict=False)
    )
    return links[-1].result.nbytes + 4 * max(threads, 2) * twice
