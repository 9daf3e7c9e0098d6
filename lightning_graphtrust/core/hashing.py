"""Hashes of ids, and digests of tensors and graphs."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from lightning_graphtrust.core.files import canonical_json
from lightning_graphtrust.core.graph.container import OF_GRAPH, Graph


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
        if isinstance(value, Tensor) and value.layout != torch.strided:
            matrix = value.detach().to_sparse_coo().coalesce()
            parts = {"shape": list(matrix.shape), "indices": matrix.indices(), "values": matrix.values()}
            state.update(canonical_json([name, digest(parts)]))
        elif isinstance(value, Mapping) and any(isinstance(item, Tensor) for item in value.values()):
            state.update(canonical_json([name, digest({str(key): item for key, item in value.items()})]))
        elif isinstance(value, Tensor):
            dense = value.detach().cpu()
            state.update(canonical_json([name, str(dense.dtype), list(dense.shape)]))
            if dense.numel():
                state.update(dense.reshape(-1).contiguous().view(torch.uint8).numpy().data)
        else:
            state.update(repr((name, value)).encode())
    return state.hexdigest()


def fingerprint(data: Data) -> str:
    """Of a PyG graph or batch, as it is."""
    return digest({str(name): value for name, value in data.to_dict().items()})


def graph_digest(graph: Graph) -> str:
    # A loader turns a number into a tensor, which is still the same graph.
    numbers = {k: v.item() for k, v in graph.constants.items() if isinstance(v, Tensor) and v.shape == (1,)}
    values = {**graph.constants, **numbers, **graph.nodes, **graph.edges, "edge_index": graph.edge_index}
    if graph.is_collection:  # Stored certificates count a graph's label, id and other names once, not once per node.
        for name, column in graph.nodes.items():
            short = name.removeprefix(OF_GRAPH)
            if short != name and (short in ("y", "graph_id") or isinstance(column, list)):
                del values[name]
                once = graph.of_graphs(short)
                is_number = isinstance(once, Tensor) and once.shape == (1,)
                values["graph_y" if short == "y" else short] = once.item() if is_number else once
        values["graph_id"] = graph.graph_ids
    return digest(values)
