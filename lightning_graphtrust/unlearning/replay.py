"""Comparing stored weights with a fresh fit's, which on another machine need not have the same bits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.environment import processor
from lightning_graphtrust.unlearning.model import StoredModel
from lightning_graphtrust.unlearning.store.erasure import Erasure
from lightning_graphtrust.unlearning.store.graph import PART, ROW, StoredGraph
from lightning_graphtrust.unlearning.store.objects import Document, Scratch

_ROUNDING = 1e-5  # A relative distance that needs no second look.
_MARGIN = 10  # Beyond that, rounding may explain a tenth of what one node's features do.
_SEEDED_BY = ("device", "torch", "torch-geometric")  # With others of these, a seed may give other random numbers.

Weights = dict[str, Tensor]


@dataclass
class Replay:
    """Trains every shard again.

    Attributes:
        differences: For each shard that has other bits for a good reason, the largest difference in a weight.
        unjudged: Those among them for which nothing limits that difference.
    """

    model: StoredModel
    manifest: Document
    differences: list[float] = field(default_factory=list)
    unjudged: list[int] = field(default_factory=list)

    def problems(self) -> list[str]:
        graph = StoredGraph.of(self.manifest, self.model.store.get)
        graph.edits.parts.update(range(2 * graph.plan.num_shards))
        scratch = Scratch(self.model.store)
        fresh = self._fit(graph, scratch)
        return [problem for number in sorted(fresh) for problem in self._problems(number, fresh[number], scratch)]

    def _fit(self, graph: StoredGraph, scratch: Scratch) -> dict[int, Document]:
        return dict(self.model.learner.replay(self.model.change("verify", graph, self.manifest["shards"], scratch)))

    def _problems(self, number: int, fresh: Document, scratch: Scratch) -> Iterator[str]:
        stored = self.manifest["shards"][number]
        if stored["fingerprint"] != fresh["fingerprint"]:
            yield f"shard {number} was not trained on the remaining data"
        if stored["class_counts"] != fresh["class_counts"]:
            yield f"shard {number}'s class counts are not those of the remaining data"
        if stored["objects"] == fresh["objects"]:
            return
        then = stored.get("environment", self.manifest["environment"])  # Format 1 did not record the processor.
        now = self.model.learner.environment() | processor()
        old, new = _tensors(stored, scratch), _tensors(fresh, scratch)
        if then == now or {name: t.shape for name, t in old.items()} != {name: t.shape for name, t in new.items()}:
            yield f"shard {number}'s weights differ from a fresh fit's"
            return
        is_exact = all(
            torch.equal(t, new[name]) for name, t in old.items() if not t.is_floating_point()
        )  # No rounding.
        distance = _distance(old, new) if is_exact else math.inf
        self.differences.append(
            max(float((old[n].double() - new[n].double()).abs().max()) for n in old if old[n].numel())
        )
        if distance <= _ROUNDING or distance * _MARGIN <= self._effect_of_a_node(number, new, scratch):
            return
        if any(_release(then.get(name)) != _release(now.get(name)) for name in _SEEDED_BY):
            self.unjudged.append(number)
        else:
            yield (
                f"shard {number}'s weights differ from a fresh fit's by up to {self.differences[-1]:.1e}, which is "
                "more than another processor explains"
            )

    def _effect_of_a_node(self, number: int, weights: Weights, scratch: Scratch) -> float:
        """How far the weights move when one training node loses its features. Training amplifies rounding alike."""
        graph = StoredGraph.of(self.manifest, scratch.get)
        part = graph.get(PART, number)
        for position in range(part.num_nodes):
            if part.x[position].to_dense().any():
                Erasure(features=[(number, int(part.tensor(ROW)[position]))]).apply(graph)
                return _distance(_tensors(self._fit(graph, scratch)[number], scratch), weights)
        return 0.0


def _tensors(entry: Document, scratch: Scratch) -> Weights:
    files = {purpose: codec.decode_tensors(scratch.get(name)) for purpose, name in entry["objects"].items()}
    return {f"{purpose}/{name}": tensor for purpose, file in files.items() for name, tensor in file.items()}


def _distance(first: Weights, second: Weights) -> float:
    """The largest distance between two tensors of floats with one name, relative to their size."""
    alike = (
        name for name, t in first.items() if t.is_floating_point() and name in second and t.shape == second[name].shape
    )
    pairs = [(first[name].double(), second[name].double()) for name in alike]
    distances = [float(torch.dist(one, other) / max(float(other.norm()), 1.0)) for one, other in pairs]
    return math.inf if any(map(math.isnan, distances)) else max(distances, default=0.0)


def _release(version: str | None) -> list[str]:
    return str(version).split(".")[:2]
