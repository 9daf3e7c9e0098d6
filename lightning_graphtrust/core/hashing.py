"""Hashes of ids, and digests of tensors and graphs."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from lightning_graphtrust.core.files import canonical_json
from lightning_graphtrust.core.graph.container import Graph


def hash_ids(ids: Iterable[str], seed: int, purpose: str) -> np.ndarray:
    """One uint64 per id, from that id alone: BLAKE2b keyed with the public seed.

    Each ``purpose`` gives an independent hash, so that splits and shards are unrelated.
    """
    keyed = hashlib.blake2b(key=str(seed).encode(), person=purpose.encode(), digest_size=8)
    digests = bytearray()
    for node in ids:
        state = keyed.copy()
        state.update(node.encode())
        digests += state.digest()
    return np.frombuffer(digests, dtype="<u8")


def digest(values: Mapping[str, Any]) -> str:
    """SHA-256 over named tensors and JSON values. Equal digests mean equal bits."""
    state = hashlib.sha256()
    for name, value in sorted(values.items()):
        if isinstance(value, Tensor):
            dense = value.detach().to_dense().cpu()
            state.update(canonical_json([name, str(dense.dtype), list(dense.shape)]))
            if dense.numel():
                state.update(dense.reshape(-1).contiguous().view(torch.uint8).numpy().data)
        else:
            state.update(repr((name, value)).encode())
    return state.hexdigest()


def fingerprint(data: Data) -> str:
    """Of a PyG graph or batch, as it is."""
    return digest(data.to_dict())


def graph_digest(graph: Graph) -> str:
    # A loader turns a number into a tensor, which is still the same graph.
    numbers = {k: v.item() for k, v in graph.constants.items() if isinstance(v, Tensor) and v.shape == (1,)}
    return digest({**graph.constants, **numbers, **graph.nodes, **graph.edges, "edge_index": graph.edge_index})
