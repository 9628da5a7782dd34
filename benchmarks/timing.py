"""Timing on a noisy machine: short rounds taken in turn, of which the best median counts."""

import statistics
from collections.abc import Callable, Mapping
from time import perf_counter

ROUNDS = 5
ROUND_SECONDS = 0.008
_NEEDS_NO_WARMING = 0.05


def one_round(run: Callable[[], object], seconds: float = ROUND_SECONDS) -> float:
    """The median µs of a call. A first call warms the caches and wakes the threads."""
    start = perf_counter()
    run()
    if (first := perf_counter() - start) > _NEEDS_NO_WARMING:
        return first * 1e6
    times, deadline = [], perf_counter() + seconds
    while True:
        start = perf_counter()
        run()
        end = perf_counter()
        times.append(end - start)
        if end > deadline:
            return statistics.median(times) * 1e6


def in_turn(
    runs: Mapping[str, Callable[[], object]], rounds: int = ROUNDS, seconds: float = ROUND_SECONDS
) -> dict[str, float]:
    """The best round of each, in µs."""
    medians = [[one_round(run, seconds) for run in runs.values()] for _ in range(rounds)]
    return dict(zip(runs, map(min, zip(*medians, strict=True)), strict=True))
