"""Several runs side by side, and the front of privacy, robustness and accuracy."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.report import document, wording
from lightning_graphtrust.report.charts import Chart, Series
from lightning_graphtrust.report.document import Report
from lightning_graphtrust.report.settings import dotted, redacted

Comparison = dict[str, Any]
Row = dict[str, Any]
Spend = Mapping[str, Any] | None  # The `ledger` and `delta` of one training, or None if it was not private.
_MOST_CURVES = 8


class Entry(NamedTuple):
    name: str
    report: Report
    config: Mapping[str, Any]


def compare(entries: Sequence[Entry], radius: int = 1, discarded: Iterable[Spend] = ()) -> Comparison:
    """Robustness is the certified accuracy at ``radius``, in the unit that most of the runs certify.

    ``discarded`` are trainings that left no run to compare, but spent privacy all the same.
    """
    units = Counter(each["radius_unit"] for entry in entries for each in _current_certificates(entry.report))
    unit = units.most_common(1)[0][0] if units else None
    settings = _differing([dotted(redacted(entry.config)) for entry in entries])
    rows = [
        _row(entry, unit, radius) | {"number": number, "settings": own}
        for number, (entry, own) in enumerate(zip(entries, settings, strict=True), 1)
    ]
    for row in rows:
        row["on_front"] = _is_ranked(row) and not any(_beats(other, row) for other in rows if _is_ranked(other))
    return {
        "format": document.FORMAT,
        "radius": radius,
        "radius_unit": unit,
        "runs": rows,
        "composed": composed([*(entry.report["privacy"] for entry in entries), *discarded]),
    }


def composed(spends: Sequence[Spend]) -> dict[str, Any] | None:
    """The privacy of several trainings on the same data, or None if none of them was private."""
    private = [spend for spend in spends if spend]
    if not private:
        return None
    steps: Counter[tuple[float, float]] = Counter()  # The order of steps is irrelevant, and fewer runs cost less.
    for z, rate, count in (run for spend in private for run in spend["ledger"]):
        steps[z, rate] += count
    delta = min(spend["delta"] for spend in private)
    epsilon = Ledger.from_list((z, rate, count) for (z, rate), count in steps.items()).epsilon(delta)
    statement = (
        "Tuning on private data spends privacy: each run's ε covers that run alone. Together, the "
        f"{wording.counted(len(private), 'private trainings')} spent ε = {wording.epsilon(epsilon)} at δ = {delta:g}. "
        "Choosing among them by test scores or certificates is outside even that."
    )
    if exposed := len(spends) - len(private):
        statement += f" No ε covers the {wording.counted(exposed, 'trainings')} without privacy, or a choice they sway."
    counts = {"private_trainings": len(private), "trainings_without_privacy": exposed}
    return {"epsilon": epsilon, "delta": delta, **counts, "statement": statement}


def charts_of(comparison: Comparison) -> Iterator[Chart]:
    rows = [row for row in comparison["runs"] if _is_ranked(row)]
    private = any(row["epsilon"] is not None for row in rows)
    unit = comparison["radius_unit"]
    labels = {
        "epsilon": "ε (lower is more private)",
        "accuracy": "Test accuracy",
        "certified_accuracy": f"Certified at radius {comparison['radius']}",
    }
    for title, x, y in (
        ("Accuracy against privacy", "epsilon", "accuracy"),
        ("Robustness against privacy", "epsilon", "certified_accuracy"),
        ("Robustness against accuracy", "accuracy", "certified_accuracy"),
    ):
        shown = [row for row in rows if row[y] is not None]
        if shown and (x != "epsilon" or any(row[x] is not None for row in shown)):
            note = "Numbers are those of the table. " + ("Up and left" if x == "epsilon" else "Up and right")
            scale: Any = "epsilon" if x == "epsilon" else "share"
            series = list(_scatter(shown, x, y))
            yield Chart(
                f"{y}_{x}",
                title,
                labels[x],
                labels[y],
                f"{note} is better.",
                series,
                (),
                scale,
                "share",
                False,
                private,
            )
    if rows and not private and not unit:
        series = list(_scatter(rows, "number", "accuracy"))
        yield Chart("accuracy", "Accuracy", "Run", labels["accuracy"], "Numbers are those of the table.", series)
    curves = sorted((row for row in rows if row["curve"]), key=lambda row: not row["on_front"])[:_MOST_CURVES]
    if curves:
        series = [Series(f"{row['number']}. {row['name']}", wording.points(row["curve"])) for row in curves]
        axis = wording.sentence_case(wording.words(unit))
        note = f"At most {_MOST_CURVES} runs, those on the front first."
        yield Chart("curves", "Certified accuracy by radius", axis, "Accuracy", note, series, outside_epsilon=private)


def _scatter(rows: Sequence[Row], x: str, y: str) -> Iterator[Series]:
    for name, style, on_front in (("On the front", "dots", True), ("Beaten by another run", "rings", False)):
        if chosen := [row for row in rows if row["on_front"] is on_front]:
            places = [(math.inf if row[x] is None else row[x], row[y]) for row in chosen]
            yield Series(name, places, style, [str(row["number"]) for row in chosen])  # type: ignore[arg-type]


def _current_certificates(report: Report) -> list[dict[str, Any]]:
    return [each for each in (report["certificates"] or {}).values() if not each["stale"]]


def _row(entry: Entry, unit: str | None, radius: int) -> Row:
    report, privacy = entry.report, entry.report["privacy"] or {}
    current = _current_certificates(report)
    curves = [document.curves_of(each).get(unit or "") for each in current]
    best = max(filter(None, curves), key=lambda each: wording.certified_at(each, radius), default=None)
    test = document.scores(report["test"])
    return {
        "name": entry.name,
        "data": report["data"]["name"],
        "epsilon": privacy.get("epsilon"),
        "delta": privacy.get("delta"),
        "accuracy": test.get("accuracy", test.get("acc")),
        "certified_accuracy": best and wording.certified_at(best, radius),
        "curve": best and best["certified_accuracy"],
        "num_shards": (report["unlearning"] or {}).get("num_shards"),
        "stale": bool((report["test"] or {}).get("stale")) or len(current) < len(report["certificates"] or {}),
    }


def _is_ranked(row: Row) -> bool:
    return row["accuracy"] is not None and not row["stale"]


def _beats(first: Row, second: Row) -> bool:
    """On the same data, at least as good in all three and better in one. A weaker δ is never as good."""

    def merits(row: Row) -> tuple[float, ...]:
        epsilon, delta = (math.inf, 1.0) if row["epsilon"] is None else (row["epsilon"], row["delta"])
        return -epsilon, -delta, row["certified_accuracy"] or 0.0, row["accuracy"]

    ours, theirs = merits(first), merits(second)
    return first["data"] == second["data"] and ours != theirs and all(a >= b for a, b in zip(ours, theirs, strict=True))


def _differing(configs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each run, the settings that tell it from another run that has the same setting."""

    def differs(key: str) -> bool:
        return len({repr(config[key]) for config in configs if key in config}) > 1

    return [{key: value for key, value in config.items() if value is not None and differs(key)} for config in configs]
