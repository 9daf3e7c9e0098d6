"""The steps of the stock networks that PyG's layers would make sparse features dense for."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import SAGEConv

from lightning_graphtrust.models.layerwise import incoming_matrix, is_large


def aggregate_after_transforming(layer: Any, x: Tensor, edge_index: Tensor) -> Tensor:
    """What a SAGE or GIN layer gives. Its first product commutes with the aggregation, and makes the rows narrow."""
    first = layer.lin_l if isinstance(layer, SAGEConv) else layer.nn[0]
    nothing = torch.sparse_coo_tensor(x.indices()[:, :0], x.values()[:0], x.shape, check_invariants=False).coalesce()
    bias = first(nothing)  # Through the layer, where a private step looks for each row's gradient.
    narrow = first(x) - bias
    if is_large(edge_index, narrow.size(1)) and narrow.is_cpu:
        total = incoming_matrix(edge_index, narrow) @ narrow
    else:
        total = torch.zeros_like(narrow).index_add(0, edge_index[1], narrow[edge_index[0]])
    if isinstance(layer, SAGEConv):
        return total / edge_index[1].bincount(minlength=len(x)).clamp(min=1)[:, None] + bias + layer.lin_r(x)
    return layer.nn[1:]((1 + layer.eps) * narrow + total + bias)


def row_lengths(x: Tensor) -> Tensor:
    """``[nodes, 1]`` L2 norms."""
    if not x.is_sparse:
        return x.norm(dim=1, keepdim=True)
    return x.values().new_zeros(len(x)).index_add(0, x.indices()[0], x.values().square()).sqrt()[:, None]
