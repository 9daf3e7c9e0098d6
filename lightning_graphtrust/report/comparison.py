"""Several runs side by side, and the front of privacy, robustness and accuracy."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lightning_graphtrust.core.claim import Chart, Series
from lightning_graphtrust.report import wording
from lightning_graphtrust.report.builder import FORMAT, Report
from lightning_graphtrust.report.claims.certificate import curves_of
from lightning_graphtrust.report.claims.scores import main_score
from lightning_graphtrust.report.settings import shown_config

Comparison = dict[str, Any]
Row = dict[str, Any]
Spend = Mapping[str, Any] | None  # The `ledger` and `delta` of one training, or None if it was not private.
Threat = tuple[str, str]  # What a radius counts, and the rest of the attacker's powers.
_MOST_CURVES = 8


class Entry(NamedTuple):
    name: str
    report: Report


def compare(entries: Sequence[Entry], radius: float = 1, discarded: Iterable[Spend] = ()) -> Comparison:
    """Robustness is the certified accuracy at ``radius``. It is shown for the threat that most of the runs certify.

    ``discarded`` are trainings that left no run to compare, but spent privacy all the same.
    """
    reports = [entry.report for entry in entries]
    certified = [_certified(report, radius) for report in reports]
    shown = next((threat for threat, _ in Counter(threat for each in certified for threat in each).most_common()), None)
    data = [_data_of(report) for report in reports]
    rows = [
        _row(entry, curves.get(shown) if shown else None, radius)
        | {"number": number + 1, "data_number": data.index(data[number]) + 1, "settings": settings}
        for number, (entry, curves, settings) in enumerate(zip(entries, certified, _differing(reports), strict=True))
    ]
    merits = [_merits(row, curves, radius) for row, curves in zip(rows, certified, strict=True)]
    rivals = [(row["data_number"], each) for row, each in zip(rows, merits, strict=True) if _is_ranked(row)]
    for row, own in zip(rows, merits, strict=True):
        beaten = _is_ranked(row) and any(data == row["data_number"] and _beats(each, own) for data, each in rivals)
        row["on_front"] = _is_ranked(row) and not beaten
    return {
        "format": FORMAT,
        "radius": radius,
        "radius_unit": shown and shown[0],
        "score": next((row["score"] for row in rows if row["score"]), "accuracy"),
        "runs": rows,
        "composed": composed([*(report["privacy"] for report in reports), *discarded]),
    }


def composed(spends: Sequence[Spend]) -> dict[str, Any] | None:
    """The privacy of several trainings on the same data, or None if none of them was private."""
    private = [spend for spend in spends if spend]
    if not private:
        return None
    from lightning_graphtrust.privacy.accounting import Ledger  # It imports torch.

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
        "accuracy": f"Test {wording.words(comparison['score'])}",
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
            yield Chart(f"{y}_{x}", title, labels[x], labels[y], f"{note} is better.", series, x_scale=scale)
    if rows and not private and not unit:
        series = list(_scatter(rows, "number", "accuracy"))
        yield Chart("accuracy", "Accuracy", "Run", labels["accuracy"], "Numbers are those of the table.", series)
    curves = sorted((row for row in rows if row["curve"]), key=lambda row: not row["on_front"])[:_MOST_CURVES]
    if curves:
        series = [Series(f"{row['number']}. {row['name']}", wording.points(row["curve"])) for row in curves]
        axis = wording.sentence_case(wording.words(unit))
        note = f"At most {_MOST_CURVES} runs, those on the front first."
        yield Chart("curves", "Certified accuracy by radius", axis, "Accuracy", note, series)


def _scatter(rows: Sequence[Row], x: str, y: str) -> Iterator[Series]:
    for name, style, on_front in (("On the front", "dots", True), ("Beaten by another run", "rings", False)):
        if chosen := [row for row in rows if row["on_front"] is on_front]:
            places = [(math.inf if row[x] is None else row[x], row[y]) for row in chosen]
            yield Series(name, places, style, [str(row["number"]) for row in chosen])  # type: ignore[arg-type]


def _certified(report: Report, radius: float) -> dict[Threat, Mapping[str, Any]]:
    """For each threat, the current curves that do best at the radius."""
    found = [
        ((unit, json.dumps(claim.details.get("threat") or {}, sort_keys=True)), curves)
        for claim in report.of("certificates")
        if not claim.stale
        for unit, curves in curves_of(claim.details).items()
    ]
    best = dict(sorted(found, key=lambda each: wording.certified_at(each[1], radius)))
    return {threat: best[threat] for threat, _ in found}


def _data_of(report: Report) -> object:
    """What is equal for two runs only if their data is. Without a digest, that is where it came from."""
    settings = {key: value for key, value in report.config.items() if key.startswith("data.")}
    requests = [receipt["signature"] for receipt in (report["unlearning"] or {}).get("receipts", ())]
    return report.data_digest or (report.data, report.graph, settings, requests)


def _row(entry: Entry, curves: Mapping[str, Any] | None, radius: float) -> Row:
    report, privacy = entry.report, entry.report["privacy"] or {}
    score = main_score([figure for claim in report.of("test") for figure in claim.figures])
    return {
        "name": entry.name,
        "data": (report.data or {}).get("name"),
        "epsilon": privacy.get("epsilon"),
        "delta": privacy.get("delta"),
        "unit": privacy.get("unit"),
        "score": score and score.name,
        "accuracy": score and score.value,
        "certified_accuracy": curves and wording.certified_at(curves, radius),
        "curve": curves and curves["certified_accuracy"],
        "num_shards": (report["unlearning"] or {}).get("num_shards"),
        "stale": any(claim.stale for claim in report.of("test", "privacy", "certificates")),
    }


def _is_ranked(row: Row) -> bool:
    return row["accuracy"] is not None and not row["stale"]


def _merits(row: Row, certified: Mapping[Threat, Mapping[str, Any]], radius: float) -> dict[object, float]:
    """All that a run offers, each under what it is offered against. More is better."""
    merits: dict[object, float] = {threat: wording.certified_at(each, radius) for threat, each in certified.items()}
    if row["epsilon"] is not None:
        merits |= {("epsilon", row["unit"]): -row["epsilon"], ("delta", row["unit"]): -row["delta"]}
    return merits | {row["score"]: row["accuracy"]}


def _beats(ours: Mapping[object, float], theirs: Mapping[object, float]) -> bool:
    """At least as good in all that they offer, and better in something."""
    return ours != theirs and all(key in ours and ours[key] >= value for key, value in theirs.items())


def _differing(reports: Sequence[Report]) -> list[dict[str, Any]]:
    """For each run, the settings that tell it from another run that has the same setting."""
    configs = [
        report.config
        | shown_config({claim.key: claim.details.get("settings", {}) for claim in report.of("certificates")})
        for report in reports
    ]

    def differs(key: str) -> bool:
        return len({repr(config[key]) for config in configs if key in config}) > 1

    return [{key: value for key, value in config.items() if value is not None and differs(key)} for config in configs]
