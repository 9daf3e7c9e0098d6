"""What can be done to a stored model. Each operation changes the graph, and the learner follows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar

from lightning_graphtrust.errors import require
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.learner import Learner
from lightning_graphtrust.unlearning.shards import GIVEN
from lightning_graphtrust.unlearning.store import Document, Store
from lightning_graphtrust.unlearning.store.erasure import Erasure
from lightning_graphtrust.unlearning.store.graph import StoredGraph
from lightning_graphtrust.unlearning.store.merging import merged


@dataclass(frozen=True)
class Operation(ABC):
    """Its fields are its journal entry, so they are JSON values and hold no raw id.

    Attributes:
        binding: Whether it stays open, with nothing served, if it fails. Otherwise it is undone.
        afresh: Whether every shard starts anew. Such an operation is also undone if its process dies.
        subjects: What it forgets or corrects.
        commitments: By subject, a salted hash of its ids, which a proof opens.
        details: What it adds to its receipt's ``details``.
    """

    kind: ClassVar[str]
    binding: ClassVar[bool] = False
    afresh: ClassVar[bool] = False
    subjects: list[str] = field(default_factory=list, kw_only=True)
    commitments: dict[str, str] = field(default_factory=dict, kw_only=True)
    details: Document = field(default_factory=dict, kw_only=True)

    @abstractmethod
    def apply(self, graph: StoredGraph, learner: Learner, put: Callable[[bytes], str]) -> StoredGraph:
        """The graph afterwards, whose ``edits`` name the shards that are touched."""

    def entry(self) -> Document:
        return {"kind": self.kind, **vars(self)}

    @staticmethod
    def resume(journal: Document, store: Store) -> Operation | None:
        """The operation of a journal that a dead process left, or None if it is to be undone."""
        shared = {name: journal[name] for name in ("subjects", "commitments", "details") if name in journal}
        if journal["kind"] == Update.kind and (store.objects / journal["rows"]).exists():
            return Update(journal["rows"], **shared)
        return Forget(journal["erasure"], **shared) if journal["kind"] == Forget.kind else None


@dataclass(frozen=True)
class Forget(Operation):
    """``erasure`` has the fields of an :class:`Erasure`."""

    kind = "forget"
    binding = True
    erasure: Document

    def apply(self, graph: StoredGraph, learner: Learner, put: Callable[[bytes], str]) -> StoredGraph:
        Erasure(*(self.erasure[name] for name in ("nodes", "features", "edges"))).apply(graph)
        return graph


@dataclass(frozen=True)
class Update(Operation):
    """``rows`` names an object with the new and the corrected nodes and edges, which the commit deletes."""

    kind = "update"
    rows: str

    def apply(self, graph: StoredGraph, learner: Learner, put: Callable[[bytes], str]) -> StoredGraph:
        whole, plan = merged(graph.whole(), codec.decode_graph(graph.read(self.rows))), graph.plan
        assignment = None
        if plan.data_driven:  # Partitioning again would move nodes, and retrain every shard. Newcomers are hashed.
            assignment = dict(zip(whole.ids, plan.assign(whole.ids).tolist(), strict=True)) | graph.assignment()
        return StoredGraph.cut(whole, plan, assignment, graph.read, put).compared_with(graph)


@dataclass(frozen=True)
class Refit(Operation):
    """The first fit of a store that takes over another's deletions, which have been applied to its graph."""

    kind = "refit"
    afresh = True

    def apply(self, graph: StoredGraph, learner: Learner, put: Callable[[bytes], str]) -> StoredGraph:
        return graph


@dataclass(frozen=True)
class Repartition(Operation):
    """``plan`` has the fields of the ``ShardPlan`` that change."""

    kind = "repartition"
    afresh = True
    plan: Document

    def apply(self, graph: StoredGraph, learner: Learner, put: Callable[[bytes], str]) -> StoredGraph:
        require(
            not learner.private,
            "A private store cannot be repartitioned: each shard's ledger holds for its own nodes only.",
        )
        plan, whole = replace(graph.plan, **self.plan), graph.in_order()
        require(plan.partition != GIVEN, "These shards were assigned by hand. Name the partition to use.")
        return StoredGraph.cut(whole, plan, learner.assign(whole, plan), graph.read, put)
