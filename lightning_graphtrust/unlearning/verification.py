"""Checking a store against its receipts and against a fresh fit."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.model import StoredModel
from lightning_graphtrust.unlearning.store.graph import StoredGraph
from lightning_graphtrust.unlearning.store.objects import Document, Scratch, objects_of
from lightning_graphtrust.unlearning.tombstones import erase


@dataclass(frozen=True)
class Verification:
    """What a successful check covered. ``replayed`` is false under privacy, whose noise cannot be drawn again.

    If ``conditional``, the fresh fit took the stored assignment of nodes to shards.
    """

    shards: int
    tensors: int
    receipts: int
    replayed: bool
    conditional: bool

    @property
    def statement(self) -> str:
        if self.replayed:
            weights = f"all {self.tensors} tensors of {self.shards} shard(s) equal a fresh fit's, bit for bit"
            weights += ", given the stored assignment" * self.conditional
        else:
            weights = (
                f"the input fingerprints of {self.shards} shard(s) match the remaining data (private weights cannot "
                "be replayed)"
            )
        return f"Verified: {weights}; the chain of {self.receipts} receipt(s) is whole; no forgotten data is stored."

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "statement": self.statement}


def verify(model: StoredModel) -> Verification:
    """Raise an error that lists every problem, if there is one."""
    store, learner = model.store, model.learner
    with model.opened() as manifest:
        store.check(objects_of(manifest))
        layout, entries = StoredGraph.of(manifest, store.get), manifest["shards"]
        problems = [*_chain_problems(model, manifest), *(f"{path} should not exist" for path in store.strays(manifest))]
        layout.edits.parts.update(range(2 * layout.plan.num_shards))
        problems += _graph_problems(model, layout, manifest)
        for number, fresh in learner.replay(model.change("verify", layout, entries, Scratch(store))):
            problems += _shard_problems(number, entries[number], fresh)
        sizes = [len(codec.decode_tensors(store.get(e["objects"]["weights"]))) for e in entries if e["objects"]]
    if problems:
        then, now = manifest["environment"], learner.environment()
        changes = "".join(
            f" {name} was {then[name]} and is {now.get(name)}." for name in then if then[name] != now.get(name)
        )
        raise GraphTrustError(
            f"Verification failed: {'; '.join(problems)}. Equal bits need the software and kind of device of the "
            f"first fit, and a module that takes its randomness from the global generators.{changes}"
        )
    return Verification(len(sizes), sum(sizes), manifest["requests"], not learner.private, layout.plan.data_driven)


def _graph_problems(model: StoredModel, layout: StoredGraph, manifest: Document) -> Iterator[str]:
    """The pieces must be those that a fresh fit cuts from the remaining graph."""
    graph = layout.whole()
    if graph_digest(erase(graph, model.store.tag, manifest["tombstones"])) != graph_digest(graph):
        yield "the stored graph still holds forgotten data"
    assignment = layout.assignment() if layout.plan.data_driven else None
    if (
        StoredGraph.cut(graph, layout.plan, assignment, layout.read, model.store.name).save(model.store.name)
        != manifest["layout"]
    ):
        yield "the stored pieces are not those of the remaining graph"


def _shard_problems(number: int, stored: Document, fresh: Document) -> Iterator[str]:
    if stored["fingerprint"] != fresh["fingerprint"]:
        yield f"shard {number} was not trained on the remaining data"
    if stored["class_counts"] != fresh["class_counts"]:
        yield f"shard {number}'s class counts are not those of the remaining data"
    for purpose in sorted(stored["objects"] | fresh["objects"]):
        if stored["objects"].get(purpose) != fresh["objects"].get(purpose):
            yield f"shard {number}'s {purpose} differ from a fresh fit's"


def _chain_problems(model: StoredModel, manifest: Document) -> Iterator[str]:
    previous = None
    forgotten: dict[str, int] = {}
    for number in range(1, manifest["requests"] + 1):
        receipt = model.store.receipt(number)
        link = (previous.signature, previous.manifest_after) if previous else (None, receipt.manifest_before)
        if receipt.number != number or (receipt.previous, receipt.manifest_before) != link:
            yield f"receipt {number} does not follow the one before it"
        previous = receipt
        forgotten |= dict.fromkeys(receipt.subjects, number)
    if previous and previous.manifest_after != manifest["signature"]:
        yield "the last receipt does not describe the manifest"
    if forgotten != manifest["tombstones"]:
        yield "the tombstones are not those of the receipts"
