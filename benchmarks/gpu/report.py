"""The GPU benchmark's results, as Markdown tables and as a chart."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tabulate import tabulate

Row = dict[str, Any]
NETWORK_SUITES = ("mobilenet", "efficientnet", "large", "dilated")
PEERS = ("PyTorch", "PyTorch, no bias")
_TIMES = ("dwconv", "OpenCL copy", "CUDA copy", *PEERS)


def tables(results: dict[str, Any]) -> str:
    rows = results["rows"]
    sections = {
        f"{dtype}, {layout}, batch {batch}, µs": [
            {name: row[name] for name in ("layer", "kernel", *_TIMES) if name in row} for row in group
        ]
        for (batch, dtype, layout), group in _grouped(rows, "batch", "dtype", "layout").items()
    }
    sections["PyTorch's time over dwconv's"] = list(_summary(rows))
    sections["float16's time over 8-bit's"] = list(_bytes_against_halves(rows))
    sections["The host's time for a launch, µs"] = [
        {"call": k, "µs": v} for k, v in results["launch"].items()
    ]
    sections["Host array to host array, µs"] = results["host"]
    parts = [
        f"### {title}\n\n{tabulate(table, 'keys', 'github', '.2f')}"
        for title, table in sections.items()
        if table
    ]
    return "\n\n".join([f"## {results['device']}", *parts])


def draw(results: dict[str, Any], path: Path) -> None:
    from benchmarks import chart

    rows = [row for row in results["rows"] if "PyTorch" in row]
    batch = max(row["batch"] for row in rows)
    rows = [row for row in rows if row["batch"] == batch]
    panels = {
        f"{dtype}, {layout}": {
            row["layer"]: {"dwconv": row["dwconv"], "floor": row["CUDA copy"]}
            | {peer: _peer_time(row, rows, peer) for peer in PEERS}
            for row in group
        }
        for (dtype, layout), group in _grouped(rows, "dtype", "layout").items()
    }
    chart.draw(panels, f"{results['device']}, batch {batch}. The floor is a copy.", path, columns=4)


def _peer_time(row: Row, rows: list[Row], peer: str) -> float:
    """NHWC is held against PyTorch's faster layout, and NCHW against its NCHW."""
    same = [other for other in rows if all(other[key] == row[key] for key in ("layer", "dtype", "batch"))]
    return float(row[peer] if row["layout"] == "NCHW" else min(other[peer] for other in same))


def _summary(rows: list[Row]) -> Iterable[Row]:
    rows = [row for row in rows if "PyTorch" in row]
    networks = [row | {"suite": "the four network suites"} for row in rows if row["suite"] in NETWORK_SUITES]
    keys = ("batch", "dtype", "layout", "suite")
    for key, group in sorted(_grouped(rows + networks, *keys).items(), key=lambda item: item[0][:3]):
        ratios, unbiased = (
            {r["layer"]: _peer_time(r, rows, peer) / r["dwconv"] for r in group} for peer in PEERS
        )
        unbiased_mean = statistics.geometric_mean(unbiased.values())
        extra = {"mean, no bias": unbiased_mean, "worst, no bias": min(unbiased.values())}
        yield dict(zip(keys, key, strict=True)) | _statistics(ratios) | extra


def _bytes_against_halves(rows: list[Row]) -> Iterable[Row]:
    halves = {(r["layer"], r["layout"], r["batch"]): r["dwconv"] for r in rows if r["dtype"] == "float16"}
    rows = [row for row in rows if halves and "int8" in row["dtype"] and row["suite"] in NETWORK_SUITES]
    for (batch, dtype, layout), group in _grouped(rows, "batch", "dtype", "layout").items():
        ratios = {row["layer"]: halves[row["layer"], layout, batch] / row["dwconv"] for row in group}
        faster = f"{sum(ratio > 1 for ratio in ratios.values())} of {len(ratios)}"
        yield {"batch": batch, "dtype": dtype, "layout": layout, **_statistics(ratios), "faster on": faster}


def _statistics(ratios: dict[str, float]) -> Row:
    worst = min(ratios, key=ratios.__getitem__)
    mean, median = statistics.geometric_mean(ratios.values()), statistics.median(ratios.values())
    return {"geometric mean": mean, "median": median, "worst": ratios[worst], "worst layer": worst}


def _grouped(rows: list[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups
