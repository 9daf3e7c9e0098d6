"""Keeping what is in memory, the ensemble and the other callbacks' results, in step with a store."""

from __future__ import annotations

import hmac
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from lightning.pytorch import Trainer

from lightning_graphtrust.callbacks._shard_learner import ShardLearner
from lightning_graphtrust.callbacks._shard_members import load_members
from lightning_graphtrust.callbacks._spawn import on_ranks, spawns
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.privacy.result import PrivacyResult
from lightning_graphtrust.unlearning import layout, scores
from lightning_graphtrust.unlearning.crew import Crew
from lightning_graphtrust.unlearning.mirror import Mirror
from lightning_graphtrust.unlearning.protocol import ShardedModel
from lightning_graphtrust.unlearning.result import UnlearningResult
from lightning_graphtrust.unlearning.store import Document, Store, objects_of
from lightning_graphtrust.unlearning.subjects import BadRequest
from lightning_graphtrust.unlearning.tombstones import Tombstones

T = TypeVar("T")
Work = Callable[[ShardedModel], T]
_INTERRUPTED = "A request was interrupted. Read the callback's .ensemble to complete it."


class ServedStore:
    """An open store. Ranks other than 0 never touch it, and serve a mirror that rank 0 sends after each joint job.

    Attributes:
        followers: The privacy and certificate callbacks of the fit, whose results must follow the requests.
        temporary: Whether the store is deleted with its callback, which the ensemble may outlive.
    """

    def __init__(self, store: Store, learner: ShardLearner, progress: bool, drop_failed: bool = False) -> None:
        self.model = ShardedModel(store, Crew(learner, Ranks()), progress, drop_failed)
        self.mirror: Mirror | None = None
        self.followers: list[Any] = []
        self.temporary = False
        self._learner = learner
        self._ranks = Ranks()
        self._ensemble: ShardEnsemble | None = None
        self._loaded: dict[int, str] = {}
        self._signature: str | None = None  # Of the manifest that the ensemble follows.
        self._pending = False  # Whether rank 0 has a request open that the mirror does not show.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ranks": Ranks()}  # A process group does not travel.

    def run(self, work: Work[T], trainer: Trainer | None = None) -> T:
        """Do a job on the store, with the Trainer's processes or else with those of the last joint job."""
        if trainer is None:
            return self.run_on(work, self._ranks)
        value, mirror = on_ranks(trainer, partial(self._run_and_mirror, work))
        if spawns(trainer):
            self.adopt(mirror)
        return value

    def run_on(self, work: Work[T], ranks: Ranks) -> T:
        self._ranks = ranks
        crew = Crew(self._learner, ranks)
        value = crew.lead(lambda: work(replace(self.model, crew=crew)))
        self.share(ranks)
        return value

    def change(self, work: Work[T], trainer: Trainer | None) -> T:
        """Run a request. If it breaks off, the old shards must not be served."""
        if self._ensemble is not None:
            self._ensemble.unavailable = _INTERRUPTED
        try:
            return self.run(work, trainer)
        except BaseException as error:
            self._pending = bool(self.mirror) and not isinstance(error, BadRequest)
            raise
        finally:
            if not (self._pending if self.mirror else self.model.store.journal_path.exists()):
                self.refresh()

    def share(self, ranks: Ranks) -> None:
        """Called on every rank, after which all serve rank 0's state."""
        if ranks.size > 1:
            known = ranks.gather(self.mirror.manifest["signature"] if self.mirror else None)[1:]
            mirror = Crew(self._learner, ranks).lead(partial(self._mirror_unless, set(known)))
            if not ranks.leads:
                self.adopt(mirror or self.mirror)

    def adopt(self, mirror: Mirror | None) -> None:
        self.mirror, self._pending = mirror, False
        if mirror:
            self.model.store.node_key = mirror.node_key

    def ensemble(self) -> ShardEnsemble:
        self.refresh(load=True)
        assert self._ensemble is not None
        return self._ensemble

    def catch_up(self) -> None:
        if self.mirror or not self._is_gone():
            self.refresh()

    def refresh(self, load: bool = False) -> Document:
        """Catch up with the store, which another process may have changed, and return its manifest."""
        with self._opened() as (manifest, source):
            if load and self._ensemble is None:
                if isinstance(source, Store):  # A request reads little, but a damaged store must not be served.
                    source.check(objects_of(manifest))
                self._ensemble = ShardEnsemble(manifest["plan"]["repair"], self._learner.logits_fn)
                self._ensemble.private = self._learner.private
            if self._ensemble is not None:
                self._update(self._ensemble, manifest, source)
        for follower in self.followers:
            if follower.role == "privacy":
                follower._record(_worst_ledger(manifest))
            else:
                follower._expire()
        return manifest

    def result(self) -> UnlearningResult:
        manifest, private = self.refresh(), self._learner.private
        shards, source = manifest["shards"], self.mirror or self.model.store
        sizes = tuple(part["nodes"] for part in manifest["layout"][layout.PART][: len(shards)])
        return UnlearningResult(
            **manifest["plan"],
            private=private,
            active_shards=sum(bool(shard["objects"]) for shard in shards),
            dropped_shards=sum(shard["dropped"] for shard in shards),
            shard_sizes=sizes,
            balance=scores.balance(sizes),
            fairness=None if private else scores.fairness([shard["class_counts"] for shard in shards]),
            edges_kept=layout.edges_kept(manifest["layout"], len(shards)),
            requests=manifest["requests"],
            receipts=tuple(source.receipt(number + 1) for number in range(manifest["requests"])),
            store_id=hmac.digest(self.model.store.node_key, b"\xffstore", "sha256").hex(),  # No id has these bytes.
            state=manifest["signature"],
        )

    def privacy_result(self) -> PrivacyResult | None:
        mechanism = self._learner.mechanism
        return mechanism.result(_worst_ledger(self.refresh())) if mechanism else None

    def _is_gone(self) -> bool:
        return self.temporary and not self.model.store.path.exists()

    def _run_and_mirror(self, work: Work[T], ranks: Ranks) -> tuple[T, Mirror | None]:
        return self.run_on(work, ranks), self.mirror

    def _mirror_unless(self, known: set[str | None]) -> Mirror | None:
        if self._is_gone():
            return None
        with self.model.opened() as manifest:
            return None if known == {manifest["signature"]} else Mirror.of(self.model.store, manifest)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Document, Store | Mirror]]:
        if self.mirror:
            require(not self._pending, "A request was interrupted. Repeat it on every rank.")
            yield self.mirror.manifest, self.mirror
        else:
            with self.model.opened() as manifest:
                yield manifest, self.model.store

    def _update(self, ensemble: ShardEnsemble, manifest: Document, source: Store | Mirror) -> None:
        parts = manifest["layout"][layout.PART]
        size, checksum = (sum(part[name] for part in parts) for name in ("nodes", "checksum"))
        ensemble.tombstones = Tombstones(frozenset(manifest["tombstones"]), size, checksum, self.model.store.tag)
        if manifest["signature"] != self._signature:
            names = {n: shard["objects"]["weights"] for n, shard in enumerate(manifest["shards"]) if shard["objects"]}
            kept = {n: ensemble.members[str(n)] for n, name in names.items() if self._loaded.get(n) == name}
            load_members(ensemble, self._learner, manifest["plan"], manifest["shards"], source.get, kept)
            self._loaded, self._signature = names, manifest["signature"]
        ensemble.follow(self, partial(self.model.store.is_at, manifest["signature"]))
        ensemble.unavailable = None


def _worst_ledger(manifest: Document) -> Ledger:
    """Shards are disjoint, so ε is the largest of theirs. Their steps are alike, so that is the longest's."""
    return max((Ledger.from_list(shard["ledger"]) for shard in manifest["shards"]), key=lambda each: each.steps)
