"""The deterministic edge-hash vote (Xia et al., GNNCert, ICLR 2024).

A hash of the unordered pair of its ends' ids puts each edge into one of T subgraphs, and each subgraph gets one vote.
Whatever an attacker does to the edges between two nodes changes one subgraph, and so at most one vote.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.certify.coins import Coins
from lightning_graphtrust.certify.noise import refuse_second_adjacency
from lightning_graphtrust.certify.parts import GRAPH_NUMBER, is_collection, positions_in_parts
from lightning_graphtrust.certify.passes import Logits, mixing, require_independent_graphs
from lightning_graphtrust.certify.result import CertificateResult, Rows
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.seeding import generator_states
from lightning_graphtrust.errors import require

UNIT = "edge_flips"


def subgraph_of_edges(graph: Graph, num_subgraphs: int, seed: int) -> Tensor:
    """``[edges]`` subgraph numbers, each from the ids of its two ends alone."""
    return _assign(graph, hash_ids(_stable_ids(graph), seed, "edge_hash"), num_subgraphs)


def random_subgraph_of_edges(graph: Graph, num_subgraphs: int, coins: Coins) -> Tensor:
    """The same under a hash that is drawn afresh, and so reads no id."""
    return _assign(graph, coins.below(2**53, graph.num_nodes).cpu().numpy().astype(np.uint64), num_subgraphs)


def view(graph: Graph, subgraph: Tensor, number: int) -> Graph:
    """All nodes with the edges of one subgraph. Self-loops are fixed, and so belong to every subgraph."""
    return graph.keep_edges((subgraph == number) | (graph.edge_index[0] == graph.edge_index[1]))


@torch.no_grad()
def hash_votes(logits: Logits, graph: Graph, num_subgraphs: int, seed: int, ranks: Ranks, progress: bool) -> Tensor:
    """``[rows, classes]`` counts. The ranks take disjoint subgraphs, and all get the sum."""
    with ranks.together():
        require(graph.num_nodes, "The graph has no nodes to certify.")
        refuse_second_adjacency(check_graph(graph))
        graph = graph.sort_edges()  # A subgraph's scores must not depend on where other edges stand in the list.
        subgraph, states = subgraph_of_edges(graph, num_subgraphs, seed), generator_states(graph.x.device)
        counts: list[Tensor] = []
        for number in progress_bar("Voting", "subgraph", progress, ranks.share(range(num_subgraphs))):
            # A pass and a copy of its own: nothing that one subgraph does may reach the next.
            scores = logits(view(graph, subgraph, number).copy())
            require(not scores.isnan().any(), "The model returned NaN on a subgraph. Check its isolated nodes.")
            counts = [sum(counts, torch.nn.functional.one_hot(scores.argmax(1), scores.size(1)).cpu())]
        require(
            generator_states(graph.x.device) == states,
            "The model draws random numbers in eval mode, so its votes could change without any attack. "
            "Pass training=self.training to its dropout.",
        )
        if is_collection(graph) and graph.tensor(GRAPH_NUMBER).any():
            require_independent_graphs(mixing(logits, view(graph, subgraph, 0)))
    return torch.stack([count for share in ranks.gather(counts) for count in share]).sum(0)


def decide(ids: Sequence[str], votes: Tensor) -> Rows:
    """The class with the most votes wins, and the lowest of several. A flip moves one vote from it to a rival."""
    label = votes.argmax(1, keepdim=True)
    classes = torch.arange(votes.size(1))
    gaps = votes.gather(1, label) - votes - (classes < label).long()
    radius = gaps.masked_fill(classes == label, torch.iinfo(gaps.dtype).max).amin(1) // 2
    return Rows(list(ids), label.view(-1), votes / votes.sum(1, keepdim=True), {UNIT: radius})


@dataclass(frozen=True, kw_only=True)
class HashResult(CertificateResult):
    """The certificate of a majority vote over hashed subgraphs. It never abstains, and cannot be wrong by chance."""

    @property
    def votes(self) -> Rows:
        return self.predictions

    @property
    def radius_limits(self) -> dict[str, int]:
        return {UNIT: self.settings["num_subgraphs"] // 2}

    @property
    def statement(self) -> str:
        return (
            f"With certainty, {self.classifier} (not the plain forward pass) keeps its prediction under any test-time "
            f"edge additions and deletions that together touch no more pairs of nodes than that {self.level}'s radius; "
            "all else is held fixed, including the ids and anything computed from the edges beforehand."
        )

    @property
    def not_covered(self) -> list[str]:
        changes = "changes to features, ids or self-loops, and nodes that are added or removed"
        return [*super().not_covered, "the plain forward pass", changes]


def _stable_ids(graph: Graph) -> list[str]:
    if "node_id" in graph.nodes:
        return graph.ids
    # A sampled batch knows its rows in the whole graph. In a batch of graphs, each counts from zero.
    rows = graph.tensor("n_id") if "n_id" in graph.nodes else positions_in_parts(graph)
    return [str(row) for row in rows.tolist()]


def _assign(graph: Graph, hashes: np.ndarray, num_subgraphs: int) -> Tensor:
    low, high = np.sort(hashes[graph.edge_index.cpu().numpy()], axis=0)
    numbers = _mixed(_mixed(low) ^ high) % np.uint64(num_subgraphs)
    return torch.from_numpy(numbers.astype(np.int64)).to(graph.edge_index.device)


def _mixed(words: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. Soundness needs only a function of the pair; the mixing evens out the subgraphs."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return words ^ (words >> np.uint64(31))
