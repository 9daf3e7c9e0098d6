"""New and corrected data, as an update is given it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.graph.container import Column
from lightning_graphtrust.core.provenance import value_problems
from lightning_graphtrust.errors import Problems, require
from lightning_graphtrust.unlearning.subjects import as_pairs


@dataclass(frozen=True)
class Additions:
    """Rows of nodes, and edges between any nodes.

    Attributes:
        ids: Those of the rows, followed by those that only edges name.
        listed: The number of rows.
        columns: What the rows say. A stored node keeps the columns that are not among them.
        edge_index: Positions in ``ids``.
        edge_columns: One row per edge.
        defaults: Further columns of the rows, which count for new nodes only.
        snapshots: That of each of ``ids``, if the graph has snapshots.
        pairs: Edges by their ids, which go both ways if the stored graph is undirected. They come after the others.
    """

    ids: list[str]
    listed: int
    columns: dict[str, Column]
    edge_index: Tensor
    edge_columns: dict[str, Column] = field(default_factory=dict)
    defaults: dict[str, Column] = field(default_factory=dict)
    snapshots: list[int] | None = None
    pairs: int = 0

    @classmethod
    def of(cls, data: Data | None, edges: Any = (), edge_attributes: Mapping[str, Any] | None = None) -> Additions:
        """From the arguments of ``ShardedUnlearning.update``."""
        pairs = as_pairs(edges)
        require(data is not None or pairs, "The update is empty. Give it nodes, edges, or both.")
        graph = _rows(data)
        ends = graph.num_nodes + torch.arange(2 * len(pairs)).view(-1, 2).T
        attributes: dict[str, Column] = {name: torch.as_tensor(v).cpu() for name, v in (edge_attributes or {}).items()}
        require(
            all(len(v) == len(pairs) for v in attributes.values()), "edge_attributes need one row for each of edges."
        )
        if pairs and graph.num_edges:
            require(attributes.keys() == graph.edges.keys(), "edge_attributes must name the edge attributes of data.")
            attributes = {
                name: torch.cat([graph.edge_tensor(name), torch.as_tensor(v)]) for name, v in attributes.items()
            }
        snapshots = graph.tensor("snapshot").tolist() if "snapshot" in graph.nodes else None
        require(not (pairs and snapshots), "With snapshots, give the edges in data.edge_index, and list their ends.")
        is_own = {"x": data is not None and data.x is not None, "node_id": False}
        return cls(
            ids=graph.ids + [node for pair in pairs for node in pair],
            listed=graph.num_nodes,
            columns={name: column for name, column in graph.nodes.items() if is_own.get(name, True)},
            edge_index=torch.cat([graph.edge_index, ends], dim=1),
            edge_columns=attributes if pairs else graph.edges,
            snapshots=snapshots,
            pairs=len(pairs),
        )


def _rows(data: Data | None) -> Graph:
    no_edges = torch.empty(2, 0, dtype=torch.long)
    if data is None:
        return Graph(no_edges, {"x": torch.empty(0)})
    require(
        isinstance(data, Data) and "node_id" in data,
        "An update is a PyG Data with `node_id`, which says who is new and who is corrected.",
    )
    blanks = {"x": torch.zeros(len(data.node_id), 1), "edge_index": no_edges}
    filled = data.__copy__().update({name: blank for name, blank in blanks.items() if name not in data})
    graph = check_graph(from_data(filled).to("cpu"))
    Problems(value_problems(graph, "records") if "x" in data else ()).refuse()
    return graph
