"""Choices of nodes that look at the whole graph. Each is listed in ``graph_wide`` where it is used."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.errors import require


def largest_component(graph: Graph) -> Tensor:
    """A mask of the nodes in the largest connected component."""
    n = graph.num_nodes
    adjacency = sparse.csr_array((np.ones(graph.num_edges), tuple(graph.edge_index.numpy())), shape=(n, n))
    _, components = connected_components(adjacency, directed=False)
    return torch.from_numpy(components == np.bincount(components).argmax())


def places_in_class(ids: list[str], y: Tensor, seed: int, purpose: str) -> Tensor:
    """Each node's place, from 0, when its class is ordered by a hash of the id: a shuffle that no library changes."""
    labels = y.numpy()
    order = np.lexsort((hash_ids(ids, seed, purpose), labels))
    places = np.empty(len(ids), dtype=np.int64)
    places[order] = np.arange(len(ids)) - np.searchsorted(labels[order], labels[order])
    return torch.from_numpy(places)


def per_class_split(graph: Graph, count: int, seed: int) -> dict[str, Tensor]:
    """``count`` training and ``count`` validation nodes of each class. The other labelled nodes are for testing."""
    labelled = graph.labels >= 0
    smallest = int(graph.labels[labelled].unique(return_counts=True)[1].min())
    require(
        smallest >= 2 * count,
        f"The smallest class has {smallest} nodes, too few for {count} training and {count} validation nodes. "
        "Lower nodes_per_class.",
    )
    part = places_in_class(graph.ids, graph.labels, seed, "split").where(labelled, -count) // count
    return {"train_mask": part == 0, "val_mask": part == 1, "test_mask": part > 1}
