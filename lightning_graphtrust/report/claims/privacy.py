"""The claim of any privacy mechanism."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lightning_graphtrust.core.claim import Chart, Claim, Figure, Series
from lightning_graphtrust.report import wording

_FIGURES = ("epsilon", "delta", "steps", "noise_multiplier")


def privacy_claim(key: str, method: str, details: Mapping[str, Any]) -> Claim:
    """All of ``details`` is public, but for the keys that it lists under ``outside_epsilon``."""
    unit, cap = details.get("unit", "node"), details.get("max_epsilon")
    protected = unit if unit == "edge" else f"training {unit}"
    meaning = (
        f"Adding or removing one {protected} makes any outcome at most e^ε times as likely, plus δ. A lower ε is more "
        "private."
    )
    claim = Claim(
        kind="privacy",
        key=key,
        method=method,
        headline=f"ε = {wording.epsilon(details['epsilon'])}",
        caption=f"at δ = {details['delta']:g}, for each {protected}",
        aside=f"Retraining and resuming stop at ε = {cap:g}." if cap else "",
        statement=details["statement"],
        not_covered=details["not_covered"],
        notes=[("Meaning", meaning), *details.get("notes", ())],
        figures=[Figure(name, details[name], covered=True) for name in _FIGURES if details.get(name) is not None],
        charts=[_spending(details)] if details.get("history") else [],
        details=details,
        covered=True,
    )
    if not (private := details.get("outside_epsilon")):
        return claim
    rest = {name: value for name, value in details.items() if name not in (*private, "outside_epsilon")}
    return replace(claim, covered=False, public=privacy_claim(key, method, rest))


def _spending(details: Mapping[str, Any]) -> Chart:
    history = {0: 0.0, **dict(details["history"]), details["steps"]: details["epsilon"]}
    series = [Series("ε spent (an upper bound)", wording.points(history))]
    if cap := details.get("max_epsilon"):
        series.append(Series("Cap", [(0, cap)], "level"))
    note = "Each step spends some privacy. With shards, this is the one that has spent most."
    return Chart("privacy", "Privacy spent", "Training steps", "ε", note, series, y_scale="number")
