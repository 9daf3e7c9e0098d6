"""A report's charts, and each one as numbers and words."""

from dataclasses import replace
from typing import Any

from lightning_graphtrust.core.claim import Chart, Claim, Series
from lightning_graphtrust.report import wording
from lightning_graphtrust.report.builder import Report


def charts_of(report: Report) -> list[tuple[Chart, Claim]]:
    """Each chart with its claim. A later claim's chart with the same key adds its series, while it is current."""
    charts: dict[str, tuple[Chart, Claim]] = {}
    for claim in report.claims:
        for chart in claim.charts:
            first, owner = charts.setdefault(chart.key, (chart, claim))
            if owner is not claim and not claim.stale:
                joined = replace(first, series=[*first.series, *chart.series], note=f"{first.note} {chart.note}")
                charts[chart.key] = joined, owner
    return list(charts.values())


def description(chart: Chart) -> str:
    """The chart in words, for those who cannot see it."""
    if grid := chart.grid:
        first, last = (value_text(share, chart.y_scale) for share in (grid[0][0], grid[-1][-1]))
        parts = [f"{first} with no change, and {last} at {len(grid[0]) - 1} across and {len(grid) - 1} up"]
    else:
        parts = [f"{series.name}: {_course(chart, series)}" for series in chart.series]
    return f"{chart.title}. Across: {chart.x_label}. Up: {chart.y_label}. {'. '.join(parts)}."


def numbers(chart: Chart) -> tuple[list[str], list[list[Any]]]:
    """The column names, and one row for each point."""
    if chart.grid:
        cells = [[x, y, share] for y, row in enumerate(chart.grid) for x, share in enumerate(row)]
        return [chart.x_label, chart.y_label, "Certified accuracy"], cells
    rows = [[each.name, None if each.style == "level" else x, y] for each in chart.series for x, y in each.points]
    return ["Series", chart.x_label, chart.y_label], rows


def value_text(value: float, scale: str) -> str:
    if scale == "epsilon":
        return wording.epsilon(value)
    return wording.percent(value) if scale == "share" else f"{round(value, 3):,g}"


def _course(chart: Chart, series: Series) -> str:
    heights = [y for _, y in series.points]
    if series.style == "level":
        return value_text(heights[0], chart.y_scale)
    if series.style == "bars":
        return f"from {value_text(min(heights), chart.y_scale)} to {value_text(max(heights), chart.y_scale)}"
    shown = series.points if series.labels else [*series.points[:1], *series.points[1:][-1:]]
    return ", ".join(f"{value_text(y, chart.y_scale)} at {value_text(x, chart.x_scale)}" for x, y in shown)
