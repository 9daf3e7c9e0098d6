"""Checking a store against its receipts and against a fresh fit."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.model import StoredModel
from lightning_graphtrust.unlearning.replay import Replay
from lightning_graphtrust.unlearning.store.graph import StoredGraph
from lightning_graphtrust.unlearning.store.objects import Document, objects_of
from lightning_graphtrust.unlearning.store.tags import with_subjects
from lightning_graphtrust.unlearning.tombstones import erase


@dataclass(frozen=True)
class Verification:
    """What a successful check covered.

    Attributes:
        shards: The number that serve.
        tensors: The number in their weights.
        receipts: The length of the chain.
        replayed: Whether a fresh fit gave the same bits. Private noise cannot be drawn again, and another machine
            may round in another way.
        conditional: Whether the fresh fit took the stored assignment of nodes to shards.
        largest_difference: Between a stored weight and a fresh fit's, or None under privacy.
        unjudged: The shards whose weights differ by more than rounding, but come from other software or another kind
            of device. Only their inputs were checked.
    """

    shards: int
    tensors: int
    receipts: int
    replayed: bool
    conditional: bool
    largest_difference: float | None = None
    unjudged: tuple[int, ...] = ()

    @property
    def statement(self) -> str:
        weights = f"the input fingerprints of {self.shards} shard(s) match the remaining data"
        if self.replayed:
            weights = f"all {self.tensors} tensors of {self.shards} shard(s) equal a fresh fit's, bit for bit"
        elif self.largest_difference is None:
            weights += " (private weights cannot be replayed)"
        else:
            weights += (
                ". Their bits cannot be replayed here, as they were trained on another or an unrecorded machine: the "
                f"largest difference from a fresh fit's weights is {self.largest_difference:.1e}, which "
            )
            weights += (
                f"other software or another kind of device can explain, so the weights of {len(self.unjudged)} "
                "shard(s) are NOT confirmed"
                if self.unjudged
                else "rounding explains"
            )
        weights += ", given the stored assignment" * self.conditional
        return f"Verified: {weights}; the chain of {self.receipts} receipt(s) is whole; no forgotten data is stored."

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "statement": self.statement}


def verify(model: StoredModel) -> Verification:
    """Raise an error that lists every problem, if there is one."""
    store = model.store
    with model.opened() as manifest:
        store.check(objects_of(manifest))
        stored = StoredGraph.of(manifest, store.get)
        problems = [*_chain_problems(model, manifest), *(f"{path} should not exist" for path in store.strays(manifest))]
        problems += _graph_problems(model, stored, manifest)
        problems += (replay := Replay(model, manifest)).problems()
        served = [entry["objects"]["weights"] for entry in manifest["shards"] if entry["objects"]]
        sizes = [len(codec.decode_tensors(store.get(name))) for name in served]
    if problems:
        raise GraphTrustError(
            f"Verification failed: {'; '.join(problems)}. A replay needs the module's code as it was, with its "
            "randomness taken from the global generators."
        )
    private = model.learner.private
    return Verification(
        shards=len(sizes),
        tensors=sum(sizes),
        receipts=manifest["requests"],
        replayed=not private and not replay.differences,
        conditional=stored.plan.data_driven,
        largest_difference=None if private else max(replay.differences, default=0.0),
        unjudged=tuple(sorted(replay.unjudged)),
    )


def _graph_problems(model: StoredModel, stored: StoredGraph, manifest: Document) -> Iterator[str]:
    """The pieces must be those that a fresh fit cuts from the remaining graph."""
    graph = stored.whole()
    if graph_digest(erase(graph, model.store.tag, manifest["tombstones"])[0]) != graph_digest(graph):
        yield "the stored graph still holds forgotten data"
    assignment = stored.assignment() if stored.plan.data_driven else None
    if (
        StoredGraph.cut(graph, stored.plan, assignment, stored.read, model.store.name).save(model.store.name)
        != manifest["layout"]
    ):
        yield "the stored pieces are not those of the remaining graph"


def _chain_problems(model: StoredModel, manifest: Document) -> Iterator[str]:
    previous = None
    forgotten: dict[str, int] = {}
    for number, receipt in enumerate(model.store.history(manifest), start=1):
        if not receipt.follows(number, previous):
            yield f"receipt {number} does not follow the one before it"
        previous = receipt
        forgotten = with_subjects(forgotten, receipt.subjects, number)
    if previous and previous.manifest_after != manifest["signature"]:
        yield "the last receipt does not describe the manifest"
    if forgotten != manifest["tombstones"]:
        yield "the tombstones are not those of the receipts"
