"""Whole graphs as the units of privacy, for graph classification and regression."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.copies import place_of
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.hashing import fingerprint
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.privacy.dp_adam.labels import Labels
from lightning_graphtrust.privacy.dp_adam.population import Augment, Cut, Population, is_real, with_outliers
from lightning_graphtrust.privacy.dp_adam.splitting import Draw

Collate = Callable[[list[Data]], Batch]

_EXAMPLES = 100  # Graphs that show which attributes belong to nodes, to edges and to the graph.


class GraphCut(Cut):
    """A batch in which each graph is one subgraph."""

    def __init__(self, graphs: list[Data], source: Graphs) -> None:
        self._graphs, self._source = graphs, source
        self.count = self.terms = len(graphs)
        sizes = torch.tensor([graph.num_nodes for graph in graphs], dtype=torch.long)
        self.subgraph = torch.repeat_interleave(sizes).to(source.device)

    @override
    def batch(self) -> Batch:
        return self._batch.clone()

    @override
    def parts(self) -> Iterator[Cut]:
        return (GraphCut([graph], self._source) for graph in self._graphs)

    @override
    def augmented(self, augment: Augment) -> Cut:
        graphs = []
        for data in self._graphs:
            edges = {name: data[name] for name in self._source.edge_names}
            seen = augment(Graph(data.edge_index, {"x": data.x}, edges))
            graphs.append(copy.copy(data).update({"x": seen.x, "edge_index": seen.edge_index, **seen.edges}))
        return GraphCut(graphs, self._source)

    @override
    def owners(self, rows: int) -> Tensor | None:
        # No graph is empty, so with as many graphs as nodes the two readings agree.
        return self._numbers if rows == self.count else super().owners(rows)

    @cached_property
    def _numbers(self) -> Tensor:
        return torch.arange(self.count, device=self.subgraph.device)

    @cached_property
    def _batch(self) -> Batch:
        batch = self._source.collate(self._graphs)
        require(
            isinstance(batch, Batch) and torch.equal(batch.batch.to(self.subgraph.device), self.subgraph),
            "Graph-level privacy needs a loader that joins its graphs, in order, into one PyG Batch. Use "
            "torch_geometric.loader.DataLoader.",
        )
        return batch.to(self.subgraph.device)


class Graphs(Population):
    """The labelled graphs of a training set. A negative class number means unlabelled."""

    unit = "graph"

    def __init__(self, graphs: Sequence[Data], collate: Collate, device: torch.device, task: Task | None) -> None:
        _check(graphs)
        self.device, self.collate = device, collate
        self._like, self._example = _attributes(graphs[:_EXAMPLES]).to(torch.device("cpu")), graphs[0]
        self.edge_names = list(self._like.edges)
        self._labels = Labels(torch.stack([torch.as_tensor(graph.y).cpu() for graph in graphs]), task)
        self.num_classes, self.constants = self._labels.num_classes, []
        self.graphs = [copy.copy(graph).to(device) for graph in compress(graphs, self._labels.known.tolist())]
        self.size = len(self.graphs)
        self._originals = graphs  # Kept, so that no other graph can take their place in memory.

    @override
    def cut(self, draw: Draw) -> GraphCut:
        if len(draw.units) == self.size:
            return self._whole
        return GraphCut([self.graphs[unit] for unit in draw.units.tolist()], self)

    @override
    def made_up(self, sizes: Sequence[int], seed: int = 0, outliers: int = 0) -> GraphCut:
        if max(sizes) >= 2 * self.num_classes > len(sizes):  # Where nodes would show every class, so do graphs.
            sizes = [*sizes, *[1] * self.num_classes]
        generator = torch.Generator().manual_seed(seed)
        labels = self._labels.made_up(len(sizes), generator)
        example, graphs = self._example.to_dict(), []
        for number, size in enumerate(sizes):
            part = lookalike(self._like, [size + 2], 2, 1000 * seed + number)
            values = part.nodes | part.edges | {"edge_index": part.edge_index, "num_nodes": part.num_nodes}
            values["x"] = with_outliers(part.x, 0 if number else outliers)
            values |= {name: _made_up_value(example[name], generator) for name in self._like.constants}
            values["y"] = labels[number] if isinstance(example["y"], Tensor) else labels[number].item()
            graphs.append(copy.copy(self._example).update({name: values[name] for name in example}).to(self.device))
        return GraphCut(graphs, self)

    def overlaps(self, others: Sequence[Data]) -> bool:
        """Whether any is a training graph: by ``graph_id``, or by being the same object.

        Distinct records may be equal graphs, so equal content counts only if most of them have it.
        """
        if all(map(identify, others)) and all(map(identify, self.graphs)):
            return not set(map(identify, self.graphs)).isdisjoint(map(identify, others))
        if not set(map(place_of, self._originals)).isdisjoint(map(place_of, others)):
            return True
        known = set(map(fingerprint, self.graphs))
        return 2 * sum(fingerprint(graph) in known for graph in others) > len(others)

    @cached_property
    def _whole(self) -> GraphCut:
        return GraphCut(self.graphs, self)


def identify(graph: Data) -> str | None:
    """The graph's ``graph_id`` as text, if it has one."""
    value = graph.get("graph_id")
    return None if value is None else str(value.tolist() if isinstance(value, Tensor) else value)


def _check(graphs: Sequence[Data]) -> None:
    for number, graph in enumerate(graphs):
        one_label = graph.y is not None and np.shape(graph.y) == np.shape(graphs[0].y) and "train_mask" not in graph
        require(one_label, f"Training graph {number} needs a label `y` like the first one's, and no train_mask.")
        require(graph.num_nodes, f"Training graph {number} has no nodes. Remove it.")
        for name, value in graph.items():
            if name != "y" and is_real(value) and not value.isfinite().all():
                raise GraphTrustError(f"`{name}` is NaN or infinite in training graph {number}. Replace such values.")
    for name, count in Counter(filter(None, map(identify, graphs))).most_common(1):
        require(count == 1, f"Graph {name!r} is in the training set {count} times, and ε would cover only one copy.")


def _attributes(graphs: Sequence[Data]) -> Graph:
    """A graph without rows that has the examples' node and edge columns, and their other names as constants."""
    nodes: dict[str, Any] = {"x": torch.zeros(0, 1)}
    edges: dict[str, Any] = {}
    constants: dict[str, Any] = {}
    for name, value in graphs[0].items():
        if name in ("edge_index", "num_nodes"):
            continue
        shapes = [getattr(graph.get(name), "shape", ()) for graph in graphs]
        per_node = all(shape[:1] == (graph.num_nodes,) for shape, graph in zip(shapes, graphs, strict=True))
        per_edge = all(shape[:1] == (graph.num_edges,) for shape, graph in zip(shapes, graphs, strict=True))
        if name not in ("y", "graph_id") and isinstance(value, Tensor) and (per_node or per_edge):
            (edges if per_edge and (not per_node or "edge" in name) else nodes)[name] = value[:0]
        else:
            require(
                len(set(shapes)) == 1,
                f"The graphs' attribute `{name}` is neither one record per node, one per edge nor of a fixed shape, "
                "so the module cannot be tried on made-up graphs. Compute it in the forward pass, or delete it.",
            )
            constants[name] = None
    return Graph(torch.zeros(2, 0, dtype=torch.long), nodes, edges, constants)


def _made_up_value(real: Any, generator: torch.Generator) -> Any:
    if isinstance(real, Tensor):
        values = torch.rand(real.shape, generator=generator)
        return (values if real.is_floating_point() else values.round()).to(real.dtype)
    if isinstance(real, float):
        return float(torch.rand((), generator=generator))
    return type(real)() if isinstance(real, str | int) else real
