"""Fitting a store and carrying out operations, so that a crash at any point is completed by the next opening."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.provenance import Provenance
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.text import id_key
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.additions import Additions
from lightning_graphtrust.unlearning.drafting import draft_receipt, emptied_classes
from lightning_graphtrust.unlearning.environment import processor
from lightning_graphtrust.unlearning.inheritance import Inheritance
from lightning_graphtrust.unlearning.learner import UNTRAINED, Change, Learner, TrainingFailure
from lightning_graphtrust.unlearning.operations import Operation
from lightning_graphtrust.unlearning.partition import Assignment
from lightning_graphtrust.unlearning.shards import ShardPlan
from lightning_graphtrust.unlearning.store import Document, Store
from lightning_graphtrust.unlearning.store.graph import StoredGraph
from lightning_graphtrust.unlearning.store.journal import Journal, now
from lightning_graphtrust.unlearning.store.objects import Scratch
from lightning_graphtrust.unlearning.store.proofs import prove
from lightning_graphtrust.unlearning.store.receipts import Receipt
from lightning_graphtrust.unlearning.store.tags import with_subjects
from lightning_graphtrust.unlearning.subjects import Request
from lightning_graphtrust.unlearning.updates import Resolver, UpdatePreview


@dataclass(frozen=True)
class StoredModel:
    """A store and the learner that fills it, on rank 0. With ``drop_failed``, a failing shard is given up."""

    store: Store
    learner: Learner
    progress: bool = False
    drop_failed: bool = False
    ranks: Ranks = field(default_factory=Ranks)

    def fit(
        self,
        graph: Graph,
        plan: ShardPlan,
        assignment: Assignment | None,
        inherited: Inheritance | None,
        provenance: Provenance,
    ) -> None:
        """Create the store. A graph without ``node_id`` gets its present row numbers as ids for good."""
        store, learner, weights = self.store, self.learner, self.learner.initial_weights
        graph, refit = inherited.applied(graph, provenance) if inherited else (graph, None)
        graph = graph.with_ids()
        require(
            len(set(graph.ids)) == len(set(map(id_key, graph.ids))),
            "Two ids differ only in how Unicode spells the same letters, so a request could not tell them apart. "
            "Merge those nodes, or rename one.",
        )
        with (
            self._writing(lambda: "Nothing has been stored."),
            store.creating(inherited.node_key if inherited else None),
        ):
            stored = StoredGraph.cut(graph, plan, assignment or learner.assign(graph, plan), store.get, store.put)
            change = self.change("fit", stored, [UNTRAINED] * plan.num_shards, store)
            manifest: Document = {
                "recipe": learner.recipe,
                # Made up, with the real attributes, so that a new module can be built on it.
                "schema": store.put(codec.encode_graph(lookalike(graph, [2], learner.task))),
                "initial_weights": store.put(codec.encode_tensors(weights)) if weights else None,
                "environment": learner.environment(),
                "requests": 0,
                "tombstones": {},
                **self._learnt(change),
            }
            if inherited and refit:
                before = store.sealed(manifest) | {"last_receipt": inherited.last_receipt}
                self._publish(refit, change, before, manifest, Journal.begin(store, 1, refit.entry()))
            else:
                store.write(store.manifest_path, store.sealed(manifest))
                store.publish_chain(manifest)

    @contextmanager
    def opened(self) -> Iterator[Document]:
        """Hold the lock and yield the manifest. An interrupted request is completed first, so it is never served."""
        with self.store.locked():
            if journal := Journal.left_in(self.store):
                self._recover(self.store.manifest(), journal)
            yield self.store.manifest()

    def recover(self) -> None:
        with self.opened() as manifest, suppress(OSError):  # On a full disk, a later opening will do.
            self.store.publish_chain(manifest)

    def graph(self) -> Graph:
        with self.opened() as manifest:
            self.store.check(entry["object"] for entry in manifest["layout"]["index"])
            graph = StoredGraph.of(manifest, self.store.get).in_order()
        return graph.with_nodes(x=graph.x.to_dense()) if manifest["recipe"].get("dense_features") else graph

    def assignment(self) -> dict[str, int]:
        with self.opened() as manifest:
            return StoredGraph.of(manifest, self.store.get).assignment()

    def affected(self, request: Request, record_unknown: bool = False) -> tuple[int, ...]:
        with self.opened() as manifest:
            _, operation = request.resolve(self.store, manifest, record_unknown)
            return tuple(self.learner.affected(self.applied(operation, manifest, Scratch(self.store))))

    def forget(self, request: Request, record_unknown: bool = False) -> Receipt:
        """If all of it is forgotten already, nothing changes, and the receipt that completed it is returned."""
        with self.opened() as manifest:
            earlier, operation = request.resolve(self.store, manifest, record_unknown)
            if not operation.subjects:
                return self.store.receipt(earlier)
            return self._carry_out(operation, manifest)

    def update(self, additions: Additions, restore: Sequence[str], dry_run: bool) -> Receipt | UpdatePreview:
        with self.opened() as manifest:
            resolver = Resolver(self.store, manifest, self.learner.task, self.learner.private)
            operation, rows = resolver.operation(additions, restore)
            if not dry_run:
                return self._carry_out(operation, manifest, rows)
            (scratch := Scratch(self.store)).put(rows)
            self.learner.check(change := self.applied(operation, manifest, scratch))
            return UpdatePreview(tuple(self.learner.affected(change)), operation.details)

    def prove(self, ids: Sequence[str], number: int | None) -> Document:
        return prove(self.store, ids, number)

    def carry_out(self, operation: Operation) -> Receipt:
        with self.opened() as manifest:
            return self._carry_out(operation, manifest)

    def change(self, kind: str, graph: StoredGraph, entries: list[Document], objects: Store | Scratch) -> Change:
        return Change(kind, graph, entries, objects.get, objects.put, ranks=self.ranks, progress=self.progress)

    def applied(self, operation: Operation, manifest: Document, objects: Store | Scratch) -> Change:
        """What the learner is given for an operation. With a ``Scratch``, the store stays as it is."""
        graph = operation.apply(StoredGraph.of(manifest, objects.get), self.learner, objects.put)
        entries = [UNTRAINED] * graph.plan.num_shards if operation.afresh else manifest["shards"]
        change = self.change(operation.kind, graph, entries, objects)
        return replace(change, before=StoredGraph.of(manifest, objects.get), number=manifest["requests"] + 1)

    def _carry_out(self, operation: Operation, manifest: Document, staged: bytes | None = None) -> Receipt:
        with self._explaining():
            journal = Journal.begin(self.store, manifest["requests"] + 1, operation.entry())
            return self._commit(operation, manifest, journal, staged)

    def _recover(self, manifest: Document, journal: Journal) -> None:
        require(
            journal.number - manifest["requests"] in (0, 1),
            f"{self.store.journal_path} belongs to another state of the store. Restore both from one copy.",
        )
        note = f" That is the earlier request {journal.number}. A new one has NOT been recorded: send it again."
        with self._explaining(note):
            if journal.number == manifest["requests"]:
                self._finish(manifest, journal)
            elif operation := Operation.resume(journal.content, self.store):
                self._commit(operation, manifest, journal, None)
            else:
                journal.end(manifest)

    def _commit(self, operation: Operation, manifest: Document, journal: Journal, staged: bytes | None) -> Receipt:
        """``staged`` is the object that the operation names. It follows the journal, so it is never a stray."""
        try:
            if staged:
                self.store.put(staged)
            change = self.applied(operation, manifest, self.store)
            if operation.binding:
                change = replace(change, drop_failed=self.drop_failed)
            else:
                self.learner.check(change)
            if not operation.afresh:
                change = replace(change, entries=journal.noted(change.entries), note=journal.note)
            changes = self._learnt(change) | ({"environment": self.learner.environment()} if operation.afresh else {})
            require(
                operation.binding or _dropped(changes) <= _dropped(manifest),
                "This would take a shard past max_epsilon, so nothing has changed. Fit a new model on the new data. "
                "Forgetting a wrong record is never refused.",
            )
        except Exception:
            if not operation.binding:
                journal.end(manifest)
            raise
        return self._publish(operation, change, manifest, manifest | changes, journal)

    def _publish(
        self, operation: Operation, change: Change, before: Document, after: Document, journal: Journal
    ) -> Receipt:
        tombstones = with_subjects(before["tombstones"], operation.subjects, journal.number)
        emptied = emptied_classes(self.learner, change, before.get("emptied_classes", []), after["shards"])
        after = self.store.sealed(
            after | {"requests": journal.number, "tombstones": tombstones, "emptied_classes": emptied}
        )
        journal.add(
            receipt=draft_receipt(journal, operation, self.learner, change, before, after, self._cached(journal))
        )
        self.store.write(self.store.manifest_path, after)  # From here on, the operation has happened.
        return self._finish(after, journal)

    def _learnt(self, change: Change) -> Document:
        """The fields of the manifest that follow the graph. Each shard records where it was trained."""
        environment = self.learner.environment() | processor()

        def stamped(number: int, entry: Document) -> Document:
            is_new = entry["objects"] != change.entries[number]["objects"]
            return entry | {"environment": environment} if is_new else entry

        def note(entries: dict[int, Document]) -> None:
            change.note({number: stamped(number, entry) for number, entry in entries.items()})

        shards = [stamped(*each) for each in enumerate(self.learner.learn(replace(change, note=note)))]
        return {"plan": vars(change.graph.plan), "layout": change.graph.save(change.put), "shards": shards}

    def _finish(self, manifest: Document, journal: Journal) -> Receipt:
        self.store.purge(manifest)  # Before the receipt, which says that it has been done.
        for cached in self._cached(journal).values():
            cached.unlink(missing_ok=True)
        self.store.add_receipt(journal.content["receipt"] | {"completed_at": now()})
        self.store.publish_chain(manifest)
        journal.end(manifest)
        return self.store.receipt(journal.number)

    def _cached(self, journal: Journal) -> dict[str, Path]:
        copies = self.learner.cached_copies() if journal.content["kind"] in ("forget", "update") else {}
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
        except TrainingFailure as error:
            require(self.store.journal_path.exists(), f"{error} The store is as it was.")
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


def _dropped(manifest: Document) -> int:
    return sum(entry["dropped"] for entry in manifest["shards"])
