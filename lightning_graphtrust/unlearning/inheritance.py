"""Carrying one store's deletions over to a new fit, so that it brings neither forgotten data nor old values back."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import torch

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import Column, take_columns
from lightning_graphtrust.core.graph.features import differing_rows
from lightning_graphtrust.core.provenance import Provenance
from lightning_graphtrust.core.text import id_key
from lightning_graphtrust.errors import require
from lightning_graphtrust.unlearning.operations import Refit
from lightning_graphtrust.unlearning.store import Document, Store
from lightning_graphtrust.unlearning.store.graph import StoredGraph
from lightning_graphtrust.unlearning.store.journal import Journal
from lightning_graphtrust.unlearning.store.tags import subjects_of, with_subjects
from lightning_graphtrust.unlearning.tombstones import Tombstones, erase

_ADDED = ("nodes_added", "edges_added")
Key = tuple[Any, ...]  # A node's id and snapshot, or those of an edge's two ends.
Table = tuple[dict[Key, int], dict[str, Column]]  # Some records' rows, and all columns.


@dataclass(frozen=True)
class Inheritance:
    """What a new store takes over.

    Attributes:
        history: The earlier store's receipts, with those that it has lost or not yet written.
        updated: Its graph if it has had an update, which the source may lack.
        is_behind: Whether it has lost a correction, so that ``updated`` cannot vouch for any.
        has_lost_additions: Whether it has lost an update that added nodes or edges, which ``updated`` then lacks.
        is_corrected: Whether the user declares that the new data has every correction and addition that is wanted.
    """

    tombstones: Tombstones
    history: list[Document]
    updated: Graph | None
    is_behind: bool
    has_lost_additions: bool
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
            require(
                not journal or is_due or journal.content["kind"] != "update" or is_corrected,
                f"An update of {store.path} was cut off, and this data may lack it. Open that store, as `graphtrust "
                "verify` does, to complete the update.",
            )
            history = [*receipts, *lost, *([journal.content] if journal and is_due else [])]
            has_updates = any(each["kind"] in ("update", "refit") for each in history)
            updated = StoredGraph.of(manifest, store.get).in_order() if has_updates else None
        done = manifest["tombstones"]
        for each in history[len(receipts) :]:
            done = with_subjects(done, each["subjects"], 1)
        if not done and updated is None:
            return None
        tombstones = replace(Tombstones.of(manifest, store.tag), subjects=frozenset(done))
        is_behind = bool(_corrected(lost) or _total(lost, "edges_corrected"))
        has_lost = bool(_total(lost, "nodes_added") or _total(lost, "edges_added"))
        return cls(tombstones, history, updated, is_behind, has_lost, is_corrected, store.public_key, store.node_key)

    @property
    def last_receipt(self) -> str | None:
        """The signature that the new store's first receipt follows."""
        return next((each["signature"] for each in reversed(self.history) if "completed_at" in each), None)

    @property
    def _is_chained(self) -> bool:
        """Whether the earlier store is itself of a new fit, whose data may have lacked corrected rows or columns."""
        return any(each["kind"] == "refit" for each in self.history)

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
        if self.updated is not None and not graph.is_collection and not self.is_corrected:
            self._require_corrections(self.updated, rest, corrected)
            self._require_additions(self.updated, rest)
        # So that a fit from the new store is checked as well.
        carried = {f"{name}_earlier": self._added(name) * (not self.is_corrected) for name in _ADDED}
        carried["edges_corrected"] = _total(self.history, "edges_corrected")
        carried["edges_unvouched"] = _total(self.history, "edges_unvouched")
        if self.is_corrected and self.updated is not None and carried["edges_corrected"]:  # Otherwise none is missing.
            carried["edges_unvouched"] += len(self._missing_edges(self.updated, rest))
        details |= {name: count for name, count in carried.items() if count}
        subjects = self.tombstones.subjects | corrected
        commitments = {s: c for each in self.history for s, c in each.get("commitments", {}).items() if s in subjects}
        return rest, Refit(subjects=sorted(subjects), commitments=commitments, details=details)

    def _require_corrections(self, stored: Graph, source: Graph, corrected: Collection[str]) -> None:
        """The old values are gone, so any value but the stored one may be an old one."""

        def nodes(graph: Graph) -> Table:
            rows = enumerate(_keys(graph) if corrected else ())
            tag = self.tombstones.tag
            return {key: row for row, key in rows if subjects_of(tag, "corrected", key[0])[0] in corrected}, graph.nodes

        def edges(graph: Graph) -> Table:
            return {key: row for row, key in enumerate(_edge_keys(graph))}, graph.edges

        differing = self._differing(nodes(stored), nodes(source), has_gaps=self._is_chained)
        if _total(self.history, "edges_corrected"):
            has_gaps = bool(_total(self.history, "edges_unvouched"))
            differing += self._differing(edges(stored), edges(source), has_gaps)
        require(
            not differing,
            f"The earlier store has corrected records, and for {min(differing, default='')!r} this data has other "
            "values, which may be the old ones. Put the corrections into the source. If they are there, or have been "
            "superseded, say so with --unlearning.source_is_corrected true.",
        )

    def _require_additions(self, stored: Graph, source: Graph) -> None:
        """Added nodes are the store's last rows until a new fit. Then, like added edges, they may be any."""
        way_out = "If the source is as you want it, say so with --unlearning.source_is_corrected true."
        require(
            not self.has_lost_additions,
            f"The earlier store has lost an update that added nodes or edges, so this data may lack them. {way_out}",
        )
        newest = None if _total(self.history, "nodes_added_earlier") else self._added("nodes_added")
        present, added = set(_keys(source)), _keys(stored)[::-1][:newest]
        nodes = [key[0] for key in added if key not in present and not self.tombstones.covers(key[0])]
        require(
            not nodes,
            f"Updates added nodes to the earlier store, and this data lacks {len(nodes)} that may be such, like "
            f"{min(nodes, default='')!r}. Put them into the source. {way_out}",
        )
        if self._added("edges_added") or _total(self.history, "edges_corrected"):
            edges = self._missing_edges(stored, source)
            require(
                not edges,
                f"Updates changed edges of the earlier store, and this data lacks {len(edges)} of its edges, such as "
                f"{min(edges, default='')!r}. Put them into the source, or forget them there. {way_out}",
            )

    def _missing_edges(self, stored: Graph, source: Graph) -> list[Key]:
        kept, _ = erase(stored, self.tombstones.tag, self.tombstones.subjects)  # A request may be outstanding.
        return [key[::2] for key in set(_edge_keys(kept)) - set(_edge_keys(source))]

    def _added(self, detail: str) -> int:
        return _total(self.history, detail) + _total(self.history, f"{detail}_earlier")

    def _differing(self, stored: Table, source: Table, has_gaps: bool) -> list[str]:
        """The ids of the source's records that the store cannot vouch for.

        With ``has_gaps`` a fit may have left out corrected records, so those that the store lacks count too.
        """
        (then, old), (now, new) = stored, source
        shared, names = list(now.keys() & then.keys()), (old.keys() & new.keys()) - {"node_id", "n_id"}
        before, after = (
            take_columns({name: columns[name] for name in names}, torch.tensor([rows[key] for key in shared]).long())
            for rows, columns in (stored, source)
        )
        has_returned = self._is_chained and bool(new.keys() - old.keys() - {"node_id", "n_id"})
        differs = differing_rows(before, after, len(shared)) | self.is_behind | has_returned
        unknown = now.keys() - then.keys() if has_gaps else ()
        return [key[0] for key in (*compress(shared, differs.tolist()), *unknown)]


def _keys(graph: Graph) -> list[Key]:
    snapshots = graph.tensor("snapshot").tolist() if "snapshot" in graph.nodes else [0] * graph.num_nodes
    return list(zip(map(id_key, graph.ids), snapshots, strict=True))


def _edge_keys(graph: Graph) -> list[Key]:
    keys = _keys(graph)
    return [(*keys[source], *keys[target]) for source, target in graph.edge_index.T.tolist()]


def _corrected(receipts: Sequence[Document]) -> set[str]:
    """Restored features count too: the forgotten ones must not return in their place."""
    subjects = (subject.partition(":") for receipt in receipts for subject in receipt["subjects"])
    return {f"corrected:{tag}" for kind, _, tag in subjects if kind in ("corrected", "restored")}


def _total(receipts: Sequence[Document], detail: str) -> int:
    return sum((receipt.get("details") or {}).get(detail, 0) for receipt in receipts)
