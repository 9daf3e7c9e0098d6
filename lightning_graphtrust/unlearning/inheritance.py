"""Carrying one store's deletions over to a new fit, so that it brings neither forgotten data nor old values back."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import take_rows
from lightning_graphtrust.core.graph.features import hash_rows
from lightning_graphtrust.core.provenance import Provenance
from lightning_graphtrust.core.text import id_key
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.unlearning.operations import Refit
from lightning_graphtrust.unlearning.store import Document, Store
from lightning_graphtrust.unlearning.store.graph import StoredGraph
from lightning_graphtrust.unlearning.store.journal import Journal
from lightning_graphtrust.unlearning.store.tags import subjects_of, with_subjects
from lightning_graphtrust.unlearning.tombstones import Tombstones


@dataclass(frozen=True)
class Inheritance:
    """What a new store takes over.

    Attributes:
        history: The earlier store's receipts, with those that it has lost or not yet written.
        updated: Its graph if it has had an update, which the source may lack.
        is_behind: Whether it has lost a correction, so that ``updated`` cannot vouch for any.
        is_corrected: Whether the user declares that the new data has every correction.
    """

    tombstones: Tombstones
    history: list[Document]
    updated: Graph | None
    is_behind: bool
    is_corrected: bool
    public_key: str
    node_key: bytes = field(repr=False)

    @classmethod
    def read(cls, store: Store, recorded: Sequence[Document] = (), is_corrected: bool = False) -> Inheritance | None:
        """None if there is nothing to take over. ``recorded`` receipts count even if the store was rolled back."""
        with store.locked():
            manifest, journal = store.manifest(), Journal.left_in(store)
            numbers = [number for number in range(1, manifest["requests"] + 1) if store.receipt_path(number).exists()]
            receipts = [store.receipt(number).to_dict() for number in numbers]
            held = {receipt["signature"] for receipt in receipts}
            lost = [receipt for receipt in recorded if receipt["signature"] not in held]
            is_due = journal and (journal.content["kind"] == "forget" or journal.number == manifest["requests"])
            history = [*receipts, *lost, *([journal.content] if journal and is_due else [])]
            has_updates = any(each["kind"] in ("update", "refit") for each in history)
            updated = StoredGraph.of(manifest, store.get).in_order() if has_updates else None
        done = manifest["tombstones"]
        for each in history[len(receipts) :]:
            done = with_subjects(done, each["subjects"], 1)
        if not done and updated is None:
            return None
        tombstones = replace(Tombstones.of(manifest, store.tag), subjects=frozenset(done))
        is_behind = bool(_corrected(lost) or _corrects_edges(lost))
        return cls(tombstones, history, updated, is_behind, is_corrected, store.public_key, store.node_key)

    @property
    def last_receipt(self) -> str | None:
        """The signature that the new store's first receipt follows."""
        return next((each["signature"] for each in reversed(self.history) if "completed_at" in each), None)

    def applied(self, graph: Graph, provenance: Provenance) -> tuple[Graph, Refit]:
        """The graph without what was forgotten, and the operation that the new store's first receipt describes."""
        kinds = {subject.partition(":")[0] for subject in self.tombstones.subjects}
        require(
            kinds <= {"graph"} if graph.is_collection else "graph" not in kinds,
            "One of the two stores is of whole graphs and the other of nodes, so its deletions cannot be carried over.",
        )
        rest = self.tombstones.erase(graph, provenance, strict=True)
        corrected, details = _corrected(self.history), dict[str, Any](earlier_public_key=self.public_key)
        details["forgotten_nodes_left_out"] = len(set(graph.ids)) - len(set(rest.ids))
        details["forgotten_edges_left_out"] = graph.num_edges - rest.num_edges
        if self.updated is not None and not graph.is_collection:
            self._compare(self.updated, rest, corrected)
        if _corrects_edges(self.history):  # So that a fit from the new store is checked as well.
            details["edges_corrected"] = _corrects_edges(self.history)
        subjects = self.tombstones.subjects | corrected
        commitments = {s: c for each in self.history for s, c in each.get("commitments", {}).items() if s in subjects}
        return rest, Refit(subjects=sorted(subjects), commitments=commitments, details=details)

    def _compare(self, stored: Graph, source: Graph, corrected: Collection[str]) -> None:
        """The old values are gone, so any value but the stored one may be an old one."""
        then, now = (self._records(graph, corrected) for graph in (stored, source))
        differing = [key[0] for key in now.keys() & then.keys() if now[key] != then[key] or self.is_behind]
        require(
            self.is_corrected or not differing,
            f"The earlier store has corrected records, and for {min(differing, default='')!r} this data has other "
            "values, which may be the old ones. Put the corrections into the source. If they are there, or have been "
            "superseded, say so with --unlearning.source_is_corrected true.",
        )
        missing = set(map(id_key, stored.ids)) - set(map(id_key, source.ids))
        if count := sum(not self.tombstones.covers(node) for node in missing):
            warn(f"This data lacks {count} node(s) that the earlier store holds, such as those that an update added.")

    def _records(self, graph: Graph, corrected: Collection[str]) -> dict[tuple[Any, ...], Any]:
        """By id and snapshot, the features and label of each corrected node, and any edge's attributes."""
        snapshots = graph.tensor("snapshot").tolist() if "snapshot" in graph.nodes else [0] * graph.num_nodes
        keys = list(zip(map(id_key, graph.ids), snapshots, strict=True))
        tag = self.tombstones.tag
        rows = [
            row for row, key in enumerate(keys) if corrected and subjects_of(tag, "corrected", key[0])[0] in corrected
        ]
        columns = (take_rows(graph.nodes[name], torch.tensor(rows, dtype=torch.long)) for name in ("x", "y"))
        records: dict[tuple[Any, ...], Any] = dict(zip(map(keys.__getitem__, rows), _values(columns), strict=True))
        if _corrects_edges(self.history) and graph.edges:
            ends = ((*keys[source], *keys[target]) for source, target in graph.edge_index.T.tolist())
            records |= zip(ends, _values(graph.edges[name] for name in sorted(graph.edges)), strict=True)
        return records


def _values(columns: Any) -> list[tuple[Any, ...]]:
    return list(zip(*(hash_rows(c).tolist() if isinstance(c, torch.Tensor) else c for c in columns), strict=True))


def _corrected(receipts: Sequence[Document]) -> set[str]:
    """Restored features count too: the forgotten ones must not return in their place."""
    subjects = (subject.partition(":") for receipt in receipts for subject in receipt["subjects"])
    return {f"corrected:{tag}" for kind, _, tag in subjects if kind in ("corrected", "restored")}


def _corrects_edges(receipts: Sequence[Document]) -> int:
    return sum((receipt.get("details") or {}).get("edges_corrected", 0) for receipt in receipts)
