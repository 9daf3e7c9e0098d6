"""The claim of any certificate."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from lightning_graphtrust.core.claim import Chart, Claim, Figure, Series
from lightning_graphtrust.report import wording
from lightning_graphtrust.report.settings import as_typed, redacted
from lightning_graphtrust.report.wording import counted, percent, points, words

_LOG_AXIS_FROM = 100
_SECTIONS = {"collective": "Collective", "attack": "Attack", "baseline": "Baseline"}


def certificate_claim(key: str, method: str, details: Mapping[str, Any]) -> Claim:
    """``details`` has the keys of ``CertificateResult.to_dict()``."""
    headline = details.get("headline") or {"radius": 1, "threat": counted(1, details["radius_unit"])}
    curves = ("certified_accuracy", "certified_ratio")
    figures = {f"{name}_{radius:g}": share for name in curves for radius, share in points(details[name])}
    figures |= {name: details[name] for name in ("mean_radius", "abstained") if details.get(name) is not None}
    return Claim(
        kind="certificates",
        key=key,
        method=method,
        headline=percent(wording.certified_at(details, headline["radius"])),
        caption=f"correct and certified against {headline['threat']}",
        aside=wording.sentence_case("; ".join(_further_figures(details))),
        statement=details["statement"],
        not_covered=details.get("not_covered", ()),
        notes=list(_notes(details)),
        figures=[Figure(name, value) for name, value in figures.items()],
        charts=list(_charts(key, method, details)),
        details=details,
    )


def curves_of(details: Mapping[str, Any]) -> Mapping[str, Mapping[str, Any]]:
    """``certified_accuracy`` and ``certified_ratio`` for each kind of change."""
    return details.get("curves") or {details["radius_unit"]: details}


def _further_figures(details: Mapping[str, Any]) -> Iterator[str]:
    if requested := details.get("requested"):
        yield f"{percent(requested['certified_accuracy'])} at {wording.budget(requested['budget'])}"
    if collective := details.get("collective"):
        middle = len(collective["budgets"]) // 2
        budget = counted(collective["budgets"][middle], collective["unit"])
        yield f"{percent(collective['certified_ratio'][middle])} of the predictions withstand {budget} in all"
    if attack := details.get("attack"):
        changes, accuracy = points(attack["accuracy"])[-1]
        yield f"an attack with {counted(changes, attack['unit'])} leaves {percent(accuracy)}"
    if baseline := details.get("baseline"):
        yield f"a model without edges scores {percent(baseline['accuracy'])}"


def _notes(details: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield from details.get("notes", ())
    if requested := details.get("requested"):
        share, budget = percent(requested["certified_accuracy"]), wording.budget(requested["budget"])
        yield "Budget", f"{share} correct and certified at {budget}."
    yield from ((name, details[key]["statement"]) for key, name in _SECTIONS.items() if details.get(key))
    yield "Settings", f"`{as_typed(redacted(details['settings']))}`"


def _charts(key: str, method: str, details: Mapping[str, Any]) -> Iterator[Chart]:
    attack, baseline = details.get("attack"), details.get("baseline") or {}
    name = baseline.get("name", "MLP, which reads no edges")
    levels = [Series(name, [(0, baseline["accuracy"])], "level")] if baseline else []
    attacked = [Series("Accuracy under attack", points(attack["accuracy"]), "dashed")] if attack else []
    for kind, curves in curves_of(details).items():
        curve = [point for point in points(curves["certified_accuracy"]) if math.isfinite(point[0])]
        series = [Series("Certified accuracy", curve)]
        note = "The share of test predictions that are correct and proven to withstand a change of this size."
        if attack and words(attack["unit"]) == words(kind):
            series, attacked = series + attacked, []
            note += " The true worst case lies between the certificate and the attack."
        if levels and not kind.startswith("feature"):
            series += levels
            note += " Below the baseline, a model without edges guarantees more."
        if (isolable := details.get("isolable")) and kind == details["radius_unit"]:
            series.append(Series("Test nodes that can be isolated", points(isolable), "dashed"))
        scale: Any = "count" if all(radius.is_integer() for radius, _ in curve) else "number"
        yield Chart(f"{key}_{kind}", f"{method}: {words(kind)}", _axis(kind), "Accuracy", note, series, x_scale=scale)
    if attack and attacked:
        title = f"{method}: a real attack"
        yield Chart(f"{key}_attack", title, _axis(attack["unit"]), "Accuracy", attack["statement"], attacked + levels)
    if collective := details.get("collective"):
        yield _collective(key, method, collective)
    if heat := details.get("heat_map"):
        note = "Certified accuracy when both kinds of change are made together."
        axes = _axis(heat["columns"]), _axis(heat["rows"])
        yield Chart(f"{key}_heat_map", f"{method}: two kinds at once", *axes, note, grid=heat["certified_accuracy"])


def _collective(key: str, method: str, collective: Mapping[str, Any]) -> Chart:
    budgets = collective["budgets"]
    return Chart(
        f"{key}_collective",
        f"{method}: one attack on all nodes",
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


def _axis(unit: str) -> str:
    return wording.sentence_case(words(unit))
