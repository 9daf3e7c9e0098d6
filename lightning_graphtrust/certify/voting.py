"""Counting a classifier's votes under noise, several samples at a time."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from tqdm.auto import tqdm

from lightning_graphtrust.certify.noise import Flips, Noise, NoiseSampler
from lightning_graphtrust.errors import require, require_count
from lightning_graphtrust.graph import Graph, from_data, stack
from lightning_graphtrust.graph.checks import check_graph
from lightning_graphtrust.graph.hashing import graph_digest
from lightning_graphtrust.progress import progress_bar

Logits = Callable[[Graph], Tensor]

# Nodes and feature values per batch. On a CPU, batches help only while they fit the cache.
_BATCH_LIMITS = {"cpu": (2**13, 2**23), "other": (2**18, 2**27)}


def smoothing_votes(
    logits: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    edge_index: Tensor,
    *,
    edge_noise: Flips = (0.0, 0.4),
    feature_noise: Flips = (0.0, 0.0),
    undirected: bool = True,
    samples: int = 10_000,
    pre_samples: int = 100,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """Sample the votes that :func:`smoothing_grid` takes.

    Args:
        logits: Maps ``(x, edge_index)`` to ``[nodes, classes]`` scores. Put a module in eval mode first.
        edge_noise: ``(p₊, p₋)``: the probabilities of adding an absent edge and of deleting a present one.
        feature_noise: The same for binary features.
        undirected: Whether both directions of an edge flip together.

    Returns:
        ``votes`` and ``pre_votes``: independent ``[nodes, classes]`` counts.
    """
    require_count("samples", samples)
    require_count("pre_samples", pre_samples)
    require_count("seed", seed, minimum=0)
    graph = from_data(Data(x=x, edge_index=edge_index))
    noise = Noise(edge_noise, feature_noise, undirected)
    return Ballot(lambda g: logits(g.x, g.edge_index), graph, noise, seed).count(samples, pre_samples)


class Ballot:
    """Votes on noisy versions of one graph. Sample ``i`` depends on the seed and ``i`` only, not on the batching.

    Args:
        batch_size: The most samples per forward pass. None picks by the graph's size.
        on_features: Told of each feature tensor that will be passed again and again, unchanged.
    """

    def __init__(
        self,
        logits: Logits,
        graph: Graph,
        noise: Noise,
        seed: int,
        batch_size: int | None = None,
        on_features: Callable[[Tensor], None] = lambda _: None,
    ) -> None:
        require(graph.num_nodes, "The graph has no nodes to certify.")
        noise.check_certifiable(check_graph(graph))
        self._logits = logits
        self._noise = noise
        self._sampler = NoiseSampler(graph, noise)
        self._graph = self._sampler.graph
        self._seed = seed
        self._on_features = on_features
        nodes, values = _BATCH_LIMITS["cpu" if graph.x.is_cpu else "other"]
        self._batch_size = batch_size or max(1, min(nodes // graph.num_nodes, values // max(1, graph.x.numel())))

    @torch.no_grad()
    def count(self, samples: int, pre_samples: int, progress: bool = False) -> tuple[Tensor, Tensor]:
        """The votes of the main sample and of the pre-sample."""
        before = graph_digest(self._graph)
        size = self._batch_size if self._batch_size > 1 and self._keeps_blocks_apart() else 1
        with progress_bar("Voting", "sample", progress, total=samples + pre_samples) as bar:
            pre_votes = self._tally(range(pre_samples), size, bar)
            votes = self._tally(range(pre_samples, pre_samples + samples), size, bar)
        require(
            graph_digest(self._graph) == before,
            "The model changed its input in place, so the samples were not independent. Use out-of-place operations.",
        )
        return votes, pre_votes

    def _sample(self, number: int) -> Graph:
        return self._sampler(np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(number,))))

    def _tally(self, numbers: range, size: int, bar: tqdm) -> Tensor:
        n, votes, shared, shared_size = self._graph.num_nodes, None, {}, 0
        for start in range(0, len(numbers), size):
            graphs = [self._sample(number) for number in numbers[start : start + size]]
            if len(graphs) != shared_size:
                shared_size = len(graphs)
                shared = dict((stack([self._graph] * shared_size) if shared_size > 1 else self._graph).nodes)
                if any(self._noise.feature_noise):
                    del shared["x"]
                else:
                    assert isinstance(shared["x"], Tensor)
                    self._on_features(shared["x"])
            batch = stack(graphs, shared) if len(graphs) > 1 else graphs[0]
            scores = self._logits(batch)
            require(
                scores.dim() == 2 and len(scores) == batch.num_nodes and scores.size(1) > 1,
                f"Voting needs scores of shape [nodes, classes] with at least two classes, not {list(scores.shape)}.",
            )
            require(not scores.isnan().any(), "The model returned NaN on a noisy graph. Check its isolated nodes.")
            if votes is None:
                votes = torch.zeros(n, scores.size(1), dtype=torch.long, device=scores.device)
            winners = scores.argmax(1).view(len(graphs), n).T
            votes.scatter_add_(1, winners, torch.ones_like(winners))
            bar.update(len(graphs))
        assert votes is not None
        return votes.cpu()

    def _keeps_blocks_apart(self) -> bool:
        """Whether graphs side by side get the scores that they get alone.

        Global pooling or normalisation would tie the samples of a batch together, and certify another classifier.
        """
        sample = self._sample(0)
        x = sample.x
        unlike = sample.keep_edges(sample.edge_index.new_empty(0))
        unlike = unlike.with_nodes(x=3 * x.flip(0) + 1 if x.is_floating_point() else torch.zeros_like(x))
        parts = [sample, unlike, sample]
        try:
            alone, together = torch.cat([self._logits(part) for part in parts]), self._logits(stack(parts))
        except (RuntimeError, IndexError, ValueError, AssertionError):  # The model is tied to the number of nodes.
            return False
        return alone.shape == together.shape and torch.allclose(alone, together, rtol=1e-5, atol=1e-6)
