"""Recognising known nodes in a served graph, for models that have a weight for each as a neighbour."""

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.features import hash_rows
from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.core.text import id_key


def has_names(graph: Graph) -> bool:
    """Whether its ids are text. Integers may be row numbers, and we make up no other ids."""
    ids = graph.nodes.get("node_id")
    return isinstance(ids, list) and all(isinstance(node, str) for node in ids)


def identities(graph: Graph) -> Tensor:
    """``[nodes, 2]`` hashes of each node's id and features, or ``[nodes, 1]`` of the features if there are no ids."""
    ids = [_id_hashes(graph)] if "node_id" in graph.nodes else []
    return torch.stack([*ids, hash_rows(graph.x)], dim=1)


def keys(graph: Graph, known: Tensor) -> tuple[Tensor, Tensor]:
    """Keys for the graph's nodes and for the ``known`` identities, which are equal for the same node.

    Integer ids may be the row numbers of another graph, so the features must agree too. Without ids, they alone count.
    """
    known = known.cpu()
    if known.size(1) == 1 or "node_id" not in graph.nodes:
        return hash_rows(graph.x), known[:, -1]
    if not has_names(graph):
        return _id_hashes(graph) ^ hash_rows(graph.x), known[:, 0] ^ known[:, 1]
    return _id_hashes(graph), known[:, 0]


def positions(wanted: Tensor, ordered: Tensor) -> Tensor:
    """Where each wanted key lies first among the ``ordered`` ones, or their number if it is none of them."""
    found = torch.searchsorted(ordered, wanted.contiguous())
    return found.masked_fill(torch.cat([ordered, ordered.new_zeros(1)])[found] != wanted, ordered.size(0))


def _id_hashes(graph: Graph) -> Tensor:
    return torch.from_numpy(hash_ids(map(id_key, graph.ids), 0, "neighbour").astype(np.int64))
