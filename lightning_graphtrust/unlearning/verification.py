"""Checking a store against its receipts and against a fresh fit."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.graph.hashing import digest, graph_digest
from lightning_graphtrust.unlearning import codec, subjects
from lightning_graphtrust.unlearning.protocol import ShardedModel
from lightning_graphtrust.unlearning.shards import ShardPlan
from lightning_graphtrust.unlearning.store import Document


@dataclass(frozen=True)
class Verification:
    """What a successful check covered. ``replayed`` is false under privacy, whose noise cannot be drawn again."""

    shards: int
    tensors: int
    receipts: int
    replayed: bool

    @property
    def statement(self) -> str:
        if self.replayed:
            weights = f"all {self.tensors} tensors of {self.shards} shard(s) equal a fresh fit's, bit for bit"
        else:
            weights = (
                f"the input fingerprints of {self.shards} shard(s) match the remaining data (private weights cannot "
                "be replayed)"
            )
        return f"Verified: {weights}; the chain of {self.receipts} receipt(s) is whole; no forgotten data is stored."

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "statement": self.statement}


def verify(model: ShardedModel) -> Verification:
    """Raise an error that lists every problem, if there is one."""
    store, learner = model.store, model.learner
    with model.opened() as manifest:
        graph, plan = model.graph(manifest), ShardPlan(**manifest["plan"])
        problems = [*_chain_problems(model, manifest), *(f"{path} should not exist" for path in store.strays(manifest))]
        if graph_digest(subjects.erase(graph, store.tag, manifest["tombstones"])) != graph_digest(graph):
            problems.append("the stored graph still holds forgotten data")
        shards = tensors = 0
        inputs = model.bar(plan.shards(graph, learner.num_classes), "Verifying", plan.num_shards)
        for number, (shard, entry) in enumerate(zip(inputs, manifest["shards"], strict=True)):
            if graph_digest(shard) != entry["fingerprint"]:
                problems.append(f"shard {number} was not trained on the remaining data")
            if bool(entry["weights"]) != (model.trains(shard) and not entry["dropped"]):
                problems.append(f"shard {number} {'should not have' if entry['weights'] else 'lacks'} weights")
            elif entry["weights"]:
                stored = codec.decode_tensors(store.get(entry["weights"]))
                shards, tensors = shards + 1, tensors + len(stored)
                if entry["class_counts"] != plan.class_counts(shard, learner.num_classes):
                    problems.append(f"shard {number}'s class counts are not those of the remaining data")
                if not learner.private and digest(stored) != digest(learner.train(shard, plan.training_seed(number))):
                    problems.append(f"shard {number}'s weights differ from a fresh fit's")
    if problems:
        then, now = manifest["environment"], learner.environment()
        changes = "".join(
            f" {name} was {then[name]} and is {now.get(name)}." for name in then if then[name] != now.get(name)
        )
        raise GraphTrustError(
            f"Verification failed: {'; '.join(problems)}. Equal bits need the software and kind of device of the "
            f"first fit, and a module that takes its randomness from the global generators.{changes}"
        )
    return Verification(shards, tensors, manifest["requests"], replayed=not learner.private)


def _chain_problems(model: ShardedModel, manifest: Document) -> Iterator[str]:
    previous = None
    forgotten: dict[str, int] = {}
    for number in range(1, manifest["requests"] + 1):
        receipt = model.receipt(number)
        link = (previous.signature, previous.manifest_after) if previous else (None, receipt.manifest_before)
        if receipt.number != number or (receipt.previous, receipt.manifest_before) != link:
            yield f"receipt {number} does not follow the one before it"
        previous = receipt
        forgotten |= dict.fromkeys(receipt.subjects, number)
    if previous and previous.manifest_after != manifest["signature"]:
        yield "the last receipt does not describe the manifest"
    if forgotten != manifest["tombstones"]:
        yield "the tombstones are not those of the receipts"
