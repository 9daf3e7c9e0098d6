"""Drawing a chart as SVG. Importing this loads matplotlib."""

import io
import math
from collections.abc import Iterator
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from lightning_graphtrust.core.claim import Chart, Series

_INK, _RULE = "#55616e", "#dfe4e9"
# Told apart with any colour vision. Dashes repeat the difference for a print in grey.
_COLOURS = ("#1f5f99", "#c2611c", "#2b8a78", "#8a4f9e", "#a8861c", "#4aa3d6", "#b5486b", "#3d4753")
_LEVELS = (("#7b8794", (1.0, 2.0)), ("#c2611c", (5.0, 2.0, 1.0, 2.0)))
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "graphtrust",
    "text.parse_math": False,
    "text.usetex": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["Inter", "Segoe UI", "Helvetica Neue", "Arial", "DejaVu Sans"],
    "font.size": 10,
    "axes.edgecolor": _RULE,
    "axes.axisbelow": True,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), _INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "axes.spines.left"), False),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
    **dict.fromkeys(("xtick.major.pad", "ytick.major.pad"), 5),
}
_MARKED_POINTS = 12


class Pen(NamedTuple):
    """How a series is drawn. The page writes the legend from these, as text that can wrap."""

    series: Series
    colour: str
    dashes: tuple[float, ...]


def pens(chart: Chart) -> Iterator[Pen]:
    colours, levels = cycle(_COLOURS), cycle(_LEVELS)
    for series in chart.series:
        if series.style == "level":
            yield Pen(series, *next(levels))
        elif series.style in ("dots", "rings"):
            yield Pen(series, _COLOURS[0] if series.style == "dots" else _LEVELS[0][0], ())
        else:
            yield Pen(series, next(colours), (3.0, 1.5) if series.style == "dashed" else ())


def draw(chart: Chart) -> bytes:
    """Without pyplot, so that the user's own figures and backend stay as they are."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.9, 2.75))
        axes = figure.add_axes((0.14, 0.17, 0.72 if chart.grid else 0.82, 0.79))
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
        (_heat_map if chart.grid else _series)(axes, chart)
        svg = io.BytesIO()
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(svg, format="svg", metadata=metadata, transparent=True)
    return svg.getvalue()


def _heat_map(axes: Axes, chart: Chart) -> None:
    colours = LinearSegmentedColormap.from_list("shares", ["#f4f7fa", "#8fbadb", "#174a78"])
    rows, columns = len(chart.grid), len(chart.grid[0])
    mesh = axes.pcolormesh(range(columns), range(rows), chart.grid, cmap=colours, vmin=0, vmax=1, edgecolors="face")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    bar = axes.figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.03, 1)), format=PercentFormatter(1, 0))
    bar.outline.set_visible(False)


def _series(axes: Axes, chart: Chart) -> None:
    far_right = _epsilon_axis(axes, chart) if chart.x_scale == "epsilon" else math.inf
    for series, colour, dashes in pens(chart):
        x, y = [min(x, far_right) for x, _ in series.points], [y for _, y in series.points]
        line: Any = {"color": colour, "linestyle": (0, dashes) if dashes else "-"}
        if series.style == "level":
            axes.axhline(y[0], linewidth=1.4, **line)
        elif series.style == "bars":
            axes.bar(x, y, width=0.72, color=colour)
        elif series.style in ("dots", "rings"):
            axes.plot(x, y, "o", color=colour, markerfacecolor=colour if series.style == "dots" else "white")
        else:
            axes.plot(x, y, linewidth=2, marker="o" * (len(x) <= _MARKED_POINTS), markersize=3.5, clip_on=False, **line)
        for label, place in zip(series.labels, zip(x, y, strict=True), strict=False):
            axes.annotate(label, place, (4, 4), textcoords="offset points", fontsize=8)
    axes.grid(axis="y", color=_RULE, linewidth=0.7)
    scattered = any(series.labels for series in chart.series)
    if scattered:
        axes.margins(0.1, 0.15)
    else:
        axes.set_ylim(0, 1.02 if chart.y_scale == "share" else 1.08 * axes.dataLim.y1 or 1)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(_formatter(chart.y_scale))
    if chart.x_scale == "log_count":
        axes.set_xscale("symlog", linthresh=1, linscale=0.5)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlim(left=0)
    elif chart.x_scale != "epsilon":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=chart.x_scale == "count", steps=[1, 2, 5, 10]))
    if chart.x_scale != "epsilon":
        axes.xaxis.set_major_formatter(_formatter(chart.x_scale))


def _formatter(scale: str) -> FuncFormatter:
    return FuncFormatter(lambda value, _: f"{100 * value:g}%" if scale == "share" else f"{value:,.10g}")


def _epsilon_axis(axes: Axes, chart: Chart) -> float:
    """A logarithmic axis. Returns the place at its end for the runs without privacy."""
    values = {x for series in chart.series for x, _ in series.points}
    finite = [value for value in values if math.isfinite(value)]
    low, high = math.floor(math.log2(max(min(finite), 2**-10))), math.ceil(math.log2(max(*finite, 2**-10)))
    stride = (high - low) // 7 + 1
    ticks = {2.0**power: f"{2.0**power:.4g}" for power in range(low, high + stride, stride)}
    far_right = max(ticks) * 2 ** (1.5 * stride)
    ticks |= {far_right: "none"} if math.inf in values else {}
    axes.set_xscale("log")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlim(min(ticks) / 1.3**stride, max(ticks) * 1.3**stride)
    return far_right
