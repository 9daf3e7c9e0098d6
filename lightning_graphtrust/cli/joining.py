"""New nodes, placed in the graph that a run knows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph, to_data
from lightning_graphtrust.core.text import id_key
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.errors import require

if TYPE_CHECKING:
    from lightning_graphtrust.data.tables.records import Records


class NewNodes(GraphDataModule):
    """A graph that was made from new tables. If it also holds the run's nodes, ``listed`` has the tables' own ids."""

    def __init__(
        self, graph: Graph, tables: GraphDataModule, stored: dict[str, Any], listed: list[str] | None = None
    ) -> None:
        super().__init__(to_data(graph), class_names=stored["class_names"])
        self.name, self.listed = tables.name, listed
        self.schema, self.notes, self.graph_wide = tables.schema, tables.notes, tables.graph_wide


def with_split(graph: Graph, trained: Collection[str]) -> Graph:
    """The nodes that really trained as its training nodes, and all others as test nodes."""
    keys = set(map(id_key, trained))
    trains = torch.tensor([id_key(node) in keys for node in graph.ids], dtype=torch.bool)
    return graph.with_nodes(train_mask=trains, val_mask=torch.zeros_like(trains), test_mask=~trains)


def joined(graph: Graph, records: Records, forgotten: list[str]) -> Graph:
    """The graph with the records' nodes and edges. A listed node that it has already gets the listed values.

    The listed nodes become the test nodes, but for those that trained. No new node trains. The records count the
    ``forgotten`` ids after the graph's own, and edges to them are dropped.
    """
    require(
        "snapshot" not in graph.nodes,
        "These edges name nodes of the run's graph, which has snapshots. Give a graph with all its nodes listed.",
    )
    added = len(forgotten) + len(records.new_ids)
    nodes = {name: _extended(graph.tensor(name), added) for name in ("x", "y", "train_mask", "val_mask")}
    for name in {"x", "y"} & records.given:
        nodes[name] = _with_rows(nodes[name], records.rows, records.columns[name])
    if "y" not in records.given:
        nodes["y"][graph.num_nodes :] = -1
    listed = torch.zeros_like(nodes["train_mask"]).index_fill(0, records.rows, True)
    nodes |= {"test_mask": listed & ~nodes["train_mask"], "val_mask": nodes["val_mask"] & ~listed}

    size = graph.num_nodes + added
    old, new = (index[0] * size + index[1] for index in (graph.edge_index, records.edge_index))
    kept = ~torch.isin(old, new)  # An edge that is listed again counts once, with its new weight.
    edges = {}
    if "edge_weight" in graph.edges:
        require(records.edge_weight is not None, "The run's edges have weights. Give the new ones a weight column too.")
        edges["edge_weight"] = torch.cat([graph.tensor("edge_weight")[kept], torch.as_tensor(records.edge_weight)])
    edge_index = torch.cat([graph.edge_index[:, kept], records.edge_index], 1)
    nodes["node_id"] = graph.ids + forgotten + records.new_ids  # type: ignore[assignment]
    stays = torch.ones(size, dtype=torch.bool)
    stays[graph.num_nodes : graph.num_nodes + len(forgotten)] = False
    return replace(graph, edge_index=edge_index, nodes=dict(nodes), edges=dict(edges)).subgraph(stays)


def _extended(column: Tensor, added: int) -> Tensor:
    zeros = torch.zeros(added, *column.shape[1:], dtype=column.dtype, layout=column.layout)
    return torch.cat([column, zeros])


def _with_rows(column: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """As ``column[rows] = values``, which a sparse tensor does not allow."""
    order = torch.arange(len(column)).index_copy(0, rows, len(column) + torch.arange(len(rows)))
    result = torch.cat([column, values.to(column.dtype)]).index_select(0, order)
    return result.coalesce() if result.is_sparse else result
