"""Fitting a store and carrying out requests, so that a crash at any point is completed by the next opening."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from torch import Tensor

from lightning_graphtrust.core.files import canonical_json
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.unlearning import codec, receipts
from lightning_graphtrust.unlearning.crew import Crew
from lightning_graphtrust.unlearning.erasure import Erasure
from lightning_graphtrust.unlearning.layout import Layout, without_rows
from lightning_graphtrust.unlearning.partition import Assignment, partition
from lightning_graphtrust.unlearning.receipts import Receipt
from lightning_graphtrust.unlearning.shards import GIVEN, ShardPlan
from lightning_graphtrust.unlearning.store import Document, Store, objects_by_role, objects_of
from lightning_graphtrust.unlearning.subjects import Request
from lightning_graphtrust.unlearning.training import UNTRAINED, ShardFailure, Training


@dataclass(frozen=True)
class ShardedModel:
    """A store and the crew that fills it. With ``drop_failed``, a shard that cannot be retrained is dropped."""

    store: Store
    crew: Crew
    progress: bool = False
    drop_failed: bool = False

    def fit(
        self,
        graph: Graph,
        plan: ShardPlan,
        initial_weights: Mapping[str, Tensor] | None = None,
        assignment: Assignment | None = None,
    ) -> None:
        """Create the store. A graph without ``node_id`` gets its present row numbers as ids for good."""
        graph, store, learner = graph.with_ids(), self.store, self.crew.learner
        with self._writing(lambda: "Nothing has been stored."), store.creating():
            manifest: Document = {
                "recipe": learner.recipe,
                "schema": store.put(codec.encode_graph(lookalike(graph, [2], learner.num_classes))),
                "initial_weights": store.put(codec.encode_tensors(initial_weights)) if initial_weights else None,
                "requests": 0,
                "tombstones": {},
                **self._afresh(graph, plan, assignment),
            }
            store.write(store.manifest_path, store.sealed(manifest))

    @contextmanager
    def opened(self) -> Iterator[Document]:
        """Hold the lock and yield the manifest. An interrupted request is completed first, so it is never served."""
        with self.store.locked():
            manifest = self.store.manifest()
            if journal := self.store.journal():
                self._recover(manifest, journal)
                manifest = self.store.manifest()
            yield manifest

    def recover(self) -> None:
        with self.opened():
            pass

    def layout(self, manifest: Document) -> Layout:
        return Layout(ShardPlan(**manifest["plan"]), manifest["layout"], self.store.get)

    def graph(self) -> Graph:
        with self.opened() as manifest:
            self.store.check(entry["object"] for entry in manifest["layout"]["index"])
            return without_rows(self.layout(manifest).whole())

    def assignment(self) -> dict[str, int]:
        with self.opened() as manifest:
            return self.layout(manifest).assignment()

    def affected(self, request: Request) -> tuple[int, ...]:
        with self.opened() as manifest:
            layout = self.layout(manifest)
            _, erasure = request.resolve(layout, self.store.tag, manifest["tombstones"])
            return tuple(Training(self.crew, layout).affected(manifest["shards"], erasure.apply(layout)))

    def forget(self, request: Request) -> Receipt:
        """If all of it is forgotten already, nothing changes, and the receipt that completed it is returned."""
        with self.opened() as manifest:
            done = manifest["tombstones"]
            asked, erasure = request.resolve(self.layout(manifest), self.store.tag, done)
            new = [subject for subject in asked if subject not in done]
            if not new:
                return self.store.receipt(max(done[subject] for subject in asked))
            with self._explaining():
                journal = self._begin(manifest, new, vars(erasure))
                return self._commit(manifest, self._erased(manifest, journal), journal)

    def repartition(self, changes: Mapping[str, Any]) -> Receipt:
        """Fit the remaining data afresh. Unlike a deletion, this is undone if it breaks off before its commit."""
        require(
            not self.crew.learner.private,
            "A private store cannot be repartitioned: each shard's ledger holds for its own nodes only.",
        )
        with self.opened() as manifest, self._writing(lambda: "The store is whole. Repartition it again."):
            plan = replace(ShardPlan(**manifest["plan"]), **changes)
            require(plan.partition != GIVEN, "These shards were assigned by hand. Name the partition to use.")
            graph = without_rows(self.layout(manifest).whole())
            journal = self._begin(manifest, [], None)
            try:
                fresh = self._afresh(graph, plan, None)
            except Exception:
                self.store.end_journal(manifest)
                raise
            journal["shards"] = {str(number): entry for number, entry in enumerate(fresh["shards"])}
            return self._commit(manifest, fresh, journal)

    def _afresh(self, graph: Graph, plan: ShardPlan, assignment: Assignment | None) -> Document:
        learner = self.crew.learner
        if plan.data_driven and assignment is None:
            assignment = partition(graph, plan, learner.num_classes, learner.embed)
        changes = {"plan": vars(plan), "layout": Layout.write(graph, plan, assignment, self.store.put)}
        # Shards are read back, so that their fingerprints are those that a later process computes.
        training = Training(self.crew, self.layout(changes), self.progress)
        shards = training.update([UNTRAINED] * plan.num_shards, range(plan.num_shards), self.store.put)
        return changes | {"shards": shards, "environment": learner.environment()}

    def _begin(self, manifest: Document, subjects: list[str], erasure: Document | None) -> Document:
        names = {"number": manifest["requests"] + 1, "request_id": str(uuid.uuid4()), "requested_at": _now()}
        journal = names | {"subjects": subjects, "erasure": erasure, "shards": {}}
        self.store.begin_journal(journal)
        return journal

    def _recover(self, manifest: Document, journal: Document) -> None:
        require(
            journal["number"] - manifest["requests"] in (0, 1),
            f"{self.store.journal_path} belongs to another state of the store. Restore both from one copy.",
        )
        note = f" That is the earlier request {journal['number']}. A new one has NOT been recorded: send it again."
        with self._explaining(note):
            if journal["number"] == manifest["requests"]:
                self._finish(manifest, journal)
            elif journal["erasure"] is None:
                self.store.end_journal(manifest)
            else:
                self._commit(manifest, self._erased(manifest, journal), journal)

    def _erased(self, manifest: Document, journal: Document) -> Document:
        """Retrain exactly the shards whose inputs change, noting progress in the journal."""

        def note(entries: dict[int, Document]) -> None:
            journal["shards"] |= {str(number): entry for number, entry in entries.items()}
            self.store.write(self.store.journal_path, journal)

        layout = self.layout(manifest)
        touched = Erasure(**journal["erasure"]).apply(layout)
        entries = [journal["shards"].get(str(number), entry) for number, entry in enumerate(manifest["shards"])]
        training = Training(self.crew, layout, self.progress, self.drop_failed)
        return {
            "shards": training.update(entries, touched, self.store.put, note),
            "layout": layout.save(self.store.put),
            "tombstones": manifest["tombstones"] | dict.fromkeys(journal["subjects"], journal["number"]),
        }

    def _commit(self, manifest: Document, changes: Document, journal: Document) -> Receipt:
        replacement = self.store.sealed(manifest | changes | {"requests": journal["number"]})
        journal["receipt"] = self._draft_receipt(manifest, replacement, journal)
        self.store.write(self.store.journal_path, journal)
        self.store.write(self.store.manifest_path, replacement)  # From here on, the request has happened.
        return self._finish(replacement, journal)

    def _finish(self, manifest: Document, journal: Document) -> Receipt:
        self.store.purge(manifest)  # Before the receipt, which says that it has been done.
        for cached in self._cached(journal).values():
            cached.unlink(missing_ok=True)
        if not (path := self.store.receipt_path(journal["number"])).exists():
            self.store.write(path, journal["receipt"] | {"completed_at": _now()})
        self.store.end_journal(manifest)
        return self.store.receipt(journal["number"])

    def _cached(self, journal: Document) -> dict[str, Path]:
        copies = self.crew.learner.cached_copies() if journal["subjects"] else {}
        return {name: path for name, path in copies.items() if path.exists()}

    @contextmanager
    def _explaining(self, note: str = "") -> Iterator[None]:
        def state() -> str:
            if self.store.journal_path.exists():
                return (
                    f"The request is recorded, and the next opening completes it. Nothing is served until then.{note}"
                )
            return "The store is whole. Send the request again."

        try:
            with self._writing(state):
                yield
        except ShardFailure as error:
            raise GraphTrustError(
                f"{error} The request stays open, and nothing is served until its shards are retrained. Mend the cause "
                "and try again, or give the shard up with --drop_failed (drop_failed=True in ShardedUnlearning.open)."
                + note
            ) from error

    @contextmanager
    def _writing(self, state: Callable[[], str]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with suppress(OSError):
                self.store.remove_unfinished()
            raise GraphTrustError(f"{self.store.path} could not be written ({error}). {state()}") from error

    def _draft_receipt(self, before: Document, after: Document, journal: Document) -> Document:
        store, learner = self.store, self.crew.learner
        touched = sorted(map(int, journal["shards"]))
        retrained = [number for number in touched if after["shards"][number]["objects"]]
        dropped = [n for n in touched if journal["subjects"] and n not in retrained and before["shards"][n]["objects"]]
        if learner.private:
            guarantee = receipts.SHARD_DROPPED if dropped else receipts.NOT_REPLAYABLE if retrained else receipts.UNUSED
        elif any(entry["dropped"] for entry in after["shards"]):  # The ensemble is no longer that of a fresh fit.
            guarantee = receipts.SHARD_DROPPED
        else:
            conditional = journal["subjects"] and ShardPlan(**after["plan"]).data_driven
            guarantee = receipts.CONDITIONAL if conditional else receipts.UNCONDITIONAL
        kept = objects_of(after)
        purged = [role for role, name in objects_by_role(before).items() if name not in kept]
        return {
            **{name: journal[name] for name in ("number", "request_id", "requested_at")},
            **receipts.wording(journal["subjects"], guarantee, after["plan"]["partition"]),
            "shards_retrained": retrained,
            "shards_dropped": dropped,
            "manifest_before": before["signature"],
            "manifest_after": after["signature"],
            "configuration_digest": store.sign("configuration", canonical_json([after["plan"], after["recipe"]])),
            "environment_digest": store.sign("environment", canonical_json(learner.environment())),
            "files_purged": [
                # The borders' numbers would tell in which shards a forgotten node's neighbours lie.
                *dict.fromkeys("borders" if role.startswith("borders/") else role for role in purged),
                *(f"cache/{name}" for name in self._cached(journal)),
            ],
            "previous": store.receipt(before["requests"]).signature if before["requests"] else None,
        }


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")
