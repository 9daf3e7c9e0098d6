"""Keeping the ensemble in memory in step with its store."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.withheld import TrainingNodes, withhold
from lightning_graphtrust.errors import require
from lightning_graphtrust.unlearning.model import StoredModel
from lightning_graphtrust.unlearning.result import UnlearningResult
from lightning_graphtrust.unlearning.store import Document, Store
from lightning_graphtrust.unlearning.store.graph import PART, StoredGraph
from lightning_graphtrust.unlearning.store.objects import objects_of
from lightning_graphtrust.unlearning.store.receipts import Receipt
from lightning_graphtrust.unlearning.subjects import BadRequest
from lightning_graphtrust.unlearning.tombstones import Tombstones

T = TypeVar("T")
Work = Callable[[StoredModel], T]
_SERVED_OBJECTS = ("weights", "histograms")


@dataclass(frozen=True)
class ModelCopy:
    """What a process that cannot reach the store serves. It holds no features or edges, and cannot sign."""

    manifest: Document
    objects: dict[str, bytes] = field(repr=False)
    receipts: tuple[Receipt, ...]
    id: str
    public_key: str
    node_key: bytes = field(repr=False)
    protected: TrainingNodes | None = field(repr=False)

    @classmethod
    def of(cls, model: StoredModel, manifest: Document) -> ModelCopy:
        store = model.store
        names = [name for shard in manifest["shards"] for name in map(shard["objects"].get, _SERVED_OBJECTS) if name]
        return cls(
            manifest,
            {name: store.get(name) for name in names},
            store.history(manifest),
            store.id,
            store.public_key,
            store.node_key,
            _protected(model, manifest),
        )

    def get(self, name: str) -> bytes:
        return self.objects[name]


class ServedStore:
    """An open store. Ranks other than 0 never touch it, and serve a copy that rank 0 sends after each joint job.

    Args:
        model: The store and its learner.
        load: Gives the ensemble of ``(learner, plan, entries, read)``. Given also an earlier ensemble and the numbers
            of its unchanged shards, it updates that in place.
        include_uncovered: Serve a private model with its training nodes.
    """

    def __init__(self, model: StoredModel, load: Callable[..., Any], include_uncovered: bool = False) -> None:
        self.model = model
        self.copy: ModelCopy | None = None
        self._load = load
        self._include_uncovered = include_uncovered
        self._ensemble: Any = None
        self._loaded: Document = {"signature": None, "shards": []}  # The manifest that the ensemble follows.
        self._pending = False  # Whether rank 0 has a request open that the copy does not show.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"model": replace(self.model, ranks=Ranks())}  # A process group does not travel.

    def run(self, work: Work[T], ranks: Ranks | None = None) -> T:
        """Do a job on the store, with these processes or else with those of the last joint job."""
        self.model = model = replace(self.model, ranks=ranks or self.model.ranks)
        value = model.learner.lead(model.ranks, partial(work, model))
        self.share(model.ranks)
        return value

    def run_and_copy(self, work: Work[T], ranks: Ranks) -> tuple[T, ModelCopy | None]:
        return self.run(work, ranks), self.copy

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Around a request. If it breaks off, the old shards must not be served."""
        if self._ensemble is not None:
            self._ensemble.unavailable = "A request was interrupted. Read the callback's .ensemble to complete it."
        try:
            yield
        except BaseException as error:
            self._pending = bool(self.copy) and not isinstance(error, BadRequest)
            raise
        finally:
            if not (self._pending if self.copy else self.model.store.journal_path.exists()):
                self.catch_up()

    def share(self, ranks: Ranks) -> None:
        """Called on every rank, after which all serve rank 0's state."""
        if ranks.size > 1:
            known = ranks.gather(self.copy.manifest["signature"] if self.copy else None)[1:]
            copy = self.model.learner.lead(ranks, partial(self._copy_unless, set(known)))
            if not ranks.leads:
                self.adopt(copy or self.copy)

    def adopt(self, copy: ModelCopy | None) -> None:
        self.copy, self._pending = copy, False
        if copy:
            self.model.store.node_key = copy.node_key

    def ensemble(self) -> Any:
        self.catch_up(load=True)
        return self._ensemble

    def catch_up(self, load: bool = False) -> Document:
        """Take in what other processes have done to the store, and return its manifest."""
        with self._opened() as (manifest, source):
            if load and self._ensemble is None and isinstance(source, Store):
                source.check(objects_of(manifest))  # A request reads little, but a damaged store must not be served.
            if load or self._ensemble is not None:
                self._follow(manifest, source)
        return manifest

    def result(self) -> UnlearningResult:
        manifest, source = self.catch_up(), self.copy or self.model.store
        receipts = self.copy.receipts if self.copy else self.model.store.history(manifest)
        return UnlearningResult.of(manifest, self.model.learner, receipts, source.id, source.public_key)

    def _copy_unless(self, known: set[str | None]) -> ModelCopy | None:
        with replace(self.model, ranks=Ranks()).opened() as manifest:
            return None if known == {manifest["signature"]} else ModelCopy.of(self.model, manifest)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Document, Store | ModelCopy]]:
        if self.copy:
            require(not self._pending, "A request was interrupted. Repeat it on every rank.")
            yield self.copy.manifest, self.copy
        else:
            with replace(self.model, ranks=Ranks()).opened() as manifest:  # The other ranks are not listening.
                yield manifest, self.model.store

    def _follow(self, manifest: Document, source: Store | ModelCopy) -> None:
        store, shards = self.model.store, manifest["shards"]
        if manifest["signature"] != self._loaded["signature"]:
            pairs = enumerate(zip(shards, self._loaded["shards"], strict=False))
            unchanged = [number for number, (new, old) in pairs if new["objects"] and new["objects"] == old["objects"]]
            self._ensemble = self._load(
                self.model.learner, manifest["plan"], shards, source.get, self._ensemble, unchanged
            )
            self._ensemble.tombstones, self._loaded = Tombstones.of(manifest, store.tag), manifest
            if not self._include_uncovered:
                withhold(self._ensemble, self.copy.protected if self.copy else _protected(self.model, manifest))
        self._ensemble.follow(self, partial(store.is_at, manifest["signature"]))
        self._ensemble.unavailable = None


def _protected(model: StoredModel, manifest: Document) -> TrainingNodes | None:
    """The nodes without which a private model is served."""
    if not model.learner.private:
        return None
    graph = StoredGraph.of(manifest, model.store.get)
    return TrainingNodes("snapshot" in graph.get(PART, 0).nodes, frozenset(graph.assignment()))
