"""Bringing the shards' entries in a manifest up to date with their inputs."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import GraphTrustError, Problems, require
from lightning_graphtrust.unlearning.inputs import Shard, ShardInputs
from lightning_graphtrust.unlearning.learner import Change, Learner, T, TrainingFailure
from lightning_graphtrust.unlearning.partition import Assignment, partition
from lightning_graphtrust.unlearning.shards import ShardPlan, class_counts
from lightning_graphtrust.unlearning.store import Document
from lightning_graphtrust.unlearning.store.graph import StoredGraph
from lightning_graphtrust.unlearning.workers import Outcome, ShardJob, ShardWorkers


class ShardTraining(Learner):
    """Retrains exactly the shards whose input has changed. A subclass says how one shard is trained."""

    @abstractmethod
    def train(self, shard: Shard, seed: int) -> Mapping[str, Tensor]: ...

    @abstractmethod
    def embed(self, graph: Graph, seed: int) -> Tensor:
        """The output, for a graph, of a model that is trained on it."""

    @abstractmethod
    def charge(self, ledger: list[Any]) -> list[Any] | None:
        """A private shard's ledger after one more training, or None if that would pass the cap."""

    def assign(self, graph: Graph, plan: ShardPlan) -> Assignment | None:
        Problems(plan.problems(graph, self.task)).refuse()
        return partition(graph, plan, self.task, self.embed) if plan.data_driven else None

    def lead(self, ranks: Ranks, work: Callable[[], T]) -> T:
        return ShardWorkers(self.train, ranks).lead(work)

    def learn(self, change: Change) -> list[Document]:
        entries = list(change.entries)

        def record(changes: dict[int, Document]) -> None:
            for number, entry in changes.items():
                entries[number] = entry
            if changes:
                change.note(changes)

        for jobs in self._rounds(change):
            prints = {job.number: job.shard.fingerprint() for job in jobs}
            jobs = [job for job in jobs if prints[job.number] != entries[job.number]["fingerprint"]]
            if self.private:  # Beforehand, since an attempt that crashes has spent its budget too.
                record({job.number: self._charged(entries[job.number]) for job in jobs})
            trained = [job for job in jobs if self.trains(job.shard, entries[job.number])]
            outcomes = ShardWorkers(self.train, change.ranks).train(trained)
            failed = {number: error for number, error in outcomes.items() if isinstance(error, GraphTrustError)}
            record(
                {
                    job.number: self._entry(entries[job.number], job.shard, outcomes.get(job.number, {}), change.put)
                    | {"fingerprint": prints[job.number]}
                    for job in jobs
                    if change.drop_failed or job.number not in failed
                }
            )
            if failed and not change.drop_failed:
                raise TrainingFailure(str(failed[min(failed)])) from failed[min(failed)]
        return entries

    def check(self, change: Change) -> None:
        spent = (
            [n for n in self.affected(change) if self._charged(change.entries[n])["dropped"]] if self.private else []
        )
        require(
            not spent,
            f"Retraining the shards {spent} would pass max_epsilon, so nothing was changed. Leave their nodes out, or "
            "fit a new model.",
        )

    def affected(self, change: Change) -> list[int]:
        inputs = self._inputs(change.graph)
        shards = ((number, change.entries[number], inputs.read(number)) for number in inputs.touched)
        return [
            number
            for number, entry, shard in shards
            if shard.fingerprint() != entry["fingerprint"] and (entry["objects"] or self.trains(shard, entry))
        ]

    def replay(self, change: Change) -> Iterator[tuple[int, Document]]:
        if not self.private:
            return enumerate(self.learn(replace(change, entries=[e | {"fingerprint": None} for e in change.entries])))
        prints = map(Shard.fingerprint, map(self._inputs(change.graph).read, range(len(change.entries))))
        return enumerate(entry | {"fingerprint": each} for entry, each in zip(change.entries, prints, strict=True))

    def trains(self, shard: Shard, entry: Document) -> bool:
        """A shard without labels, or of one node or graph (BatchNorm cannot train on it), leaves the ensemble.

        Under privacy it stays, since its absence would reveal its size.
        """
        graph = shard.training
        size = len(graph.first_rows) if graph.is_collection else int(graph.predicted.sum())
        usable = size > 1 and bool(self.task.labelled(graph, "train", partly=True).any())
        return not entry["dropped"] and (usable or self.private)

    def _inputs(self, graph: StoredGraph) -> ShardInputs:
        return ShardInputs(graph, self.task, self.recipe["validation"] is not None, bool(self.recipe["hetero"]))

    def _rounds(self, change: Change) -> Iterator[list[ShardJob]]:
        inputs = self._inputs(change.graph)
        numbers, description = inputs.touched, "Verifying" if change.kind == "verify" else "Training shards"
        with progress_bar(description, "shard", change.progress and len(numbers) > 0, total=len(numbers)) as bar:
            for batch in ShardWorkers(self.train, change.ranks).rounds(numbers, change.graph.cost):
                yield [ShardJob(change.graph.plan, number, inputs.read(number)) for number in batch]
                bar.update(len(batch))

    def _charged(self, entry: Document) -> Document:
        ledger = None if entry["dropped"] else self.charge(entry["ledger"])
        return entry | ({"dropped": True} if ledger is None else {"ledger": ledger})

    def _entry(self, entry: Document, shard: Shard, outcome: Outcome, put: Callable[[bytes], str]) -> Document:
        entry = entry | {"class_counts": None if self.private else class_counts(shard.training, self.task)}
        if isinstance(outcome, GraphTrustError):
            return entry | {"objects": {}, "dropped": True}
        return entry | {"objects": {purpose: put(content) for purpose, content in outcome.items()}}
