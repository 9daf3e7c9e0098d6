"""The closing summary in the terminal."""

import shutil
import textwrap
from collections.abc import Mapping
from typing import Any

from lightning_graphtrust.core.text import printable
from lightning_graphtrust.report import document, wording
from lightning_graphtrust.report.comparison import Comparison
from lightning_graphtrust.report.document import Report
from lightning_graphtrust.report.wording import counted, words

_LABEL_WIDTH = 12
_RADII_SHOWN = 6
_IDS_SHOWN = 50


def summarise(report: Report) -> str:
    rows: list[tuple[str, str]] = []
    if graph := report["graph"]:
        rows.append(("Data", f"{report['data']['name']}: {graph['nodes']:,} nodes, {graph['edges']:,} directed edges"))
    rows += [(name.capitalize(), _scores(report[name])) for name in ("validation", "test") if report[name]]
    if privacy := report["privacy"]:
        cap = f" Retraining and resuming stop at ε = {privacy['max_epsilon']:g}." if privacy["max_epsilon"] else ""
        rows.append(("Private", privacy["statement"] + cap))
        rows.append(("", "The scores, certificates and counts shown here, and the run directory, are outside ε."))
    for role, certificate in (report["certificates"] or {}).items():
        rows += _certificate(role, certificate)
    if unlearning := report["unlearning"]:
        shards = f"{unlearning['active_shards']} of {unlearning['num_shards']} shards serve"
        rows.append(
            ("Forgets", f"{shards}; {counted(unlearning['requests'], 'requests')} so far. {unlearning['statement']}")
        )
    for name in ("privacy", "unlearning"):
        if audit := document.audit_of(report, name):
            stale = f"Stale: the model has changed since its {name} was audited. Run `graphtrust audit` again."
            rows.append(("Audit", stale if audit["stale"] else audit["statement"]))
    return table(rows)


def summarise_comparison(compared: Comparison) -> str:
    rows = []
    for run in compared["runs"]:
        figures = ["not private" if run["epsilon"] is None else f"ε = {wording.epsilon(run['epsilon'])}"]
        figures += [
            f"{words(key)} {run[key]:.3f}" for key in ("accuracy", "certified_accuracy") if run[key] is not None
        ]
        figures += ["stale"] * run["stale"] + ["on the front"] * run["on_front"]
        rows.append((f"Run {run['number']}", f"{run['name']}: {', '.join(figures)}"))
    if unit := compared["radius_unit"]:
        rows.append(("", f"Certified accuracy is against {counted(compared['radius'], unit)}."))
    sweep = compared.get("sweep") or {}
    rows += [("Failed", f"{trial['name']}: {trial['reason']}") for trial in sweep.get("failed", ())]
    if best := sweep.get("best"):
        rows.append(("Best", f"{best['name']}, with {best['metric']} {best['value']:.4g}"))
    if compared["composed"]:
        rows.append(("Private", compared["composed"]["statement"]))
    return table(rows)


def describe_request(request: Mapping[str, Any]) -> str:
    """The ids as they were given. They are shown beside the receipt, which stores only their keyed hashes."""
    rows = []
    for kind, subjects in request.items():
        names = [" – ".join(each) if kind == "edges" else each for each in subjects[:_IDS_SHOWN]]
        more = f" and {len(subjects) - len(names):,} more" * (len(subjects) > len(names))
        rows += [(kind.capitalize(), ", ".join(names) + more)] * bool(names)
    return table(rows)


def describe_receipt(receipt: dict[str, Any]) -> str:
    def shards(key: str) -> str:
        return ", ".join(map(str, receipt[key])) or "none"

    return table(
        [
            ("Receipt", f"number {receipt['number']}, completed {receipt['completed_at']}"),
            ("Shards", f"retrained: {shards('shards_retrained')}; dropped: {shards('shards_dropped')}"),
            ("Guarantee", f"{receipt['guarantee']}. {receipt['statement']}"),
            ("Not reached", "; ".join(receipt["outside_our_control"])),
        ]
    )


def table(rows: list[tuple[str, str]]) -> str:
    width = max(60, min(shutil.get_terminal_size((110, 0)).columns, 110))
    indent = " " * _LABEL_WIDTH
    return "\n".join(
        textwrap.fill(
            printable(text),
            width,
            initial_indent=label.ljust(_LABEL_WIDTH),
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in rows
    )


def _scores(section: dict[str, Any]) -> str:
    text = ", ".join(f"{name} {value:.3f}" for name, value in document.scores(section).items())
    return f"{text} (from before the last request)" if section.get("stale") else text


def _certificate(role: str, certificate: dict[str, Any]) -> list[tuple[str, str]]:
    if certificate["stale"]:
        return [("Certified", f"Stale ({role}): the model or its graph has changed. Run `graphtrust certify` again.")]
    rows = [("Certified", certificate["statement"])]
    for kind, curves in document.curves_of(certificate).items():
        rows.append(("", f"Accuracy by {words(kind)}: {_curve(curves['certified_accuracy'])}"))
    if requested := certificate.get("requested"):
        rows.append(("", f"Accuracy at {wording.budget(requested['budget'])}: {requested['certified_accuracy']:.3f}"))
    rows += [("", caveat) for caveat in wording.caveats(role, certificate)]
    if collective := certificate.get("collective"):
        rows.append(("Collective", collective["statement"]))
        for name, key in (("Together", "certified_ratio"), ("Separately", "naive_ratio")):
            curve = _curve(dict(zip(collective["budgets"], collective[key], strict=True)))
            rows.append(("", f"{name}, certified by {words(collective['unit'])}: {curve}"))
    if attack := certificate.get("attack"):
        rows.append(("Attack", attack["statement"]))
        rows.append(("", f"Accuracy by {words(attack['unit'])}: {_curve(attack['accuracy'])}"))
    if baseline := certificate.get("baseline"):
        rows.append(("Baseline", f"Accuracy {baseline['accuracy']:.3f}. {baseline['statement']}"))
    return rows


def _curve(curve: Mapping[Any, float]) -> str:
    points = wording.points(curve)
    stride = -(-len(points) // _RADII_SHOWN)
    return ", ".join(f"{share:.3f} at {radius:g}" for radius, share in points[::stride])
