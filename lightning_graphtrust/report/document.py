"""The sections of ``report.json``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_graphtrust.files import read_json, write_json

FORMAT = 1
Report = dict[str, Any]

# Computed from training nodes without noise. Under privacy they are marked, and shared only on request.
UNCOVERED = ("graph", "test", "certificates", "unlearning")
_PUBLIC_UNLEARNING = ("num_shards", "partition", "repair", "aggregate", "seed", "private", "statement")


def new_report() -> Report:
    sections = ("data", "graph", "validation", "test", "privacy", "certificates", "unlearning")
    return {"format": FORMAT, **dict.fromkeys(sections)}


def read_report(path: Path) -> Report:
    return read_json(path, FORMAT)


def write_report(path: Path, report: Report) -> None:
    report["outside_epsilon"] = [name for name in UNCOVERED if report[name]] if report["privacy"] else None
    write_json(path, report)


def scores_section(metrics: Mapping[str, float], stage: str) -> dict[str, Any] | None:
    """Logged metrics without their ``test_`` or ``test/`` prefix. JSON has no NaN, so such a value becomes null."""
    scores = {
        name.removeprefix(f"{stage}_").removeprefix(f"{stage}/"): value if abs(value) < float("inf") else None
        for name, value in metrics.items()
    }
    return scores or None


def mark_stale(report: Report) -> None:
    """After a request, every figure describes a model or a graph that is gone."""
    for section in (report["validation"], report["test"], *(report["certificates"] or {}).values()):
        if section:
            section["stale"] = True


def check_certificates(report: Report, **digests: str) -> None:
    """Mark a certificate as stale if it names other digests than these."""
    for certificate in (report["certificates"] or {}).values():
        if any(certificate[name] != value for name, value in digests.items()):
            certificate["stale"] = True


def shareable(report: Report, include_uncovered: bool) -> Report:
    """The report for an export. Under privacy it is built from a list of what is safe, not of what is not."""
    if not report["privacy"] or include_uncovered:
        return report
    unlearning = report["unlearning"] and {name: report["unlearning"][name] for name in _PUBLIC_UNLEARNING}
    return new_report() | {"data": report["data"], "privacy": report["privacy"], "unlearning": unlearning}
