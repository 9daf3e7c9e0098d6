"""A graph that knows which of its attributes belong to nodes and which to edges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import torch
from torch import Tensor

from lightning_graphtrust.errors import require

Column = Tensor | list[Any]
FULL_DEGREE = "degree_before_sampling"  # A node column of sampled training batches.
GRAPH_NUMBER = "node_graph_number"  # The node column that says which graph of a collection a row belongs to.
OF_GRAPH = "node_graph:"  # Starts the name of an attribute of each graph, repeated on its nodes to follow every cut.
NODE_TYPE, EDGE_TYPE = "node_type_number", "edge_type_number"  # The columns of a flattened heterogeneous graph.
PAIR = "edge_is_pair"  # The edge column that marks the pairs of link prediction, over which no message passes.
SEED = "node_is_seed"  # The node column that marks the seeds of a batch from one of PyG's samplers.
SPLITS = ("train", "val", "test")
MASKS = tuple(f"{split}_mask" for split in SPLITS)


@dataclass(frozen=True, eq=False)
class Graph:
    """Never changed in place: every operation returns a new graph that slices every attribute.

    Attributes:
        edge_index: ``[2, edges]``, directed entries.
        nodes: One row per node in each column. ``x`` is always there, dense or as a coalesced COO matrix.
        edges: One row per entry of ``edge_index`` in each column.
        constants: Attributes of the whole graph.

    >>> path = Graph(torch.tensor([[0, 1], [1, 2]]), {"x": torch.eye(3), "node_id": ["a", "b", "c"]})
    >>> cut = path.subgraph(torch.tensor([1, 2]))
    >>> cut.ids, cut.edge_index.tolist()
    (['b', 'c'], [[0], [1]])
    """

    edge_index: Tensor
    nodes: dict[str, Column]
    edges: dict[str, Column] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)

    @property
    def x(self) -> Tensor:
        return self.tensor("x")

    @property
    def num_nodes(self) -> int:
        return self.x.size(0)  # len() would fix the number in a trace.

    @property
    def num_edges(self) -> int:
        return self.edge_index.size(1)

    @cached_property
    def ids(self) -> list[str]:
        """Each node's id as text: ``node_id``, or else the row number."""
        return as_text(self.nodes.get("node_id", range(self.num_nodes)))

    @property
    def is_collection(self) -> bool:
        """Whether it is several graphs side by side, each of which gets one prediction."""
        return GRAPH_NUMBER in self.nodes

    @property
    def is_hetero(self) -> bool:
        """Whether it is a flattened heterogeneous graph."""
        return NODE_TYPE in self.nodes

    @property
    def level(self) -> Literal["node", "edge", "graph"]:
        """What gets a prediction: each node, each marked pair or each graph."""
        return "graph" if self.is_collection else "edge" if PAIR in self.edges else "node"

    @property
    def predicted(self) -> Tensor:
        """``[nodes]``: those that can have a prediction, which in a heterogeneous graph are the labelled type's."""
        return self.tensor(NODE_TYPE) == 0 if self.is_hetero else self.edge_index.new_ones(self.num_nodes).bool()

    @cached_property
    def graph_ids(self) -> list[str]:
        """Of a collection, each graph's id as text: ``graph_id``, or else its position."""
        named = OF_GRAPH + "graph_id" in self.nodes
        return as_text(self.of_graphs("graph_id") if named else range(len(self.first_rows)))

    @cached_property
    def first_rows(self) -> Tensor:
        """Of a collection, the row at which each graph starts."""
        sizes = self.tensor(GRAPH_NUMBER).unique_consecutive(return_counts=True)[1]
        return sizes.cumsum(0) - sizes

    def of_graphs(self, name: str) -> Any:
        """Of a collection, an attribute with one row per graph."""
        require(OF_GRAPH + name in self.nodes, f"Each graph needs `{name}`.")
        return take_rows(self.nodes[OF_GRAPH + name], self.first_rows)

    @cached_property
    def units(self) -> Tensor:
        """``[nodes]`` numbers from 0 up, equal for one id's rows in several snapshots, or for one graph's rows."""
        if self.is_collection:
            return self.tensor(GRAPH_NUMBER).unique_consecutive(return_inverse=True)[1]
        if "snapshot" not in self.nodes or "node_id" not in self.nodes:
            return torch.arange(self.num_nodes, device=self.x.device)
        numbers: dict[str, int] = {}
        units = [numbers.setdefault(node, len(numbers)) for node in self.ids]
        return torch.tensor(units, dtype=torch.long, device=self.x.device)

    @property
    def labels(self) -> Tensor:
        """``[nodes]`` class numbers. A negative one means unlabelled."""
        y = self.tensor("y")
        require(
            (not y.is_floating_point() or (y == y.round()).all()) and y.numel() == self.num_nodes,
            f"`y` must hold one integer class number per node (negative if unlabelled), but is {y.dtype} "
            f"of shape {list(y.shape)}.",
        )
        return y.reshape(-1).long()

    def tensor(self, name: str) -> Tensor:
        column = self.nodes.get(name)
        require(isinstance(column, Tensor), f"The graph needs `{name}`: a tensor with one row per node.")
        assert isinstance(column, Tensor)
        return column

    def edge_tensor(self, name: str) -> Tensor:
        return torch.as_tensor(self.edges[name])

    def mask(self, name: str) -> Tensor:
        mask = self.tensor(name)
        require(
            mask.dtype == torch.bool and mask.dim() == 1,
            f"`{name}` must be a boolean vector with one entry per node, but is {mask.dtype} of shape "
            f"{list(mask.shape)}. If it holds several splits, pick one column.",
        )
        return mask

    def labelled(self, name: str, num_classes: int) -> Tensor:
        """The nodes of a mask whose label is one of the classes; any other label means unlabelled."""
        return self.mask(name) & (self.labels >= 0) & (self.labels < num_classes)

    def with_nodes(self, **columns: Column) -> Graph:
        return replace(self, nodes=self.nodes | columns)

    def without(self, *names: str) -> Graph:
        """Without these node columns."""
        return replace(self, nodes={name: column for name, column in self.nodes.items() if name not in names})

    def with_ids(self) -> Graph:
        """With a ``node_id`` column, so that row numbers stay the ids when rows go."""
        if "node_id" in self.nodes:
            return self
        return self.with_nodes(node_id=torch.arange(self.num_nodes, device=self.x.device))

    def copy(self) -> Graph:
        """With tensors of its own, for code that may change them in place."""
        return self.subgraph(torch.arange(self.num_nodes))

    def subgraph(self, index: Tensor) -> Graph:
        """The subgraph induced by a mask, or by row numbers in the order given."""
        index = index.to(self.x.device)
        if index.dtype == torch.bool:
            index = index.nonzero().view(-1)
        position = self.edge_index.new_full((self.num_nodes,), -1)
        position[index] = torch.arange(len(index), device=index.device)
        renumbered = position[self.edge_index]
        inside = (renumbered >= 0).all(0).nonzero().view(-1)
        return self.take(index, inside, renumbered[:, inside])

    def take(self, nodes: Tensor, edges: Tensor, edge_index: Tensor) -> Graph:
        """These rows of the node and edge columns, joined by ``edge_index``, which is renumbered already."""
        cut = Graph(edge_index, take_columns(self.nodes, nodes), take_columns(self.edges, edges), self.constants)
        return cut.with_nodes(**{GRAPH_NUMBER: cut.units}) if self.is_collection else cut

    def keep_edges(self, index: Tensor) -> Graph:
        """All nodes, with the edges picked by a mask, or by positions in the order given."""
        if index.dtype == torch.bool:
            index = index.nonzero().view(-1)
        return replace(self, edge_index=self.edge_index[:, index], edges=take_columns(self.edges, index))

    def within(self, groups: Tensor) -> Graph:
        """Without the edges that join two groups."""
        return self.keep_edges(groups[self.edge_index[0]] == groups[self.edge_index[1]])

    def edge_keys(self) -> Tensor:
        """Each entry's position in the flattened adjacency matrix."""
        return self.edge_index[0] * self.num_nodes + self.edge_index[1]

    def sort_edges(self) -> Graph:
        return self.keep_edges(self.edge_keys().argsort(stable=True))

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> Graph:
        """On another device and, for floating-point columns, in another precision."""

        def move(columns: dict[str, Any]) -> dict[str, Any]:
            return {
                name: value.to(device, dtype if value.is_floating_point() else None)
                if isinstance(value, Tensor)
                else value
                for name, value in columns.items()
            }

        return Graph(self.edge_index.to(device), move(self.nodes), move(self.edges), move(self.constants))


def stack(graphs: Sequence[Graph], nodes: dict[str, Column] | None = None) -> Graph:
    """The graphs side by side, as one block-diagonal graph. ``nodes`` gives columns that are stacked already."""
    nodes = nodes or {}
    if graphs[0].is_collection:
        starts = accumulate((len(graph.first_rows) for graph in graphs), initial=0)
        nodes = nodes | {GRAPH_NUMBER: torch.cat([g.units + start for g, start in zip(graphs, starts, strict=False)])}
    offset, shifted = 0, []
    for graph in graphs:
        shifted.append(graph.edge_index + offset)
        offset += graph.num_nodes
    first = graphs[0]
    return Graph(
        torch.cat(shifted, dim=1),
        {name: nodes[name] if name in nodes else _join([g.nodes[name] for g in graphs]) for name in first.nodes},
        {name: _join([g.edges[name] for g in graphs]) for name in first.edges},
        first.constants,
    )


def as_text(column: Any) -> list[str]:
    return [str(value) for value in (column.reshape(-1).tolist() if isinstance(column, Tensor) else column)]


def take_rows(column: Column, index: Tensor) -> Column:
    if not isinstance(column, Tensor):
        return [column[i] for i in index.tolist()]
    return column.index_select(0, index).coalesce() if column.is_sparse else column.index_select(0, index)


def take_columns(columns: dict[str, Column], index: Tensor) -> dict[str, Column]:
    return {name: take_rows(column, index) for name, column in columns.items()}


def _join(parts: list[Any]) -> Column:
    if not isinstance(parts[0], Tensor):
        return [value for part in parts for value in part]
    return torch.cat(parts).coalesce() if parts[0].is_sparse else torch.cat(parts)
