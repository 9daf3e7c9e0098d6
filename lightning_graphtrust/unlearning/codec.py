"""Graphs and weights as safetensors bytes. Nothing here needs pickle.

A graph has these tensors:

- ``header``: JSON as bytes, with the ``constants`` and, under ``nodes`` and ``edges``, each attribute's form: ``{}``
  if it is dense, ``{"list": [...]}`` with its values, or ``{"shape": [...]}`` if only its set values are stored. Then
  ``"sparse": true`` means that it is read back as a sparse matrix.
- ``edge_index``, as int32 where that suffices.
- ``nodes/NAME`` and ``edges/NAME``: a dense attribute, or the set values.
- ``positions/NAME``: where those lie in the flattened tensor.
"""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lightning_graphtrust.core.files import canonical_json
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.errors import GraphTrustError, require


def encode_tensors(tensors: Mapping[str, Any]) -> bytes:
    for name, value in tensors.items():
        require(isinstance(value, Tensor), f"The module's state `{name}` is not a tensor, so it cannot be stored.")
    copies = {name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    return safetensors.torch.save(copies)


def decode_tensors(content: bytes) -> dict[str, Tensor]:
    return safetensors.torch.load(content)


def encode_graph(graph: Graph) -> bytes:
    """Mostly-zero float columns, such as bags of words, are stored as positions and values."""
    tensors = {"edge_index": _narrow(graph.edge_index)}
    header: dict[str, Any] = {"constants": graph.constants, "nodes": {}, "edges": {}}
    for owner, columns in (("nodes", graph.nodes), ("edges", graph.edges)):
        for name, column in columns.items():
            if not isinstance(column, Tensor):
                header[owner][name] = {"list": column}
                continue
            header[owner][name] = {}
            if column.is_sparse:
                header[owner][name] = {"shape": list(column.shape), "sparse": True}
                tensors[f"positions/{name}"] = _narrow(column.indices()[0] * column.size(1) + column.indices()[1])
                column = column.values()
            elif column.is_floating_point():
                stored = ((column != 0) | column.signbit()).reshape(-1)  # -0.0 is a different bit pattern.
                if 4 * int(stored.sum()) < column.numel():
                    header[owner][name] = {"shape": list(column.shape)}
                    tensors[f"positions/{name}"] = _narrow(stored.nonzero().view(-1))
                    column = column.reshape(-1)[stored]
            tensors[f"{owner}/{name}"] = column
    try:
        tensors["header"] = torch.frombuffer(bytearray(canonical_json(header)), dtype=torch.uint8)
    except TypeError as error:
        raise GraphTrustError(f"The graph cannot be stored ({error}). Use tensors, text and numbers only.") from None
    return encode_tensors(tensors)


def decode_graph(content: bytes) -> Graph:
    tensors = decode_tensors(content)
    header = json.loads(tensors["header"].numpy().tobytes())

    def column(owner: str, name: str, form: dict[str, Any]) -> Any:
        if "list" in form:
            return form["list"]
        values = tensors[f"{owner}/{name}"]
        if "shape" not in form:
            return values
        if form.get("sparse"):
            flat, width = tensors[f"positions/{name}"].long(), form["shape"][1]
            indices = torch.stack([flat // width, flat % width])
            return torch.sparse_coo_tensor(indices, values, form["shape"], is_coalesced=True, check_invariants=False)
        dense = values.new_zeros(form["shape"])
        dense.view(-1)[tensors[f"positions/{name}"]] = values
        return dense

    nodes, edges = ({name: column(key, name, form) for name, form in header[key].items()} for key in ("nodes", "edges"))
    return Graph(tensors["edge_index"].long(), nodes, edges, header["constants"])


def _narrow(positions: Tensor) -> Tensor:
    return positions if positions.numel() and positions.max() >= 2**31 else positions.int()
