"""Carrying one store's deletions over to a new fit, so that it does not bring the forgotten data back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.provenance import Provenance
from lightning_graphtrust.errors import require
from lightning_graphtrust.unlearning.operations import Refit
from lightning_graphtrust.unlearning.store import Document, Store
from lightning_graphtrust.unlearning.store.journal import Journal
from lightning_graphtrust.unlearning.store.tags import with_subjects
from lightning_graphtrust.unlearning.tombstones import Tombstones


@dataclass(frozen=True)
class Inheritance:
    """What a new store takes over.

    Attributes:
        last_receipt: The signature of the earlier store's, which the new store's first receipt follows.
        commitments: Those of the earlier receipts, so that proofs bind the same ids.
    """

    tombstones: Tombstones
    commitments: dict[str, str]
    last_receipt: str | None
    public_key: str
    node_key: bytes = field(repr=False)

    @classmethod
    def read(cls, store: Store, recorded: Sequence[Document] = ()) -> Inheritance:
        """With a request that is still open, and with those ``recorded`` receipts that a rolled-back store lacks."""
        with store.locked():
            manifest, journal = store.manifest(), Journal.left_in(store)
            numbers = [number for number in range(1, manifest["requests"] + 1) if store.receipt_path(number).exists()]
            receipts = [store.receipt(number).to_dict() for number in numbers]
        held = {receipt["signature"] for receipt in receipts}
        lost = [receipt for receipt in recorded if receipt["signature"] not in held]
        unfinished = [journal.content] if journal and journal.content["kind"] == "forget" else []
        done = manifest["tombstones"]
        for each in (*lost, *unfinished):
            done = with_subjects(done, each["subjects"], 1)
        commitments = {s: c for each in (*receipts, *lost, *unfinished) for s, c in each.get("commitments", {}).items()}
        return cls(
            replace(Tombstones.of(manifest, store.tag), subjects=frozenset(done)),
            {subject: each for subject, each in commitments.items() if subject in done},
            (lost or receipts or [{"signature": None}])[-1]["signature"],
            store.public_key,
            store.node_key,
        )

    def applied(self, graph: Graph, provenance: Provenance) -> tuple[Graph, Refit]:
        """The graph without what was forgotten, and the operation that the new store's first receipt describes."""
        kinds = {subject.partition(":")[0] for subject in self.tombstones.subjects}
        require(
            kinds <= {"graph"} if graph.is_collection else "graph" not in kinds,
            "One of the two stores is of whole graphs and the other of nodes, so its deletions cannot be carried over.",
        )
        rest = self.tombstones.erase(graph, provenance, strict=True)
        details = {
            "earlier_public_key": self.public_key,
            "forgotten_nodes_left_out": len(set(graph.ids)) - len(set(rest.ids)),
            "forgotten_edges_left_out": graph.num_edges - rest.num_edges,
        }
        return rest, Refit(subjects=sorted(self.tombstones.subjects), commitments=self.commitments, details=details)
