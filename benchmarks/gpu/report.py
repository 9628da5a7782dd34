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


def merged(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """What a later run has measured replaces an earlier run's figure."""
    results: dict[str, Any] = {"launch": {}, "host": []}
    for run in runs:
        results |= {name: value for name, value in run.items() if value}
    rows = _grouped([row for run in runs for row in run["rows"]], "batch", "layer", "dtype", "layout")
    return results | {"rows": [group[-1] for group in rows.values()]}


def tables(results: dict[str, Any]) -> str:
    rows = _with_faster_layout(results["rows"])
    sections = {
        "PyTorch's time over dwconv's": _against_pytorch(rows),
        "3×3 layers larger than the L2 cache: dwconv's time over a copy's": _against_copies(
            rows, results.get("L2 bytes", float("inf"))
        ),
        "float16's time over 8-bit's, on the network suites": _bytes_against_halves(rows),
        "The host's time for a launch": ({"call": name, "µs": us} for name, us in results["launch"].items()),
        "Host array to host array, ms": map(_host_row, results["host"]),
    }
    for (batch, layout), group in _grouped(rows, "batch", "layout").items():
        sections[f"{layout}, batch {batch}, µs"] = map(_layer_row, _grouped(group, "layer").values())
    parts = [
        f"### {title}\n\n{tabulate(table, 'keys', 'github', '.1f' if title.endswith('µs') else '.2f')}"
        for title, lines in sections.items()
        if (table := list(lines))
    ]
    return "\n\n".join([", ".join(results[name] for name in ("device", "peer") if name in results), *parts])


def draw(results: dict[str, Any], path: Path) -> None:
    from benchmarks import chart

    rows = [row for row in _with_faster_layout(results["rows"]) if "PyTorch" in row]
    batch = max(row["batch"] for row in rows)
    panels = {
        f"{dtype}, {layout}": {
            row["layer"]: {name: row[name] for name in ("dwconv", *PEERS)} | {"floor": row["copy"]}
            for row in group
        }
        for (size, dtype, layout), group in _grouped(rows, "batch", "dtype", "layout").items()
        if size == batch
    }
    chart.draw(panels, f"{results['device']}, batch {batch}. The floor is a copy.", path, columns=4)


def _with_faster_layout(rows: list[Row]) -> list[Row]:
    """NHWC is held against PyTorch's faster layout, and NCHW against its NCHW."""
    same = _grouped([row for row in rows if "PyTorch" in row], "layer", "dtype", "batch")
    return [
        row | {peer: min(r[peer] for r in same[row["layer"], row["dtype"], row["batch"]]) for peer in PEERS}
        if row["layout"] == "NHWC" and "PyTorch" in row
        else row
        for row in rows
    ]


def _layer_row(rows: list[Row]) -> Row:
    line = {"layer": rows[0]["layer"]}
    for row in rows:
        dtype = row["dtype"].replace("float", "f")
        names = {"dwconv": dtype, "copy": f"{dtype} copy", PEERS[0]: f"{dtype} PyTorch"}
        names[PEERS[1]] = f"{dtype} no bias"
        line |= {heading: row[name] for name, heading in names.items() if name in row}
    return line


def _host_row(row: Row) -> Row:
    times = {name: us / 1000 for name, us in row.items() if name not in ("batch", "MiB in and out")}
    return row | times | {"pageable over ours": row["pageable copies"] / row["layer(x, out=y)"]}


def _against_pytorch(rows: list[Row]) -> Iterable[Row]:
    rows = [row for row in rows if "PyTorch" in row]
    networks = [row | {"suite": "**networks**"} for row in rows if row["suite"] in NETWORK_SUITES]
    keys = ("batch", "layout", "dtype", "suite")
    groups = _grouped(networks + rows, *keys)
    for key in sorted(groups, key=lambda key: (-key[0], key[1] == "NCHW", key[2] == "float16")):
        ratios, unbiased = ({r["layer"]: r[peer] / r["dwconv"] for r in groups[key]} for peer in PEERS)
        extra = {
            "no bias: mean": statistics.geometric_mean(unbiased.values()),
            "no bias: worst": min(unbiased.values()),
        }
        yield dict(zip(keys, key, strict=True)) | _statistics(ratios) | extra


def _against_copies(rows: list[Row], cache_bytes: float) -> Iterable[Row]:
    rows = [
        row for row in rows if "copy" in row and "k3" in row["layer"].split() and row["bytes"] > cache_bytes
    ]
    for (layout, dtype), group in _grouped(rows, "layout", "dtype").items():
        ratios = {row["layer"]: row["dwconv"] / row["copy"] for row in group}
        within = f"{sum(ratio <= 1.25 for ratio in ratios.values())} of {len(ratios)}"
        line = {"layout": layout, "dtype": dtype, **_statistics(ratios, max), "within 1.25": within}
        if all("OpenCL copy" in row for row in group):
            line["worst over an OpenCL copy"] = max(row["dwconv"] / row["OpenCL copy"] for row in group)
        yield line


def _bytes_against_halves(rows: list[Row]) -> Iterable[Row]:
    halves = {(r["layer"], r["layout"], r["batch"]): r["dwconv"] for r in rows if r["dtype"] == "float16"}
    rows = [row for row in rows if halves and "int8" in row["dtype"] and row["suite"] in NETWORK_SUITES]
    for (batch, layout, dtype), group in _grouped(rows, "batch", "layout", "dtype").items():
        ratios = {row["layer"]: halves[row["layer"], layout, batch] / row["dwconv"] for row in group}
        faster = f"{sum(ratio > 1 for ratio in ratios.values())} of {len(ratios)}"
        yield {"batch": batch, "layout": layout, "dtype": dtype, **_statistics(ratios), "faster on": faster}


def _statistics(ratios: dict[str, float], worst_of: Any = min) -> Row:
    worst = worst_of(ratios, key=ratios.__getitem__)
    mean, median = statistics.geometric_mean(ratios.values()), statistics.median(ratios.values())
    return {"geometric mean": mean, "median": median, "worst": ratios[worst], "worst layer": worst}


def _grouped(rows: list[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups
