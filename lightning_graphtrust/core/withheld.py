"""Keeping a private model's training nodes out of the graphs that it scores and serves.

A prediction reads its neighbours' raw features, so ε covers it only on a graph without the training nodes.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import take_rows
from lightning_graphtrust.core.graph.identities import has_names
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.text import id_key
from lightning_graphtrust.errors import require

_TELLING_ROWS = 200
_MARK, _PRIVATE = "_withheld_nodes", "_trained_privately"
_OPT_OUT = "or pass include_uncovered=True for results that ε does not cover."


@dataclass(frozen=True)
class TrainingNodes:
    """Finds the protected nodes in a served graph: by their ids if it shares them, and by its ``train_mask``.

    Attributes:
        snapshots: Whether training had snapshots. A node that trains in one of them is protected in all.
        ids: The ids of the training nodes, if they are known.
        features: If those ids are only row numbers, a digest that tells the graph in which they count.

    Example:
        >>> graph = Graph(torch.tensor([[0], [1]]), {"x": torch.ones(3, 1), "train_mask": torch.arange(3) == 0})
        >>> TrainingNodes().dropped(graph).ids
        ['1', '2']
    """

    snapshots: bool = False
    ids: frozenset[str] | None = None
    features: str | None = None

    @classmethod
    def of(cls, graph: Graph) -> TrainingNodes:
        """Those in the ``train_mask`` of the graph that is trained on."""
        ids = frozenset(compress(graph.ids, graph.mask("train_mask").tolist()))
        snapshots = "snapshot" in graph.nodes
        return cls(snapshots, ids, _identity(graph) if _is_numbered(graph) and not snapshots else None)

    def after(self, earlier: TrainingNodes) -> TrainingNodes:
        """With the nodes of an earlier fit, if its ids mean the same."""
        if self.ids is None or earlier.ids is None or self.features != earlier.features:
            return self
        return TrainingNodes(self.snapshots or earlier.snapshots, self.ids | earlier.ids, self.features)

    def are_marked_in(self, graph: Graph) -> bool:
        """Whether the graph shows which of its nodes trained, so that none can be left in it unseen."""
        if "input_id" in graph.nodes | graph.constants:  # A PyG sampler's choice of neighbours depends on them.
            return False
        if self.snapshots and self.ids is not None:
            return "node_id" in graph.nodes
        by_mask = "train_mask" in graph.nodes and (not self.snapshots or "snapshot" in graph.nodes)
        return by_mask or self._shares_ids(graph)

    def dropped(self, graph: Graph) -> Graph:
        """The other nodes, with their ids. A graph that has neither a mask nor known ids counts as all new."""
        require(
            "input_id" not in graph.nodes | graph.constants,
            f"The training nodes have shaped this sampled batch. Use a loader of the whole graph, {_OPT_OUT}",
        )
        require(
            not self.snapshots or self.are_marked_in(graph),
            "This graph does not show which nodes trained in earlier snapshots. Serve one that holds those snapshots "
            f"too, with `node_id` and `train_mask`, {_OPT_OUT}",
        )
        trains = self._rows(graph)
        require(
            not (trains.all() and len(trains)),
            f"Every node of this graph is a training node. Hold some out, {_OPT_OUT}",
        )
        return graph.with_ids().subgraph(~trains) if trains.any() else graph

    def _rows(self, graph: Graph) -> Tensor:
        trains = torch.zeros(graph.num_nodes, dtype=torch.bool, device=graph.x.device)
        by_ids = self._shares_ids(graph)
        # Names leave no doubt, while numbers may have been given anew. A mask may have been made up for a new table.
        if "train_mask" in graph.nodes and not (by_ids and self.features is None and has_names(graph)):
            trains[graph.units[graph.mask("train_mask")]] = True
            trains = trains[graph.units]
        if by_ids:
            known = self._keys
            trains |= torch.tensor(
                [id_key(node) in known for node in graph.ids], dtype=torch.bool, device=trains.device
            )
        return trains

    @cached_property
    def _keys(self) -> frozenset[str]:
        return frozenset(map(id_key, self.ids or ()))

    def _shares_ids(self, graph: Graph) -> bool:
        if self.ids is None:
            return False
        return "node_id" in graph.nodes if self.features is None else _identity(graph) == self.features


def _is_numbered(graph: Graph) -> bool:
    """Whether the ids are only row numbers."""
    if graph.is_hetero:
        return not any(name.endswith(".node_id") for name in graph.nodes)
    return not has_names(graph) and all(node == str(row) for row, node in enumerate(graph.ids))


def _identity(graph: Graph) -> str:
    """Its size and a few of its rows, which stay the same if a sampler has put other nodes first."""
    rows = heapq.nsmallest(_TELLING_ROWS, range(graph.num_nodes), key=graph.ids.__getitem__)
    x = take_rows(graph.x, torch.tensor(rows, dtype=torch.long, device=graph.x.device))
    return digest({"x": x.cpu().float(), "size": (graph.num_nodes, graph.num_edges)})  # type: ignore[union-attr]


@dataclass
class _Mark:
    nodes: TrainingNodes

    def __getstate__(self) -> dict[str, Any]:
        """A pickled module must not list who trained it."""
        return {"nodes": TrainingNodes(self.nodes.snapshots)}


def withhold(module: nn.Module, nodes: TrainingNodes | None) -> None:
    """Mark a module, so that it is served without these nodes from now on.

    Args:
        module: A privately trained module, or an ensemble of them.
        nodes: Its training nodes. None lifts the mark.
    """
    vars(module)[_MARK] = nodes and _Mark(nodes)
    if nodes:
        mark_private(module)


def mark_private(module: nn.Module) -> None:
    """For good, so that nothing is later learnt from its training data on its behalf."""
    vars(module)[_PRIVATE] = True


def is_private(module: nn.Module) -> bool:
    """Whether it has been under privacy, even if it is now served on whole graphs."""
    return bool(getattr(module, _PRIVATE, False) or getattr(module, "private", False))


def withheld(module: nn.Module) -> TrainingNodes | None:
    """The nodes without which the module is served, or None if it is served on whole graphs."""
    mark = getattr(module, _MARK, None)
    return mark.nodes if mark else None


def covered_graph(module: nn.Module, graph: Graph) -> Graph:
    """The graph without the nodes that are withheld from this module."""
    nodes = withheld(module)
    return graph if nodes is None or graph.is_collection else nodes.dropped(graph)
