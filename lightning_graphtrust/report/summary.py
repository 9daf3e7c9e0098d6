"""The closing summary in the terminal."""

import shutil
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_graphtrust.core.claim import Claim
from lightning_graphtrust.core.text import printable
from lightning_graphtrust.report import wording
from lightning_graphtrust.report.builder import Report
from lightning_graphtrust.report.comparison import Comparison
from lightning_graphtrust.report.wording import counted, words

_LABEL_WIDTH = 12
_SCORES_SHOWN = 3
_IDS_SHOWN = 50


def summarise(report: Report) -> str:
    """A line or two for each claim, with its figure. The statements are left to the page."""
    rows: list[tuple[str, str]] = []
    if report.data and (graph := report.graph):
        rows.append(("Data", f"{report.data['name']}: {graph['nodes']:,} nodes, {graph['edges']:,} directed edges"))
    for claim in report.claims:
        label = wording.TITLES.get(claim.kind, claim.kind.capitalize())
        if claim.stale:
            rows.append((label, f"Stale ({claim.method}). {wording.stale_notice(claim.kind)}"))
        else:
            rows.append((label, _line(claim) + " (outside ε)" * (report.private and not claim.covered)))
            rows += [("", text) for text in (claim.aside, claim.alert) if text]
    return table(rows)


def _line(claim: Claim) -> str:
    if claim.kind not in ("validation", "test"):
        return f"{claim.method}: {claim.headline} {claim.caption}"
    # The page has them all. The references, and the accuracies that stand beside the main one, have their own line.
    main = [each for each in claim.figures if words(each.name) == claim.method]
    own = (each for each in claim.figures if each.name in claim.details and each not in main)
    others = sorted(
        (each for each in own if not each.name.startswith("accuracy_")), key=lambda each: each.name == "loss"
    )
    figures = [*main, *others][:_SCORES_SHOWN]
    return ", ".join(f"{words(each.name)} {each.value:.3f}" for each in figures)


def summarise_comparison(compared: Comparison) -> str:
    rows = []
    for run in compared["runs"]:
        figures = ["not private" if run["epsilon"] is None else f"ε = {wording.epsilon(run['epsilon'])}"]
        named = {compared["score"]: run["accuracy"], "certified_accuracy": run["certified_accuracy"]}
        figures += [f"{words(name)} {value:.3f}" for name, value in named.items() if value is not None]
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


def describe_details(heading: str, details: Mapping[str, Any]) -> str:
    counts = (f"{words(name)}: {value:,}" for name, value in details.items() if isinstance(value, int))
    return table([("Forgotten", f"{heading}; {', '.join(counts)}")])


def describe_dry_run(operation: str, shards: Sequence[int], total: int | None) -> str:
    effect = "change the model" if shards else "leave the model as it is"
    if total:
        which = wording.shards(shards).partition(" ")[2]
        effect = f"retrain {len(shards)} of {total} shards {which}".strip()
    return f"This {operation} would {effect}. Nothing has been changed."


def describe_receipt(receipt: dict[str, Any]) -> str:
    retrained, dropped = (wording.shards(receipt[key]) for key in ("shards_retrained", "shards_dropped"))
    return table(
        [
            ("Receipt", f"number {receipt['number']}, completed {receipt['completed_at']}"),
            ("Model", "changed" if receipt["shards_retrained"] else "unchanged")
            if receipt["partition"] == "none"
            else ("Shards", f"retrained: {retrained}; dropped: {dropped}"),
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
