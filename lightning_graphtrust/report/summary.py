"""The closing summary in the terminal."""

import shutil
import textwrap
from typing import Any

from lightning_graphtrust.report.document import Report

_LABEL_WIDTH = 12
_RADII_SHOWN = 6


def summarise(report: Report) -> str:
    rows: list[tuple[str, str]] = []
    if graph := report["graph"]:
        rows.append(("Data", f"{report['data']['name']}: {graph['nodes']:,} nodes, {graph['edges']:,} directed edges"))
    rows += [(name.capitalize(), _scores(report[name])) for name in ("validation", "test") if report[name]]
    if privacy := report["privacy"]:
        cap = f" Retraining and resuming stop at ε = {privacy['max_epsilon']:g}." if privacy["max_epsilon"] else ""
        rows.append(("Private", privacy["statement"] + cap))
        rows.append(("", "The scores, certificates and counts shown here, and the run directory, are outside ε."))
    for certificate in (report["certificates"] or {}).values():
        rows += _certificate(certificate)
    if unlearning := report["unlearning"]:
        shards = f"{unlearning['active_shards']} of {unlearning['num_shards']} shards serve"
        rows.append(("Forgets", f"{shards}; {unlearning['requests']} request(s) so far. {unlearning['statement']}"))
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
            text,
            width,
            initial_indent=label.ljust(_LABEL_WIDTH),
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in rows
    )


def _scores(section: dict[str, Any]) -> str:
    text = ", ".join(f"{name} {value:.3f}" for name, value in section.items() if isinstance(value, float))
    return f"{text} (from before the last request)" if section.get("stale") else text


def _certificate(certificate: dict[str, Any]) -> list[tuple[str, str]]:
    if certificate["stale"]:
        return [("Certified", "Stale: the model or its graph has changed. Run `graphtrust certify` again.")]
    rows = [("Certified", certificate["statement"])]
    for kind, curves in certificate["curves"].items():
        points = list(curves["certified_accuracy"].items())
        stride = -(-len(points) // _RADII_SHOWN)
        shown = ", ".join(f"{share:.3f} at {radius}" for radius, share in points[::stride])
        rows.append(("", f"Accuracy by {kind.replace('_', ' ')}: {shown}"))
    return [*rows, ("", f"The vote abstains on {certificate['abstained']:.1%} of the test nodes.")]
