"""What the certificates of a vote share: voters that see only what they are shown, and counting them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.core.graph import Graph, stack
from lightning_graphtrust.core.graph.container import FULL_DEGREE
from lightning_graphtrust.core.modules import evaluating, refuse_hidden_graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.core.seeding import generator_states
from lightning_graphtrust.errors import GraphTrustError, require

Logits = Callable[[Graph], Tensor]

ROUNDING = 1e-5  # The relative gap between two ways to compute the same scores in float32.
UNREACHED = "a certificate would miss an attacker's changes"


@contextmanager
def serving(predictor: Predictor, graph: Graph) -> Iterator[Graph]:
    """The module in eval mode, and the graph on its device."""
    module = predictor.module
    require(graph.num_nodes, "The graph has no nodes to certify.")
    graph = graph.to(next(module.parameters(), graph.x).device)
    # Without autocast, which Lightning applies in predict but not at the end of a test: both must be one classifier.
    with evaluating(module), torch.no_grad(), torch.autocast(graph.x.device.type, enabled=False):
        yield graph
    refuse_hidden_graph(module, graph.num_nodes, UNREACHED)  # It may have kept the first that it saw.


def count_votes(
    voter: Callable[[int], Tensor], numbers: Sequence[int], device: torch.device, context: Context
) -> Tensor:
    """``[rows, classes]`` counts of the scores ``voter(number)``. The ranks share the voters, and all get the sum."""
    counts: list[Tensor] = []
    ranks = context.ranks
    with ranks.together():
        states = generator_states(device)
        for number in progress_bar("Voting", "vote", context.progress, ranks.share(numbers)):
            scores = voter(number)
            require(not scores.isnan().any(), "The model returned NaN on a subgraph. Check its isolated nodes.")
            counts = [sum(counts, torch.nn.functional.one_hot(scores.argmax(1), scores.size(1)).cpu())]
        require(
            generator_states(device) == states,
            "The model draws random numbers in eval mode, so its votes could change without any attack. "
            "Pass training=self.training to its dropout.",
        )
    return torch.stack([count for share in ranks.gather(counts) for count in share]).sum(0)


def majority(ids: Sequence[str], votes: Tensor, unit: str) -> Rows:
    """The class with the most votes wins, and the lowest of several. Each change moves one vote from it to a rival."""
    label = votes.argmax(1, keepdim=True)
    classes = torch.arange(votes.size(1))
    gaps = votes.gather(1, label) - votes - (classes < label).long()
    radius = gaps.masked_fill(classes == label, torch.iinfo(gaps.dtype).max).amin(1) // 2
    return Rows(list(ids), label.view(-1), votes / votes.sum(1, keepdim=True), {unit: radius})


def mixing(logits: Logits, graph: Graph) -> float:
    """How far graphs side by side are from the scores that they get alone, relative to those scores.

    Global pooling or normalisation would tie the samples of a batch together, and certify another classifier.
    """
    x = graph.x
    edgeless = graph.keep_edges(graph.edge_index.new_empty(0))
    for unlike in _unlike(x):
        parts = [graph, edgeless.with_nodes(x=unlike), graph]
        with suppress(RuntimeError, IndexError, ValueError, AssertionError, GraphTrustError):
            alone = torch.stack([logits(part.copy()) for part in parts])
            return max(map(relative_gap, alone, logits(stack(parts)).view_as(alone)))
    return float("inf")  # The model is tied to the number of nodes.


def _unlike(x: Tensor) -> Iterator[Tensor]:
    if x.is_sparse:
        yield 3 * x
    else:
        yield 3 * x.flip(0) + 1 if x.is_floating_point() else torch.zeros_like(x)
        yield x.amax(0).expand_as(x)  # A model that looks its features up in a table takes only values that occur.


def require_independent_graphs(gap: float) -> None:
    """``gap`` is the :func:`mixing` of a collection."""
    require(
        gap <= 100 * ROUNDING,
        "The model's scores for a graph depend on the other graphs in its batch, or on chance, so a certificate "
        "would not hold in another batch. Pool and normalise within each graph, and switch dropout off in eval.",
    )


def relative_gap(first: Tensor, second: Tensor) -> float:
    """The largest difference as a share of the largest score. Infinite for NaN."""
    gap = torch.where(first == second, 0, first - second).abs().max()
    scale = first.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30)
    return float((gap / scale).nan_to_num(float("inf"), float("inf")))


def thinned(graph: Graph, kept_share: float) -> Graph:
    """A sampled batch comes with the degrees of the whole graph, of whose edges a voter sees only a share."""
    if FULL_DEGREE not in graph.nodes:
        return graph
    full = graph.tensor(FULL_DEGREE).float()
    return graph.with_nodes(**{FULL_DEGREE: torch.binomial(full, torch.full_like(full, kept_share)).long()})
