"""The sparse adjacency matrix that the partitions and the similarity read."""

import numpy as np
from scipy import sparse
from torch import Tensor


def undirected_adjacency(edge_index: Tensor, num_nodes: int) -> sparse.csr_array:
    """Symmetric, with 1 wherever two different nodes are joined in either direction."""
    source, target = edge_index.cpu().numpy().astype(np.int32 if num_nodes < 2**31 else np.int64)
    apart = source != target
    entries = (np.ones(int(apart.sum()), dtype=bool), (source[apart], target[apart]))
    directed = sparse.csr_array(entries, shape=(num_nodes, num_nodes))
    return (directed + directed.T).astype(np.float32)
