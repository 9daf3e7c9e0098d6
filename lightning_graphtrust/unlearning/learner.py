"""What a store asks of the method that trains its model, whether that has many shards or none."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from torch import Tensor, nn

from lightning_graphtrust.core.files import TEMPORARY_SUFFIX, cache_folder
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.unlearning.environment import software
from lightning_graphtrust.unlearning.partition import Assignment
from lightning_graphtrust.unlearning.shards import ShardPlan
from lightning_graphtrust.unlearning.store import Document, Store
from lightning_graphtrust.unlearning.store.graph import StoredGraph
from lightning_graphtrust.unlearning.store.receipts import Promise

T = TypeVar("T")
UNTRAINED: Document = {"fingerprint": None, "objects": {}, "class_counts": None, "ledger": [], "dropped": False}


class TrainingFailure(GraphTrustError):
    """The module's own training failed."""


@dataclass(frozen=True)
class Change:
    """What a learner is given, on rank 0 and under the store's lock.

    Attributes:
        kind: fit, forget, update, repartition or verify.
        graph: The graph after the operation. Its ``edits`` say what has changed.
        entries: Each shard's stored state, with what an interrupted attempt at this operation has noted. An entry's
            ``objects`` name its files by purpose, and are empty if it does not serve.
        read: Gives an object by its name. The old ones stay until the commit.
        put: Stores an object, and gives its name.
        note: Journals entries by shard number, so that they outlast a crash.
        before: The graph before the operation.
        number: The operation's place in the store's history, or 0 for the fit.
        drop_failed: Whether to give up a shard that cannot be trained.
    """

    kind: str
    graph: StoredGraph
    entries: list[Document]
    read: Callable[[str], bytes]
    put: Callable[[bytes], str]
    note: Callable[[dict[int, Document]], None] = lambda _: None
    before: StoredGraph | None = None
    number: int = 0
    ranks: Ranks = field(default_factory=Ranks)
    progress: bool = False
    drop_failed: bool = False


class Learner(ABC):
    """Keeps a store's entries equal to a fit on its graph. One without shards has a single entry.

    Attributes:
        recipe: All that a later process needs, besides the module, to train in the same way, as JSON values.
        initial_weights: Weights that the user has declared independent of the data, which the store keeps.
    """

    logits_fn: Any = None
    private = False
    initial_weights: Mapping[str, Tensor] | None = None

    def __init__(self, recipe: Document) -> None:
        self.recipe, self.task = recipe, Task(**recipe["predictor"]["task"])
        self.num_classes, self.has_shards = self.task.num_outputs, "learner" not in recipe

    @abstractmethod
    def learn(self, change: Change) -> list[Document]:
        """All entries, brought up to date."""

    @abstractmethod
    def replay(self, change: Change) -> Iterator[tuple[int, Document]]:
        """By shard number, the entries of a fresh fit. Private weights cannot be replayed, and stay as they are."""

    @abstractmethod
    def member(self, weights: Mapping[str, Tensor]) -> nn.Module:
        """The module that serves an entry's ``weights``."""

    def affected(self, change: Change) -> list[int]:
        """The shards that :meth:`learn` would train, or take out of the ensemble."""
        return list(range(len(change.entries)))

    def check(self, change: Change) -> None:  # noqa: B027
        """Refuse an update or a repartition before it begins. A deletion is never refused."""

    def promise(self, change: Change, entries: list[Document]) -> Promise | None:
        """What the receipt says of the learnt ``entries``, or None for what it says of retrained shards."""
        return None

    def statement(self) -> str | None:
        """What the result says of later requests, or None for what it says of shards."""
        return None

    def assign(self, graph: Graph, plan: ShardPlan) -> Assignment | None:
        """Each training id's shard, or None if shards are hashed."""
        return None

    def lead(self, ranks: Ranks, work: Callable[[], T]) -> T:
        """Called on every rank. Rank 0 runs ``work``, and all get its result or its error."""
        return ranks.lead(work)

    def environment(self) -> Document:
        """The software and the device."""
        return software() | {"device": "cpu"}

    def privacy_result(self, entries: list[Document]) -> Any:
        """The ``PrivacyResult`` of these entries, or None without privacy."""
        return None

    def cached_copies(self) -> dict[str, Path]:
        """The files outside the store, by name, in which we may have cached something of every node."""
        names = (name + end for name in self.recipe["cached_files"] for end in ("", TEMPORARY_SUFFIX))
        return {name: cache_folder() / name for name in names}


class Blueprint(NamedTuple):
    """What a store says about its module, from which a later process restores the learner."""

    plan: Document
    recipe: Document
    environment: Document
    schema: bytes
    initial_weights: bytes | None

    @classmethod
    def read(cls, store: Store, ranks: Ranks = Ranks()) -> Blueprint:  # noqa: B008
        """On every rank, as rank 0 reads it."""

        def read() -> Blueprint:
            with store.locked():
                manifest = store.manifest()
                objects = (manifest[name] and store.get(manifest[name]) for name in ("schema", "initial_weights"))
                return cls(manifest["plan"], manifest["recipe"], manifest["environment"], *objects)

        return ranks.lead(read)
