"""Bringing the shards' entries in a manifest up to date with their inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.unlearning.crew import Crew, Job, Outcome
from lightning_graphtrust.unlearning.layout import Layout
from lightning_graphtrust.unlearning.shards import class_counts
from lightning_graphtrust.unlearning.store import Document

UNTRAINED: Document = {"fingerprint": None, "objects": {}, "class_counts": None, "ledger": [], "dropped": False}


class ShardFailure(GraphTrustError):
    """The module's own training failed."""


@dataclass(frozen=True)
class Training:
    """With ``drop_failed``, a shard that cannot be trained is given up."""

    crew: Crew
    layout: Layout
    progress: bool = False
    drop_failed: bool = False

    def update(
        self,
        entries: list[Document],
        numbers: Sequence[int],
        put: Callable[[bytes], str],
        note: Callable[[dict[int, Document]], None] = lambda _: None,
    ) -> list[Document]:
        """Train those of ``numbers`` whose input differs from its fingerprint. ``note`` is told of each new entry."""
        entries = list(entries)

        def record(changes: dict[int, Document]) -> None:
            for number, entry in changes.items():
                entries[number] = entry
            if changes:
                note(changes)

        for jobs in self._rounds(numbers, "Training shards"):
            prints = {job.number: graph_digest(job.shard) for job in jobs}
            jobs = [job for job in jobs if prints[job.number] != entries[job.number]["fingerprint"]]
            if self.crew.learner.private:  # Beforehand, since an attempt that crashes has spent its budget too.
                record({job.number: self._charged(entries[job.number]) for job in jobs})
            outcomes = self.crew.train([job for job in jobs if self.trains(job.shard, entries[job.number])])
            failed = {number: error for number, error in outcomes.items() if isinstance(error, GraphTrustError)}
            record(
                {
                    job.number: self._entry(entries[job.number], job.shard, outcomes.get(job.number, {}), put)
                    | {"fingerprint": prints[job.number]}
                    for job in jobs
                    if self.drop_failed or job.number not in failed
                }
            )
            if failed and not self.drop_failed:
                raise ShardFailure(str(failed[min(failed)])) from failed[min(failed)]
        return entries

    def affected(self, entries: list[Document], numbers: Sequence[int]) -> list[int]:
        """The shards that :meth:`update` would train, or take out of the ensemble."""
        shards = ((number, entries[number], self.layout.shard(number, self._classes)) for number in numbers)
        return [
            number
            for number, entry, shard in shards
            if graph_digest(shard) != entry["fingerprint"] and (entry["objects"] or self.trains(shard, entry))
        ]

    def replay(self, entries: list[Document], name: Callable[[bytes], str]) -> Iterator[tuple[int, Document]]:
        """The entry that a fresh fit gives each shard. Private weights cannot be replayed, and stay as they are."""
        for jobs in self._rounds(range(len(entries)), "Verifying"):
            trained = [job for job in jobs if self.trains(job.shard, entries[job.number])]
            outcomes = {} if self.crew.learner.private else self.crew.train(trained)
            for _, number, shard in jobs:
                if isinstance(outcome := outcomes.get(number, {}), GraphTrustError):
                    raise outcome
                entry = self._entry(entries[number], shard, outcome, name) | {"fingerprint": graph_digest(shard)}
                if self.crew.learner.private and not entry["dropped"]:
                    entry["objects"] = entries[number]["objects"]
                yield number, entry

    def trains(self, shard: Graph, entry: Document) -> bool:
        """A shard without labels, or of one node (BatchNorm cannot train on it), leaves the ensemble.

        Under privacy it stays, since its absence would reveal its size.
        """
        usable = shard.num_nodes > 1 and bool(shard.mask("train_mask").any())
        return not entry["dropped"] and (usable or self.crew.learner.private)

    @property
    def _classes(self) -> int:
        return self.crew.learner.num_classes

    def _rounds(self, numbers: Sequence[int], description: str) -> Iterator[list[Job]]:
        with progress_bar(description, "shard", self.progress and len(numbers) > 0, total=len(numbers)) as bar:
            for batch in self.crew.rounds(numbers, self.layout.cost):
                yield [Job(self.layout.plan, number, self.layout.shard(number, self._classes)) for number in batch]
                bar.update(len(batch))

    def _charged(self, entry: Document) -> Document:
        ledger = None if entry["dropped"] else self.crew.learner.charge(entry["ledger"])
        return entry | ({"dropped": True} if ledger is None else {"ledger": ledger})

    def _entry(self, entry: Document, shard: Graph, outcome: Outcome, put: Callable[[bytes], str]) -> Document:
        entry = entry | {"class_counts": None if self.crew.learner.private else class_counts(shard, self._classes)}
        if isinstance(outcome, GraphTrustError):
            return entry | {"objects": {}, "dropped": True}
        return entry | {"objects": {purpose: put(content) for purpose, content in outcome.items()}}
