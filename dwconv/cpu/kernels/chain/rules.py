"""Whether a chain is worth cutting into bands, and how high these are."""

from collections.abc import Sequence
from itertools import pairwise

from dwconv.cpu.kernels.chain.links import Link, buffers_of, fit_together, rows_needed
from dwconv.cpu.runtime.command import MAX_BUFFERS
from dwconv.ir.depthwise import Depthwise
from dwconv.ir.stages import Gemm

_BAND_BYTES = 256 << 10
"""What the inner tensors of a band may take of the second-level cache."""
_CACHED_BYTES = 1024 << 10
"""One thread gains nothing from cutting fewer inner bytes than these."""
_FEWEST_PIXELS = 24
"""With fewer in a band, a product waits for its weights."""
_SMALLEST_IMAGE = 96
"""In pixels. A band lies within one image, so a batch of smaller ones does better as a whole."""
_MOST_WORK = 1.3
"""The busiest thread may compute so many times its even share of any tensor."""


def bands_of(links: Sequence[Link], threads: int) -> list[range] | None:
    """The rows of the result in each band of an image, or None if whole tensors do better."""
    height, images, inner = links[-1].height, links[-1].images, links[:-1]
    targets = {buffers_of(stage)[0] for link in links for stage in link.stages}
    inputs = {source for link in links for source in link.sources} - targets
    weighted = sum(map(_has_weights, links))
    if not fit_together(links) or len(inputs) + weighted + 2 > MAX_BUFFERS:
        return None
    if images > 1 and min(_pixels(link) for link in links if _has_weights(link)) < _SMALLEST_IMAGE:
        return None
    whole_bytes = sum(link.result.nbytes for link in inner)
    # Each image is cut into so many shares that they go evenly among the threads.
    shares = next(n for n in range(1, threads + 1) if -(images * n) % threads <= images * n / 8)
    if threads == 1 and whole_bytes <= _CACHED_BYTES:
        return None
    most_bands = height
    if any(link.weight_bytes > _BAND_BYTES // 8 for link in links):
        most_bands = max(min(_pixels(link) for link in links if link.weight_bytes) // _FEWEST_PIXELS, 1)
    # A depthwise kernel takes two rows at a time, which lie a dilation apart.
    gap = max(link.window.dilation for link in links)
    for unit in (2 * gap, 1) if gap == 1 else (2 * gap,):
        units = -(-height // unit)
        if shares == 1 or (min(most_bands, units) >= shares and _busiest(links, unit, shares) <= _MOST_WORK):
            per_share = min(
                -(-whole_bytes // (images * shares * _BAND_BYTES)), min(most_bands, units) // shares
            )
            count = per_share * shares
            return [
                range(*pair)
                for pair in pairwise(min(units * index // count * unit, height) for index in range(count + 1))
            ]
    return None


def _busiest(links: Sequence[Link], unit: int, shares: int) -> float:
    """How many times its even share of some tensor the busiest thread computes."""
    height = links[-1].height
    count = min(-(-height // (unit * shares)) * unit, height)
    needed = rows_needed(links, range((height - count) // 2, (height + count) // 2))
    return shares * max(len(rows) / link.height for link, rows in zip(links, needed, strict=True))


def _has_weights(link: Link) -> bool:
    return any(isinstance(stage, (Depthwise, Gemm)) for stage in link.stages)


def _pixels(link: Link) -> int:
    return link.height * min(
        stage.columns.out for stage in link.stages if isinstance(stage, (Depthwise, Gemm))
    )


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
