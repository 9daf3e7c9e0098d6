"""The charts of a run, as data. The page draws them, and W&B gets their numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from lightning_graphtrust.report import document, wording
from lightning_graphtrust.report.document import Report
from lightning_graphtrust.report.wording import points, sentence_case, words

_LOG_AXIS_FROM = 100


@dataclass(frozen=True)
class Series:
    """``level`` is one value across the chart, held as the point ``(0, value)``. ``labels`` stand beside points."""

    name: str
    points: Sequence[tuple[float, float]]
    style: Literal["line", "dashed", "level", "bars", "dots", "rings"] = "line"
    labels: Sequence[str] = ()


@dataclass(frozen=True)
class Chart:
    """Either ``series``, or a ``grid`` of shares with one row for each y and one column for each x."""

    key: str
    title: str
    x_label: str
    y_label: str
    note: str
    series: Sequence[Series] = ()
    grid: Sequence[Sequence[float]] = ()
    x_scale: Literal["count", "log_count", "share", "epsilon"] = "count"
    y_scale: Literal["number", "share"] = "share"
    stale: bool = False
    outside_epsilon: bool = False

    @property
    def description(self) -> str:
        """The chart in words, for those who cannot see it."""
        if self.grid:
            corner = f"{len(self.grid[0]) - 1} across and {len(self.grid) - 1} up"
            parts = [f"{self.y_text(self.grid[0][0])} with no change, and {self.y_text(self.grid[-1][-1])} at {corner}"]
        else:
            parts = [f"{series.name}: {self._course(series)}" for series in self.series]
        return f"{self.title}. Across: {self.x_label}. Up: {self.y_label}. {'. '.join(parts)}."

    def table(self) -> tuple[list[str], list[list[Any]]]:
        """The column names, and one row for each point."""
        if self.grid:
            cells = [[x, y, share] for y, row in enumerate(self.grid) for x, share in enumerate(row)]
            return [self.x_label, self.y_label, "Certified accuracy"], cells
        rows = [[each.name, None if each.style == "level" else x, y] for each in self.series for x, y in each.points]
        return ["Series", self.x_label, self.y_label], rows

    def x_text(self, value: float) -> str:
        if self.x_scale == "epsilon":
            return wording.epsilon(value)
        return wording.percent(value) if self.x_scale == "share" else f"{value:,g}"

    def y_text(self, value: float) -> str:
        return wording.percent(value) if self.y_scale == "share" else f"{round(value, 3):,g}"

    def _course(self, series: Series) -> str:
        if series.style == "level":
            return self.y_text(series.points[0][1])
        if series.style == "bars":
            heights = [y for _, y in series.points]
            return f"from {self.y_text(min(heights))} to {self.y_text(max(heights))}"
        shown = series.points if series.labels else dict.fromkeys((series.points[0], series.points[-1]))
        return ", ".join(f"{self.y_text(y)} at {self.x_text(x)}" for x, y in shown)


def charts_of(report: Report) -> list[Chart]:
    private = bool(report["privacy"])
    charts = list(_privacy(report)) if private else []
    for role, certificate in (report["certificates"] or {}).items():
        marks = {"stale": certificate["stale"], "outside_epsilon": private}
        charts += [replace(chart, **marks) for chart in _certificate(role, certificate)]
    if sizes := (report["unlearning"] or {}).get("shard_sizes"):
        charts.append(replace(_shards(sizes), outside_epsilon=private))
    return charts


def _privacy(report: Report) -> Iterator[Chart]:
    privacy = report["privacy"]
    history = {0: 0.0, **dict(privacy.get("history") or ()), privacy["steps"]: privacy["epsilon"]}
    series = [Series("ε spent (an upper bound)", points(history))]
    note = "Each step spends some privacy, and a lower ε is more private."
    if report["unlearning"]:
        note += " This is the shard that has spent most; retraining it after a request adds steps."
    if privacy["max_epsilon"]:
        series.append(Series("Cap", [(0, privacy["max_epsilon"])], "level"))
    if audit := document.audit_of(report, "privacy"):
        name = "Audit's lower bound" + " (stale)" * audit["stale"]
        series.append(Series(name, [(0, audit["epsilon_lower_bound"])], "level"))
        note += " The audit's attack must stay below the ε that is claimed."
    yield Chart("privacy", "Privacy spent", "Training steps", "ε", note, series, y_scale="number")


def _certificate(role: str, certificate: dict[str, Any]) -> Iterator[Chart]:
    name, attack = wording.CERTIFICATE_NAMES[role], certificate.get("attack")
    baseline = certificate.get("baseline")
    levels = [Series("MLP, which reads no edges", [(0, baseline["accuracy"])], "level")] if baseline else []
    attacked = [Series("Accuracy under attack", points(attack["accuracy"]), "dashed")] if attack else []
    for kind, curves in document.curves_of(certificate).items():
        series = [Series("Certified accuracy", points(curves["certified_accuracy"]))]
        note = "The share of test predictions that are correct and proven to withstand this many changes."
        if attack and words(attack["unit"]) == words(kind):
            series, attacked = series + attacked, []
            note += " The true worst case lies between the certificate and the attack."
        if levels and not kind.startswith("feature"):
            series += levels
            note += " Below the MLP's line, a model without edges guarantees more."
        yield Chart(f"{role}_{kind}", f"{name}: {words(kind)}", _axis(kind), "Accuracy", note, series)
    if attack and attacked:
        title = f"{name}: a real attack"
        yield Chart(f"{role}_attack", title, _axis(attack["unit"]), "Accuracy", attack["statement"], attacked + levels)
    if collective := certificate.get("collective"):
        yield _collective(role, collective)
    if heat := certificate.get("heat_map"):
        note = "Certified accuracy when both kinds of change are made together."
        axes = _axis(heat["columns"]), _axis(heat["rows"])
        yield Chart(f"{role}_heat_map", f"{name}: two kinds at once", *axes, note, grid=heat["certified_accuracy"])


def _collective(role: str, collective: dict[str, Any]) -> Chart:
    budgets = collective["budgets"]
    return Chart(
        f"{role}_collective",
        f"{wording.CERTIFICATE_NAMES[role]}: one attack on all nodes",
        f"{_axis(collective['unit'])} in the whole graph",
        "Certified predictions",
        "One attacker must spread a single budget over the graph, so more predictions hold than when each node is "
        "attacked separately. This counts predictions, right or wrong.",
        [
            Series("Collective", list(zip(budgets, collective["certified_ratio"], strict=True))),
            Series("Each node separately", list(zip(budgets, collective["naive_ratio"], strict=True)), "dashed"),
        ],
        x_scale="log_count" if max(budgets) >= _LOG_AXIS_FROM else "count",
    )


def _shards(sizes: Sequence[int]) -> Chart:
    series = [Series("Size", list(enumerate(sizes)), "bars"), Series("Mean", [(0, sum(sizes) / len(sizes))], "level")]
    note = "A request retrains only the shards that saw the data, so even shards keep every request cheap."
    return Chart("shards", "Shard balance", "Shard", "Training examples", note, series, y_scale="number")


def _axis(unit: str) -> str:
    return sentence_case(words(unit))
