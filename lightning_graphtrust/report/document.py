"""The sections of ``report.json``."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torch_geometric.data import Data

from lightning_graphtrust.core.files import read_json, write_json

FORMAT = 1
Report = dict[str, Any]

# Computed from training nodes without noise. Under privacy they are marked, and shared only on request.
UNCOVERED = ("graph", "test", "certificates", "unlearning", "audit")
COVERED_TEST_SCORES = ("accuracy_without_training_nodes",)
SECTIONS = ("data", "graph", "validation", "test", "privacy", "certificates", "unlearning", "audit")
_PUBLIC = {
    "data": ("name", "num_features", "class_names", "schema"),
    "privacy": (
        *("epsilon", "delta", "max_epsilon", "steps", "noise_multiplier", "clip_norm", "sample_rate", "num_splits"),
        *("unit", "history", "ledger", "statement", "covered", "not_covered"),
    ),
    "unlearning": ("num_shards", "partition", "repair", "aggregate", "seed", "private", "statement", "not_covered"),
}


def new_report() -> Report:
    return {"format": FORMAT, **dict.fromkeys(SECTIONS)}


def read_report(path: Path) -> Report:
    return new_report() | read_json(path, FORMAT)


def write_report(path: Path, report: Report) -> None:
    names = ("validation",) * validation_is_uncovered(report) + UNCOVERED
    report["outside_epsilon"] = [name for name in names if report[name]] if report["privacy"] else None
    write_json(path, report)


def validation_is_uncovered(report: Report) -> bool:
    """Whether, under privacy, the last validation may have seen training data."""
    return bool((report["validation"] or {}).get("outside_epsilon"))


def graph_section(graph: Data) -> dict[str, Any]:
    counts = {name.replace("mask", "nodes"): int(graph[name].sum()) for name in ("train_mask", "val_mask", "test_mask")}
    return {"nodes": graph.num_nodes, "edges": graph.num_edges, **counts}


def scores_section(metrics: Mapping[str, float], stage: str) -> dict[str, Any] | None:
    """Logged metrics without their ``test_`` or ``test/`` prefix. JSON has no NaN, so such a value becomes null."""
    scores = {
        name.removeprefix(f"{stage}_").removeprefix(f"{stage}/"): value if abs(value) < float("inf") else None
        for name, value in metrics.items()
    }
    return scores or None


def follow_requests(report: Report, unlearning: dict[str, Any], counts: dict[str, int]) -> None:
    """Take in the store's present state. ``counts`` is the ``graph`` section of what is left of the data."""
    if report["unlearning"] and report["unlearning"]["requests"] != unlearning["requests"]:
        mark_stale(report)
        report["graph"] = report["graph"] and counts
    report["unlearning"] = unlearning


def mark_stale(report: Report) -> None:
    """After a request, every figure describes a model or a graph that is gone."""
    groups = (report["certificates"] or {}, report["audit"] or {})
    for section in (report["validation"], report["test"], *(each for group in groups for each in group.values())):
        if section:
            section["stale"] = True
    for certificate in groups[0].values():  # A digest of the old graph would let anyone test a guess of what is gone.
        certificate.update(weights_digest="", graph_digest="")
        certificate.pop("aggregation_weights", None)


def check_certificates(report: Report, **digests: str) -> None:
    """Mark a certificate as stale if it names other digests than these."""
    for certificate in (report["certificates"] or {}).values():
        if any(certificate[name] != value for name, value in digests.items()):
            certificate["stale"] = True


def shareable(report: Report, include_uncovered: bool) -> Report:
    """The report for an export. Under privacy it is built from a list of what is safe, not of what is not."""
    if not report["privacy"] or include_uncovered:
        return report
    return new_report() | {name: report[name] and only(report[name], keys) for name, keys in _PUBLIC.items()}


def only(section: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: section[key] for key in keys if key in section}


def scores(section: Mapping[str, Any] | None) -> dict[str, float]:
    """The figures of a ``validation`` or ``test`` section."""
    return {name: value for name, value in (section or {}).items() if isinstance(value, float)}


def curves_of(certificate: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """``certified_accuracy`` and ``certified_ratio`` for each kind of change."""
    return certificate.get("curves") or {certificate["radius_unit"]: certificate}


def audit_of(report: Report, name: str) -> dict[str, Any] | None:
    """The audit of ``privacy`` or ``unlearning``, with ``stale`` set if it tested another model than the present."""
    audit = (report["audit"] or {}).get(name)
    if not audit:
        return None
    epsilon = (report["privacy"] or {}).get("epsilon")
    return dict(audit, stale=audit.get("stale", False) or audit.get("epsilon_claimed", epsilon) != epsilon)
