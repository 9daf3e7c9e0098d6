"""What a receipt says of an operation."""

from collections.abc import Iterable

from lightning_graphtrust.core.files import canonical_json
from lightning_graphtrust.unlearning.learner import Change, Learner
from lightning_graphtrust.unlearning.operations import Operation
from lightning_graphtrust.unlearning.store import Document, receipts
from lightning_graphtrust.unlearning.store.graph import StoredGraph
from lightning_graphtrust.unlearning.store.journal import Journal
from lightning_graphtrust.unlearning.store.objects import objects_by_role, objects_of


def draft_receipt(
    journal: Journal,
    operation: Operation,
    learner: Learner,
    change: Change,
    before: Document,
    after: Document,
    cached: Iterable[str],
) -> Document:
    """All but ``completed_at`` and the signature, from the manifests and the names of the cached files that go."""
    store, old, new = journal.store, before["shards"], after["shards"]
    touched = [n for n, entry in enumerate(new) if operation.afresh or entry != old[n]]
    retrained = [n for n in touched if new[n]["objects"]]
    dropped = [n for n in touched if not operation.afresh and n not in retrained and old[n]["objects"]]
    if learner.private:
        guarantee = receipts.SHARD_DROPPED if dropped else receipts.NOT_REPLAYABLE if retrained else receipts.UNUSED
    elif any(entry["dropped"] for entry in new):  # The ensemble is no longer that of a fresh fit.
        guarantee = receipts.SHARD_DROPPED
    else:
        conditional = change.graph.plan.data_driven and not operation.afresh
        guarantee = receipts.CONDITIONAL if conditional else receipts.UNCONDITIONAL
    promise = learner.promise(change, new) or receipts.promise_of_shards(guarantee, after["plan"]["partition"])
    if after["emptied_classes"]:
        promise = promise._replace(
            guarantee=receipts.CONDITIONAL if promise.guarantee == receipts.UNCONDITIONAL else promise.guarantee,
            statement=f"{promise.statement} That holds given the list of classes, which still has one that only "
            "removed data had. A new fit with forgotten_in and without that class removes this trace.",
        )
    kept = objects_of(after)
    purged = [role for role, name in objects_by_role(before).items() if name not in kept]
    return {
        **{name: journal.content[name] for name in ("number", "request_id", "requested_at")},
        **receipts.wording(operation.kind, operation.subjects, operation.details, promise),
        "commitments": operation.commitments,
        "partition": after["plan"]["partition"] if learner.has_shards else "none",
        "shards_retrained": retrained,
        "shards_dropped": dropped,
        "manifest_before": before["signature"],
        "manifest_after": after["signature"],
        "configuration_digest": store.sign("configuration", canonical_json([after["plan"], after["recipe"]])),
        "environment_digest": store.sign("environment", canonical_json(learner.environment())),
        "files_purged": [
            # The borders' numbers would tell in which shards a forgotten node's neighbours lie.
            *dict.fromkeys("borders" if role.startswith("borders/") else role for role in purged),
            *(f"cache/{name}" for name in cached),
        ],
        "previous": store.receipt(before["requests"]).signature if before["requests"] else before.get("last_receipt"),
    }


def emptied_classes(learner: Learner, change: Change, earlier: list[int], entries: list[Document]) -> list[int]:
    """The classes that have lost their last node. The model keeps their outputs, which a fresh fit may not have.

    Under privacy the classes are public, and their counts are not.
    """
    counts, task = [entry["class_counts"] for entry in entries if entry["class_counts"]], learner.task
    if (
        learner.private
        or not task.classifies
        or not change.before
        or (counts and all(map(sum, zip(*counts, strict=True))))
    ):
        return []

    def present(graph: StoredGraph) -> set[int]:
        whole = graph.whole()
        return (
            {label for label in task.targets(whole).unique().tolist() if 0 <= label < task.num_outputs}
            if whole.num_nodes
            else set()
        )

    return sorted((present(change.before) | set(earlier)) - present(change.graph))
