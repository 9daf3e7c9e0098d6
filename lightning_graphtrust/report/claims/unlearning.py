"""The claim of any way to forget, with its receipts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lightning_graphtrust.core.claim import Chart, Claim, Figure, Series, Table
from lightning_graphtrust.report import wording
from lightning_graphtrust.report.wording import counted, words

_PUBLIC = ("method", "num_shards", "partition", "repair", "aggregate", "seed", "private", "statement", "not_covered")
_FIGURES = ("num_shards", "active_shards", "requests", "balance", "fairness")
_OPERATIONS = ("update", "repartition", "refit")
_CHAIN = "A receipt names nobody. Each is signed and chained to the one before; `graphtrust verify` checks them."


def unlearning_claim(key: str, method: str, details: Mapping[str, Any]) -> Claim:
    """Under privacy only the settings are public: the requests and the shards' sizes are not."""
    settings = {name: details[name] for name in _PUBLIC if name in details}
    num_shards = details.get("num_shards")
    shards = counted(num_shards, "shards") if num_shards else "No shards"
    plan = ", ".join(f"{name} {words(details[name])}" for name in ("partition", "repair") if details.get(name))
    public = Claim(
        kind="unlearning",
        key=key,
        method=method,
        headline=shards,
        caption="a request retrains only those affected" if num_shards else "a request reaches the whole model",
        statement=details["statement"],
        not_covered=details.get("not_covered", ()),
        notes=[("Shards", f"{shards}, with {plan}.")] if num_shards else [],
        figures=[Figure("num_shards", num_shards, covered=True)] if num_shards else [],
        details=settings,
        covered=True,
    )
    if "requests" not in details:
        return public
    key_note = [("Public key", f"`{details['public_key']}`")] if details.get("public_key") else []
    return replace(
        public,
        headline=counted(details["requests"], "requests"),
        caption="carried out" + (f"; {details['active_shards']} of {shards} in service" if num_shards else ""),
        notes=[*public.notes, *details.get("notes", ()), *key_note],
        figures=[Figure(name, details[name], name in _PUBLIC) for name in _FIGURES if details.get(name) is not None],
        charts=[_balance(details["shard_sizes"])] if details.get("shard_sizes") else [],
        tables=[_receipts(details["receipts"], bool(num_shards))],
        details=details,
        alert="No shard is left, so this model can no longer predict."
        if num_shards and not details["active_shards"]
        else None,
        covered=False,
        public=public,
    )


def _balance(sizes: Sequence[int]) -> Chart:
    series = [Series("Size", list(enumerate(sizes)), "bars"), Series("Mean", [(0, sum(sizes) / len(sizes))], "level")]
    note = "A request retrains only the shards that saw the data, so even shards keep every request cheap."
    return Chart("shards", "Shard balance", "Shard", "Training examples", note, series, y_scale="number")


def _receipts(receipts: Sequence[Mapping[str, Any]], has_shards: bool) -> Table:
    rows = [
        [
            str(each["number"]),
            each["completed_at"],
            _subjects(each),
            wording.sentence_case(each["guarantee"]),
            *[wording.shards(each[name]) for name in ("shards_retrained", "shards_dropped")] * has_shards,
            each["signature"][:12],
        ]
        for each in receipts
    ]
    statements = dict.fromkeys((wording.sentence_case(each["guarantee"]), each["statement"]) for each in receipts)
    notes = [*statements, ("Checking", _CHAIN)] if receipts else [("None", "No request has been made.")]
    shard_columns = ("Shards retrained", "Shards dropped") * has_shards
    columns = ("No.", "Completed", "Request", "Outcome", *shard_columns, "Signature")
    return Table("Receipts", columns, rows, notes)


def _subjects(receipt: Mapping[str, Any]) -> str:
    """How many there were of each kind. Their keyed hashes stand for one node each, so no page shows them."""
    counts = Counter(subject.partition(":")[0] for subject in receipt["subjects"])
    names = {"feature": "feature rows", "corrected": "corrections", "restored": "restored feature rows"}
    named = ", ".join(counted(number, names.get(kind, f"{kind}s")) for kind, number in counts.items())
    return ": ".join(filter(None, [receipt["kind"] * (receipt["kind"] in _OPERATIONS), named]))
