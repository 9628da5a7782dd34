"""The chart of a benchmark: one panel for each variant, one row for each layer, one mark for each runtime."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

Times = Mapping[str, Mapping[str, float]]
"""Layer name -> runtime name -> time. The runtimes "dwconv" and "floor" have marks of their own."""

_PEER_STYLES = [("#d55e00", "s"), ("#009e73", "^"), ("#cc79a7", "D"), ("#e69f00", "v"), ("#56b4e9", "P")]
_OWN_STYLES = {"dwconv": ("#0050a0", "o"), "floor": ("#555555", "|")}


def draw(panels: Mapping[str, Times], title: str, path: Path, columns: int = 3) -> None:
    """Each time is drawn over dwconv's, so that small and large layers share one axis."""
    layers = list(dict.fromkeys(layer for times in panels.values() for layer in times))
    runtimes = {name for times in panels.values() for row in times.values() for name in row}
    styles = _OWN_STYLES | dict(zip(sorted(runtimes - _OWN_STYLES.keys()), _PEER_STYLES, strict=False))
    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure((1.8 + 3.8 * columns, 0.9 + rows * (0.9 + 0.19 * len(layers))), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (name, times) in zip(grid, panels.items(), strict=False):
        _draw_panel(axes, times, layers, styles)
        axes.set_title(name, fontsize=10)
    for axes in grid[len(panels) :]:
        axes.remove()
    marks = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    shown = [name for name in styles if name in marks]
    figure.legend([marks[name] for name in shown], shown, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(title, fontsize=11)
    figure.savefig(path, dpi=110)


def _draw_panel(axes: Axes, times: Times, layers: list[str], styles: Mapping[str, tuple[str, str]]) -> None:
    for runtime, (colour, marker) in styles.items():
        points = [
            (row[runtime] / row["dwconv"], layers.index(layer))
            for layer, row in times.items()
            if runtime in row and "dwconv" in row
        ]
        if points:
            size = 8 if runtime == "floor" else 4.5
            axes.plot(*zip(*points, strict=True), marker, color=colour, markersize=size, label=runtime)
    axes.axvline(1, color=styles["dwconv"][0], linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("time over dwconv's (right is slower)", fontsize=9)
    axes.set_yticks(range(len(layers)), layers, fontsize=8)
    axes.set_ylim(len(layers) - 0.5, -0.5)
    axes.grid(color="#e8e8e8", linewidth=0.6)
