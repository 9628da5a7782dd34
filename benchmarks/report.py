"""The CPU benchmark's results, as Markdown tables and as a chart."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabulate import tabulate

from benchmarks import chart


@dataclass
class Result:
    """One layer in one variant, in µs."""

    suite: str
    layer: str
    variant: str
    threads: int
    kernel: str | None = None
    ours: float | None = None
    function: float | None = None
    floor: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    """Each peer's fastest path that gave the right result."""
    paths: dict[str, float | None] = field(default_factory=dict)
    """Every path of every peer. None marks a wrong result."""

    @property
    def best_peer(self) -> str | None:
        return min(self.peers, key=self.peers.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours."""
        return min(self.peers.values()) / self.ours if self.peers and self.ours else None


def layer_tables(results: list[Result]) -> str:
    def row(result: Result) -> dict[str, Any]:
        cells = {"layer": result.layer, "kernel": result.kernel, "dwconv": result.ours}
        cells |= {"function": result.function, "floor": result.floor, **result.peers}
        cells |= {"best peer": result.best_peer, "ratio": result.ratio and f"{result.ratio:.2f}×"}
        return {name: cell for name, cell in cells.items() if cell is not None}

    return "\n\n".join(
        f"### {title}, µs\n\n{tabulate(map(row, group), 'keys', 'github', floatfmt='.1f')}"
        for title, group in _grouped(results, _title).items()
    )


def summary_table(results: list[Result]) -> str:
    compared = (result for result in results if result.ratio)
    rows = []
    for title, in_variant in _grouped(compared, _title).items():
        for suite, group in _grouped(in_variant, lambda result: result.suite).items():
            ratios = {result.layer: result.ratio or 0.0 for result in group}
            mean, median = statistics.geometric_mean(ratios.values()), statistics.median(ratios.values())
            worst = min(ratios, key=ratios.__getitem__)
            rows.append([title, suite, mean, median, ratios[worst], worst])
    headers = ["variant", "suite", "geometric mean", "median", "worst", "worst layer"]
    return f"### The fastest peer's time over dwconv's\n\n{tabulate(rows, headers, 'github', floatfmt='.2f')}"


def wrong_paths(results: list[Result]) -> str:
    wrong = [path for result in results for path, time in result.paths.items() if time is None]
    lines = [f"- {path}: {wrong.count(path)} cases" for path in dict.fromkeys(wrong)]
    return "\n".join(["### Not counted, since the result was wrong\n", *lines]) if wrong else ""


def draw_charts(results: list[Result], machine: str, stem: Path) -> None:
    """One chart for each thread count."""
    timed = (result for result in results if result.ours)
    for threads, group in _grouped(timed, lambda result: result.threads).items():
        panels = {
            variant: {row.layer: {"dwconv": row.ours, "floor": row.floor, **row.peers} for row in rows}
            for variant, rows in _grouped(group, lambda result: result.variant).items()
        }
        path = stem.with_name(f"{stem.name}-{_threads(threads).replace(' ', '-')}.png")
        chart.draw(panels, f"{machine}, batch 1, {_threads(threads)}", path)


def _threads(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"


def _title(result: Result) -> str:
    return f"{result.variant}, {_threads(result.threads)}"


def _grouped(results: Iterable[Result], key: Callable[[Result], Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups
