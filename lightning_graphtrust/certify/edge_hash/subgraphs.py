"""Dividing a graph's edges among subgraphs by a hash of their ends."""

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.certify.parts import positions_in_parts
from lightning_graphtrust.certify.randomness import RandomStream
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import hash_ids


def subgraph_of_edges(graph: Graph, num_subgraphs: int, seed: int) -> Tensor:
    """``[edges]`` subgraph numbers, each from the ids of its two ends alone."""
    return _assign(graph, hash_ids(_stable_ids(graph), seed, "edge_hash"), num_subgraphs)


def random_subgraph_of_edges(graph: Graph, num_subgraphs: int, stream: RandomStream) -> Tensor:
    """The same under a hash that is drawn afresh, and so reads no id."""
    return _assign(graph, stream.below(2**53, graph.num_nodes).cpu().numpy().astype(np.uint64), num_subgraphs)


def view(graph: Graph, subgraph: Tensor, number: int) -> Graph:
    """All nodes with the edges of one subgraph. Self-loops are fixed, and so belong to every subgraph."""
    return graph.keep_edges((subgraph == number) | (graph.edge_index[0] == graph.edge_index[1]))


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
