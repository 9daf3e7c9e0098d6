"""Counting a classifier's votes under noise."""

import secrets
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch_geometric.data import Data

from lightning_graphtrust.certify.randomness import RandomStream
from lightning_graphtrust.certify.smoothing.noise import Flips, Noise
from lightning_graphtrust.certify.smoothing.passes import Pass, PlainPass
from lightning_graphtrust.certify.smoothing.sampling import Draw, NoiseSampler
from lightning_graphtrust.certify.votes import ROUNDING, Logits, mixing, relative_gap, require_independent_graphs
from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.seeding import generator_states
from lightning_graphtrust.errors import require, require_count

MAIN, PRE, PROBE = range(3)  # The random streams.
_CHUNK_LIMITS = {"cpu": (2**18, 64), "cuda": (2**24, 1024)}  # The entries and the samples that are drawn at once.
MAX_SAMPLES = 10**7


def check_sampling(samples: int, pre_samples: int, seed: int | None) -> None:
    require_count("seed", seed or 0, minimum=0)
    for name, count in (("samples", samples), ("pre_samples", pre_samples)):
        require_count(name, count)
        require(
            count <= MAX_SAMPLES,
            f"{name} is {count:,}, and the limit is {MAX_SAMPLES:,}: each is a pass of the model, and ten times as "
            "many add little to a radius. For larger radii, use more noise.",
        )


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
    seed: int | None = None,
    categories: int = 2,
) -> tuple[Tensor, Tensor]:
    """Sample the votes that :func:`smoothing_grid` takes.

    Args:
        logits: Maps ``(x, edge_index)`` to ``[nodes, classes]`` scores. Put a module in eval mode first.
        edge_noise: ``(p₊, p₋)``: the probabilities of adding an absent edge and of deleting a present one.
        feature_noise: The same for features that are zero, and for those that are not.
        undirected: Whether both directions of an edge flip together.
        seed: Makes the votes repeatable. By default they are secret, as they must be from an attacker.
        categories: The number of values, from 0 up, that a feature can take.

    Returns:
        ``votes`` and ``pre_votes``: independent ``[nodes, classes]`` counts.
    """
    check_sampling(samples, pre_samples, seed)
    seed = secrets.randbits(128) if seed is None else seed

    def node_logits(graph: Graph) -> Tensor:
        scores = logits(graph.x, graph.edge_index)
        require(len(scores) == graph.num_nodes, f"logits gave {len(scores)} rows for {graph.num_nodes} nodes.")
        return scores

    noise = Noise(edge_noise, feature_noise, undirected, categories)
    counter = VoteCounter(node_logits, from_data(Data(x=x, edge_index=edge_index)), noise, seed)
    return counter.count(samples, pre_samples)


class VoteCounter:
    """Votes on noisy versions of one graph.

    Samples are drawn in chunks whose size follows from the graph, and whose noise follows from the seed and the
    chunk's number. So neither the batches, nor the processes, nor the faster pass change the noise.

    Args:
        batch_size: The most samples per forward pass. None picks by the graph's size and the device's memory.
        on_features: Told of each feature tensor that will be passed again and again, unchanged.
        faster: Makes another way to the scores of ``logits``. It is used if the two agree on a sample.

    Attributes:
        classes: The number of classes.
        is_random: Whether the model draws random numbers of its own.
    """

    @torch.no_grad()
    def __init__(
        self,
        logits: Logits,
        graph: Graph,
        noise: Noise,
        seed: int,
        batch_size: int | None = None,
        on_features: Callable[[Tensor], None] = lambda _: None,
        faster: Callable[[], Pass | None] | None = None,
    ) -> None:
        require(graph.num_nodes, "The graph has no nodes to certify.")
        noise.check_certifiable(check_graph(graph))
        self._seed, self._device = seed, graph.x.device
        plain = PlainPass(logits, NoiseSampler(graph, noise), on_features)
        entries, samples = _CHUNK_LIMITS.get(self._device.type, _CHUNK_LIMITS["cpu"])
        self._chunk = max(1, min(samples, entries // plain.sampler.entries))

        before, states = graph_digest(plain.sampler.graph), generator_states(self._device)
        scores = plain(self._probe(plain))
        self.is_random = generator_states(self._device) != states
        self._rows, self.classes = scores.shape
        require(
            graph_digest(plain.sampler.graph) == before,
            "The model changed its input in place, so the samples would not be independent. "
            "Use out-of-place operations.",
        )
        fast = faster() if faster else None
        if fast is not None and relative_gap(scores, fast(self._probe(fast))) <= 10 * ROUNDING:
            self._pass, self._batch_size = fast, batch_size or fast.batch_size()
        else:
            self._pass, self._batch_size = plain, self._safe_batch_size(logits, plain, batch_size or plain.batch_size())

    @torch.no_grad()
    def count(
        self, samples: int, pre_samples: int, progress: bool = False, ranks: Ranks | None = None
    ) -> tuple[Tensor, Tensor]:
        """The votes of the main sample and of the pre-sample. The ranks take disjoint chunks, and all get the sum."""
        ranks = ranks or Ranks()
        require(
            ranks.size == 1 or not self.is_random,
            "The model draws random numbers in eval mode, which would repeat in every process and make the votes "
            "dependent. Pass training=self.training to its dropout, or certify on one device.",
        )
        chunks = ranks.share([*self._chunks(PRE, pre_samples), *self._chunks(MAIN, samples)])
        votes = torch.zeros(2, self._rows, self.classes, dtype=torch.long, device=self._device)
        total = sum(count for *_, count in chunks)
        with ranks.together(), progress_bar("Voting", "sample", progress, total=total) as bar:
            for stream, number, count in chunks:
                self._tally(self._draw(self._pass, stream, number, count), votes[stream])
                bar.update(count)
        votes = ranks.sum(votes).cpu()
        return votes[MAIN], votes[PRE]

    def _chunks(self, stream: int, samples: int) -> Iterator[tuple[int, int, int]]:
        for number, start in enumerate(range(0, samples, self._chunk)):
            yield stream, number, min(self._chunk, samples - start)

    def _draw(self, scorer: Pass, stream: int, number: int, count: int) -> Draw:
        return scorer.sampler.draw(RandomStream(self._seed, (stream, number), self._device), count)

    def _probe(self, scorer: Pass) -> Draw:
        return self._draw(scorer, PROBE, 0, 1)

    def _tally(self, chunk: Draw, votes: Tensor) -> None:
        for draw in chunk.split(self._batch_size):
            best = self._best(draw)
            if best is None:
                self._batch_size = min(self._batch_size, draw.count // 2)
                self._tally(draw, votes)
                continue
            require(not best[0].isnan().any(), "The model returned NaN on a noisy graph. Check its isolated nodes.")
            winners = best[1].view(draw.count, self._rows).T
            votes.scatter_add_(1, winners, torch.ones_like(winners))

    def _best(self, draw: Draw) -> tuple[Tensor, Tensor] | None:
        """Each row's highest score and its class, or None if the device needs a smaller batch."""
        try:
            return self._pass(draw).max(1)
        except torch.OutOfMemoryError:
            if draw.count == 1:
                raise
            return None

    def _safe_batch_size(self, logits: Logits, plain: PlainPass, wanted: int) -> int:
        wanted = min(wanted, self._chunk)
        many_graphs = plain.sampler.graph.is_collection and self._rows > 1
        if wanted == 1 and not many_graphs:
            return 1
        gap = mixing(logits, plain.sampler.graph_of(self._probe(plain), plain.sampler.columns(1)))
        if many_graphs:
            require_independent_graphs(gap)
        return wanted if gap <= ROUNDING else 1
