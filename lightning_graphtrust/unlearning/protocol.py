"""Fitting a store and carrying out requests, so that a crash at any point is completed by the next opening."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Protocol

from torch import Tensor

from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.files import canonical_json, sync_directory
from lightning_graphtrust.graph import Graph
from lightning_graphtrust.graph.hashing import graph_digest
from lightning_graphtrust.progress import progress_bar
from lightning_graphtrust.unlearning import codec, receipts, subjects
from lightning_graphtrust.unlearning.receipts import Receipt
from lightning_graphtrust.unlearning.shards import ShardPlan
from lightning_graphtrust.unlearning.store import Document, Store
from lightning_graphtrust.unlearning.tombstones import features_digest


class Learner(Protocol):
    """Trains one shard. ``recipe`` is all that a later process needs, besides the module, to do the same."""

    recipe: Document
    num_classes: int

    @property
    def private(self) -> bool: ...

    def environment(self) -> Document: ...

    def train(self, shard: Graph, seed: int) -> Mapping[str, Tensor]: ...

    def charge(self, ledger: list[Any]) -> list[Any] | None:
        """A private shard's ledger after one more training, or None if that would pass the cap."""


class ShardedModel:
    """A store and the learner that fills it. With ``drop_failed``, a shard that cannot be retrained is dropped."""

    def __init__(self, store: Store, learner: Learner, progress: bool = False, drop_failed: bool = False) -> None:
        self.store = store
        self.learner = learner
        self.progress = progress
        self.drop_failed = drop_failed

    def fit(self, graph: Graph, plan: ShardPlan, initial_weights: Mapping[str, Tensor] | None = None) -> None:
        """Create the store. A graph without ``node_id`` gets its present row numbers as ids for good."""
        # Fingerprints must be those of the graph as it will be read back.
        content = codec.encode_graph(graph.with_ids())
        graph, store = codec.decode_graph(content), self.store
        with store.creating():
            manifest: Document = {
                "plan": vars(plan),
                "recipe": self.learner.recipe,
                "environment": self.learner.environment(),
                "initial_weights": store.put(codec.encode_tensors(initial_weights)) if initial_weights else None,
                **self._stored(graph, content),
                "shards": [],
                "requests": 0,
                "tombstones": {},
            }
            shards = plan.shards(graph, self.learner.num_classes)
            for number, shard in enumerate(self.bar(shards, "Training shards", plan.num_shards)):
                entry = self._charged({"ledger": [], "dropped": False})
                manifest["shards"].append(self._trained(entry, plan, number, shard))
            store.write(store.manifest_path, manifest)

    @contextmanager
    def opened(self) -> Iterator[Document]:
        """Hold the lock and yield the manifest. An interrupted request is completed first, so it is never served."""
        with self.store.locked():
            if self.store.journal_path.exists():
                self._complete(self.store.read(self.store.journal_path))
            manifest = self.store.read(self.store.manifest_path)
            require(
                not self.store.receipt_path(manifest["requests"] + 1).exists(),
                f"{self.store.manifest_path} is older than the last receipt, so it would bring forgotten data back. "
                "Restore the newest manifest.",
            )
            yield manifest

    def forget(self, nodes: Any, edges: Any, features: Any) -> Receipt:
        """If all of it is forgotten already, nothing changes, and the receipt that completed it is returned."""
        with self.opened() as manifest:
            done = manifest["tombstones"]
            asked = subjects.resolve(self.graph(manifest), self.store.tag, done, nodes, edges, features)
            new = [subject for subject in asked if subject not in done]
            if not new:
                return self.receipt(max(done[subject] for subject in asked))
            journal = {"request_id": str(uuid.uuid4()), "requested_at": _now(), "subjects": new, "shards": {}}
            self.store.write(self.store.journal_path, journal)
            return self._complete(journal)

    def graph(self, manifest: Document) -> Graph:
        return codec.decode_graph(self.store.get(manifest["graph"]))

    def receipt(self, number: int) -> Receipt:
        return Receipt.from_dict(self.store.read(self.store.receipt_path(number)))

    def trains(self, shard: Graph) -> bool:
        """A shard without labels, or of one node (BatchNorm cannot train on it), leaves the ensemble.

        Under privacy it stays, since its absence would reveal its size.
        """
        return self.learner.private or (shard.num_nodes > 1 and bool(shard.mask("train_mask").any()))

    def bar(self, items: Any, description: str, total: int) -> Any:
        return progress_bar(description, "shard", self.progress and total > 0, items, total=total)

    def _complete(self, journal: Document) -> Receipt:
        store = self.store
        manifest = store.read(store.manifest_path)
        if journal.get("receipt", {}).get("manifest_after") != manifest["signature"]:
            replacement = self._replace_shards(manifest, journal)
            journal["receipt"] = self._draft_receipt(manifest, replacement, journal)
            store.write(store.journal_path, journal)
            store.write(store.manifest_path, replacement)  # The commit.
            manifest = replacement
        store.purge(manifest)
        number = manifest["requests"]
        store.write(store.receipt_path(number), journal["receipt"] | {"completed_at": _now()})
        store.journal_path.unlink()
        sync_directory(store.path)
        return self.receipt(number)

    def _replace_shards(self, manifest: Document, journal: Document) -> Document:
        """Retrain exactly the shards whose inputs changed, noting progress in the journal. Returns the new manifest."""
        store, plan = self.store, ShardPlan(**manifest["plan"])
        graph = subjects.erase(self.graph(manifest), self.store.tag, journal["subjects"])
        entries = [journal["shards"].get(str(number), entry) for number, entry in enumerate(manifest["shards"])]
        changed = [
            (number, shard)
            for number, shard in enumerate(plan.shards(graph, self.learner.num_classes))
            if graph_digest(shard) != entries[number]["fingerprint"]
        ]

        def note(number: int, entry: Document) -> None:
            entries[number] = journal["shards"][str(number)] = entry
            store.write(store.journal_path, journal)

        for number, shard in self.bar(changed, "Retraining", len(changed)):
            note(number, self._charged(entries[number]))  # An attempt that crashes has spent its budget too.
            try:
                entry = self._trained(entries[number], plan, number, shard)
            except GraphTrustError as error:
                if not self.drop_failed:
                    raise GraphTrustError(
                        f"{error} The request stays open, and nothing is served until shard {number} is retrained. "
                        "Mend the cause and try again, or give the shard up with --drop_failed (drop_failed=True in "
                        "ShardedUnlearning.open)."
                    ) from error
                entry = self._trained(entries[number] | {"dropped": True}, plan, number, shard)
            note(number, entry)
        request = manifest["requests"] + 1
        changes = {
            **self._stored(graph, codec.encode_graph(graph)),
            "shards": entries,
            "requests": request,
            "tombstones": manifest["tombstones"] | dict.fromkeys(journal["subjects"], request),
        }
        return store.signed(manifest | changes)

    def _stored(self, graph: Graph, content: bytes) -> Document:
        name = self.store.put(content)
        return {"graph": name, "num_nodes": graph.num_nodes, "features_digest": features_digest(graph.x)}

    def _charged(self, entry: Document) -> Document:
        if not self.learner.private or entry["dropped"]:
            return entry
        ledger = self.learner.charge(entry["ledger"])
        return entry | ({"dropped": True} if ledger is None else {"ledger": ledger})

    def _trained(self, entry: Document, plan: ShardPlan, number: int, shard: Graph) -> Document:
        entry = entry | {"fingerprint": graph_digest(shard), "size": shard.num_nodes}
        if entry["dropped"] or not self.trains(shard):
            return entry | {"weights": None, "class_counts": None}
        weights = self.store.put(codec.encode_tensors(self.learner.train(shard, plan.training_seed(number))))
        return entry | {"weights": weights, "class_counts": plan.class_counts(shard, self.learner.num_classes)}

    def _draft_receipt(self, before: Document, after: Document, journal: Document) -> Document:
        touched = sorted(map(int, journal["shards"]))
        retrained = [number for number in touched if after["shards"][number]["weights"]]
        dropped = [number for number in touched if number not in retrained and before["shards"][number]["weights"]]
        if self.learner.private:
            guarantee = receipts.SHARD_DROPPED if dropped else receipts.NOT_REPLAYABLE if retrained else receipts.UNUSED
        else:  # Once a shard has been given up, the ensemble is no longer that of a fresh fit.
            given_up = any(entry["dropped"] for entry in after["shards"])
            guarantee = receipts.SHARD_DROPPED if given_up else receipts.UNCONDITIONAL
        return {
            "number": after["requests"],
            **{name: journal[name] for name in ("request_id", "requested_at", "subjects")},
            "guarantee": guarantee,
            "shards_retrained": retrained,
            "shards_dropped": dropped,
            "manifest_before": before["signature"],
            "manifest_after": after["signature"],
            "configuration_digest": self.store.sign("configuration", canonical_json([after["plan"], after["recipe"]])),
            "environment_digest": self.store.sign("environment", canonical_json(self.learner.environment())),
            "files_purged": [path.relative_to(self.store.path).as_posix() for path in self.store.strays(after)],
            "outside_our_control": receipts.OUTSIDE_OUR_CONTROL,
            "previous": self.receipt(before["requests"]).signature if before["requests"] else None,
        }


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
