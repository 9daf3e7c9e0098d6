"""Reading a ``report.json`` of format 1, which held sections but no claims and no digests."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_graphtrust.core import registry
from lightning_graphtrust.report.builder import Report, outdated
from lightning_graphtrust.report.claims import certificate_claim, privacy_claim, unlearning_claim
from lightning_graphtrust.report.claims.scores import audit_claim, scores_claim
from lightning_graphtrust.report.wording import counted, percent


def from_format_1(stored: Mapping[str, Any]) -> Report:
    """The claims are bound to no weights yet: see :meth:`Report.bind`."""
    claims = []
    for kind in ("validation", "test"):
        if section := stored.get(kind):
            metrics = {name: value for name, value in section.items() if not isinstance(value, bool)}
            safe = kind == "validation" and not section.get("outside_epsilon")
            claims.append(
                (section, scores_claim(kind, metrics, metrics if safe else ["accuracy_without_training_nodes"]))
            )
    for key, make in (("privacy", privacy_claim), ("unlearning", unlearning_claim)):
        if section := stored.get(key):
            claims.append((section, make(key, registry.entry(key).title, section)))
    for key, section in (stored.get("certificates") or {}).items():
        claims.append((section, certificate_claim(key, registry.entry(key).title, _described(key, section) | section)))
    claims += [(section, audit_claim(key, section)) for key, section in (stored.get("audit") or {}).items() if section]
    report = Report(stored["data"], stored.get("graph"), version=stored.get("version", ""))
    report.claims = [outdated(claim) if section.get("stale") else claim for section, claim in claims]
    return report


def _described(key: str, certificate: Mapping[str, Any]) -> dict[str, Any]:
    """The keys with which a certificate now describes itself."""
    settings, unit = certificate["settings"], certificate["radius_unit"]
    if key != "pagerank":
        abstains = f"The vote abstains on {percent(certificate['abstained'])} of the test set, which counts as wrong."
        return {"notes": [("Note", abstains)] * bool(certificate["abstained"])}
    radius, total = settings["strength"] if unit == "attack_strength" else 1, settings.get("global_budget")
    threat = counted(radius, unit) + ("" if total is None else f", up to {counted(total, 'flips')} in all")
    unchanged = f"This budget allows {percent(certificate['no_flip_share'])} of the nodes no change at all."
    attacker = {name: settings.get(name) for name in ("threat", "global_budget", "both_directions")}
    return {
        "headline": {"radius": radius, "threat": threat},
        "notes": [("Note", unchanged)] * bool(certificate["no_flip_share"]),
        "threat": attacker | {"fixed_edges_digest": certificate["fixed_edges_digest"]},
    }


def certificate_arguments(key: str, report: Report, fixed_edges: Path) -> dict[str, Any]:
    """The arguments of a certificate's last run, for which format 1 kept only the settings in its report."""
    section = report["certificates"][key]
    arguments = dict(section["settings"])
    if key == "smoothing" and report.config.get("smoothing.seed") is None:
        arguments.pop("seed", None)  # That was the run's public seed, and nobody's choice.
    if key == "pagerank" and "fixed" not in arguments:  # They were given as a list.
        arguments["fixed"] = str(fixed_edges)
    return arguments
