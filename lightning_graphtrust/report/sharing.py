"""What a tracking service is told of a run. It is built from lists of what is safe, not of what is not."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from lightning_graphtrust.report import document
from lightning_graphtrust.report.document import Report
from lightning_graphtrust.report.settings import redacted
from lightning_graphtrust.report.wording import points

# Not the subjects: their keyed hashes stand for one node each.
_RECEIPT = ("number", "requested_at", "completed_at", "guarantee", "shards_retrained", "shards_dropped", "statement")
_VALIDATION = re.compile(r"val([_/].*)?")
_COVERED_METRIC = re.compile(
    rf"epoch|step|lr-.*|{_VALIDATION.pattern}|privacy_(epsilon|delta|steps|noise_multiplier)|unlearning_num_shards|"
    + "|".join(f"test_{name}" for name in document.COVERED_TEST_SCORES)
)
_FIGURES = {
    "privacy": ("epsilon", "delta", "steps", "noise_multiplier"),
    "unlearning": ("num_shards", "active_shards", "requests", "balance", "fairness"),
}


def outgoing(report: Report, include_uncovered: bool) -> Report:
    """The report without anything that points at one node and, under privacy, without what ε does not cover."""
    shared = document.only(document.shareable(report, include_uncovered), ("format", "version", *document.SECTIONS))
    if receipts := (shared["unlearning"] or {}).get("receipts"):
        shared["unlearning"] = shared["unlearning"] | {"receipts": [document.only(r, _RECEIPT) for r in receipts]}
    if certificates := shared["certificates"]:
        shared["certificates"] = {
            role: each | {"settings": redacted(each["settings"])} for role, each in certificates.items()
        }
    return shared


def covered(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a private run's metrics that are known not to come from its training nodes."""
    return {name: value for name, value in metrics.items() if _COVERED_METRIC.fullmatch(name)}


def other_validation(names: Collection[str], safe: Collection[str]) -> list[str]:
    """The validation scores among ``names`` that are not ``safe``, however Lightning or the report spells them."""

    def bare(name: str) -> str:
        return re.sub(r"^val[_/]|_(epoch|step)$", "", name)

    return [name for name in names if _VALIDATION.fullmatch(name) and bare(name) not in map(bare, safe)]


def metrics(report: Report) -> dict[str, float]:
    """The report's current figures, under names that do not depend on what else the run does."""
    figures: dict[str, Any] = {}
    for prefix, section in (("val", report["validation"]), ("test", report["test"])):
        if section and not section.get("stale"):
            figures |= {f"{prefix}_{name}": value for name, value in document.scores(section).items()}
    for name, keys in _FIGURES.items():
        figures |= {f"{name}_{key}": value for key, value in document.only(report[name] or {}, keys).items()}
    for role, certificate in (report["certificates"] or {}).items():
        if not certificate["stale"]:
            for curve in ("certified_accuracy", "certified_ratio"):
                figures |= {f"{role}_{curve}_{radius:g}": share for radius, share in points(certificate[curve])}
            figures |= {f"{role}_{key}": certificate.get(key) for key in ("mean_radius", "abstained")}
    return {name: value for name, value in figures.items() if isinstance(value, int | float)}
